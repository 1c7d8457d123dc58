//! `allow` and `deny`, and the way to `warm`, `trust` and `untrust`.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::Args;
use toolahead_model::{Isolation, printable};
use toolahead_policy::{Admission, Pattern, mask, shell};
use toolahead_store::{LoadedPolicy, Project, ReplayList, RulesFile};

use super::trust;
use super::warm::Warm;
use super::workspace::Root;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Let a command run ahead; with no command, list the rules
    Allow(Allow),
    /// Keep a command from ever running ahead or through the MCP `run` tool
    Deny(Deny),
    /// Approve a build that starts with the agent's session, where the build folders are cold
    Warm(Warm),
    /// Show what toolahead.toml starts and permits, and approve its exact content
    Trust(Trust),
    /// Withdraw the approval of toolahead.toml
    Untrust(Root),
    /// Runs a service for the daemon, and ends it when stdin closes.
    #[command(hide = true)]
    Keep {
        #[arg(long)]
        log: Option<PathBuf>,
        command: String,
    },
    /// Tells the shim whether its line can do with functions in place of programs.
    #[command(hide = true)]
    PlainLine { arguments: Vec<String> },
}

#[derive(Args)]
pub struct Allow {
    /// One exact command line, in quotes. The MCP `run` tool may then run it outside the sandbox
    command: Option<String>,
    /// Read COMMAND as a pattern, with `*` as a wildcard. What it matches runs only in the sandbox
    #[arg(long, requires = "command")]
    pattern: bool,
    /// Admit any command to the sandbox, under strict isolation only
    #[arg(long, conflicts_with_all = ["command", "pattern"])]
    any: bool,
    /// Also list COMMAND in the repository's .prefetch-replay.json, for the sandbox of every clone
    #[arg(long, requires = "command", conflicts_with_all = ["pattern", "remove"])]
    share: bool,
    /// Remove the rule instead of adding it
    #[arg(long)]
    remove: bool,
    /// List the rules
    #[arg(long, conflicts_with_all = ["command", "any", "remove"])]
    list: bool,
    #[command(flatten)]
    target: Root,
}

#[derive(Args)]
pub struct Deny {
    /// The first words of a command, in quotes, with `*` as a wildcard
    command: Option<String>,
    /// Every deny rule is a pattern; accepted for symmetry with `allow`.
    #[arg(long, hide = true, requires = "command")]
    pattern: bool,
    /// Remove the rule instead of adding it
    #[arg(long, requires = "command")]
    remove: bool,
    /// List the rules
    #[arg(long, conflicts_with = "command")]
    list: bool,
    #[command(flatten)]
    target: Root,
}

#[derive(Args)]
pub struct Trust {
    /// Show what would be approved, and approve nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: Root,
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let report = match self {
            Self::Allow(allow) => allow.run()?,
            Self::Deny(deny) => deny.run()?,
            Self::Warm(warm) => warm.run()?,
            Self::Trust(Trust { dry_run: true, target }) => trust::review(&target.project()?)?,
            Self::Trust(Trust { dry_run: false, target }) => trust::approve(&target.created()?)?,
            Self::Untrust(target) => trust::revoke(&target.created()?)?,
            Self::PlainLine { arguments } => {
                match toolahead_integration::programs_of_plain_line(&arguments) {
                    Some(programs) => programs,
                    None => return Ok(ExitCode::FAILURE),
                }
            }
            Self::Keep { log, command } => {
                return Ok(toolahead_services::keep(&command, log.as_deref())?.into());
            }
        };
        // The change is made; a reader that has gone away is no failure.
        _ = std::io::Write::write_all(&mut std::io::stdout(), report.as_bytes());
        Ok(ExitCode::SUCCESS)
    }
}

impl Allow {
    fn run(self) -> anyhow::Result<String> {
        match self.command.as_deref().map(str::trim) {
            Some(text) if self.pattern => self.pattern(text),
            Some(line) if self.remove => remove_exact(&self.target.created()?, line),
            Some(line) => {
                let parsed = shell::parse(line).context("cannot allow this")?;
                ensure!(!parsed.commands.is_empty(), "cannot allow this: the command is empty");
                ensure!(
                    !self.share || mask::line(line) == line,
                    "cannot share this: it spells out a value, which may be a credential; \
                     leave that out, or name a variable as in TOKEN=$TOKEN"
                );
                self.exact(&self.target.created()?, line)
            }
            None if self.any => self.any(),
            None if self.remove => bail!("name the rule to remove: a command, --pattern or --any"),
            None => list(&self.target.project()?),
        }
    }

    fn exact(&self, project: &Project, line: &str) -> anyhow::Result<String> {
        RulesFile::of(project).update(|rules| {
            rules.approve(line);
            match self.share {
                true => ReplayList::of(project).update(|commands| {
                    if !commands.iter().any(|command| command.trim() == line) {
                        commands.push(line.to_owned());
                    }
                }),
                false => Ok(()),
            }
        })?;
        let mut report = format!("Allowed: {}\n", printable(&mask::line(line)));
        let admission = LoadedPolicy::load(project).policy.admit_line(line, Isolation::Strict);
        match (&admission, admission.ahead()) {
            (Admission::Approved { .. }, _) | (_, Ok(_)) => {}
            (_, Err(why)) => writeln!(report, "It will not run ahead: {why}")?,
        }
        Ok(report)
    }

    fn pattern(&self, text: &str) -> anyhow::Result<String> {
        let pattern = Pattern::new(text).context("cannot use this pattern")?;
        let any =
            "a pattern begins with a program's name; to admit every program use `allow --any`";
        ensure!(pattern.names_a_program(), any);
        let rules = RulesFile::of(&self.target.created()?);
        if self.remove {
            return removed(rules.update(|rules| Ok(remove(&mut rules.patterns, &pattern)))?, text);
        }
        rules.update(|rules| {
            add(&mut rules.patterns, &pattern);
            Ok(())
        })?;
        Ok(format!("Allowed in the sandbox, once the agent has run it here: {pattern}\n"))
    }

    fn any(&self) -> anyhow::Result<String> {
        let rules = RulesFile::of(&self.target.created()?);
        let had = rules.update(|rules| Ok(std::mem::replace(&mut rules.any, !self.remove)))?;
        if self.remove {
            return removed(had, "--any");
        }
        Ok("Any command may run in the sandbox, under `--isolation strict` only.\n".to_owned())
    }
}

impl Deny {
    fn run(self) -> anyhow::Result<String> {
        let Some(text) = &self.command else { return list(&self.target.project()?) };
        let pattern = Pattern::new(text).context("cannot deny this")?;
        let rules = RulesFile::of(&self.target.created()?);
        if self.remove {
            return removed(rules.update(|rules| Ok(remove(&mut rules.deny, &pattern)))?, text);
        }
        rules.update(|rules| {
            add(&mut rules.deny, &pattern);
            Ok(())
        })?;
        Ok(format!("Denied, with any further arguments: {pattern}\n"))
    }
}

fn remove_exact(project: &Project, line: &str) -> anyhow::Result<String> {
    // The approval goes first, so that a broken list in the repository cannot keep it alive.
    let approved = RulesFile::of(project).update(|rules| Ok(rules.withdraw(line)))?;
    let listed = ReplayList::of(project).update(|commands| {
        let before = commands.len();
        commands.retain(|command| command.trim() != line);
        commands.len() < before
    })?;
    removed(approved || listed, line)
}

fn add(rules: &mut Vec<Pattern>, rule: &Pattern) {
    if !rules.iter().any(|known| known.is(rule)) {
        rules.push(rule.clone());
    }
}

fn remove(rules: &mut Vec<Pattern>, rule: &Pattern) -> bool {
    rules.extract_if(.., |known| known.is(rule)).count() > 0
}

fn removed(found: bool, rule: &str) -> anyhow::Result<String> {
    let rule = printable(&mask::line(rule));
    ensure!(found, "there is no such rule: {rule}; `toolahead allow --list` shows the rules");
    Ok(format!("Removed: {rule}\n"))
}

fn list(project: &Project) -> anyhow::Result<String> {
    let loaded = LoadedPolicy::load(project);
    if let Some(cause) = loaded.policy.broken() {
        bail!("{cause}");
    }
    let (user, config) = (loaded.policy.user_rules(), loaded.policy.config());
    let own = |command: &&str| user.listed().any(|approved| approved == *command);
    let texts =
        |patterns: &[Pattern]| patterns.iter().map(|pattern| pattern.as_str().to_owned()).collect();
    let sections: [(&str, Vec<String>); 8] = [
        ("Denied", texts(&user.deny)),
        ("Denied by toolahead.toml", texts(&config.deny)),
        (
            "Declared in toolahead.toml, never run ahead",
            config.commands.iter().map(|rule| rule.text.clone()).collect(),
        ),
        ("Approved exactly", user.listed().map(str::to_owned).collect()),
        ("In the sandbox, by pattern", texts(&user.patterns)),
        (
            "In the sandbox, under strict isolation",
            user.any.then(|| "any command".to_owned()).into_iter().collect(),
        ),
        ("In the sandbox, by toolahead.toml", texts(&config.allow)),
        (
            "In the sandbox, by .prefetch-replay.json",
            loaded.policy.repository().filter(|command| !own(command)).map(str::to_owned).collect(),
        ),
    ];
    let mut report = String::new();
    for (title, rules) in sections {
        trust::section(&mut report, title, rules);
    }
    report.push_str("Built-in families of checks run in the sandbox with no rule.\n");
    for warning in &loaded.warnings {
        eprintln!("toolahead: warning: {warning}");
    }
    Ok(report)
}
