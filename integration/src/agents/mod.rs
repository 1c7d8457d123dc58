//! One module for each agent: the settings that it needs, and what its hook payloads mean.

pub(crate) mod antigravity;
pub(crate) mod claude;
pub(crate) mod codex;
pub(crate) mod codex_config;
pub(crate) mod codex_trust;
mod gemini;
mod payload;

#[cfg(test)]
mod payload_tests;

use serde_json::Value;

use crate::install::{Settings, Site};
pub(crate) use payload::Observation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    Claude,
    Codex,
    Gemini,
    Antigravity,
}

impl Agent {
    pub const ALL: [Self; 4] = [Self::Claude, Self::Codex, Self::Gemini, Self::Antigravity];

    /// The word for it on our command line.
    pub fn id(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Antigravity => "antigravity",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "Claude Code",
            Self::Codex => "Codex",
            Self::Gemini => "Gemini CLI",
            Self::Antigravity => "Antigravity",
        }
    }

    /// The name of its CLI on PATH.
    pub fn program(self) -> &'static str {
        match self {
            Self::Antigravity => "agy",
            Self::Claude | Self::Codex | Self::Gemini => self.id(),
        }
    }

    /// The project file that holds its hooks.
    pub(crate) fn hook_file(self) -> &'static str {
        match self {
            Self::Claude => ".claude/settings.json",
            Self::Codex => ".codex/hooks.json",
            Self::Gemini => ".gemini/settings.json",
            Self::Antigravity => ".agents/hooks.json",
        }
    }

    pub(crate) fn settings(self, site: &Site) -> Vec<Settings> {
        match self {
            Self::Claude => claude::settings(site),
            Self::Codex => codex::settings(site),
            Self::Gemini => gemini::settings(site),
            Self::Antigravity => antigravity::settings(site),
        }
    }

    /// What Python ToolAhead kept in a project for this agent alone.
    pub(crate) fn leftovers(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &[claude::PYTHON_DENIES],
            Self::Codex => &[".codex/hooks/toolahead", ".toolahead/strict-mcp"],
            Self::Gemini | Self::Antigravity => &[],
        }
    }

    /// What a hook payload tells us, if anything. Antigravity names the `event` apart from it.
    pub(crate) fn observe(self, event: &str, payload: &Value) -> Option<Observation> {
        match self {
            Self::Claude => claude::observe(payload),
            Self::Codex => codex::observe(payload),
            Self::Gemini => gemini::observe(payload),
            Self::Antigravity => antigravity::observe(event, payload),
        }
    }
}
