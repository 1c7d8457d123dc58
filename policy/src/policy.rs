//! The table "what may run ahead".

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use toolahead_model::{Isolation, printable};

use crate::config::{CommandRule, Config, Paths};
use crate::shell::{self, Command, Line, NESTING_LIMIT, ShellError};
use crate::{Admission, Declared, Pattern, Rule, family, glue};

/// What the user said with `toolahead allow` and `toolahead deny`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct UserRules {
    /// Command lines that may run unconfined.
    pub commands: Vec<String>,
    pub patterns: Vec<Pattern>,
    pub any: bool,
    pub deny: Vec<Pattern>,
}

/// Everything that decides what may run in one project. The default knows the families alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    user: UserRules,
    approved: Vec<Entry>,
    repository: Vec<Entry>,
    config: Config,
    trusted: bool,
    broken: Option<String>,
}

/// A command line on an allow list.
#[derive(Clone, Debug, PartialEq)]
struct Entry {
    text: String,
    line: Line,
}

impl Entry {
    fn all(texts: &[String]) -> Vec<Self> {
        let entry =
            |text: &str| Some(Self { line: shell::parse(text).ok()?, text: text.to_owned() });
        texts.iter().filter_map(|text| entry(text.trim())).collect()
    }

    /// Spacing and quoting may differ only where every word is literal.
    fn is(&self, text: Option<&str>, plain: Option<&[String]>) -> bool {
        text == Some(&self.text) || plain.is_some() && plain == self.line.plain().as_deref()
    }

    fn segments(&self) -> impl Iterator<Item = &Command> {
        self.line.commands.iter().filter(|command| glue::is_work(command))
    }

    fn has_segment(&self, argv: &[&str]) -> bool {
        self.segments().any(|command| command.words.iter().map(|word| &word.text).eq(argv))
    }
}

impl Policy {
    /// `repository` is the list in .prefetch-replay.json. Unless `trusted`, only what narrows is
    /// kept of `config`.
    pub fn new(user: UserRules, repository: &[String], mut config: Config, trusted: bool) -> Self {
        if !trusted {
            config.allow.clear();
            config.paths.scratch.clear();
            config.paths.cache.clear();
        }
        let (approved, repository) = (Entry::all(&user.commands), Entry::all(repository));
        Self { user, approved, repository, config, trusted, broken: None }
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
        match (requested, self.config.least_isolation) {
            (Isolation::Auto, Some(Isolation::Strict)) => Isolation::Strict,
            _ => requested,
        }
    }

    /// The lines that the user approved exactly.
    pub fn approved(&self) -> impl Iterator<Item = (&str, &Line)> {
        self.approved.iter().map(|entry| (entry.text.as_str(), &entry.line))
    }

    /// The lines in .prefetch-replay.json.
    pub fn repository(&self) -> impl Iterator<Item = &str> {
        self.repository.iter().map(|entry| entry.text.as_str())
    }

    /// The names that the shell shim should wrap, as the agent would type them. They are users'
    /// text: some hold a `/`, and any may hold characters that a function's name cannot.
    pub fn programs(&self) -> BTreeSet<String> {
        let entries = self.approved.iter().chain(&self.repository);
        let listed = entries.flat_map(Entry::segments).filter_map(Command::program);
        let patterns = self.user.patterns.iter().chain(&self.config.allow);
        let own = listed.chain(patterns.filter_map(Pattern::program));
        let mut programs = family::programs();
        programs.extend(own.filter(|program| !glue::is_chore(program)).map(str::to_owned));
        programs
    }

    /// Judges a call. `["/bin/sh", "-c", LINE]` is judged by `LINE`.
    pub fn admit(&self, argv: &[String], isolation: Isolation) -> Admission {
        if let [shell, flag, line] = argv
            && flag == "-c"
            && matches!(shell.as_str(), "/bin/sh" | "/bin/bash" | "sh" | "bash")
            && !self.approved.iter().any(|entry| entry.is(None, Some(argv)))
        {
            return self.admit_line(line, isolation);
        }
        let words: Vec<&str> = argv.iter().map(String::as_str).collect();
        let subject = Subject { text: None, plain: Some(argv), commands: vec![(words, None)] };
        self.judge(&subject, isolation)
    }

    /// Judges a command line. Use this, not [`Self::admit`], to decide what may run unconfined:
    /// only here are the line's assignments seen.
    pub fn admit_line(&self, text: &str, isolation: Isolation) -> Admission {
        let text = text.trim();
        let line = match shell::parse(text) {
            Ok(line) => line,
            Err(cause) => return Admission::Nothing(printable(&cause.to_string())),
        };
        let plain = line.plain();
        let commands =
            line.commands.iter().map(|command| (texts(command), Some(command))).collect();
        self.judge(&Subject { text: Some(text), plain: plain.as_deref(), commands }, isolation)
    }

    /// The `[commands]` entries that match anything in a line, whatever else the policy says of it.
    pub fn declared(&self, line: &str) -> Vec<&CommandRule> {
        let parsed = (!self.config.commands.is_empty()).then(|| shell::parse(line));
        let Some(Ok(line)) = parsed else { return Vec::new() };
        let argvs: Vec<_> = line.commands.iter().map(texts).collect();
        self.declaring(&reached(argvs.iter().map(Vec::as_slice), 0).unwrap_or_default())
    }

    fn declaring(&self, argvs: &[Vec<String>]) -> Vec<&CommandRule> {
        let matches =
            |rule: &&CommandRule| rule.patterns.iter().any(|pattern| covers_any(pattern, argvs));
        self.config.commands.iter().filter(matches).collect()
    }

    fn judge(&self, subject: &Subject, isolation: Isolation) -> Admission {
        if let Some(cause) = &self.broken {
            return Admission::Nothing(cause.clone());
        }
        let argvs = match reached(subject.commands.iter().map(|(argv, _)| argv.as_slice()), 0) {
            Ok(argvs) => argvs,
            Err(cause) => return Admission::Nothing(printable(&cause.to_string())),
        };
        let denying = |patterns: &[Pattern]| {
            let found = patterns.iter().find(|pattern| covers_any(pattern, &argvs));
            found.map(|pattern| pattern.as_str().to_owned())
        };
        let denied = denying(&self.config.deny).map(Rule::TeamDeny);
        if let Some(rule) = denied.or_else(|| denying(&self.user.deny).map(Rule::Deny)) {
            return Admission::Denied(rule);
        }
        let exact = self.approved.iter().find(|entry| entry.is(subject.text, subject.plain));
        let declaring = self.declaring(&argvs);
        if !declaring.is_empty() {
            return Admission::Declared(self.declare(&declaring, subject, exact.is_some()));
        }
        let held = match isolation {
            Isolation::Off => Some("isolation is off, so nothing runs in the sandbox"),
            level if self.isolation(level) != level => {
                Some("toolahead.toml asks for strict isolation")
            }
            _ => None,
        };
        let held = held.map(str::to_owned);
        match (exact, self.sandbox_rule(subject, isolation), held) {
            (Some(entry), _, held) => {
                Admission::Approved { rule: Rule::Exact(entry.text.clone()), held }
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
            return Ok(Rule::Repository(entry.text.clone()));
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
            entries.iter().find(|entry| entry.has_segment(argv)).map(|entry| entry.text.clone())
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
    text: Option<&'a str>,
    plain: Option<&'a [String]>,
    /// The words of each command and, in a line, its place there.
    commands: Vec<(Vec<&'a str>, Option<&'a Command>)>,
}

fn texts(command: &Command) -> Vec<&str> {
    command.words.iter().map(AsRef::as_ref).collect()
}

/// The given commands, and those inside any `sh -c` among them.
fn reached<'a>(
    argvs: impl Iterator<Item = &'a [&'a str]>,
    depth: usize,
) -> Result<Vec<Vec<String>>, ShellError> {
    let mut all = Vec::new();
    for argv in argvs {
        all.push(argv.iter().map(|word| (*word).to_owned()).collect());
        if let Some(inner) = family::layers(argv).into_iter().find_map(shell::line_of) {
            if depth == NESTING_LIMIT {
                return Err(ShellError::TooComplex);
            }
            let line = shell::parse(inner)?;
            let inner: Vec<_> = line.commands.iter().map(texts).collect();
            let inner: Vec<&[&str]> = inner.iter().map(Vec::as_slice).collect();
            all.extend(reached(inner.into_iter(), depth + 1)?);
        }
    }
    Ok(all)
}

fn covers_any(pattern: &Pattern, argvs: &[Vec<String>]) -> bool {
    argvs.iter().any(|argv| pattern.covers(&argv.iter().map(String::as_str).collect::<Vec<_>>()))
}

/// The start of a command, for a message.
fn shown(argv: &[&str]) -> String {
    printable(&argv.join(" ").chars().take(80).collect::<String>())
}

#[cfg(test)]
#[path = "policy_tests.rs"]
mod tests;
