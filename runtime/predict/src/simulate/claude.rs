//! A line of a Claude Code transcript (`~/.claude/projects/*/*.jsonl`).

use serde_json::Value;

use super::timeline::{Timeline, text_of, time_of};
use super::trace::{Tool, ToolCall};

/// Their time is the user's.
const QUESTIONS: [&str; 2] = ["AskUserQuestion", "ExitPlanMode"];

pub(super) fn read(line: &Value, timeline: &mut Timeline) {
    // A sub-agent's calls lie within the time of the call that started it.
    let Some(at) = time_of(line).filter(|_| line["isSidechain"] != true) else { return };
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
