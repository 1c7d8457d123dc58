//! Rules that name commands by their words.

use std::fmt;

use serde::{Deserialize, Serialize};
use thiserror::Error;

use crate::family;
use crate::shell::{self, ShellError};

#[derive(Clone, Debug, PartialEq, Eq, Error)]
pub enum PatternError {
    #[error("it names no program")]
    Empty,
    #[error("a rule names one program and its arguments; leave out pipes, redirections and `&&`")]
    Compound,
    #[error("it holds a no-break space; type a plain one")]
    NoBreakSpace,
    #[error(transparent)]
    Shell(#[from] ShellError),
}

/// The words of a command. `*` within a word stands for any characters, and alone for any words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    words: Vec<String>,
}

impl Pattern {
    /// Leading assignments are dropped: by the time a call is seen they are in its environment.
    pub fn new(text: &str) -> Result<Self, PatternError> {
        // Copied from a web page, such a rule would look right and never match.
        if text.trim().contains('\u{a0}') {
            return Err(PatternError::NoBreakSpace);
        }
        let line = shell::parse(text.trim())?;
        if line.commands.iter().all(|command| command.words.is_empty()) {
            return Err(PatternError::Empty);
        }
        Ok(Self::of(text.trim(), line.simple().ok_or(PatternError::Compound)?))
    }

    /// The pattern of a command that has words.
    pub(crate) fn of(text: &str, command: &shell::Command) -> Self {
        Self {
            text: text.to_owned(),
            words: command.words.iter().map(|word| word.text.clone()).collect(),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The program, unless it is a wildcard.
    pub fn program(&self) -> Option<&str> {
        self.words.first().map(String::as_str).filter(|program| !program.contains('*'))
    }

    /// Whether it says anything about the program. One that does not would be `allow --any`
    /// without the need for strict isolation.
    pub fn names_a_program(&self) -> bool {
        self.words.first().is_some_and(|program| program.contains(char::is_alphanumeric))
    }

    /// Whether the pattern is all of `argv`, as spelled. For rules that widen.
    pub fn matches(&self, argv: &[&str]) -> bool {
        words_match(&self.words, argv)
    }

    /// Whether `argv` begins with the pattern, however it is wrapped or its program is spelled.
    /// For rules that narrow.
    pub fn covers(&self, argv: &[&str]) -> bool {
        let own: Vec<&str> = self.words.iter().map(String::as_str).collect();
        let mut pattern = canonical(&own, false);
        pattern.push("*");
        let by_name = !pattern[0].contains('/');
        let layers = family::layers(argv);
        let shortened: Vec<_> =
            layers.iter().filter_map(|argv| without_runner_options(argv)).collect();
        layers.into_iter().chain(shortened.iter().map(Vec::as_slice)).any(|argv| {
            let argv = canonical(argv, by_name);
            // `cd scripts && ./e2e.sh` and `/work/scripts/e2e.sh` are `scripts/e2e.sh` too.
            let same_file =
                is_path_suffix(pattern[0], argv[0]) || is_path_suffix(argv[0], pattern[0]);
            words_match(&pattern, &argv) || same_file && words_match(&pattern[1..], &argv[1..])
        })
    }
}

/// One spelling for `sh x.sh`, `bash ./x.sh` and `./x.sh`, and for `npm test` and `npm run test`.
fn canonical<'a>(argv: &[&'a str], by_name: bool) -> Vec<&'a str> {
    let script = argv.iter().skip(1).position(|word| !word.starts_with('-'));
    let start = match script {
        Some(index) if shell::is_shell(argv[0]) && shell::line_of(argv).is_none() => index + 1,
        _ => 0,
    };
    let mut words = argv[start..].to_vec();
    words[0] = if by_name { shell::base_name(words[0]) } else { words[0].trim_start_matches("./") };
    if let ["npm" | "pnpm" | "yarn" | "bun", "run" | "run-script", _, ..] = words[..] {
        words.remove(1);
    }
    words
}

/// `npm test` for `npm --silent --prefix web run test`.
fn without_runner_options<'a>(argv: &[&'a str]) -> Option<Vec<&'a str>> {
    let program = shell::base_name(argv[0]);
    let is_runner = matches!(program, "npm" | "pnpm" | "yarn" | "bun" | "make");
    is_runner.then(|| [&argv[..1], family::task_words(program, &argv[1..])].concat())
}

fn is_path_suffix(path: &str, suffix: &str) -> bool {
    let is_file = suffix.ends_with(".sh") || suffix.contains('/');
    is_file && path.strip_suffix(suffix).is_some_and(|rest| rest.ends_with('/'))
}

fn words_match<S: AsRef<str>>(pattern: &[S], argv: &[&str]) -> bool {
    wildcard(
        pattern,
        argv,
        |word| word.as_ref() == "*",
        |word, argument| {
            wildcard(
                word.as_ref().as_bytes(),
                argument.as_bytes(),
                |byte| *byte == b'*',
                |a, b| a == b,
            )
        },
    )
}

/// Matches a sequence against a pattern with stars, going back only to the latest star.
fn wildcard<P, T>(
    pattern: &[P],
    items: &[T],
    is_star: impl Fn(&P) -> bool,
    fits: impl Fn(&P, &T) -> bool,
) -> bool {
    let (mut at, mut item, mut star) = (0, 0, None);
    while item < items.len() {
        match (pattern.get(at), star) {
            (Some(part), _) if is_star(part) => (at, star) = (at + 1, Some((at + 1, item))),
            (Some(part), _) if fits(part, &items[item]) => (at, item) = (at + 1, item + 1),
            (_, Some((resume, taken))) => {
                (at, item, star) = (resume, taken + 1, Some((resume, taken + 1)));
            }
            (_, None) => return false,
        }
    }
    pattern[at..].iter().all(is_star)
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&toolahead_model::printable(&self.text))
    }
}

impl TryFrom<String> for Pattern {
    type Error = PatternError;

    fn try_from(text: String) -> Result<Self, PatternError> {
        Self::new(&text)
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}
