//! A tool call in the trace format, which transcripts are translated into as well.

use std::path::Path;

use serde::Deserialize;

use super::Step;
use super::checkout::{self, is_in_a_home};
use super::shell_call::{self, below};
use crate::edited::Edited;

/// What traces call the workspace.
pub(super) const WORKSPACE: &str = "/w";
/// What they do is not recorded, so they may have changed anything.
pub(super) const SUB_AGENTS: [&str; 3] = ["Task", "Agent", "wait_agent"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Tool {
    Run,
    Edit,
    Write,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct ToolCall {
    pub tool: Tool,
    /// The command line, or the name of another tool.
    pub command: String,
    pub cwd: Option<String>,
    pub path: Option<String>,
    /// For an edit of several files, all of them.
    pub hits: Vec<String>,
    pub ok: bool,
    /// Its status was 0, but its output reads as a failure.
    pub red: bool,
    pub think_ms: Option<f64>,
    pub tool_ms: Option<f64>,
    /// The wait for the user's approval, between the two.
    pub approval_ms: Option<f64>,
    pub sub_agent: bool,
    pub turn_start: bool,
}

impl ToolCall {
    pub fn is_timed(&self) -> bool {
        self.think_ms.or(self.tool_ms).is_some()
    }

    pub fn step(&self, workspace: &Path) -> Step {
        const YEAR_MS: f64 = 365.0 * 86_400e3;
        let seconds = |ms: Option<f64>| ms.unwrap_or(0.0).clamp(0.0, YEAR_MS) / 1e3;
        let cwd = workspace.join(self.cwd.as_deref().unwrap_or_default());
        let step = match self.tool {
            Tool::Run => shell_call::step(&self.command, &cwd, workspace),
            Tool::Edit | Tool::Write if self.ok => {
                Step { change: self.edited(workspace), ..Step::default() }
            }
            Tool::Other if SUB_AGENTS.contains(&self.command.as_str()) => {
                Step { change: Some(Vec::new()), ..Step::default() }
            }
            _ => Step::default(),
        };
        let step = checkout::place(step, &below(workspace, &cwd));
        let (think, took) = (seconds(self.think_ms), seconds(self.tool_ms));
        let (approval, is_nested) = (seconds(self.approval_ms), self.sub_agent);
        let (turn_start, ok) = (self.turn_start, self.ok && !self.red);
        Step { think, took, approval, is_nested, turn_start, ok, ..step }
    }

    fn edited(&self, workspace: &Path) -> Option<Vec<String>> {
        let paths = if self.hits.is_empty() { self.path.as_slice() } else { &self.hits };
        let paths: Vec<_> =
            paths.iter().map(|path| below(workspace, &workspace.join(path))).collect();
        // Agents keep plans and notes in the user's home, where no check reads them.
        let is_note =
            |path: &String| is_in_a_home(path) && Edited(path.clone()).extension() == "md";
        (paths.is_empty() || !paths.iter().all(is_note)).then_some(paths)
    }
}
