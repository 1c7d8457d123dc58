//! Rules that name commands by their words.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use thiserror::Error;

use crate::family;
use crate::mask::{self, Sealed};
use crate::shell::{self, ShellError};
use crate::spelling::{Root, tidy};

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
    /// One that spelled out a value may be sealed.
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
        let words: Vec<String> = command.words.iter().map(|word| word.text.clone()).collect();
        let is_sealed = words.iter().any(|word| Sealed::parse(word).is_some());
        let shown = || spelled(words.iter().map(|word| mask::unsealed(word)));
        Self { text: if is_sealed { shown() } else { text.to_owned() }, words }
    }

    /// The pattern for `argv` with any values in place of its own.
    pub(crate) fn around(argv: &[String]) -> Option<Self> {
        let words: Vec<_> =
            mask::words(argv).iter().map(|it| it.replace(mask::MARK, "*")).collect();
        Self::new(&spelled(words.iter().map(String::as_str))).ok().filter(Self::names_a_program)
    }

    /// Replaces each word that spells out a value with a digest, which matches the same word.
    pub(crate) fn seal(&mut self, salt: u64) {
        if mask::line(&self.text) == self.text {
            return;
        }
        for (masked, word) in mask::words(&self.words).iter().zip(&mut self.words) {
            if masked != word && !word.contains('*') && Sealed::parse(word).is_none() {
                *word = mask::seal(masked, word, salt);
            }
        }
        self.text = spelled(self.words.iter().map(|word| mask::unsealed(word)));
    }

    /// Whether this is the rule that `typed` made, or is listed as `typed`.
    pub fn is(&self, typed: &Self) -> bool {
        let is_same = |(own, typed): (&String, &String)| {
            mask::unsealed(own) == typed || Sealed::parse(own).is_some_and(|own| own.is(typed))
        };
        self.words.len() == typed.words.len() && self.words.iter().zip(&typed.words).all(is_same)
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
    pub fn covers(&self, argv: &[&str]) -> bool {
        self.begins(argv, |pattern, argv| {
            let program = match pattern[0].contains('/') {
                true => argv[0].trim_start_matches("./"),
                false => shell::base_name(argv[0]),
            };
            words_match(pattern, &[&[program], &argv[1..]].concat())
                || is_same_file(pattern[0], program) && words_match(&pattern[1..], &argv[1..])
        })
    }

    /// Like [`Self::covers`], and however the paths of a command in `dir` are spelled. Any word may
    /// pass for a path here, so this is only for rules that narrow.
    pub(crate) fn catches(&self, argv: &[&str], root: &Root, dir: &Path) -> bool {
        let is_own = |word: &&str| self.words.iter().any(|own| fits(own, word));
        // `cargo test` for `cargo +nightly -q test`.
        let plain =
            argv.iter().copied().filter(|word| !word.starts_with(['-', '+']) || is_own(word));
        let plain: Vec<&str> = plain.collect();
        self.catches_as_it_is(argv, root, dir) || self.catches_as_it_is(&plain, root, dir)
    }

    fn catches_as_it_is(&self, argv: &[&str], root: &Root, dir: &Path) -> bool {
        let fits_any = |word: &str, spellings: &[String]| {
            let tidied = tidy_word(word);
            spellings.iter().any(|spelling| fits(word, spelling) || fits(&tidied, spelling))
        };
        self.covers(argv)
            || self.begins(argv, |pattern, argv| {
                let programs = root.spellings(argv[0], dir);
                let is_program = match pattern[0].contains('/') {
                    // PATH may lead a bare name anywhere.
                    true if !argv[0].contains('/') => shell::base_name(pattern[0]) == argv[0],
                    true => {
                        let mut own = root.spellings(pattern[0], Path::new("")).into_iter();
                        own.any(|own| fits_any(&own, &programs))
                    }
                    false => programs.iter().any(|path| {
                        fits(pattern[0], shell::base_name(path))
                            || family::program_name(path) == pattern[0]
                    }),
                };
                is_program && {
                    let arguments: Vec<_> =
                        argv[1..].iter().map(|word| root.spellings(word, dir)).collect();
                    let is_star = |word: &&str| *word == "*";
                    wildcard(&pattern[1..], &arguments, is_star, |word, all| fits_any(word, all))
                }
            })
    }

    /// Gives `is_match` the pattern with an open end, and each command that `argv` wraps.
    fn begins(&self, argv: &[&str], is_match: impl Fn(&[&str], &[&str]) -> bool) -> bool {
        let own: Vec<&str> = self.words.iter().map(String::as_str).collect();
        let mut pattern = canonical(&own);
        pattern[0] = pattern[0].trim_start_matches("./");
        pattern.push("*");
        let layers = family::layers(argv);
        let shortened: Vec<_> =
            layers.iter().filter_map(|argv| without_runner_options(argv)).collect();
        let mut all = layers.into_iter().chain(shortened.iter().map(Vec::as_slice));
        all.any(|argv| is_match(&pattern, &canonical(argv)))
    }
}

/// Words as a line that gives them back. A pattern's `*` needs no quotes.
fn spelled<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let quote = |word: &str| match word.replace('*', "x") {
        bare if mask::quote(&bare) == bare => word.to_owned(),
        _ => mask::quote(word),
    };
    words.map(quote).collect::<Vec<_>>().join(" ")
}

/// `tests/live*` for `./tests//live*`, also as the value of an option.
fn tidy_word(word: &str) -> String {
    let value = word.find('=').filter(|_| word.starts_with('-')).map_or(0, |at| at + 1);
    format!("{}{}", &word[..value], tidy(word[value..].as_ref()).display())
}

/// One spelling for `sh x.sh`, `bash ./x.sh` and `./x.sh`, and for `npm test` and `npm run test`.
fn canonical<'a>(argv: &[&'a str]) -> Vec<&'a str> {
    let script = argv.iter().skip(1).position(|word| !word.starts_with('-'));
    let start = match script {
        Some(index) if shell::is_shell(argv[0]) && shell::line_of(argv).is_none() => index + 1,
        _ => 0,
    };
    let mut words = argv[start..].to_vec();
    let is_runner = matches!(shell::base_name(words[0]), "npm" | "pnpm" | "yarn" | "bun");
    if is_runner && matches!(words[1..], ["run" | "run-script", _, ..]) {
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

/// `cd scripts && ./e2e.sh` and `/work/scripts/e2e.sh` are `scripts/e2e.sh` too.
fn is_same_file(one: &str, other: &str) -> bool {
    is_path_suffix(one, other) || is_path_suffix(other, one)
}

fn is_path_suffix(path: &str, suffix: &str) -> bool {
    let is_file = suffix.ends_with(".sh") || suffix.contains('/');
    is_file && path.strip_suffix(suffix).is_some_and(|rest| rest.ends_with('/'))
}

fn words_match<S: AsRef<str>>(pattern: &[S], argv: &[&str]) -> bool {
    let is_star = |word: &S| word.as_ref() == "*";
    wildcard(pattern, argv, is_star, |word, argument| fits(word.as_ref(), argument))
}

/// Whether one word of a pattern matches `argument`.
fn fits(word: &str, argument: &str) -> bool {
    match Sealed::parse(word) {
        Some(sealed) => sealed.is(argument),
        None => wildcard(word.as_bytes(), argument.as_bytes(), |byte| *byte == b'*', |a, b| a == b),
    }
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
        match pattern.words.iter().any(|word| Sealed::parse(word).is_some()) {
            true => spelled(pattern.words.iter().map(String::as_str)),
            false => pattern.text,
        }
    }
}
