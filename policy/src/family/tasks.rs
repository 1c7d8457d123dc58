//! Tasks and a project's own scripts, which are judged by their names.

use super::table::{self, Tasks};
use super::{Family, Kind, after, is_known, skip_options};
use crate::shell::base_name;

pub fn runner(program: &str, arguments: &[&str]) -> Option<Family> {
    let mut subcommands = table::SUBCOMMAND_RUNNERS.iter();
    if let Some((name, _)) =
        subcommands.find(|(name, word)| *name == program && arguments.first() == Some(word))
    {
        let task = skip_options(program, &arguments[1..]).first()?;
        return Some(Family { program: name, kind: kind_of(&parts(task))? });
    }
    let (name, style) = table::RUNNERS.iter().find(|runner| runner.0 == program)?;
    let tasks = tasks(program, *style, arguments);
    let judge = |task: &&str| {
        // `pnpm vitest watch` was judged as a tool, and `bun build.ts` runs a file.
        let is_task = !table::RUN_TOOLS.contains(name) || !is_known(task) && !task.contains('.');
        kind_of(&parts_for(program, task)).filter(|_| is_task && !installs(program, arguments))
    };
    let kinds: Vec<Kind> = tasks.iter().map(judge).collect::<Option<_>>()?;
    let default = (*style == Tasks::ManyOrBuild).then_some(Kind::Build);
    // A call that rewrites sources is a formatter, whatever else it does.
    let kind = kinds.iter().find(|kind| **kind == Kind::Format).or(kinds.last()).copied();
    Some(Family { program: name, kind: kind.or(default)? })
}

/// What a script is for: `scripts/test.sh`, `run_tests.py`, `user_test.rb` or `./run.sh lint`.
pub fn script(argv: &[&str]) -> Option<Kind> {
    let name = base_name(argv[0]);
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    let operand = skip_options(name, &argv[1..]).first();
    if operand.is_some_and(|word| table::NEVER_WORDS.contains(word)) {
        return None;
    }
    // A file of tests is named for what it tests, which may be `setup` or `push`.
    if (stem.starts_with("test_") && name.ends_with(".py")) || name.ends_with("_test.rb") {
        return Some(Kind::Test);
    }
    let mut parts = parts(if table::RUNNER_SCRIPTS.contains(&stem) { operand? } else { stem });
    kind_of(&parts)?;
    // In the middle a word says little, as in `generate_test_data.py`.
    parts.drain(1..parts.len().saturating_sub(1).max(1));
    parts.retain(|part| !["t", "all", "fix", "package", "types"].contains(&part.as_str()));
    kind_of(&parts)
}

/// Whether the program or its first operand is named for what it does elsewhere, or never ends.
pub fn is_errand(program: &str, arguments: &[&str]) -> bool {
    let names = [&program].into_iter().chain(task_words(program, arguments).first());
    installs(program, arguments)
        || names.flat_map(|name| parts(name)).any(|part| table::NEVER_WORDS.contains(&&*part))
}

/// Whether a check goes on to a task that exists for what it does elsewhere.
pub fn names_an_errand(Family { program, kind }: Family, arguments: &[&str]) -> bool {
    let names_all = table::NAME_ALL_TASKS.contains(&program);
    let own = arguments.iter().take_while(|word| **word != "--");
    let mut parts = own.flat_map(|word| word.split(['=', ',', '/'])).flat_map(parts);
    (names_all || (kind == Kind::Build && table::NAME_MORE_TASKS.contains(&program)))
        && parts
            .any(|part| table::ERRAND_WORDS.contains(&&*part) || (names_all && part == "release"))
}

fn installs(program: &str, arguments: &[&str]) -> bool {
    table::CI_INSTALLS.contains(&program) && after(program, arguments, &["ci"]).is_some()
}

fn tasks<'w>(program: &str, style: Tasks, arguments: &[&'w str]) -> Vec<&'w str> {
    let mut rest = task_words(program, arguments);
    if let ("nx", ["affected" | "run-many", options @ ..]) = (program, rest) {
        return nx_targets(options);
    }
    let mut tasks = Vec::new();
    while let Some((task, others)) = rest.split_first() {
        // `make -j 4`, and the `clean` of `mvn clean test`
        if task.parse::<u32>().is_err() && (*task != "clean" || others.is_empty()) {
            tasks.push(*task);
        }
        if style == Tasks::One || others.first() == Some(&"--") {
            break;
        }
        rest = skip_options(program, others);
    }
    tasks
}

/// The words of `-t lint test` or `--targets=lint,test`.
fn nx_targets<'w>(options: &[&'w str]) -> Vec<&'w str> {
    let mut words = options.iter().flat_map(|word| word.split(['=', ',']));
    words.find(|word| ["-t", "--target", "--targets"].contains(word));
    words.take_while(|word| !word.starts_with('-')).collect()
}

/// The arguments of a runner, from its first task on.
pub(crate) fn task_words<'a, 'w>(program: &str, arguments: &'a [&'w str]) -> &'a [&'w str] {
    let mut scopes = table::SCOPE_WORDS.iter().filter(|scope| scope.0 == program);
    let scoped = scopes.find_map(|(_, words)| after(program, arguments, words));
    let mut rest = skip_options(program, scoped.unwrap_or(arguments));
    if let ("yarn", ["workspace", _, others @ ..]) = (program, rest) {
        rest = others;
    }
    match rest.split_first() {
        Some((word, others))
            if table::RUN_WORDS.contains(word) && !table::RUNS_PROGRAMS.contains(&program) =>
        {
            skip_options(program, others)
        }
        _ => rest,
    }
}

/// The parts of a task's name, less its project's, which may well be `ui` or `dev-tools`.
fn parts_for(program: &str, task: &str) -> Vec<String> {
    let last = |separator| task.rsplit(separator).next().unwrap_or(task);
    match program {
        "gradle" | "gradlew" => {
            // Android's build variants.
            let is_variant = |part: &String| part == "debug" || part == "release";
            parts(last(':')).into_iter().filter(|part| !is_variant(part)).collect()
        }
        "nx" | "moon" => parts(task.split_once(':').map_or(task, |(_, target)| target)),
        "turbo" => parts(last('#')),
        "mill" => parts(last('.')),
        "sbt" => parts(base_name(task.split(' ').next().unwrap_or(task))),
        _ => parts(task),
    }
}

/// `test`, `debug` and `unit` for `test:debug-unit` and for `testDebugUnit`.
fn parts(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for character in name.chars() {
        if character.is_ascii_uppercase() && spaced.ends_with(|c: char| c.is_ascii_lowercase()) {
            spaced.push('-');
        }
        spaced.push(character);
    }
    spaced.split([':', '-', '_', '#', '.']).map(str::to_ascii_lowercase).collect()
}

fn kind_of(parts: &[String]) -> Option<Kind> {
    let parts: Vec<&str> = parts.iter().map(String::as_str).collect();
    let has_variants = matches!(parts.first(), Some(&("build" | "lint" | "typecheck")));
    let is_variant = |part: &&str| has_variants && table::VARIANT_WORDS.contains(part);
    if parts.iter().any(|part| table::NEVER_WORDS.contains(part) && !is_variant(part)) {
        return None;
    }
    let kind_of = |part: &&str| table::TASK_WORDS.iter().find(|(_, words)| words.contains(part));
    let telling = parts.iter().filter(|part| parts.len() == 1 || !table::WEAK_WORDS.contains(part));
    Some(match telling.filter_map(kind_of).next()?.0 {
        Kind::Lint if parts.contains(&"fix") => Kind::Format,
        Kind::Format if parts.contains(&"check") => Kind::Lint,
        kind => kind,
    })
}
