//! `toolahead warm`.

use std::fmt::Write;

use anyhow::{Context, bail, ensure};
use toolahead_model::{Isolation, printable};
use toolahead_policy::{mask, shell};
use toolahead_store::{LoadedPolicy, Project, WarmUp, WarmUps};

use super::workspace::Root;

#[derive(clap::Args)]
pub struct Warm {
    /// One exact command line, in quotes. It runs in the project's root, in the sandbox
    command: Option<String>,
    /// Withdraw the approval instead of giving it
    #[arg(long, requires = "command")]
    remove: bool,
    /// List the warm-ups, and what became of each
    #[arg(long, conflicts_with = "command")]
    list: bool,
    #[command(flatten)]
    target: Root,
}

impl Warm {
    pub fn run(self) -> anyhow::Result<String> {
        match self.command.as_deref().map(str::trim) {
            Some(line) if self.remove => remove(&self.target.created()?, line),
            Some(line) => {
                let parsed = shell::parse(line).context("cannot warm up with this")?;
                ensure!(!parsed.commands.is_empty(), "cannot warm up with this: it is empty");
                ensure!(
                    mask::line(line) == line,
                    "cannot keep this: it spells out a value, which may be a credential; name a \
                     variable as in CFLAGS=$CFLAGS, or put the line under [warm] in toolahead.toml"
                );
                approve(&self.target.created()?, line)
            }
            None => list(&self.target.project()?),
        }
    }
}

/// At the level that refuses least. The daemon judges again by its own.
fn all(project: &Project) -> anyhow::Result<Vec<WarmUp>> {
    Ok(WarmUps::of(project).all(&LoadedPolicy::load(project).policy, Isolation::Strict)?)
}

fn approve(project: &Project, line: &str) -> anyhow::Result<String> {
    WarmUps::of(project).approve(line)?;
    let refusal = all(project)?.into_iter().find(|it| it.line == line).and_then(|it| it.refusal);
    let remark = refusal.map_or_else(
        || {
            "It starts with the agent's session, in each worktree whose build folders are cold."
                .into()
        },
        |why| format!("It will not run: {}", printable(&why)),
    );
    Ok(format!("Approved as a warm-up: {}\n{remark}\n", printable(line)))
}

fn remove(project: &Project, line: &str) -> anyhow::Result<String> {
    let shown = printable(&mask::line(line));
    let was_approved = WarmUps::of(project).withdraw(line)?;
    match (was_approved, all(project)?.iter().any(|it| it.line == line)) {
        (true, false) => Ok(format!("Removed: {shown}\n")),
        (true, true) => Ok(format!("Removed: {shown}\ntoolahead.toml still names it.\n")),
        (false, true) => bail!("toolahead.toml names {shown}; remove it there, or deny it"),
        (false, false) => {
            bail!("there is no such warm-up: {shown}; `toolahead warm --list` shows them")
        }
    }
}

fn list(project: &Project) -> anyhow::Result<String> {
    let (mut report, mut log) = (String::new(), WarmUps::of(project).log());
    for WarmUp { line, source, refusal, .. } in all(project)? {
        writeln!(report, "{}\n  from {source}", printable(&mask::line(&line)))?;
        let refusal = refusal.map(|why| format!("does not run: {why}"));
        let last = log.record(&line).last.as_ref().map(|last| format!("last run {last}"));
        for remark in refusal.into_iter().chain(last) {
            writeln!(report, "  {}", printable(&remark))?;
        }
    }
    if report.is_empty() {
        report.push_str("No warm-up is approved. `toolahead warm \"COMMAND\"` approves one.\n");
    }
    if let Some(cause) = LoadedPolicy::load(project).policy.broken() {
        eprintln!("toolahead: warning: {cause}");
    }
    Ok(report)
}
