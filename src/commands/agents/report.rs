//! `doctor --report`: what it takes to mend a host from afar. It holds no argument, variable or
//! output of any command, and no name of a project or a user.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::{Command, ExitCode};

use toolahead_model::{ViewKind, printable};
use toolahead_sandbox::TRIALS;
use toolahead_store::{AuditLog, LoadedPolicy, Project};

use crate::commands::isolation::IsolationOptions;

const MOST_DENIALS: usize = 40;

pub fn run(project: &Project, options: &IsolationOptions) -> anyhow::Result<ExitCode> {
    let mut lines = vec![toolahead_store::system()];
    if cfg!(target_os = "macos") {
        let version = Command::new("/usr/bin/sw_vers").output().map(|it| it.stdout);
        let version = String::from_utf8_lossy(&version.unwrap_or_default()).into_owned();
        lines.push(version.split_whitespace().collect::<Vec<_>>().join(" "));
    }
    let level = LoadedPolicy::load(project).policy.isolation(options.isolation);
    let sandbox = options.probe(project, level)?;
    lines.push(String::new());
    match &sandbox {
        Ok(sandbox) => {
            lines.push(format!("Isolation: {level}, on the {} view", sandbox.host.view));
            let trials = TRIALS.iter().filter(|_| sandbox.host.view == ViewKind::Clone);
            lines.extend(trials.map(|trial| format!("  self-test passed: {trial}")));
            lines.extend(sandbox.host.guarantees().iter().map(|it| {
                let state = if it.enforced { "guaranteed" } else { "not guaranteed" };
                format!("  {state}: {} ({})", it.name, it.note)
            }));
        }
        Err(why) => lines.push(format!("Isolation: {level}; no command runs ahead: {}", why.cause)),
    }
    lines.extend([String::new(), "What tainted runs, by program, the commonest first:".to_owned()]);
    lines.extend(denials(project)?);

    let home = std::env::home_dir().unwrap_or_default();
    let places = [(project.home(), "STATE"), (project.workspace(), "WORKSPACE"), (&home, "~")];
    let mut places = places.map(|(path, name)| (path.to_string_lossy(), name));
    places.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
    for line in lines {
        let named = places.iter().filter(|(path, _)| path.len() > 1);
        let line = named.fold(line, |line, (path, name)| line.replace(&**path, name));
        writeln!(io::stdout(), "{}", printable(&line))?;
    }
    Ok(ExitCode::from(u8::from(sandbox.is_err())))
}

/// The audit log has masked what looks like a credential in them.
fn denials(project: &Project) -> anyhow::Result<Vec<String>> {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for entry in AuditLog::new(project).read()?.0 {
        let program = entry["argv"][0].as_str().and_then(|it| it.rsplit('/').next()).unwrap_or("?");
        for denial in entry["denials"].as_array().into_iter().flatten().filter_map(|it| it.as_str())
        {
            *counts.entry(format!("{program}: {denial}")).or_default() += 1;
        }
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let lines =
        counts.iter().take(MOST_DENIALS).map(|(denial, count)| format!("  {count} x {denial}"));
    Ok(lines.chain(counts.is_empty().then(|| "  nothing".to_owned())).collect())
}
