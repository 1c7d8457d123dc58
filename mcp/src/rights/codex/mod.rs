//! Codex's rules for commands, and the user's hooks.

mod approval;
mod sandbox;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};
use toml_edit::{DocumentMut, Item};
use toolahead_model::printable;

use super::{
    CHANGING_TOOLS, Rules, Site, WRITING_TOOLS, files_in, hooks, items, read_json, read_settings,
    unreadable, within,
};
pub use approval::ApprovalPolicy;
pub use sandbox::{SANDBOX_STATE, Sandbox};

const TOOLS: [(&str, &[&str]); 4] = [
    ("apply_patch", WRITING_TOOLS),
    ("Edit", WRITING_TOOLS),
    ("Write", WRITING_TOOLS),
    ("Bash", &["run"]),
];

fn home(site: &Site) -> PathBuf {
    site.folder("CODEX_HOME").unwrap_or_else(|| site.home().join(".codex"))
}

pub fn rules(site: &Site) -> Result<Rules, String> {
    let (system, user) = (PathBuf::from("/etc/codex"), home(site));
    let root = site.root().to_string_lossy();
    let mut rules = Rules::default();
    let mut may_allow = !site.launch.iter().flatten().any(|word| word == "--ignore-rules");
    let mut is_trusted = false;
    for (folder, is_own) in [(&system, true), (&user, true), (&site.root().join(".codex"), false)] {
        let file = folder.join("hooks.json");
        hooks::add(&read_json(&file)?, &file, &TOOLS, &mut rules);
        let file = folder.join("config.toml");
        let config: DocumentMut =
            read_settings(&file)?.parse().map_err(|cause| unreadable(&file, cause))?;
        hooks::add(&hooks_in(&config), &file, &TOOLS, &mut rules);
        add_hidden(&config, site, &mut rules);
        may_allow &= is_own || is_trusted;
        let trust = config.get("projects").and_then(|all| all.get(&*root)?.get("trust_level"));
        is_trusted |= trust.and_then(Item::as_str) == Some("trusted");
        for file in files_in(&folder.join("rules"), "rules") {
            let text = read_settings(&file)?;
            let code: Vec<_> =
                text.lines().filter(|it| !it.trim_start().starts_with('#')).collect();
            for call in code.join("\n").split("prefix_rule").skip(1) {
                add_prefix_rule(call, &file, may_allow, &mut rules);
            }
        }
    }
    let versions = within(&user.join("plugins/cache")).into_iter();
    for plugin in versions.flat_map(|it| within(&it)).flat_map(|it| within(&it)) {
        hooks::add_doubts(&plugin.join("hooks/hooks.json"), &TOOLS, &mut rules);
    }
    let managed = ["requirements.toml", "managed_config.toml"].map(|name| system.join(name));
    for file in managed.iter().chain([&user.join("cloud-config-bundle-cache.json")]) {
        let has_rules = |text: String| text.contains("prefix_rules") || text.contains("PreToolUse");
        if read_settings(file).map_or(true, has_rules) {
            rules.doubts.push((CHANGING_TOOLS, format!("{} has rules of its own", file.display())));
        }
    }
    Ok(rules)
}

/// From every permission profile, since a session may switch to any.
fn add_hidden(config: &DocumentMut, site: &Site, rules: &mut Rules) {
    fn entries(table: Option<&Item>) -> impl Iterator<Item = (&str, &Item)> {
        table.and_then(Item::as_table_like).into_iter().flat_map(|table| table.iter())
    }
    let profiles = entries(config.get("permissions"));
    for (key, item) in profiles.flat_map(|(_, profile)| entries(profile.get("filesystem"))) {
        let base = match key {
            ":workspace_roots" | ":project_roots" => site.root().to_owned(),
            special if special.starts_with(':') => continue,
            path => site.absolute(path, site.root()),
        };
        for (below, access) in entries(Some(item)).chain([(".", item)]) {
            match access.as_str() {
                Some("deny" | "none") => rules.hidden.push(site.absolute(below, &base)),
                Some(_) => rules.shown.push(site.absolute(below, &base)),
                None => {}
            }
        }
    }
}

/// The matchers of a `config.toml`, in the shape of `hooks.json`.
fn hooks_in(config: &DocumentMut) -> Value {
    let groups = config.get("hooks").and_then(|hooks| hooks.get("PreToolUse"));
    let groups = (0..).map_while(|index: usize| groups?.get(index));
    let group =
        |it: &Item| json!({"matcher": it.get("matcher").and_then(Item::as_str), "hooks": [{}]});
    json!({"hooks": {"PreToolUse": Value::from_iter(groups.map(group))}})
}

/// The file is a Starlark program. What it computes may name any command, and may forbid it.
fn add_prefix_rule(call: &str, file: &Path, may_allow: bool, rules: &mut Rules) {
    static ARGUMENTS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let list = r#"\bpattern\s*=\s*(\[(?:"[^"]*"|'[^']*'|\[[^\]]*\]|[\s,])*\])\s*[,)]"#;
        [r#"\bdecision\s*=\s*(?:["'](allow|prompt)["']\s*[,)])?"#, list]
            .map(|pattern| Regex::new(pattern).expect("a fixed pattern"))
    });
    let [decision, pattern] = ARGUMENTS.each_ref().map(|regex| regex.captures(call));
    let decision = match decision {
        Some(found) => found.get(1).map_or("forbidden", |word| word.as_str()),
        None if pattern.is_none() && call.contains("forbidden") => "forbidden",
        None if pattern.is_none() && call.contains("prompt") => "prompt",
        None => "allow",
    };
    let why = printable(&format!("a `{decision}` rule in {} covers it", file.display()));
    let words: Option<Value> = pattern
        .and_then(|found| jsonc_parser::parse_to_serde_value(&found[1], &Default::default()).ok());
    let any_of = |word: &Value| {
        let texts = items(word).chain([word]).filter_map(Value::as_str).map(regex::escape);
        format!("(?:{})", Vec::from_iter(texts).join("|"))
    };
    let start =
        words.map(|words| format!("^{}( |$)", Vec::from_iter(items(&words).map(any_of)).join(" ")));
    let limits = match decision {
        "allow" => return rules.allowed_prefixes.extend(start.filter(|_| may_allow)),
        "prompt" => &mut rules.ask,
        _ => &mut rules.deny,
    };
    match start {
        Some(start) => limits.commands.push((start, why)),
        None => limits.tools.push((&["run"], why)),
    }
}
