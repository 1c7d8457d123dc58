//! What Claude Code would do with a call of its own tool, as its hook's answer for ours.
//!
//! By itself it treats all calls of an MCP tool alike, and only a hook is told the permission mode.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use toolahead_model::Isolation;
use toolahead_store::{LoadedPolicy, Project};
use toolahead_tools::{Access, ToolCall};

use crate::rights::{Client, Rights, Site, paths, within};

/// The user may leave a question open for long, and one that is declined leaves its file.
const CLEARANCE_LASTS: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    Ask(String),
    Deny(String),
    /// Auto mode's classifier decides.
    Review,
    /// It has rules that we cannot see, so the call is left to those for MCP tools.
    Unknown,
}

/// What the hook prints for a call of our tools. `None` for any other payload.
pub fn answer_claude(payload: &[u8]) -> Option<String> {
    // Most payloads are about other tools, and those with their output are long.
    std::str::from_utf8(payload).ok().filter(|text| text.contains("mcp__toolahead__"))?;
    let payload = &serde_json::from_slice::<Value>(payload).ok()?;
    let tool = payload["tool_name"].as_str()?.strip_prefix("mcp__toolahead__")?;
    Some(
        answer(tool, payload)
            .map(|it| json!({"hookSpecificOutput": it}).to_string())
            .unwrap_or_default(),
    )
}

fn answer(tool: &str, payload: &Value) -> Option<Value> {
    let variable = |name| std::env::var(name).ok();
    // Other agents read its settings, and have modes of their own.
    variable("CLAUDE_CODE_SESSION_ID").filter(|id| payload["session_id"] == *id)?;
    let project = Project::around(variable("CLAUDE_PROJECT_DIR")?.as_ref()).ok()?;
    let agent = variable("CLAUDE_PID").and_then(|pid| pid.parse().ok());
    let site = Site { reads_allow_rules: true, ..Site::new(project, agent) };
    let call = ToolCall::parse(tool, payload["tool_input"].as_object()?).ok()?;
    let id = payload["tool_use_id"].as_str().unwrap_or_default();
    let policy = LoadedPolicy::load(&site.project).policy;
    let rights = Rights::load(&site, &policy, &Client::Claude { call: id.to_owned() }).ok()?;
    let unadmitted = match &call {
        ToolCall::Run(line) => policy.admit_line(line, Isolation::Strict).refusal(),
        _ => None,
    };
    let verdict =
        unadmitted.map_or_else(|| verdict(&site, &rights, tool, &call, payload), Verdict::Deny);

    let event = payload["hook_event_name"].as_str()?;
    if event == "PermissionRequest" {
        // Plan mode asks about `run` even after our answer. A hook of the user's may have asked too.
        let is_needless = payload["permission_mode"] == "plan"
            && verdict == Verdict::Allow
            && !rights.rules.has_hooks;
        return is_needless
            .then(|| json!({"hookEventName": event, "decision": {"behavior": "allow"}}));
    }
    let is_held = rights.question(tool, &call).is_some() || rights.guards(&call);
    if is_held && !matches!(verdict, Verdict::Deny(_) | Verdict::Unknown) {
        let _ = clear(&site, id);
    }
    let (decision, reason) = match verdict {
        Verdict::Allow => {
            ("allow", "your permissions allow the same with Claude Code's tool".into())
        }
        Verdict::Ask(why) => ("ask", why),
        Verdict::Deny(why) => ("deny", why),
        Verdict::Review | Verdict::Unknown => return None,
    };
    (event == "PreToolUse").then(|| {
        json!({"hookEventName": event, "permissionDecision": decision, "permissionDecisionReason": reason})
    })
}

pub fn verdict(
    site: &Site,
    rights: &Rights,
    tool: &str,
    call: &ToolCall,
    payload: &Value,
) -> Verdict {
    if let Some(why) = rights.denial(tool, call) {
        return Verdict::Deny(why);
    }
    let mode = payload["permission_mode"].as_str().unwrap_or_default();
    let by_rule = rights.question(tool, call);
    if by_rule.is_none() && is_allowed(site, rights, tool, call, mode) {
        // A subagent may have fewer tools than its parent. Those that are built in may all read.
        let is_limited = match payload["agent_type"].as_str() {
            None | Some("general-purpose") => false,
            Some("Explore" | "Plan") => !matches!(call, ToolCall::Read(_)),
            Some(_) => true,
        };
        let is_ours = payload["mcp_server"]["source"].as_str().is_none_or(|it| it == "project");
        // In a worktree of its own, it keeps its tools from the main checkout.
        let here = payload["cwd"].as_str().and_then(|cwd| Project::around(cwd.as_ref()).ok());
        let is_here = here.is_none_or(|it| it.workspace() == site.root() || it.origin().is_none());
        let is_sure = is_ours && is_here && !is_limited && rights.doubt(tool).is_none();
        return if is_sure { Verdict::Allow } else { Verdict::Unknown };
    }
    let unruled = || "no rule allows the same with Claude Code's own tool".to_owned();
    match (mode, by_rule) {
        ("dontAsk", why) => {
            Verdict::Deny(format!("{}, and nobody is asked", why.unwrap_or_else(unruled)))
        }
        // An allow rule for our tools would spare them the classifier.
        ("auto", None) if !rights.rules.approves_ours => Verdict::Review,
        (_, why) => Verdict::Ask(why.unwrap_or_else(unruled)),
    }
}

fn is_allowed(site: &Site, rights: &Rights, tool: &str, call: &ToolCall, mode: &str) -> bool {
    let allowed = &rights.rules.allowed;
    if !["default", "acceptEdits", "plan", "dontAsk", "auto"].contains(&mode) {
        return mode == "bypassPermissions";
    }
    if let ToolCall::Run(line) = call {
        let is_classified = mode == "auto" || mode == "plan" && !rights.rules.plans_plainly;
        return allowed.covers_line(line, site.root(), is_classified)
            && !(is_classified && rights.rules.classifies_all)
            && !rights.may_name_ruled_file(line);
    }
    let Some((names, access)) = rights.target(call) else { return false };
    let working = paths::real(&site.folder("CLAUDE_PROJECT_DIR").unwrap_or(site.root().into()));
    let is_inside = names[1].starts_with(working) && !names[1].is_symlink();
    let own_tool = if tool == "write_file" { "Write" } else { "Edit" };
    is_inside
        && (access == Access::Read
            || mode != "plan"
                && !rights.guards(call)
                && (matches!(mode, "acceptEdits" | "auto")
                    || names.iter().all(|name| allowed.covers_edit(own_tool, name))))
}

/// The server refuses what needs a question unless this file says that the hook has seen to it.
fn clearance(site: &Site, call: &str) -> Option<PathBuf> {
    let is_plain = call.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    (is_plain && !call.is_empty()).then(|| site.project.runtime_dir().join("cleared").join(call))
}

fn clear(site: &Site, call: &str) -> Option<()> {
    let file = clearance(site, call)?;
    site.project.create().ok()?;
    fs::create_dir_all(file.parent()?).ok()?;
    let age = |file: &Path| file.metadata().ok()?.modified().ok()?.elapsed().ok();
    for old in within(file.parent()?).iter().filter(|old| age(old) > Some(CLEARANCE_LASTS)) {
        let _ = fs::remove_file(old);
    }
    fs::write(file, "").ok()
}

/// Uses up the clearance of a call, if it has one.
pub fn is_cleared(site: &Site, call: &str) -> bool {
    clearance(site, call).is_some_and(|file| fs::remove_file(file).is_ok())
}
