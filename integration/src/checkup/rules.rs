//! Rules that are well-formed, yet let nothing run ahead.

use std::collections::VecDeque;
use std::path::Path;

use toolahead_model::Isolation;
use toolahead_policy::{Admission, Pattern, Policy, shell};

use super::{Finding, on_path};

/// A warning for each rule that has no effect at this `level`, in the project at `root`.
pub fn idle_rules(policy: &Policy, level: Isolation, root: &Path) -> Vec<Finding> {
    if level == Isolation::Off || policy.broken().is_some() {
        return Vec::new();
    }
    let user = policy.user_rules();
    let patterns = |all: &'_ [Pattern]| Vec::from_iter(all.iter().map(|it| it.as_str().to_owned()));
    let sources = [
        ("allow", user.commands.clone()),
        ("allow --pattern", patterns(&user.patterns)),
        ("toolahead.toml's rules.allow", patterns(&policy.config().allow)),
        (".prefetch-replay.json's", policy.repository().map(str::to_owned).collect()),
    ];
    let mut findings = Vec::new();
    for (source, texts) in sources {
        findings.extend(texts.iter().filter_map(|text| {
            let (why, remedy) = why_idle(policy, level, root, text)?;
            Some(Finding::warning(
                "rules",
                format!("{source} `{text}` has no effect: {why}"),
                remedy,
            ))
        }));
    }
    if user.any && level != Isolation::Strict {
        let state = "`allow --any` has no effect: it holds only under strict isolation";
        findings.push(Finding::warning("rules", state, "set TOOLAHEAD_ISOLATION=strict"));
    }
    findings
}

fn why_idle(
    policy: &Policy,
    level: Isolation,
    root: &Path,
    text: &str,
) -> Option<(String, &'static str)> {
    let admission = policy.admit_line(text, level);
    if matches!(admission, Admission::Denied(_) | Admission::Declared(_)) {
        return Some((admission.ahead().err()?, "remove one of the two rules"));
    }
    let line = shell::parse(text).ok()?;
    let program = line.simple()?.program()?;
    let exists = match program.contains('/') {
        true => may_exist_below(root, program),
        false => on_path(program).is_some(),
    };
    (!exists).then(|| {
        let why = format!("no program `{program}` is found from any folder of the project");
        (why, "correct the rule, unless the agent has another PATH")
    })
}

/// A rule holds in every folder. A project too large to search may have the program.
fn may_exist_below(root: &Path, program: &str) -> bool {
    const MOST_FOLDERS: usize = 20_000;
    let mut pending = VecDeque::from([root.to_owned()]);
    for _ in 0..MOST_FOLDERS {
        let Some(folder) = pending.pop_front() else { return false };
        if folder.join(program).exists() {
            break;
        }
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let own = folders.filter(|it| it.file_name() != ".git" && it.file_name() != "node_modules");
        pending.extend(own.map(|entry| entry.path()));
    }
    true
}

#[cfg(test)]
mod tests {
    use toolahead_policy::UserRules;
    use toolahead_policy::config::Config;

    use super::*;

    #[test]
    fn only_rules_that_admit_nothing_are_named() {
        let pattern = |text| Pattern::new(text).unwrap();
        let user = UserRules {
            commands: ["ls -l", "ls -a", "./gone.sh"].map(str::to_owned).into(),
            patterns: vec![pattern("ls -a *"), pattern("cat *"), pattern("./deep.sh *")],
            any: true,
            deny: vec![pattern("ls -a")],
        };
        let policy = Policy::new(user, &[], Config::default(), false);
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("a/b")).unwrap();
        std::fs::write(root.path().join("a/b/deep.sh"), "").unwrap();
        let named = |level| {
            let found = idle_rules(&policy, level, root.path()).into_iter();
            Vec::from_iter(found.map(|row| row.state.split('`').nth(1).unwrap().to_owned()))
        };
        assert_eq!(named(Isolation::Auto), ["ls -a", "./gone.sh", "ls -a *", "allow --any"]);
        assert_eq!(named(Isolation::Strict), ["ls -a", "./gone.sh", "ls -a *"]);
    }
}
