//! The built-in families, as data. A family lets a command run in the sandbox, never outside it.

use super::Kind::{self, Build, Format, Lint, Test};

/// A program, the words that must follow it (options aside), and what it then is. First match wins.
#[rustfmt::skip]
pub const TOOLS: &[(&str, &[&str], Kind)] = &[
    // Python. `python -m NAME` is looked up as NAME.
    ("pytest", &[], Test), ("py.test", &[], Test), ("unittest", &[], Test), ("doctest", &[], Test),
    ("tox", &[], Test), ("nox", &[], Test), ("nose2", &[], Test),
    ("manage.py", &["test"], Test), ("django", &["test"], Test), ("runtests.py", &[], Test),
    ("ruff", &["format"], Format), ("ruff", &[], Lint), ("black", &[], Format), ("isort", &[], Format),
    ("mypy", &[], Lint), ("pyright", &[], Lint), ("basedpyright", &[], Lint), ("ty", &["check"], Lint),
    ("flake8", &[], Lint), ("pylint", &[], Lint), ("py_compile", &[], Lint),
    ("pre-commit", &["run"], Lint),
    // JavaScript. Without a terminal, vitest and jest run once.
    ("vitest", &[], Test), ("jest", &[], Test), ("mocha", &[], Test), ("ava", &[], Test),
    ("playwright", &["test"], Test), ("bun", &["test"], Test),
    ("deno", &["test"], Test), ("deno", &["check"], Lint), ("deno", &["lint"], Lint), ("deno", &["fmt"], Format),
    ("tsc", &[], Lint), ("tsgo", &[], Lint), ("vue-tsc", &[], Lint), ("svelte-check", &[], Lint),
    ("eslint", &[], Lint), ("oxlint", &[], Lint), ("stylelint", &[], Lint),
    ("biome", &["format"], Format), ("biome", &["check"], Lint), ("biome", &["lint"], Lint), ("biome", &["ci"], Lint),
    ("prettier", &[], Format), ("oxfmt", &[], Format),
    ("next", &["build"], Build), ("next", &["lint"], Lint), ("vite", &["build"], Build),
    ("astro", &["build"], Build), ("astro", &["check"], Lint),
    // Go
    ("go", &["test"], Test), ("go", &["vet"], Lint), ("go", &["build"], Build), ("go", &["fmt"], Format),
    ("gotestsum", &[], Test), ("golangci-lint", &["run"], Lint), ("golangci-lint", &["fmt"], Format),
    ("staticcheck", &[], Lint), ("gofmt", &[], Format), ("goimports", &[], Format),
    // Rust
    ("cargo", &["test"], Test), ("cargo", &["t"], Test), ("cargo", &["nextest", "run"], Test),
    ("cargo", &["check"], Lint), ("cargo", &["c"], Lint), ("cargo", &["clippy"], Lint),
    ("cargo", &["build"], Build), ("cargo", &["b"], Build), ("cargo", &["doc"], Build), ("cargo", &["fmt"], Format),
    // Others
    ("ctest", &[], Test), ("meson", &["test"], Test), ("meson", &["compile"], Build),
    ("dotnet", &["test"], Test), ("dotnet", &["build"], Build),
    ("swift", &["test"], Test), ("swift", &["build"], Build), ("zig", &["test"], Test),
    ("mix", &["test"], Test), ("mix", &["compile"], Build), ("dart", &["test"], Test), ("dart", &["analyze"], Lint),
    ("rspec", &[], Test), ("rubocop", &[], Lint), ("phpunit", &[], Test), ("phpstan", &[], Lint), ("bats", &[], Test),
    ("shellcheck", &[], Lint), ("actionlint", &[], Lint), ("vale", &[], Lint), ("yamllint", &[], Lint),
    ("markdownlint", &[], Lint), ("markdownlint-cli2", &[], Lint),
];

/// Names above that are modules or scripts, which no shell finds on its PATH.
pub const NOT_PROGRAMS: &[&str] =
    &["unittest", "doctest", "py_compile", "django", "manage.py", "runtests.py"];

/// How a task runner is told what to run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tasks {
    /// One task; the words after it are its arguments.
    One,
    /// Every operand is a task.
    Many,
    /// Like `Many`, and with none it builds.
    ManyOrBuild,
}

/// Task runners. A task is judged by its name, with [`TASK_WORDS`] and [`NEVER_WORDS`].
#[rustfmt::skip]
pub const RUNNERS: &[(&str, Tasks)] = &[
    ("npm", Tasks::One), ("pnpm", Tasks::One), ("yarn", Tasks::One), ("bun", Tasks::One), ("deno", Tasks::One),
    ("mise", Tasks::One), ("just", Tasks::One), ("poe", Tasks::One), ("pdm", Tasks::One), ("hatch", Tasks::One),
    ("pixi", Tasks::One), ("composer", Tasks::One), ("nx", Tasks::One),
    ("turbo", Tasks::Many), ("task", Tasks::Many), ("rake", Tasks::Many),
    ("mvn", Tasks::Many), ("mvnw", Tasks::Many), ("gradle", Tasks::Many), ("gradlew", Tasks::Many),
    ("make", Tasks::ManyOrBuild), ("gmake", Tasks::ManyOrBuild), ("ninja", Tasks::ManyOrBuild),
];

/// What may stand between a runner and its task.
pub const RUN_WORDS: &[&str] = &["run", "run-script", "task"];

/// Parts of a task's name, such as `test` in `test:unit`. The first part that is known decides.
#[rustfmt::skip]
pub const TASK_WORDS: &[(Kind, &[&str])] = &[
    (Test, &["test", "tests", "t", "spec", "unit", "e2e", "integration", "verify", "coverage", "pytest", "jest", "vitest"]),
    (Lint, &["lint", "check", "checks", "typecheck", "types", "tsc", "vet", "clippy", "eslint", "biome", "mypy", "ruff", "validate"]),
    (Build, &["build", "compile", "all", "assemble"]),
    (Format, &["fmt", "format", "prettier", "fix"]),
];

/// A task with such a part never ends, or exists for what it does elsewhere.
#[rustfmt::skip]
pub const NEVER_WORDS: &[&str] = &[
    "watch", "dev", "serve", "start", "preview", "ui", "open", "debug",
    "install", "uninstall", "setup", "deploy", "publish", "release", "push", "upload", "migrate",
];

/// Subcommands that make a tool a server or an installer, such as `vitest watch` and `vale sync`.
pub const NEVER_OPERANDS: &[&str] =
    &["watch", "dev", "server", "sync", "init", "clean", "help", "version"];

/// Options that wait for changes or for a person, or that check nothing.
#[rustfmt::skip]
pub const NEVER_OPTIONS: &[&str] = &[
    "--watch", "--watchAll", "--watch-path", "--looponfail", "--continuous", "--ui", "--open", "--lsp",
    "--pdb", "--inspect-brk", "--init", "--help", "--version",
];

/// Programs for which `-w` means `--watch`.
pub const SHORT_WATCH: &[&str] =
    &["tsc", "tsgo", "vue-tsc", "vitest", "mocha", "ava", "ruff", "pyright", "vite", "task"];

/// With one of these a formatter only reports.
pub const REPORT_OPTIONS: &[&str] =
    &["--check", "--check-only", "--diff", "--list-different", "-l", "-d"];

/// With one of these a linter or formatter rewrites files.
pub const REWRITE_OPTIONS: &[&str] = &["--fix", "--write"];

/// Programs that run the command after them: the program, the words that must follow, and how
/// many operands of its own come next.
#[rustfmt::skip]
pub const WRAPPERS: &[(&str, &[&str], usize)] = &[
    ("env", &[], 0), ("time", &[], 0), ("timeout", &[], 1), ("nice", &[], 0), ("stdbuf", &[], 0),
    ("nohup", &[], 0), ("command", &[], 0), ("exec", &[], 0),
    ("uv", &["run"], 0), ("uv", &["tool", "run"], 0), ("uvx", &[], 0), ("poetry", &["run"], 0),
    ("pipenv", &["run"], 0), ("pdm", &["run"], 0), ("hatch", &["run"], 0), ("pixi", &["run"], 0),
    ("coverage", &["run"], 0),
    ("npx", &[], 0), ("bunx", &[], 0), ("bun", &["x"], 0), ("corepack", &[], 0),
    ("npm", &["exec"], 0), ("pnpm", &["exec"], 0), ("yarn", &["exec"], 0),
    ("mise", &["exec"], 0), ("mise", &["x"], 0), ("bundle", &["exec"], 0),
];

/// Runners that also run a project's own tools by name, as in `pnpm vitest`.
pub const RUN_TOOLS: &[&str] = &["pnpm", "yarn", "bun"];

/// Options whose value is the next word, by program.
#[rustfmt::skip]
pub const VALUE_OPTIONS: &[(&[&str], &[&str])] = &[
    (&["env"], &["-u", "--unset", "-C", "--chdir"]),
    (&["timeout"], &["-s", "--signal", "-k", "--kill-after"]),
    (&["nice"], &["-n"]),
    (&["stdbuf"], &["-i", "-o", "-e"]),
    (&["python"], &["-W", "-X"]),
    (&["uv", "uvx"], &["--project", "--directory", "--with", "--from", "--extra", "--group", "--package", "--python", "-p", "--env-file"]),
    (&["poetry", "go", "meson"], &["-C", "--directory"]),
    (&["npx", "bunx"], &["-p", "--package"]),
    (&["npm"], &["--prefix", "-w", "--workspace"]),
    (&["pnpm", "yarn", "bun", "turbo"], &["--filter", "-F", "-C", "--dir", "--cwd", "--concurrency"]),
    (&["make", "gmake", "ninja"], &["-C", "-f", "--file", "--directory"]),
    (&["mise", "just", "task"], &["-C", "--cd", "-d", "--dir", "-f", "--justfile"]),
    (&["mvn", "mvnw", "gradle", "gradlew"], &["-pl", "-f", "-p", "-P", "-x", "--tests"]),
    (&["cargo"], &["--config", "-Z", "--color"]),
];

/// Shell syntax and process plumbing, which the shim leaves to the shell.
pub const NOT_SHIMMED: &[&str] = &["time", "command", "exec", "nohup", "stdbuf", "mvnw", "gradlew"];

/// Interpreters, and the paths by which agents commonly name a project's own tools.
#[rustfmt::skip]
pub const ALSO_SHIMMED: &[(&[&str], &[&str])] = &[
    (&[""], &["python", "python3", "python3.10", "python3.11", "python3.12", "python3.13", "python3.14", "node", "cmake"]),
    (&[".venv/bin/", "./.venv/bin/", "venv/bin/", "./venv/bin/"], &["python", "python3", "pytest", "ruff", "mypy"]),
    (&["node_modules/.bin/", "./node_modules/.bin/"], &["tsc", "eslint", "vitest", "jest", "biome", "prettier"]),
    (&["./"], &["gradlew", "mvnw"]),
];
