//! The rules of `runtimes.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::helpers::CommandLine;
use crate::wildcards::matches_name;

/// One whose answer tells one outlet from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Question {
    Status,
    Position,
    Flags,
    Copy,
    Save,
    Transfer,
}

/// A program that asks what takes its output; the data file says what each field means.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Runtime {
    programs: Vec<String>,
    commands: Option<Vec<String>>,
    variables: Option<Vec<String>>,
    at_start: Vec<Question>,
    pub always: Vec<Question>,
    pub keeps: bool,
}

#[derive(Deserialize)]
struct Rules {
    runtime: Vec<Runtime>,
}

static RULES: LazyLock<Rules> = LazyLock::new(|| {
    toml::from_str(include_str!("../runtimes.toml")).expect("runtimes.toml is checked by a test")
});

impl Runtime {
    /// `environ` is the process's file of that name in /proc.
    pub fn of(
        program: &[u8],
        command: &CommandLine,
        environ: impl Fn() -> Vec<u8>,
    ) -> Option<&'static Self> {
        let has_one = |patterns: &Vec<String>| {
            environ().to_ascii_uppercase().split(|byte| *byte == 0).any(|variable| {
                patterns.iter().any(|pattern| matches_name(pattern.as_bytes(), variable))
            })
        };
        RULES.runtime.iter().find(|it| {
            it.programs.iter().any(|pattern| matches_name(pattern.as_bytes(), program))
                && it.commands.as_ref().is_none_or(|patterns| command.matches(patterns))
                && it.variables.as_ref().is_none_or(has_one)
        })
    }

    pub fn times_at_start(&self, question: Question) -> usize {
        self.at_start.iter().filter(|it| **it == question).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_entry_that_matches_counts() {
        let stats = |program: &str, line: &str| {
            let command = CommandLine::new(line.replace(' ', "\0").as_bytes());
            Runtime::of(program.as_bytes(), &command, Vec::new)
                .map(|it| it.times_at_start(Question::Status))
        };
        assert_eq!(stats("python3.12", "/v/bin/python /v/bin/pytest -q"), Some(2));
        assert_eq!(stats("python3.12", "python check.py"), Some(1));
        assert_eq!(stats("node", "npm test"), Some(0));
        assert_eq!(stats("check", "./check pytest"), None);
    }

    #[test]
    fn pythons_position_counts_where_its_encoding_depends_on_it() {
        let positions = |encoding: &str| {
            let environ = || format!("A=16\0PYTHONIOENCODING={encoding}\0").into_bytes();
            let runtime = Runtime::of(b"python3", &CommandLine::new(b"python3"), environ);
            runtime.unwrap().times_at_start(Question::Position)
        };
        assert_eq!(["utf-8", "utf_8_sig", "UTF-16", "iso2022_jp"].map(positions), [2, 0, 0, 0]);
    }
}
