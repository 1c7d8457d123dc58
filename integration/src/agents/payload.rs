//! The parts that the agents' hook payloads have in common.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toolahead_model::{Event, EventKind, ToolClass};
use toolahead_tools::ToolCall;

use crate::install::entries::APPROVAL_EVENT;

/// An event, and the folder that decides which project hears of it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Observation {
    pub cwd: PathBuf,
    pub event: Event,
    /// The output of a command that failed, or may have. It names the files that will be read next.
    pub failure: Option<String>,
}

impl Observation {
    pub(super) fn new(session: &Value, cwd: &Path, kind: EventKind) -> Self {
        let cwd = match &kind {
            EventKind::ToolStart { class: ToolClass::Shell { cwd, .. }, .. }
            | EventKind::ToolEnd { class: ToolClass::Shell { cwd, .. }, .. } => cwd,
            _ => cwd,
        };
        Self { cwd: cwd.to_owned(), event: Event { session: text(session), kind }, failure: None }
    }

    pub(super) fn with_output(mut self, output: &Value) -> Self {
        if let EventKind::ToolEnd {
            class: ToolClass::Shell { .. }, ok: None | Some(false), ..
        } = self.event.kind
        {
            self.failure = output.as_str().map(str::to_owned);
        }
        self
    }
}

/// The events, tool calls aside, that several agents give the same names.
pub(super) fn session_event(name: &str) -> Option<EventKind> {
    Some(match name {
        "SessionStart" => EventKind::SessionStart,
        "UserPromptSubmit" => EventKind::TurnStart,
        APPROVAL_EVENT => EventKind::ApprovalWait,
        "Stop" => EventKind::TurnEnd,
        "SessionEnd" => EventKind::SessionEnd,
        _ => return None,
    })
}

/// One call of a tool.
pub(super) struct ToolUse {
    id: String,
    name: String,
    class: ToolClass,
}

impl ToolUse {
    /// `None` for our own MCP tools, which the MCP server reports.
    pub fn new(id: String, name: &str, class: ToolClass) -> Option<Self> {
        let is_ours = name.starts_with("mcp__toolahead__") || name.starts_with("mcp_toolahead_");
        (!is_ours).then(|| Self { id, name: name.to_owned(), class })
    }

    pub fn start(self) -> EventKind {
        EventKind::ToolStart { id: self.id, name: self.name, class: self.class }
    }

    pub fn end(self, ok: Option<bool>) -> EventKind {
        EventKind::ToolEnd { id: self.id, name: self.name, class: self.class, ok }
    }
}

pub(super) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// The first of `keys` that holds some text.
pub(super) fn first<'a>(input: &'a Value, keys: &[&str]) -> Option<&'a str> {
    keys.iter().filter_map(|key| input[key].as_str()).find(|text| !text.is_empty())
}

pub(super) fn absolute(value: &Value) -> Option<&Path> {
    value.as_str().map(Path::new).filter(|path| path.is_absolute())
}

/// `path` as seen from `cwd`, without `.` parts.
pub(super) fn resolve(cwd: &Path, path: Option<&str>) -> PathBuf {
    cwd.join(path.unwrap_or_default()).components().collect()
}

pub(super) fn shell(command: Option<&str>, cwd: &Path) -> ToolClass {
    command.map_or(ToolClass::Other, |command| ToolClass::Shell {
        command: command.to_owned(),
        cwd: cwd.to_owned(),
    })
}

pub(super) fn edit<'a>(paths: impl IntoIterator<Item = &'a str>, cwd: &Path) -> ToolClass {
    ToolClass::Edit { paths: paths.into_iter().map(|path| resolve(cwd, Some(path))).collect() }
}

/// A native read as the nearest call of our MCP `tool`, whose argument names `input` shares.
pub(super) fn read(tool: &str, input: &Value, path: Option<&str>, cwd: &Path) -> ToolClass {
    let mut arguments = input.as_object().cloned().unwrap_or_default();
    arguments.remove("file_path");
    arguments.insert("path".to_owned(), json!(resolve(cwd, path).to_string_lossy()));
    // Agents count from 0 where our tools start at 1, and say "no limit" with 0.
    arguments.retain(|_, value| *value != 0);
    match ToolCall::parse(tool, &arguments) {
        Ok(ToolCall::Read(call)) => ToolClass::Read(call),
        _ => ToolClass::Other,
    }
}
