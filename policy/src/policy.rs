//! The table "what may run ahead".

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use toolahead_model::{Check, Isolation, printable};

use crate::config::{CommandRule, Config, Paths};
use crate::reached::{Reached, texts};
use crate::rules::Entry;
use crate::shell::{self, Command, Line};
use crate::{Admission, Declared, Pattern, Root, Rule, UserRules, family, glue, mask};

/// Everything that decides what may run in one project. The default knows the families alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    user: UserRules,
    approved: Vec<Entry>,
    repository: Vec<Entry>,
    config: Config,
    /// The policy of the whole machine, whose paths are in `config` too.
    machine: Config,
    /// How many of the last secrets in `config` are only hidden by an agent's sandbox.
    hidden: usize,
    root: Root,
    trusted: bool,
    broken: Option<String>,
}

impl Policy {
    /// `repository` is the list in .prefetch-replay.json. Unless `trusted`, only what narrows is
    /// kept of `config`.
    pub fn new(user: UserRules, repository: &[String], mut config: Config, trusted: bool) -> Self {
        if !trusted {
            config.allow.clear();
            config.paths.scratch.clear();
            config.paths.cache.clear();
            config.helpers.clear();
        }
        let (approved, repository) = (Entry::all(&user.commands), Entry::all(repository));
        Self { user, approved, repository, config, trusted, ..Self::default() }
    }

    /// Says where the paths in commands start.
    pub fn rooted_at(self, root: Root) -> Self {
        Self { root, ..self }
    }

    /// Adds what narrows in the policy of the whole machine.
    pub fn narrowed_by(mut self, machine: Config) -> Self {
        self.config.paths.secret.extend_from_slice(&machine.paths.secret);
        self.config.paths.read_only.extend_from_slice(&machine.paths.read_only);
        Self { machine, ..self }
    }

    /// Adds the paths that an agent's own sandbox hides, as secrets. Call it after [`Self::narrowed_by`].
    pub fn hiding(mut self, paths: Vec<PathBuf>) -> Self {
        self.hidden += paths.len();
        self.config.paths.secret.extend(paths);
        self
    }

    /// The same as [`Self::paths`], less what [`Self::hiding`] added.
    pub fn listed_paths(&self) -> Paths {
        let mut paths = self.config.paths.clone();
        paths.secret.truncate(paths.secret.len() - self.hidden);
        paths
    }

    /// The policy while a file that may hold exclusions cannot be read: it admits nothing.
    pub fn closed(cause: String) -> Self {
        Self { broken: Some(cause), ..Self::default() }
    }

    /// Why the policy is closed, if it is.
    pub fn broken(&self) -> Option<&str> {
        self.broken.as_deref()
    }

    /// toolahead.toml. Its services may start only if [`Self::is_trusted`].
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn is_trusted(&self) -> bool {
        self.trusted
    }

    pub fn user_rules(&self) -> &UserRules {
        &self.user
    }

    /// The project's extra classes of path that are in force.
    pub fn paths(&self) -> &Paths {
        &self.config.paths
    }

    /// The level to run at: `requested`, raised to the project's least. `Off` runs nothing, so it stays.
    pub fn isolation(&self, requested: Isolation) -> Isolation {
        let least = [self.config.least_isolation, self.machine.least_isolation];
        match requested {
            Isolation::Auto if least.contains(&Some(Isolation::Strict)) => Isolation::Strict,
            _ => requested,
        }
    }

    /// The lines that the user approved exactly.
    pub fn approved(&self) -> impl Iterator<Item = (&str, &Line)> {
        self.approved.iter().map(|entry| (entry.text(), &entry.line))
    }

    /// The lines in .prefetch-replay.json.
    pub fn repository(&self) -> impl Iterator<Item = &str> {
        self.repository.iter().map(|entry| entry.text())
    }

    /// The names that the shell shim should wrap, as the agent would type them. They are users'
    /// text: some hold a `/`, and any may hold characters that a function's name cannot.
    pub fn programs(&self) -> BTreeSet<String> {
        let entries = self.approved.iter().chain(&self.repository);
        let listed = entries.flat_map(Entry::programs);
        let patterns = self.user.patterns.iter().chain(&self.config.allow);
        let own = listed.chain(patterns.filter_map(Pattern::program));
        let mut programs = family::programs();
        programs.extend(own.filter(|program| !glue::is_chore(program)).map(str::to_owned));
        programs
    }

    /// Judges a call in the workspace's root. `["/bin/sh", "-c", LINE]` is judged by `LINE`.
    pub fn admit(&self, argv: &[String], isolation: Isolation) -> Admission {
        self.admit_in(Path::new(""), argv, isolation)
    }

    /// Judges a call in its own folder, from where its paths start.
    pub fn admit_check(&self, check: &Check, isolation: Isolation) -> Admission {
        self.admit_in(check.dir.as_ref(), &check.argv, isolation)
    }

    /// The `toolahead allow` line that would let `argv` run ahead. `None` if it needs none, no
    /// rule would help, or it is no check.
    pub fn allowing(&self, argv: &[String], isolation: Isolation) -> Option<String> {
        let is_refused = |policy: &Self| policy.admit(argv, isolation).ahead().is_err();
        let words: Vec<&str> = argv.iter().map(String::as_str).collect();
        let inner = *family::layers(&words).last()?;
        if !is_refused(self) || glue::is_errand(inner[0]) || family::is_excluded(&words) {
            return None;
        }
        // A pattern, since that never lets a command out of the sandbox.
        let (pattern, mut with_rule) = (Pattern::around(argv)?, self.clone());
        let line = format!("toolahead allow --pattern {}", mask::quote(pattern.as_str()));
        with_rule.user.patterns.push(pattern);
        (!is_refused(&with_rule)).then_some(line)
    }

    fn admit_in(&self, dir: &Path, argv: &[String], isolation: Isolation) -> Admission {
        if let [shell, flag, line] = argv
            && flag == "-c"
            && matches!(shell.as_str(), "/bin/sh" | "/bin/bash" | "sh" | "bash")
            && !self.approved.iter().any(|entry| entry.is(None, Some(argv)))
        {
            return self.admit_line_in(dir, line, isolation);
        }
        let words: Vec<&str> = argv.iter().map(String::as_str).collect();
        let subject = Subject { dir, text: None, plain: Some(argv), commands: vec![(words, None)] };
        self.judge(&subject, isolation)
    }

    /// Judges a command line. Use this, not [`Self::admit`], to decide what may run unconfined:
    /// only here are the line's assignments seen.
    pub fn admit_line(&self, text: &str, isolation: Isolation) -> Admission {
        self.admit_line_in(Path::new(""), text, isolation)
    }

    fn admit_line_in(&self, dir: &Path, text: &str, isolation: Isolation) -> Admission {
        let text = text.trim();
        let line = match shell::parse(text) {
            Ok(line) => line,
            Err(cause) => return Admission::Nothing(printable(&cause.to_string())),
        };
        let plain = line.plain();
        let commands =
            line.commands.iter().map(|command| (texts(command), Some(command))).collect();
        self.judge(&Subject { dir, text: Some(text), plain: plain.as_deref(), commands }, isolation)
    }

    /// The `[commands]` entries that match anything in a line, whatever else the policy says of it.
    pub fn declared(&self, line: &str) -> Vec<&CommandRule> {
        let parsed = (!self.config.commands.is_empty()).then(|| shell::parse(line));
        let Some(Ok(line)) = parsed else { return Vec::new() };
        let commands = line.commands.iter().map(|command| (texts(command), Some(command)));
        self.declaring(&Reached::by(&Vec::from_iter(commands), Path::new("")).unwrap_or_default())
    }

    fn declaring(&self, reached: &Reached) -> Vec<&CommandRule> {
        let matches = |rule: &&CommandRule| reached.caught_by(&rule.patterns, &self.root).is_some();
        self.config.commands.iter().filter(matches).collect()
    }

    fn judge(&self, subject: &Subject, isolation: Isolation) -> Admission {
        if let Some(cause) = &self.broken {
            return Admission::Nothing(cause.clone());
        }
        let reached = match Reached::by(&subject.commands, subject.dir) {
            Ok(reached) => reached,
            Err(cause) => return Admission::Nothing(printable(&cause.to_string())),
        };
        let denying = |patterns| reached.caught_by(patterns, &self.root);
        let denied = (denying(&self.machine.deny).map(Rule::MachineDeny))
            .or_else(|| denying(&self.config.deny).map(Rule::TeamDeny))
            .or_else(|| denying(&self.user.deny).map(Rule::Deny));
        if let Some(rule) = denied {
            return Admission::Denied(rule);
        }
        let exact = self.approved.iter().find(|entry| entry.is(subject.text, subject.plain));
        let declaring = self.declaring(&reached);
        if !declaring.is_empty() {
            return Admission::Declared(self.declare(&declaring, subject, exact.is_some()));
        }
        let held = match isolation {
            Isolation::Off => Some("isolation is off, so nothing runs in the sandbox"),
            Isolation::Auto if self.machine.least_isolation == Some(Isolation::Strict) => {
                Some("/etc/toolahead/policy.toml asks for strict isolation")
            }
            level if self.isolation(level) != level => {
                Some("toolahead.toml asks for strict isolation")
            }
            _ => None,
        };
        let held = held.map(str::to_owned);
        match (exact, self.sandbox_rule(subject, isolation), held) {
            (Some(entry), _, held) => {
                Admission::Approved { rule: Rule::Exact(entry.text().to_owned()), held }
            }
            (None, Ok(rule), None) => Admission::Sandboxed(rule),
            (None, Err(why), _) | (None, Ok(_), Some(why)) => Admission::Nothing(why),
        }
    }

    fn declare(&self, rules: &[&CommandRule], subject: &Subject, approved: bool) -> Declared {
        let requires: BTreeSet<_> = rules.iter().flat_map(|rule| &rule.requires).cloned().collect();
        let whole = rules.iter().any(|rule| subject.text == Some(&rule.text));
        // Trust covers the declared command, not whatever is chained to it.
        let stranger = subject.commands.iter().find(|(argv, command)| {
            let declared =
                rules.iter().flat_map(|rule| &rule.patterns).any(|pattern| pattern.covers(argv));
            !whole && !declared && !command.is_some_and(glue::is_harmless)
        });
        let refusal = match stranger {
            _ if approved => None,
            _ if !self.trusted => Some(
                "toolahead.toml declares it but is not trusted, so nothing was started. The user \
                 can review and approve the file with `toolahead trust`."
                    .to_owned(),
            ),
            Some((argv, _)) => Some(format!(
                "`{}` is not declared in toolahead.toml. Run the declared command by itself.",
                shown(argv)
            )),
            None if subject
                .commands
                .iter()
                .filter_map(|(_, command)| *command)
                .any(glue::writes_afar) =>
            {
                Some("its output may go only to a file in the workspace or in /tmp.".to_owned())
            }
            None => None,
        };
        let names = rules.iter().map(|rule| rule.name.clone()).collect();
        Declared { names, requires: requires.into_iter().collect(), trusted: self.trusted, refusal }
    }

    /// A line is admitted when each of its commands is, glue aside. Its broadest rule is named.
    fn sandbox_rule(&self, subject: &Subject, isolation: Isolation) -> Result<Rule, String> {
        let mut rules = Vec::new();
        let mut stranger = None;
        for (argv, command) in &subject.commands {
            let known =
                command.is_none_or(|command| command.program().is_some() && !command.background);
            match self.segment_rule(argv).filter(|_| known) {
                Some(rule) => rules.push(rule),
                None if command.is_some_and(glue::is_glue) => {}
                None => stranger = stranger.or(Some(argv)),
            }
        }
        let broadest = rules.iter().find(|rule| !rule.is_by_name()).or(rules.first());
        if let (Some(rule), None) = (broadest, stranger) {
            return Ok(rule.clone());
        }
        if let Some(entry) =
            self.repository.iter().find(|entry| entry.is(subject.text, subject.plain))
        {
            return Ok(Rule::Repository(entry.text().to_owned()));
        }
        let Some(argv) = stranger.or(subject.commands.first().map(|(argv, _)| argv)) else {
            return Err("the command is empty".to_owned());
        };
        match (self.user.any, isolation) {
            (true, Isolation::Strict) => Ok(Rule::Any),
            (true, _) => Err("`allow --any` holds only under strict isolation".to_owned()),
            (false, _) => Err(format!("no rule admits `{}`", shown(argv))),
        }
    }

    fn segment_rule(&self, argv: &[&str]) -> Option<Rule> {
        let listed = |entries: &[Entry]| {
            entries
                .iter()
                .find(|entry| entry.has_segment(argv))
                .map(|entry| entry.text().to_owned())
        };
        let matched = |patterns: &[Pattern]| {
            let found = patterns.iter().find(|pattern| pattern.matches(argv));
            found.map(|pattern| pattern.as_str().to_owned())
        };
        (listed(&self.approved).map(Rule::Segment))
            .or_else(|| matched(&self.user.patterns).map(Rule::Pattern))
            .or_else(|| matched(&self.config.allow).map(Rule::Team))
            .or_else(|| family::of(argv).map(Rule::Family))
            .or_else(|| listed(&self.repository).map(Rule::Repository))
    }
}

/// A call or a line, as the table sees it.
struct Subject<'a> {
    /// Below the workspace.
    dir: &'a Path,
    text: Option<&'a str>,
    plain: Option<&'a [String]>,
    /// The words of each command and, in a line, its place there.
    commands: Vec<(Vec<&'a str>, Option<&'a Command>)>,
}

/// The start of a command, for a message.
fn shown(argv: &[&str]) -> String {
    printable(&mask::words(argv).join(" ").chars().take(80).collect::<String>())
}

#[cfg(test)]
#[path = "policy_tests.rs"]
mod tests;
