//! Claude Code's allow rules. Where its reading of one is in doubt, the narrower one counts.

use std::path::{Path, PathBuf};

use globset::GlobBuilder;
use regex::Regex;
use serde_json::Value;
use toolahead_policy::shell::{self, Command, Sink, Source};

use super::command_regex;
use crate::plan::Plan;
use crate::rights::{Site, paths};

/// Auto mode drops a rule with a wildcard for one of these, since it would allow any code.
const RUN_ANYTHING: &str = "bash bun bunx deno env eval exec fish lua node npm npx perl php pnpm \
    pypy python ruby sh ssh sudo tsx uv uvx xargs yarn zsh";

#[derive(Default)]
pub struct Allowed {
    /// Its tools that a rule names alone.
    pub tools: Vec<String>,
    /// Where the pattern of each `Edit(…)` starts, and the pattern.
    pub edits: Vec<(PathBuf, String)>,
    /// What stands in each `Bash(…)`.
    pub commands: Vec<String>,
}

impl Allowed {
    pub fn covers_edit(&self, tool: &str, path: &Path) -> bool {
        let matches = |(anchor, pattern): &(PathBuf, String)| {
            let glob = GlobBuilder::new(pattern).literal_separator(true).build();
            let rest = path.strip_prefix(anchor).ok().filter(|_| !pattern.contains('{'));
            rest.zip(glob.ok()).is_some_and(|(rest, glob)| glob.compile_matcher().is_match(rest))
        };
        self.tools.iter().any(|it| it == tool) || self.edits.iter().any(matches)
    }

    /// With `only_narrow`, the rules that auto mode drops do not count.
    pub fn covers_line(&self, line: &str, root: &Path, only_narrow: bool) -> bool {
        let rules = self.commands.iter().filter(|rule| !only_narrow || is_narrow(rule));
        let rules: Vec<Regex> =
            rules.filter_map(|it| Regex::new(&command_regex(it)).ok()).collect();
        let covers = |argv: &[String]| {
            let spelled = |word: &String| match word.contains(char::is_whitespace) {
                true => format!("'{word}'"),
                false => word.clone(),
            };
            let text = Vec::from_iter(argv.iter().map(spelled)).join(" ");
            rules.iter().any(|rule| rule.is_match(&text))
        };
        // It needs no rule for what stands around such a check.
        if let Some(plan) = Plan::check(line, root, &std::env::var_os("PATH").unwrap_or_default()) {
            return covers(&plan.argv);
        }
        let covers_all = !only_narrow && self.commands.iter().any(|rule| rule == "*");
        shell::parse(line).is_ok_and(|line| {
            line.commands.iter().all(|command| {
                let is_bare = command.assignments.is_empty() && !command.nested;
                opens_no_file(command)
                    && command
                        .dir
                        .as_ref()
                        .is_some_and(|dir| dir.is_relative() && !dir.starts_with(".."))
                    && (covers_all || is_bare && command.argv().is_some_and(|argv| covers(&argv)))
            })
        })
    }
}

/// Whether the allow rules of a project's `file` count for a session in `working`. What may have
/// come with the repository does so only once the user has trusted that folder.
pub fn may_come_from(file: &Path, working: &Path, site: &Site) -> bool {
    let is_local = file.ends_with("settings.local.json");
    let is_trusted = || {
        let folder = site.folder("CLAUDE_CONFIG_DIR").unwrap_or_else(|| site.home());
        let state = std::fs::read(folder.join(".claude.json")).unwrap_or_default();
        let state: Value = serde_json::from_slice(&state).unwrap_or_default();
        let roots = site.project.origin().into_iter().chain([site.project.clone()]);
        let mut keys = roots.map(|root| root.workspace().to_owned()).chain([working.to_owned()]);
        keys.any(|key| state["projects"][&*key.to_string_lossy()]["hasTrustDialogAccepted"] == true)
    };
    let is_untracked = || {
        let mut git = std::process::Command::new("git");
        git.args(["-c", "core.fsmonitor=false", "ls-files", "--", ":(icase)settings.local.json"]);
        let listed = git.current_dir(file.parent().unwrap_or(file)).output();
        paths::real(file) == file
            && listed.is_ok_and(|it| it.status.success() && it.stdout.is_empty())
    };
    (is_local || file.starts_with(working)) && is_trusted() || is_local && is_untracked()
}

fn opens_no_file(command: &Command) -> bool {
    let is_file = |sink: &Sink| matches!(sink, Sink::File(_) | Sink::Other);
    command.stdin != Source::Redirected && !is_file(&command.stdout) && !is_file(&command.stderr)
}

fn is_narrow(rule: &str) -> bool {
    let program = rule.split([' ', ':']).next().unwrap_or_default();
    let name = shell::base_name(program).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    !rule.contains('*') || !program.contains('*') && !RUN_ANYTHING.split(' ').any(|it| it == name)
}
