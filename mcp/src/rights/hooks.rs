//! Hooks of the user's that may stop the agent's own tools, and never see ours.

use std::path::Path;

use regex::Regex;
use serde_json::Value;
use toolahead_model::printable;

use super::{ALL_TOOLS, Rules, items, read_json};

/// Python ToolAhead's hooks are known by their status message alone.
fn is_ours(hook: &Value) -> bool {
    let starts = |key: &str, start| hook[key].as_str().is_some_and(|text| text.starts_with(start));
    starts("command", "toolahead hook ") || starts("statusMessage", "ToolAhead")
}

/// `tools` pairs each tool of the agent's with those of ours that do the same.
pub fn add(
    settings: &Value,
    file: &Path,
    tools: &[(&str, &'static [&'static str])],
    rules: &mut Rules,
) {
    for group in items(&settings["hooks"]["PreToolUse"]) {
        let is_foreign = !items(&group["hooks"]).all(is_ours);
        rules.has_hooks |= is_foreign;
        let Some(matcher) = group["matcher"].as_str().filter(|_| is_foreign) else { continue };
        // One that is empty or `*` sees every tool.
        let Ok(regex) = Regex::new(&format!("^(?:{})$", matcher.replace(',', "|"))) else {
            continue;
        };
        for (_, ours) in tools.iter().filter(|(theirs, _)| regex.is_match(theirs)) {
            for tool in
                ours.chunks(1).filter(|it| !regex.is_match(&format!("mcp__toolahead__{}", it[0])))
            {
                let why = printable(&format!(
                    "the PreToolUse hook for `{matcher}` in {} would not see the call; add \
                     mcp__toolahead__{} to its matcher",
                    file.display(),
                    tool[0],
                ));
                if tool != ["run"] && !rules.not_carried.contains(&why) {
                    rules.not_carried.push(why.clone());
                }
                rules.deny.tools.push((tool, why));
            }
        }
    }
}

/// For a plugin's hooks, whose matchers the user cannot change.
pub fn add_doubts(file: &Path, tools: &[(&str, &'static [&'static str])], rules: &mut Rules) {
    let mut found = Rules::default();
    match read_json(file) {
        Ok(settings) => add(&settings, file, tools, &mut found),
        Err(why) => found.deny.tools.push((ALL_TOOLS, why)),
    }
    let why = printable(&format!("the hooks in {} would not see the call", file.display()));
    rules.doubts.extend(found.deny.tools.into_iter().map(|(tools, _)| (tools, why.clone())));
    rules.has_hooks |= found.has_hooks;
}
