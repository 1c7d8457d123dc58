//! A line of a Codex rollout (`~/.codex/sessions/**/rollout-*.jsonl`).

use std::collections::HashMap;

use serde_json::Value;
use toolahead_policy::shell;

use super::timeline::{Span, Timeline, text_of, time_of};
use super::trace::{SUB_AGENTS, Tool, ToolCall};

const PATCHED_FILE: [&str; 3] = ["*** Update File: ", "*** Add File: ", "*** Delete File: "];
/// What precedes the status in a shell call's result, by version.
const EXIT_CODE: [&str; 3] = ["Process exited with code ", "Exit code: ", "\"exit_code\":"];
const STILL_RUNNING: &str = "Process running with session ID ";

/// Newer versions call tools from JavaScript and log each as an item; older ones log plain calls.
#[derive(Debug, Default)]
pub(super) struct Rollout {
    items: Vec<Span>,
    /// Commands that outlasted their call, by process, as places among the timeline's spans.
    running: HashMap<i64, usize>,
    /// The process that each open `write_stdin` call waits for.
    polls: HashMap<String, i64>,
}

impl Rollout {
    pub fn read(&mut self, line: &Value, timeline: &mut Timeline) {
        let (Some(at), payload) = (time_of(line), &line["payload"]) else { return };
        if line["type"] == "session_meta" && timeline.workspace.is_none() {
            timeline.workspace = text_of(&payload["cwd"]);
        }
        match payload["type"].as_str().unwrap_or_default() {
            "task_started" | "user_message" => timeline.prompts.push(at),
            "item_completed" => self.items.extend(item(payload)),
            "function_call" | "custom_tool_call" => self.called(payload, at, timeline),
            "function_call_output" | "custom_tool_call_output" => {
                self.answered(payload, at, timeline)
            }
            _ => {}
        }
    }

    pub fn finish(self, timeline: &mut Timeline) {
        if !self.items.is_empty() {
            timeline.spans.retain(|span| SUB_AGENTS.contains(&span.call.command.as_str()));
            timeline.spans.extend(self.items);
        }
    }

    fn called(&mut self, payload: &Value, at: i64, timeline: &mut Timeline) {
        let text = payload["arguments"].as_str().unwrap_or_default();
        let arguments: Value = serde_json::from_str(text).unwrap_or_default();
        let call = match payload["name"].as_str().unwrap_or_default() {
            "exec_command" => run(&arguments["cmd"], &arguments["workdir"]),
            "shell" | "shell_command" => run(&arguments["command"], &arguments["workdir"]),
            "apply_patch" => {
                let patch = payload["input"].as_str().or(arguments["input"].as_str());
                let file = |line: &str| {
                    PATCHED_FILE.iter().find_map(|mark| Some(line.strip_prefix(mark)?.to_owned()))
                };
                edit(patch.unwrap_or_default().lines().filter_map(file).collect())
            }
            "write_stdin" => {
                return self
                    .polls
                    .extend(text_of(&payload["call_id"]).zip(arguments["session_id"].as_i64()));
            }
            name => ToolCall { command: name.to_owned(), ..ToolCall::default() },
        };
        timeline.open(&payload["call_id"], at, call);
    }

    fn answered(&mut self, payload: &Value, at: i64, timeline: &mut Timeline) {
        let output = text_of(&payload["output"]).unwrap_or_else(|| payload["output"].to_string());
        let code = EXIT_CODE.iter().find_map(|mark| number_after(&output, mark));
        let polled = payload["call_id"].as_str().and_then(|id| self.polls.remove(id));
        if let Some(process) = polled {
            // Only a wait that directly follows the command prolongs it.
            let is_latest =
                self.running.get(&process).is_some_and(|place| place + 1 == timeline.spans.len());
            if let Some(span) = timeline.spans.last_mut().filter(|_| is_latest) {
                (span.end, span.call.ok) = (at, code.is_none_or(|code| code == 0));
            }
        } else if let Some(mut span) = timeline.close(&payload["call_id"], at) {
            span.call.ok = code
                .map_or(!output.starts_with("apply_patch verification failed"), |code| code == 0);
            self.running
                .extend(number_after(&output, STILL_RUNNING).zip(Some(timeline.spans.len())));
            timeline.spans.push(span);
        }
    }
}

fn number_after(text: &str, mark: &str) -> Option<i64> {
    let rest = text.split_once(mark)?.1;
    rest.split(|c: char| !c.is_ascii_digit() && c != '-').next()?.parse().ok()
}

fn item(payload: &Value) -> Option<Span> {
    let item = &payload["item"];
    let call = match item["type"].as_str()? {
        "CommandExecution" => run(&item["command"], &item["cwd"]),
        "FileChange" => edit(item["changes"].as_object()?.keys().cloned().collect()),
        _ => return None,
    };
    Some(Span {
        call: ToolCall { ok: item["status"] == "completed", ..call },
        start: payload["started_at_ms"].as_i64()?,
        end: payload["completed_at_ms"].as_i64()?,
    })
}

fn edit(paths: Vec<String>) -> ToolCall {
    ToolCall { tool: Tool::Edit, hits: paths, ..ToolCall::default() }
}

/// `command` is a line or an argv.
fn run(command: &Value, cwd: &Value) -> ToolCall {
    let argv: Vec<&str> =
        command.as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let line = command.as_str().or(shell::line_of(&argv)).map(str::to_owned);
    ToolCall {
        tool: Tool::Run,
        command: line.or_else(|| shlex::try_join(argv).ok()).unwrap_or_default(),
        cwd: cwd.as_str().map(|cwd| cwd.trim_start_matches("file://").to_owned()),
        ..ToolCall::default()
    }
}
