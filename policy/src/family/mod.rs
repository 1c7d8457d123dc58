//! Recognises checks and task runners by their argv.

mod table;
mod tasks;

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::shell::{base_name, is_shell};
pub(crate) use tasks::task_words;

/// What a command is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Test,
    Lint,
    Build,
    /// It rewrites sources.
    Format,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Test => "test",
            Self::Lint => "lint",
            Self::Build => "build",
            Self::Format => "format",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Family {
    /// The tool or runner behind any wrappers: `pytest` for `uv run python -m pytest`.
    pub program: &'static str,
    pub kind: Kind,
}

/// Wrappers beyond this many are not looked through.
const WRAPPER_LIMIT: usize = 8;

/// The built-in family of `argv`, if it has one.
pub fn of<S: AsRef<str>>(argv: &[S]) -> Option<Family> {
    let argv: Vec<&str> = argv.iter().map(AsRef::as_ref).collect();
    if argv.iter().any(|word| is_never_option(word)) {
        return None;
    }
    let layers = layers(&argv);
    let (family, argv) = layers.iter().rev().find_map(|argv| Some((judge(argv)?, argv)))?;
    if tasks::names_an_errand(family, &argv[1..]) {
        return None;
    }
    let has = |options: &[&str]| argv.iter().any(|word| options.contains(word));
    let kind = match family.kind {
        Kind::Lint | Kind::Format if has(table::REWRITE_OPTIONS) => Kind::Format,
        Kind::Format if has(table::REPORT_OPTIONS) && !has(&["-w"]) => Kind::Lint,
        kind => kind,
    };
    Some(Family { kind, ..family })
}

/// Whether `argv` is known to be no check: a watcher, a server, an install or a deploy.
pub(crate) fn is_excluded(argv: &[&str]) -> bool {
    let is_errand = |argv: &&[&str]| tasks::is_errand(&program_name(argv[0]), &argv[1..]);
    argv.iter().any(|word| is_never_option(word)) || layers(argv).iter().any(is_errand)
}

fn is_never_option(word: &str) -> bool {
    let (option, value) = word.split_once('=').unwrap_or((word, ""));
    table::NEVER_OPTIONS.contains(&option) && value != "false"
}

/// The names that the shell shim wraps so as to see every built-in family.
pub fn programs() -> BTreeSet<String> {
    let tools = table::TOOLS.iter().map(|tool| tool.0);
    let runners = table::RUNNERS.iter().map(|runner| runner.0);
    let wrappers = table::WRAPPERS.iter().map(|wrapper| wrapper.0);
    let spelled = table::ALSO_SHIMMED.iter().flat_map(|(folders, names)| {
        folders.iter().flat_map(|folder| names.iter().map(move |name| format!("{folder}{name}")))
    });
    tools
        .chain(runners)
        .chain(wrappers)
        .filter(|name| !table::NOT_PROGRAMS.contains(name) && !table::NOT_SHIMMED.contains(name))
        .map(str::to_owned)
        .chain(spelled)
        .collect()
}

/// `argv`, then the command inside each of its wrappers in turn: `timeout 9 uv run python -m pytest`
/// gives itself, `uv run …`, `python -m pytest` and `pytest`.
pub fn layers<'a, 'w>(argv: &'a [&'w str]) -> Vec<&'a [&'w str]> {
    let outermost = Some(argv).filter(|argv| !argv.is_empty());
    std::iter::successors(outermost, |argv| unwrap(argv).filter(|inner| !inner.is_empty()))
        .take(WRAPPER_LIMIT + 1)
        .collect()
}

fn unwrap<'a, 'w>(argv: &'a [&'w str]) -> Option<&'a [&'w str]> {
    let (program, arguments) = (program_name(argv[0]), &argv[1..]);
    if program == "python" {
        let rest = skip_options(&program, arguments);
        let options = &arguments[..arguments.len() - rest.len()];
        let runs_file = options.contains(&"-m") || rest.first()?.ends_with(".py");
        return (runs_file && !options.contains(&"-c")).then_some(rest);
    }
    if table::INTERPRETERS.contains(&&*program) && !is_shell(&program) {
        // `php vendor/bin/phpunit`
        return script_of(&program, arguments).filter(|rest| is_known(&program_name(rest[0])));
    }
    // `command -v pytest` runs nothing.
    if program == "command" && arguments.first().is_some_and(|word| ["-v", "-V"].contains(word)) {
        return None;
    }
    let wrapped = table::WRAPPERS.iter().filter(|wrapper| wrapper.0 == program).find_map(
        |(_, words, operands)| {
            let rest = skip_options(&program, after(&program, arguments, words)?);
            // `mise exec go@1.25 -- go test`
            let start = rest.iter().position(|word| *word == "--").filter(|_| program == "mise");
            rest.get(start.map_or(*operands, |dashes| dashes + 1)..)
        },
    );
    wrapped.or_else(|| {
        let rest = task_words(&program, arguments);
        let is_tool = rest.first().is_some_and(|name| is_known(name));
        (table::RUN_TOOLS.contains(&&*program) && is_tool).then_some(rest)
    })
}

fn judge(argv: &[&str]) -> Option<Family> {
    let (program, arguments) = (program_name(argv[0]), &argv[1..]);
    let mut never = table::NEVER_FOR.iter().filter(|row| row.0.contains(&&*program));
    if never.any(|(_, words)| arguments.iter().any(|word| words.contains(word))) {
        return None;
    }
    let tool =
        table::TOOLS.iter().filter(|tool| tool.0 == program).find_map(|(name, words, kind)| {
            let operand = after(&program, arguments, words)?.first();
            let never = words.is_empty()
                && !table::TAKE_ONLY_PATHS.contains(name)
                && operand.is_some_and(|word| table::NEVER_OPERANDS.contains(word));
            (!never).then_some(Family { program: name, kind: *kind })
        });
    let told = || {
        let mut rows = table::TELLING_WORDS.iter();
        let (name, _, kind) = rows.find(|row| row.0 == program && arguments.contains(&row.1))?;
        (!arguments.contains(&"install")).then_some(Family { program: name, kind: *kind })
    };
    tool.or_else(told).or_else(|| tasks::runner(&program, arguments)).or_else(|| {
        let script = match table::INTERPRETERS.contains(&&*program) {
            true => script_of(&program, arguments)?,
            // `/usr/bin/test` is no script of the project's.
            false if argv[0].starts_with('/') && !program.contains('.') => return None,
            false => Some(argv).filter(|argv| argv[0].contains('/'))?,
        };
        let kind = tasks::script(script).filter(|_| !is_known(&program_name(script[0])))?;
        Some(Family { program: "script", kind })
    })
}

/// Whether the tables say what a program of this name does.
fn is_known(name: &str) -> bool {
    table::TOOLS.iter().any(|tool| tool.0 == name)
        || table::RUNNERS.iter().any(|runner| runner.0 == name)
        || table::TELLING_WORDS.iter().any(|row| row.0 == name)
        || ["cross-env", "c8", "nyc"].contains(&name)
}

/// The file that an interpreter is given to run, and its arguments.
fn script_of<'a, 'w>(program: &str, arguments: &'a [&'w str]) -> Option<&'a [&'w str]> {
    let rest = skip_options(program, arguments);
    let takes_code = |option: &&str| match is_shell(program) {
        true => !option.starts_with("--") && option.contains(['c', 'n']),
        false => ["-c", "-e", "-m", "-p", "--eval", "--run"].contains(option),
    };
    let options = &arguments[..arguments.len() - rest.len()];
    (!rest.is_empty() && !options.iter().any(takes_code)).then_some(rest)
}

/// The arguments after `words`, which options may precede.
fn after<'a, 'w>(program: &str, arguments: &'a [&'w str], words: &[&str]) -> Option<&'a [&'w str]> {
    words.iter().try_fold(arguments, |rest, word| {
        let (first, others) = skip_options(program, rest).split_first()?;
        (first == word).then_some(others)
    })
}

/// The arguments from the first operand on. `NAME=value` and cargo's `+toolchain` count as options.
fn skip_options<'a, 'w>(program: &str, mut arguments: &'a [&'w str]) -> &'a [&'w str] {
    let takes_value = |option: &str| {
        let mut rows = table::VALUE_OPTIONS.iter();
        rows.any(|(programs, options)| programs.contains(&program) && options.contains(&option))
    };
    while let Some(word) =
        arguments.first().filter(|word| word.starts_with(['-', '+']) || word.contains('='))
    {
        arguments = arguments.get(1 + usize::from(takes_value(word))..).unwrap_or_default();
    }
    arguments
}

/// The name by which the tables know a program: no folder, version or capitals.
pub(crate) fn program_name(program: &str) -> String {
    let name = base_name(program).to_ascii_lowercase();
    let name = name.split('@').next().unwrap_or_default();
    let endings = [".js", ".cjs", ".mjs", ".phar"];
    let name = endings.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
    match name.trim_end_matches(|c: char| c.is_ascii_digit() || ".-".contains(c)) {
        "python" | "pypy" => "python".to_owned(),
        bare @ ("php" | "gcc" | "g++" | "clang" | "clang++" | "clang-tidy" | "clang-format") => {
            bare.to_owned()
        }
        _ => name.to_owned(),
    }
}

#[cfg(test)]
mod family_tests;
