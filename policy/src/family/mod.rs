//! Recognises checks and task runners by their argv.

mod table;

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::shell::base_name;
use table::Tasks;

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
    let never = |word: &&str| {
        let (option, value) = word.split_once('=').unwrap_or((word, ""));
        table::NEVER_OPTIONS.contains(&option) && value != "false"
    };
    if argv.iter().any(never) {
        return None;
    }
    let layers = layers(&argv);
    let (family, argv) = layers.iter().rev().find_map(|argv| Some((judge(argv)?, argv)))?;
    let has = |options: &[&str]| argv.iter().any(|word| options.contains(word));
    let kind = match family.kind {
        Kind::Lint | Kind::Format if has(table::REWRITE_OPTIONS) => Kind::Format,
        Kind::Format if has(table::REPORT_OPTIONS) && !has(&["-w"]) => Kind::Lint,
        kind => kind,
    };
    Some(Family { kind, ..family })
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
        let is_tool = table::TOOLS.iter().any(|tool| Some(&tool.0) == rest.first());
        (table::RUN_TOOLS.contains(&&*program) && is_tool).then_some(rest)
    })
}

fn judge(argv: &[&str]) -> Option<Family> {
    let (program, arguments) = (program_name(argv[0]), &argv[1..]);
    if table::SHORT_WATCH.contains(&&*program) && arguments.contains(&"-w") {
        return None;
    }
    let tool =
        table::TOOLS.iter().filter(|tool| tool.0 == program).find_map(|(name, words, kind)| {
            let operand = after(&program, arguments, words)?.first();
            let never = words.is_empty()
                && operand.is_some_and(|word| table::NEVER_OPERANDS.contains(word));
            (!never).then_some(Family { program: name, kind: *kind })
        });
    tool.or_else(|| match (&*program, arguments) {
        ("node", ["--run", task, ..]) => Some(Family { program: "node", kind: task_kind(task)? }),
        ("node", _) if arguments.contains(&"--test") => {
            Some(Family { program: "node", kind: Kind::Test })
        }
        ("cmake", ["--build", ..]) if !arguments.contains(&"install") => {
            Some(Family { program: "cmake", kind: Kind::Build })
        }
        _ => runner(&program, arguments),
    })
}

fn runner(program: &str, arguments: &[&str]) -> Option<Family> {
    let (name, tasks) = table::RUNNERS.iter().find(|runner| runner.0 == program)?;
    let mut rest = task_words(program, arguments);
    let mut kinds = Vec::new();
    while let Some((task, others)) = rest.split_first() {
        // `make -j 4`, and the `clean` of `mvn clean test`
        if task.parse::<u32>().is_err() && (*task != "clean" || others.is_empty()) {
            let never =
                table::RUN_TOOLS.contains(name) && table::TOOLS.iter().any(|tool| tool.0 == *task);
            kinds.push(task_kind(task).filter(|_| !never)?);
        }
        if *tasks == Tasks::One || others.first() == Some(&"--") {
            break;
        }
        rest = skip_options(program, others);
    }
    let default = (*tasks == Tasks::ManyOrBuild).then_some(Kind::Build);
    // A call that rewrites sources is a formatter, whatever else it does.
    let kind = kinds.iter().find(|kind| **kind == Kind::Format).or(kinds.last()).copied();
    Some(Family { program: name, kind: kind.or(default)? })
}

/// The arguments of a runner, from its first task on.
pub(crate) fn task_words<'a, 'w>(program: &str, arguments: &'a [&'w str]) -> &'a [&'w str] {
    let mut rest = skip_options(program, arguments);
    if let ("yarn", ["workspace", _, others @ ..]) = (program, rest) {
        rest = others;
    }
    match rest.split_first() {
        Some((word, others)) if table::RUN_WORDS.contains(word) => skip_options(program, others),
        _ => rest,
    }
}

fn task_kind(task: &str) -> Option<Kind> {
    let task = task.to_ascii_lowercase();
    let parts: Vec<&str> = task.split([':', '-', '_', '#']).collect();
    if parts.iter().any(|part| table::NEVER_WORDS.contains(part)) {
        return None;
    }
    let kind_of = |part: &&str| table::TASK_WORDS.iter().find(|(_, words)| words.contains(part));
    // `all` and `t` say nothing as parts of a longer name.
    let telling = parts.iter().filter(|part| parts.len() == 1 || !["all", "t"].contains(part));
    Some(match telling.filter_map(kind_of).next()?.0 {
        Kind::Lint if parts.contains(&"fix") => Kind::Format,
        Kind::Format if parts.contains(&"check") => Kind::Lint,
        kind => kind,
    })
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
fn program_name(program: &str) -> String {
    let name = base_name(program).to_ascii_lowercase();
    let name = name.split('@').next().unwrap_or_default();
    match name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
        "python" | "pypy" => "python".to_owned(),
        _ => name.to_owned(),
    }
}

#[cfg(test)]
mod family_tests;
