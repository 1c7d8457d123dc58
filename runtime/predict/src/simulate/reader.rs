//! Reads one recorded session, a line at a time: a trace, or an agent's own transcript.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::timeline::Timeline;
use super::trace::{self, ToolCall};
use super::{Step, claude, codex};

/// One session.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    /// Where and when a transcript began. A trace has its folder and its file name for that.
    pub workspace: Option<String>,
    pub started_ms: Option<i64>,
    /// Empty if it holds no timed tool call.
    pub steps: Vec<Step>,
    pub damaged_lines: u64,
}

#[derive(Debug, Default)]
pub struct Reader {
    traced: Vec<ToolCall>,
    timeline: Timeline,
    /// Of Claude Code's sub-agents.
    sidechain: Timeline,
    rollout: codex::Rollout,
    damaged_lines: u64,
}

impl Reader {
    /// A line that is no JSON, such as the last of a session still being written, is only counted.
    pub fn line(&mut self, bytes: &[u8]) {
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim_start_matches('\u{feff}').trim();
        match serde_json::from_str::<Value>(text) {
            Ok(line) if line["tool"].is_string() => match ToolCall::deserialize(&line) {
                Ok(call) => self.traced.push(call),
                Err(_) => self.damaged_lines += 1,
            },
            Ok(line) if line["payload"].is_object() => self.rollout.read(&line, &mut self.timeline),
            Ok(line) if line["message"].is_object() || line["type"] == "progress" => {
                match line["isSidechain"] == true {
                    true => claude::read(&line, &mut self.sidechain),
                    false => claude::read(&line, &mut self.timeline),
                }
            }
            Ok(_) => {}
            Err(_) => self.damaged_lines += u64::from(!text.is_empty()),
        }
    }

    pub fn finish(mut self) -> Recording {
        self.rollout.finish(&mut self.timeline);
        let workspace = self.timeline.workspace.clone().or(self.sidechain.workspace.clone());
        let started_ms =
            self.timeline.spans.iter().chain(&self.sidechain.spans).map(|it| it.start).min();
        let mut calls = self.traced;
        calls.extend(self.timeline.calls());
        let nested = self.sidechain.calls().into_iter();
        calls.extend(nested.map(|call| ToolCall { sub_agent: true, ..call }));
        if !calls.iter().any(ToolCall::is_timed) {
            calls.clear();
        }
        let root = Path::new(workspace.as_deref().unwrap_or(trace::WORKSPACE));
        let steps = calls.iter().map(|call| call.step(root)).collect();
        Recording { workspace, started_ms, steps, damaged_lines: self.damaged_lines }
    }
}

#[cfg(test)]
#[path = "reader_tests.rs"]
mod tests;
