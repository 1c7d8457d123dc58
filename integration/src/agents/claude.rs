//! Claude Code.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::Agent;
use super::payload::{self, Observation, ToolUse, first};
use crate::install::entries::{self, EVENT_TIMEOUT, SERVICE_TIMEOUT, group, handler};
use crate::install::json::{self, Object};
use crate::install::{Scope, Settings, Site, Tools, Unmergeable};

const WATCHED_TOOLS: &str = "Bash|Edit|Write|MultiEdit|NotebookEdit|Read|Grep|Glob";
const SHELL_AND_OURS: &str = "Bash|mcp__toolahead__read_file|mcp__toolahead__search|\
    mcp__toolahead__list_files|mcp__toolahead__edit_file|mcp__toolahead__write_file|mcp__toolahead__run";
const FILE_TOOLS: [&str; 5] = ["Read", "Grep", "Glob", "Edit", "Write"];

/// Ends the SessionStart command, before the deny rules that are ours. The record is in the
/// settings themselves so that leaving strict mode works in every clone.
const OUR_DENIES: &str = " # --strict added these deny rules: ";
/// Python ToolAhead's record of the same.
pub(super) const PYTHON_DENIES: &str = ".toolahead/claude-denies.json";

/// Fields that Claude Code never sends, but agents that read its settings do: Copilot, Cursor, Codex.
const FOREIGN_FIELDS: [&str; 4] = ["timestamp", "cursor_version", "conversation_id", "turn_id"];

pub(super) fn settings(site: &Site) -> Vec<Settings> {
    let mut files = vec![Settings::new(site.hook_file(Agent::Claude), edit_settings)];
    if site.scope == Scope::Project {
        files.push(Settings::new(site.root.join(".mcp.json"), edit_servers));
    }
    files
}

fn edit_settings(text: &str, tools: Option<Tools>, site: &Site) -> Result<String, Unmergeable> {
    json::edit(text, |settings| {
        let denied = set_denies(settings, tools == Some(Tools::Ours), site)?;
        let hooks = tools.map(|tools| hooks(site.scope, tools, &denied)).unwrap_or_default();
        entries::set_hooks(settings, (Agent::Claude, site.scope), &hooks)
    })
}

fn hooks(scope: Scope, tools: Tools, denied: &[&str]) -> Vec<(&'static str, Value)> {
    let command = entries::hook_command(Agent::Claude, scope);
    let at_start = match denied {
        [] => command.clone(),
        _ => format!("{command}{OUR_DENIES}{}", denied.join(" ")),
    };
    let quick = |matcher| group(matcher, handler(&command, EVENT_TIMEOUT));
    // The hook gives a call of our tools the verdict that the agent's own tool would get.
    let (before, asking) = match tools.need_mcp() {
        true => (SHELL_AND_OURS, "Bash|mcp__toolahead__run"),
        false => ("Bash", "Bash"),
    };
    vec![
        ("SessionStart", group(None, handler(&at_start, EVENT_TIMEOUT))),
        ("UserPromptSubmit", quick(None)),
        ("PreToolUse", group(Some(before), handler(&command, SERVICE_TIMEOUT))),
        (entries::APPROVAL_EVENT, quick(Some(asking))),
        ("PostToolUse", quick(Some(WATCHED_TOOLS))),
        // A command that exits with another status than 0 is reported here alone.
        ("PostToolUseFailure", quick(Some(WATCHED_TOOLS))),
        ("Stop", quick(None)),
        ("SessionEnd", quick(None)),
    ]
}

/// Hides or restores the native file tools. Returns the deny rules that are now ours.
fn set_denies(
    settings: &mut Object,
    hide: bool,
    site: &Site,
) -> Result<Vec<&'static str>, Unmergeable> {
    let recorded = recorded_denies(settings, site);
    let mut ours: Vec<_> =
        FILE_TOOLS.into_iter().filter(|t| recorded.contains(&json!(t))).collect();
    if ours.is_empty() && !hide {
        return Ok(ours);
    }
    json::in_object(settings, "permissions", |permissions| {
        json::in_array(permissions, "deny", |rules| {
            if hide {
                let missing = FILE_TOOLS.into_iter().filter(|tool| !rules.contains(&json!(tool)));
                let missing: Vec<_> = missing.collect();
                rules.extend(missing.iter().map(|tool| json!(tool)));
                let is_ours = |tool: &&str| ours.contains(tool) || missing.contains(tool);
                ours = FILE_TOOLS.into_iter().filter(is_ours).collect();
            } else {
                rules.retain(|rule| !ours.iter().any(|tool| rule == tool));
                ours.clear();
            }
        })
    })?;
    Ok(ours)
}

fn recorded_denies(settings: &Object, site: &Site) -> Vec<Value> {
    let by_python = fs::read(site.root.join(PYTHON_DENIES)).unwrap_or_default();
    let mut rules: Vec<Value> = serde_json::from_slice(&by_python).unwrap_or_default();
    for command in entries::our_commands(settings, "SessionStart", (Agent::Claude, site.scope)) {
        let listed = command.split_once(OUR_DENIES).map_or("", |(_, listed)| listed);
        rules.extend(listed.split_whitespace().map(Value::from));
    }
    rules
}

fn edit_servers(text: &str, tools: Option<Tools>, _: &Site) -> Result<String, Unmergeable> {
    let entry = json!({"type": "stdio", "command": "toolahead", "args": ["mcp"]});
    json::edit(text, |settings| entries::set_server(settings, tools, entry))
}

pub(super) fn observe(payload: &Value) -> Option<Observation> {
    if is_from_another_agent(payload) {
        return None;
    }
    let cwd = payload::absolute(&payload["cwd"])?;
    let kind = match payload["hook_event_name"].as_str()? {
        // The end of a background task is announced as a prompt, in the middle of a turn.
        "UserPromptSubmit" if is_task_notification(payload) => return None,
        "PreToolUse" => tool(payload, cwd)?.start(),
        "PostToolUse" => {
            let still_runs = payload["tool_response"]["backgroundTaskId"].is_string();
            tool(payload, cwd)?.end((!still_runs).then_some(true))
        }
        "PostToolUseFailure" => tool(payload, cwd)?.end(Some(false)),
        other => payload::session_event(other)?,
    };
    Some(Observation::new(&payload["session_id"], cwd, kind).with_output(&payload["error"]))
}

/// Claude Code names the session in its hooks' environment, which settles it whatever fields it adds.
fn is_from_another_agent(payload: &Value) -> bool {
    FOREIGN_FIELDS.iter().any(|field| payload.get(field).is_some())
        && !std::env::var("CLAUDE_CODE_SESSION_ID").is_ok_and(|id| payload["session_id"] == id)
}

fn is_task_notification(payload: &Value) -> bool {
    payload["prompt"].as_str().is_some_and(|prompt| prompt.starts_with("<task-notification>"))
}

fn tool(payload: &Value, cwd: &Path) -> Option<ToolUse> {
    let (name, input) = (payload["tool_name"].as_str()?, &payload["tool_input"]);
    let path = first(input, &["file_path", "notebook_path", "path"]);
    let class = match name {
        "Bash" => payload::shell(input["command"].as_str(), cwd),
        "Edit" | "Write" | "MultiEdit" | "NotebookEdit" => payload::edit(path, cwd),
        "Read" => payload::read("read_file", input, path, cwd),
        "Grep" => payload::read("search", input, path, cwd),
        "Glob" => payload::read("list_files", input, path, cwd),
        _ => toolahead_model::ToolClass::Other,
    };
    ToolUse::new(payload::text(&payload["tool_use_id"]), name, class)
}
