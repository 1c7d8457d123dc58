//! OpenCode and Pi. They have no hook commands, so a script of ours in their process starts the hook.

use std::path::Path;

use serde_json::{Value, json};
use toolahead_model::ToolClass;

use super::payload::{self, Observation, ToolUse, first};
use super::{Agent, codex};
use crate::install::{Settings, Site, Tools, Unmergeable};

const HEADER: &str = "// Written by `toolahead init`, and removed by `toolahead uninstall`.\n";
const BRIDGE: &str = include_str!("extension/bridge.js");
const IMPORT: &str = "import { hook } from \"./bridge.js\";\n";
const NO_FLAGS: &str = "const FLAGS = [];";

pub(super) fn for_opencode(site: &Site) -> Vec<Settings> {
    vec![Settings::new(site.hook_file(Agent::OpenCode), |text, tools, site| {
        edit(include_str!("extension/opencode.js"), text, tools, site)
    })]
}

pub(super) fn for_pi(site: &Site) -> Vec<Settings> {
    vec![Settings::new(site.hook_file(Agent::Pi), |text, tools, site| {
        edit(include_str!("extension/pi.js"), text, tools, site)
    })]
}

/// One file, since both agents load each file in the folder, and OpenCode calls each export.
fn edit(
    script: &str,
    text: &str,
    tools: Option<Tools>,
    site: &Site,
) -> Result<String, Unmergeable> {
    match (text.trim().is_empty() || text.starts_with(HEADER), tools) {
        (false, Some(_)) => Err(Unmergeable::ForeignFile),
        (false, None) => Ok(text.to_owned()),
        (true, None) => Ok(String::new()),
        (true, Some(_)) => {
            let flags = format!("const FLAGS = {};", json!(site.scope.flag().as_slice()));
            let bridge = BRIDGE.replace("\nexport ", "\n").replace(NO_FLAGS, &flags);
            Ok(format!("{HEADER}{}", script.replace(IMPORT, &bridge)))
        }
    }
}

pub(super) fn observe(payload: &Value) -> Option<Observation> {
    let cwd = payload::absolute(&payload["cwd"])?;
    let kind = match payload["hook_event_name"].as_str()? {
        "PreToolUse" => tool(payload, cwd)?.start(),
        "PostToolUse" => tool(payload, cwd)?.end(payload["ok"].as_bool()),
        other => payload::session_event(other)?,
    };
    Some(Observation::new(&payload["session_id"], cwd, kind).with_output(&payload["output"]))
}

fn tool(payload: &Value, cwd: &Path) -> Option<ToolUse> {
    let (name, input) = (payload["tool_name"].as_str()?, &payload["tool_input"]);
    let path = first(input, &["filePath", "path", "workdir"]);
    let class = match name {
        "bash" => payload::shell(input["command"].as_str(), &payload::resolve(cwd, path)),
        "edit" | "write" => payload::edit(path, cwd),
        "apply_patch" => payload::edit(codex::patched_files(input["patchText"].as_str()?), cwd),
        "read" => payload::read("read_file", input, path, cwd),
        "grep" => payload::read("search", input, path, cwd),
        "glob" | "find" => payload::read("list_files", input, path, cwd),
        _ => ToolClass::Other,
    };
    ToolUse::new(payload::text(&payload["tool_use_id"]), name, class)
}
