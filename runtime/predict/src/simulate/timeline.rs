//! Turns the timestamps of a transcript into think and tool times.

use std::collections::HashMap;

use serde_json::Value;

use super::trace::{Tool, ToolCall};

/// A longer pause before a call is the user's, not the model's.
const LONGEST_THINK_MS: i64 = 15 * 60 * 1000;
/// An edit that took longer was waiting for approval.
const LONGEST_EDIT_MS: i64 = 2000;

/// The `timestamp` of a line, in milliseconds since the epoch.
pub(super) fn time_of(line: &Value) -> Option<i64> {
    Some(line["timestamp"].as_str()?.parse::<jiff::Timestamp>().ok()?.as_millisecond())
}

pub(super) fn text_of(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

#[derive(Clone, Debug)]
pub(super) struct Span {
    pub call: ToolCall,
    pub start: i64,
    pub end: i64,
}

/// Times are milliseconds since the epoch.
#[derive(Debug, Default)]
pub(super) struct Timeline {
    pub workspace: Option<String>,
    /// When the user spoke or answered.
    pub prompts: Vec<i64>,
    pub spans: Vec<Span>,
    /// Calls that have no result yet, by id.
    pub open: HashMap<String, Span>,
}

impl Timeline {
    pub fn open(&mut self, id: &Value, at: i64, call: ToolCall) {
        self.open.extend(text_of(id).map(|id| (id, Span { call, start: at, end: at })));
    }

    pub fn close(&mut self, id: &Value, at: i64) -> Option<Span> {
        Some(Span { end: at, ..self.open.remove(id.as_str()?)? })
    }

    /// Time in which calls overlap is counted once, and the user's idle time not at all.
    pub fn calls(mut self) -> Vec<ToolCall> {
        self.spans.sort_by_key(|span| span.start);
        self.prompts.sort_unstable();
        let mut prompts = self.prompts.into_iter().peekable();
        let mut busy_until = None;
        let timed = self.spans.into_iter().map(|Span { call, start, end }| {
            let prompt = std::iter::from_fn(|| prompts.next_if(|at| *at <= start)).last();
            let ready = prompt.max(busy_until).unwrap_or(start);
            let think =
                Some(start.saturating_sub(ready).max(0)).filter(|ms| *ms <= LONGEST_THINK_MS);
            let most = if call.tool == Tool::Edit { LONGEST_EDIT_MS } else { i64::MAX };
            let asked = start.max(ready);
            let began = asked.max(start.saturating_add(call.approval_ms.unwrap_or(0.0) as i64));
            let took = end.saturating_sub(began).clamp(0, most);
            busy_until = Some(end.max(ready));
            ToolCall {
                think_ms: think.map(|ms| ms as f64),
                tool_ms: Some(took as f64),
                approval_ms: Some(began.saturating_sub(asked) as f64),
                turn_start: prompt.is_some(),
                ..call
            }
        });
        timed.collect()
    }
}
