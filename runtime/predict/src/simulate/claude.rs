//! A line of a Claude Code transcript (`~/.claude/projects/*/*.jsonl`).

use serde_json::Value;

use super::timeline::{Timeline, text_of, time_of};
use super::trace::{Tool, ToolCall};

/// Their time is the user's.
const QUESTIONS: [&str; 2] = ["AskUserQuestion", "ExitPlanMode"];
/// A shorter delay is that of hooks and the shell's start, or of rounding to seconds.
const SHORTEST_PROMPT_MS: f64 = 2000.0;

pub(super) fn read(line: &Value, timeline: &mut Timeline) {
    let Some(at) = time_of(line) else { return };
    if line["data"]["type"] == "bash_progress" {
        return note_progress(line, at, timeline);
    }
    if timeline.workspace.is_none() {
        timeline.workspace = text_of(&line["cwd"]);
    }
    let blocks = line["message"]["content"].as_array().map_or(&[][..], Vec::as_slice);
    let of_type = |kind: &'static str| blocks.iter().filter(move |block| block["type"] == kind);
    for block in of_type("tool_use") {
        timeline.open(&block["id"], at, call(block, line));
    }
    for block in of_type("tool_result") {
        let Some(mut span) = timeline.close(&block["tool_use_id"], at) else { continue };
        if was_refused(block, line) || QUESTIONS.contains(&span.call.command.as_str()) {
            timeline.prompts.push(at);
        } else {
            span.call.ok = block["is_error"] != true;
            timeline.spans.push(span);
        }
    }
    if line["type"] == "user" && line["isMeta"] != true && of_type("tool_result").next().is_none() {
        timeline.prompts.push(at);
    }
}

/// A command that runs for long says for how long it has. Any more since its call was a prompt.
fn note_progress(line: &Value, at: i64, timeline: &mut Timeline) {
    let span = line["parentToolUseID"].as_str().and_then(|id| timeline.open.get_mut(id));
    if let Some((span, ran)) = span.zip(line["data"]["elapsedTimeSeconds"].as_f64()) {
        let waited = at.saturating_sub(span.start) as f64 - 1e3 * ran;
        span.call.approval_ms.get_or_insert(if waited > SHORTEST_PROMPT_MS { waited } else { 0.0 });
    }
}

fn was_refused(result: &Value, line: &Value) -> bool {
    let decision = line["permissionDecision"]["decision"].as_str();
    let text = result["content"].as_str().unwrap_or_default();
    decision.is_some_and(|decision| decision != "accept")
        || text.starts_with("The user doesn't want")
}

fn call(block: &Value, line: &Value) -> ToolCall {
    let (name, input) = (block["name"].as_str().unwrap_or_default(), &block["input"]);
    match name {
        "Bash" => ToolCall {
            tool: Tool::Run,
            command: text_of(&input["command"]).unwrap_or_default(),
            cwd: text_of(&line["cwd"]),
            ..ToolCall::default()
        },
        "Edit" | "MultiEdit" | "Write" | "NotebookEdit" => ToolCall {
            tool: Tool::Edit,
            path: text_of(&input["file_path"]).or(text_of(&input["notebook_path"])),
            ..ToolCall::default()
        },
        _ => ToolCall { command: name.to_owned(), ..ToolCall::default() },
    }
}
