//! What may limit Claude Code's own tools in ways that cannot be read here.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::TOOLS;
use crate::rights::{ALL_TOOLS, Rules, Site, files_in, hooks, items, launch, read_json, within};

/// Options that bring other tools, settings or hooks. A host that streams its input can add hooks.
const OPTIONS: &str = "--agent --agents --input-format --managed-settings --plugin-dir \
    --plugin-url --restricted --setting-sources --tools";
const BY_DEVICE_MANAGEMENT: &str = "/Library/Managed Preferences/com.anthropic.claudecode.plist";

/// Tools with such a limit become doubts. `folders` are the user's `.claude`, then the projects'.
pub fn add(site: &Site, folders: &[PathBuf], settings: &[Value], rules: &mut Rules) {
    let options = Vec::from_iter(OPTIONS.split(' '));
    let is_plain = site.launch.as_ref().is_some_and(|it| launch::values(it, &options).is_empty());
    let installed =
        read_json(&folders[0].join("plugins/installed_plugins.json")).unwrap_or_default();
    let enabled = settings.iter().filter_map(|it| it["enabledPlugins"].as_object()).flatten();
    let mut plugins = Vec::new();
    let mut is_unseen = !is_plain
        || Path::new(BY_DEVICE_MANAGEMENT).exists()
        || settings.iter().any(|it| it["agent"].is_string());
    for (name, _) in enabled.filter(|(_, is_on)| **is_on != false) {
        let copies = items(&installed["plugins"][name]);
        plugins.extend(copies.filter_map(|it| it["installPath"].as_str().map(PathBuf::from)));
    }
    for plugin in &plugins {
        hooks::add_doubts(&plugin.join("hooks/hooks.json"), &TOOLS, rules);
        let manifest = read_json(&plugin.join(".claude-plugin/plugin.json"));
        is_unseen |= !manifest.is_ok_and(|it| it["hooks"].is_null());
    }
    if is_unseen || folders.iter().chain(&plugins).any(|folder| has_limiting_skill(folder)) {
        rules.doubts.push((ALL_TOOLS, "it may have rules that cannot be read".to_owned()));
    }
}

/// Nothing tells which skills are in use.
fn has_limiting_skill(folder: &Path) -> bool {
    let skills = within(&folder.join("skills")).into_iter().map(|skill| skill.join("SKILL.md"));
    skills.chain(files_in(&folder.join("commands"), "md")).any(|file| {
        let text = file.is_file().then(|| fs::read_to_string(file).ok()).flatten();
        let head = text.as_deref().and_then(|text| text.split("\n---").next());
        head.is_some_and(|head| head.contains("PreToolUse") || head.contains("\ndisallowed"))
    })
}
