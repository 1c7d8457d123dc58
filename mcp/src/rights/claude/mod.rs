//! Claude Code's permission rules.

mod allow;
mod answer;
mod unseen;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toolahead_model::printable;
use toolahead_tools::Access;

use super::paths::PathRule;
use super::{
    ALL_TOOLS, READING_TOOLS, Rules, Site, WRITING_TOOLS, files_in, hooks, items, launch, read_json,
};
pub use allow::Allowed;
#[cfg(test)]
pub use answer::{Verdict, verdict};
pub use answer::{answer_claude, is_cleared};

const MANAGED: &str = match cfg!(target_os = "macos") {
    true => "/Library/Application Support/ClaudeCode",
    false => "/etc/claude-code",
};

/// Its tools, and those of ours that do the same.
const TOOLS: [(&str, &[&str]); 6] = [
    ("Read", READING_TOOLS),
    ("Grep", &["search"]),
    ("Glob", &["list_files"]),
    ("Edit", WRITING_TOOLS),
    ("Write", &["write_file"]),
    ("Bash", &["run"]),
];

/// It asks before it changes one of these, or anything below, in all modes but bypassPermissions.
pub const GUARDED: &str = ".bash_aliases .bash_login .bash_logout .bazeliskrc .bazelrc \
    .bazelversion .bunfig.toml .cargo .claude.json .config/git .devcontainer .devcontainer.json \
    .envrc .lefthook-local.yaml .lefthook-local.yml .lefthook.yaml .lefthook.yml .mvn .npmrc \
    .pnp.cjs .pnp.loader.mjs .pnpmfile.cjs .pre-commit-config.yaml .yarn .yarnrc .yarnrc.yml .zlogin \
    .zlogout .zshenv bunfig.toml gradle-wrapper.properties lefthook-local.yaml lefthook-local.yml \
    lefthook.yaml lefthook.yml maven-wrapper.properties pyrightconfig.json";

/// How `init --strict`, and Python ToolAhead's, record the deny rules that only hide the agent's tools.
const OUR_DENIES: &str = " # --strict added these deny rules: ";
const PYTHON_DENIES: &str = ".toolahead/claude-denies.json";

pub fn rules(site: &Site) -> Result<Rules, String> {
    let user = site.folder("CLAUDE_CONFIG_DIR").unwrap_or_else(|| site.home().join(".claude"));
    let mut projects = vec![site.root().to_owned()];
    projects.extend(site.folder("CLAUDE_PROJECT_DIR").filter(|folder| folder != site.root()));
    let working = &projects[projects.len() - 1];

    let mut managed = files_in(&Path::new(MANAGED).join("managed-settings.d"), "json");
    managed.extend([
        Path::new(MANAGED).join("managed-settings.json"),
        user.join("remote-settings.json"),
    ]);
    let names = [".claude/settings.json", ".claude/settings.local.json"];
    let mut of_projects =
        Vec::from_iter(projects.iter().flat_map(|it| names.map(|name| it.join(name))));
    // A worktree shares the local settings of its main checkout.
    of_projects.extend(site.project.origin().map(|main| main.workspace().join(names[1])));

    let mut rules = Rules::default();
    let mut all = Vec::new();
    // Each comes with whether its allow rules count.
    for file in managed.iter().cloned().chain([user.join("settings.json")]) {
        all.push((read_json(&file)?, file, true));
    }
    for file in of_projects {
        let settings = read_json(&file)?;
        let may_allow = site.reads_allow_rules
            && !settings["permissions"]["allow"].is_null()
            && allow::may_come_from(&file, working, site);
        all.push((settings, file, may_allow));
    }
    let given = on_command_line(site, &mut rules).into_iter();
    all.extend(given.map(|it| (it, "Claude Code's command line".into(), launch::IS_EXACT)));
    let is_set = |key: &str| all.iter().any(|(it, ..)| it.pointer(key) == Some(&json!(true)));
    let is_locked = is_set("/allowManagedPermissionRulesOnly");
    for (settings, file, may_allow) in &all {
        let source = Source { site, projects: &projects, file };
        let ours = source.our_denies(settings);
        let texts = |list: &str| items(&settings["permissions"][list]).filter_map(Value::as_str);
        for list in ["deny", "ask"] {
            for text in
                texts(list).filter(|text| list != "deny" || !ours.iter().any(|it| it == text))
            {
                source.add(list, text.trim(), &mut rules);
            }
        }
        rules.approves_ours |= texts("allow").any(|text| text.contains("mcp__"));
        let counts = *may_allow && (!is_locked || managed.contains(file));
        texts("allow")
            .filter(|_| counts)
            .for_each(|it| source.allow(it.trim(), &mut rules.allowed));
        hooks::add(settings, file, &TOOLS, &mut rules);
        if is_set("/sandbox/enabled") {
            source.add_hidden(settings, &mut rules);
        }
    }
    if is_set("/sandbox/enabled") {
        rules.deny.tools.push((&["run"], "it would leave Claude Code's sandbox".into()));
    }
    rules.classifies_all = is_set("/autoMode/classifyAllShell");
    rules.plans_plainly = all.iter().any(|(it, ..)| it["useAutoModeDuringPlan"] == false);
    if site.reads_allow_rules {
        let folders = [user].into_iter().chain(projects.iter().map(|it| it.join(".claude")));
        let settings = Vec::from_iter(all.into_iter().map(|(settings, ..)| settings));
        unseen::add(site, &Vec::from_iter(folders), &settings, &mut rules);
    }
    Ok(rules)
}

/// The options that hold rules, each in the shape of a file of settings.
fn on_command_line(site: &Site, rules: &mut Rules) -> Vec<Value> {
    let is_claudes = site.env.contains_key("CLAUDECODE");
    let arguments = site.launch.as_deref().filter(|_| is_claudes).unwrap_or_default();
    let listed = |names: &[&str]| {
        let uses = launch::values(arguments, names).into_iter();
        Vec::from_iter(uses.flat_map(|values| split_rules(&values.join(" "))))
    };
    let mut all = vec![json!({"permissions": {
        "allow": listed(&["--allowedTools", "--allowed-tools"]),
        "deny": listed(&["--disallowedTools", "--disallowed-tools"]),
    }})];
    for values in launch::values(arguments, &["--settings"]) {
        let value = values.first().copied().unwrap_or_default();
        let file = site.folder("CLAUDE_PROJECT_DIR").unwrap_or_default().join(value);
        let read = || read_json(&file).ok().filter(Value::is_object);
        match serde_json::from_str(value).ok().or_else(read) {
            Some(settings) => all.push(settings),
            None => rules.doubts.push((ALL_TOOLS, "its --settings cannot be read".to_owned())),
        }
    }
    all
}

/// Commas and spaces part the rules, but not within brackets.
fn split_rules(text: &str) -> Vec<String> {
    let mut is_inside = false;
    let parts = text.split(|character| {
        is_inside = character == '(' || is_inside && character != ')';
        !is_inside && matches!(character, ',' | ' ')
    });
    parts.filter(|part| !part.is_empty()).map(str::to_owned).collect()
}

/// The tool, and what stands in its brackets.
fn parts_of(rule: &str) -> (&str, &str) {
    let (tool, specifier) = rule.split_once('(').unwrap_or((rule, ""));
    (tool, specifier.strip_suffix(')').unwrap_or(specifier).trim())
}

/// One file of settings.
struct Source<'a> {
    site: &'a Site,
    projects: &'a [PathBuf],
    file: &'a Path,
}

impl Source<'_> {
    fn our_denies(&self, settings: &Value) -> Vec<String> {
        let handlers = items(&settings["hooks"]["SessionStart"]).flat_map(|it| items(&it["hooks"]));
        let listed = handlers.filter_map(|it| it["command"].as_str()?.split_once(OUR_DENIES));
        let mut ours: Vec<_> =
            listed.flat_map(|(_, tools)| tools.split_whitespace()).map(str::to_owned).collect();
        if self.file == self.site.root().join(".claude/settings.json") {
            let by_python = read_json(&self.site.root().join(PYTHON_DENIES)).unwrap_or_default();
            ours.extend(items(&by_python).filter_map(Value::as_str).map(str::to_owned));
        }
        ours
    }

    fn add(&self, list: &str, text: &str, rules: &mut Rules) {
        let (tool, specifier) = parts_of(text);
        let rule = printable(&format!("the {list} rule `{text}` in {}", self.file.display()));
        if list == "ask" && (tool.starts_with("mcp__toolahead") || tool.contains('*')) {
            rules.doubts.push((ALL_TOOLS, rule.clone()));
        }
        let Some((_, tools)) = TOOLS.iter().find(|(name, _)| *name == tool) else { return };
        let (limits, why) = match list {
            "deny" => (&mut rules.deny, format!("{rule} forbids it")),
            _ => (&mut rules.ask, format!("{rule} needs the user's answer")),
        };
        match (tool, specifier) {
            (_, "" | "*") => limits.tools.push((tools, why)),
            ("Bash", command) => limits.commands.push((command_regex(command), why)),
            (_, exception) if exception.starts_with('!') => {
                rules.not_carried.push(format!("{rule}: ToolAhead's tools make no exceptions"));
            }
            (_, pattern) => {
                let forbids =
                    if matches!(tool, "Edit" | "Write") { Access::Write } else { Access::Read };
                let rule = |(anchor, rest): (PathBuf, String)| {
                    PathRule::new(&anchor, &rest, forbids, &why)
                };
                limits.paths.extend(self.anchored(pattern).into_iter().map(rule));
            }
        }
    }

    /// Its sandbox hides the paths of its `Read` rules too.
    fn add_hidden(&self, settings: &Value, rules: &mut Rules) {
        let denied = items(&settings["permissions"]["deny"]).filter_map(Value::as_str);
        let reads = denied.map(|rule| parts_of(rule.trim())).filter(|(tool, _)| *tool == "Read");
        for (_, pattern) in reads.filter(|(_, it)| !matches!(*it, "" | "*") && !it.starts_with('!'))
        {
            let absolute =
                |(anchor, rest): (PathBuf, String)| anchor.join(rest.trim_start_matches('/'));
            rules.hidden.extend(self.anchored(pattern).into_iter().map(absolute));
        }
        for (key, paths) in [("denyRead", &mut rules.hidden), ("allowRead", &mut rules.shown)] {
            let listed = items(&settings["sandbox"]["filesystem"][key]).filter_map(Value::as_str);
            paths.extend(listed.map(|path| self.site.absolute(path, self.site.root())));
        }
    }

    fn allow(&self, text: &str, allowed: &mut Allowed) {
        let working = &self.projects[self.projects.len() - 1];
        match parts_of(text) {
            ("Bash", "") => allowed.commands.push("*".to_owned()),
            ("Bash", command) => allowed.commands.push(command.to_owned()),
            (tool, "") => allowed.tools.push(tool.to_owned()),
            ("Edit", pattern) => {
                let in_project =
                    pattern.strip_prefix('/').filter(|_| self.file.starts_with(working));
                let (anchor, rest) = match (pattern.strip_prefix("//"), pattern.strip_prefix("~/"))
                {
                    (Some(rest), _) => ("/".into(), rest),
                    (_, Some(rest)) => (self.site.home(), rest),
                    _ => (working.clone(), in_project.unwrap_or(pattern)),
                };
                let anywhere = if pattern.contains('/') { "" } else { "**/" };
                let rest = format!("{anywhere}{}", rest.trim_start_matches("./"));
                allowed.edits.push((super::paths::real(&anchor), rest));
            }
            _ => {}
        }
    }

    /// Where a pattern starts. Where the agent's versions disagree, every reading counts.
    fn anchored(&self, pattern: &str) -> Vec<(PathBuf, String)> {
        let in_projects = |rest: &str| {
            Vec::from_iter(self.projects.iter().map(|project| (project.clone(), rest.to_owned())))
        };
        if let Some(rest) = pattern.strip_prefix("//") {
            return vec![("/".into(), rest.to_owned())];
        }
        if let Some(rest) = pattern.strip_prefix("~/") {
            return vec![(self.site.home(), rest.to_owned())];
        }
        let rest = pattern.trim_start_matches("./");
        let mut all = in_projects(rest);
        if rest.starts_with('/') {
            all.extend(self.file.parent().map(|folder| (folder.to_owned(), rest.to_owned())));
        } else if !rest.trim_end_matches("/**").trim_end_matches('/').contains('/') {
            all.extend(in_projects(&format!("**/{rest}")));
        }
        all
    }
}

/// `make test:*` and `make test *` also match `make test` alone.
fn command_regex(specifier: &str) -> String {
    let prefix = specifier.strip_suffix(":*").or(specifier.strip_suffix(" *"));
    let parts: Vec<_> = prefix.unwrap_or(specifier).split('*').map(regex::escape).collect();
    format!("(?s)^{}{}$", parts.join(".*"), if prefix.is_some() { "( .*)?" } else { "" })
}
