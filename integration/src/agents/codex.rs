//! Codex.

use std::path::Path;

use serde_json::Value;
use toolahead_model::ToolClass;

use super::payload::{self, Observation, ToolUse};
use super::{Agent, codex_config};
use crate::install::entries::{self, EVENT_TIMEOUT, SERVICE_TIMEOUT, group, handler};
use crate::install::{Settings, Site, Tools, Unmergeable, json};
use crate::shim;

const WATCHED_TOOLS: &str = "Bash|apply_patch";
const PATCH_HEADERS: [&str; 4] =
    ["*** Update File: ", "*** Add File: ", "*** Delete File: ", "*** Move to: "];
const ZSHENV_MARK: &str = " # added by toolahead init";

pub(super) fn settings(site: &Site) -> Vec<Settings> {
    let mut files = vec![
        Settings::new(site.hook_file(Agent::Codex), edit_hooks),
        Settings::new(codex_config::path(site), codex_config::edit),
    ];
    let path = site.user.folder("ZDOTDIR", "").join(".zshenv");
    // For a user of another shell, only if there is a line of ours to take out.
    let has_line = || std::fs::read_to_string(&path).is_ok_and(|text| text.contains(ZSHENV_MARK));
    if site.user.uses_zsh || has_line() {
        files.push(Settings { path, edit: edit_zshenv, is_optional: true });
    }
    files
}

fn edit_hooks(text: &str, tools: Option<Tools>, site: &Site) -> Result<String, Unmergeable> {
    let command = entries::hook_command(Agent::Codex, site.scope);
    let quick = |matcher| group(matcher, handler(&command, EVENT_TIMEOUT));
    let hooks = [
        ("SessionStart", quick(None)),
        ("UserPromptSubmit", quick(None)),
        ("PreToolUse", group(Some(WATCHED_TOOLS), handler(&command, SERVICE_TIMEOUT))),
        (entries::APPROVAL_EVENT, quick(Some("Bash"))),
        ("PostToolUse", quick(Some(WATCHED_TOOLS))),
        ("Stop", quick(None)),
        ("SessionEnd", quick(None)),
    ];
    json::edit(text, |settings| {
        entries::set_hooks(
            settings,
            (Agent::Codex, site.scope),
            if tools.is_some() { &hooks } else { &[] },
        )
    })
}

/// zsh has no BASH_ENV, and ZDOTDIR would put a machine's path into the project. So one line in the
/// user's own file does for zsh what bash does by itself, and only where Codex set our BASH_ENV.
fn edit_zshenv(text: &str, tools: Option<Tools>, _: &Site) -> Result<String, Unmergeable> {
    let file = shim::FOR_CODEX;
    let ours =
        format!(r#"[[ ${{BASH_ENV-}} != '{file}' || ! -r "{file}" ]] || . "{file}"{ZSHENV_MARK}"#);
    if tools.is_some() && text.lines().any(|line| line.trim() == ours) {
        return Ok(text.to_owned());
    }
    let mut kept: String =
        text.split_inclusive('\n').filter(|line| !line.trim_end().ends_with(ZSHENV_MARK)).collect();
    if tools.is_some() {
        let gap = if kept.is_empty() || kept.ends_with('\n') { "" } else { "\n" };
        kept.push_str(&format!("{gap}{ours}\n"));
    }
    Ok(kept)
}

pub(super) fn observe(payload: &Value) -> Option<Observation> {
    let cwd = payload::absolute(&payload["cwd"])?;
    let kind = match payload["hook_event_name"].as_str()? {
        "PreToolUse" => tool(payload, cwd)?.start(),
        // A patch that failed is never reported, and a command's status is left out.
        "PostToolUse" => {
            tool(payload, cwd)?.end((payload["tool_name"] == "apply_patch").then_some(true))
        }
        other => payload::session_event(other)?,
    };
    Some(Observation::new(&payload["session_id"], cwd, kind).with_output(&payload["tool_response"]))
}

fn tool(payload: &Value, cwd: &Path) -> Option<ToolUse> {
    let name = payload["tool_name"].as_str()?;
    let command = payload["tool_input"]["command"].as_str();
    let class = match name {
        // Codex runs no shell for this: it reports the patch as a call of its own, and never ends this one.
        "Bash" if command.is_some_and(is_patch) => return None,
        "Bash" => payload::shell(command, cwd),
        "apply_patch" => payload::edit(patched_files(command.unwrap_or_default()), cwd),
        _ => ToolClass::Other,
    };
    ToolUse::new(payload::text(&payload["tool_use_id"]), name, class)
}

/// Whether the command is nothing but `apply_patch <<EOF`, a patch and the closing word.
fn is_patch(command: &str) -> bool {
    command.starts_with("apply_patch")
        && command.trim_end().lines().nth_back(1) == Some("*** End Patch")
}

pub(super) fn patched_files(patch: &str) -> impl Iterator<Item = &str> {
    let file = |line| PATCH_HEADERS.iter().find_map(|header| str::strip_prefix(line, header));
    patch.lines().filter_map(file).map(str::trim)
}
