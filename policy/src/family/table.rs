//! The built-in families, as data. A family lets a command run in the sandbox, never outside it.

use super::Kind::{self, Build, Format, Lint, Test};

/// A program, the words that must follow it (options aside), and what it then is. First match wins.
#[rustfmt::skip]
pub const TOOLS: &[(&str, &[&str], Kind)] = &[
    // Python. `python -m NAME` is looked up as NAME.
    ("pytest", &[], Test), ("py.test", &[], Test), ("unittest", &[], Test), ("doctest", &[], Test),
    ("tox", &[], Test), ("nox", &[], Test), ("nose2", &[], Test), ("behave", &[], Test), ("robot", &[], Test),
    ("manage.py", &["test"], Test), ("django", &["test"], Test), ("django-admin", &["test"], Test),
    ("manage.py", &["check"], Lint), ("django", &["check"], Lint), ("django-admin", &["check"], Lint),
    ("setup.py", &["test"], Test), ("setup.py", &["build"], Build), ("setup.py", &["build_ext"], Build),
    ("uv", &["build"], Build), ("uv", &["format"], Format), ("poetry", &["build"], Build), ("poetry", &["check"], Lint),
    ("sphinx-build", &[], Build), ("mkdocs", &["build"], Build), ("maturin", &["build"], Build),
    ("ruff", &["format"], Format), ("ruff", &[], Lint), ("black", &[], Format), ("isort", &[], Format),
    ("mypy", &[], Lint), ("pyright", &[], Lint), ("basedpyright", &[], Lint), ("ty", &["check"], Lint),
    ("flake8", &[], Lint), ("pylint", &[], Lint), ("py_compile", &[], Lint),
    ("pyrefly", &["check"], Lint), ("pyre", &["check"], Lint), ("pytype", &[], Lint), ("pyflakes", &[], Lint),
    ("pycodestyle", &[], Lint), ("bandit", &[], Lint), ("codespell", &[], Lint), ("compileall", &[], Lint),
    ("pre-commit", &["run"], Lint), ("pipenv", &["run", "test"], Test), ("prek", &["run"], Lint),
    // JavaScript. Without a terminal, vitest and jest run once.
    ("vitest", &[], Test), ("jest", &[], Test), ("mocha", &[], Test), ("ava", &[], Test),
    ("playwright", &["test"], Test), ("cypress", &["run"], Test), ("bun", &["test"], Test),
    ("tape", &[], Test), ("hardhat", &["test"], Test), ("jasmine", &[], Test), ("tap", &[], Test), ("uvu", &[], Test), ("cucumber-js", &[], Test),
    ("deno", &["test"], Test), ("deno", &["check"], Lint), ("deno", &["lint"], Lint), ("deno", &["fmt"], Format),
    ("tsc", &[], Lint), ("tsgo", &[], Lint), ("vue-tsc", &[], Lint), ("svelte-check", &[], Lint),
    ("eslint", &[], Lint), ("oxlint", &[], Lint), ("stylelint", &[], Lint), ("xo", &[], Lint),
    ("standard", &[], Lint), ("knip", &[], Lint), ("tsd", &[], Lint), ("flow", &["check"], Lint),
    ("dprint", &["check"], Lint), ("dprint", &["fmt"], Format),
    ("biome", &["format"], Format), ("biome", &["check"], Lint), ("biome", &["lint"], Lint), ("biome", &["ci"], Lint),
    ("prettier", &[], Format), ("oxfmt", &[], Format),
    ("next", &["build"], Build), ("next", &["lint"], Lint), ("vite", &["build"], Build),
    ("parcel", &["build"], Build), ("react-router", &["build"], Build), ("expo", &["lint"], Lint),
    ("astro", &["build"], Build), ("astro", &["check"], Lint),
    ("webpack", &[], Build), ("rollup", &[], Build), ("tsup", &[], Build), ("tsdown", &[], Build),
    // Go
    ("go", &["test"], Test), ("go", &["vet"], Lint), ("go", &["build"], Build), ("go", &["fmt"], Format),
    ("gotestsum", &[], Test), ("golangci-lint", &["run"], Lint), ("golangci-lint", &["fmt"], Format),
    ("staticcheck", &[], Lint), ("gofmt", &[], Format), ("goimports", &[], Format),
    ("gofumpt", &[], Format), ("ginkgo", &[], Test), ("revive", &[], Lint),
    // Rust
    ("cargo", &["test"], Test), ("cargo", &["t"], Test), ("cargo", &["nextest", "run"], Test),
    ("cargo", &["check"], Lint), ("cargo", &["c"], Lint), ("cargo", &["clippy"], Lint),
    ("cargo", &["build"], Build), ("cargo", &["b"], Build), ("cargo", &["doc"], Build), ("cargo", &["fmt"], Format),
    ("cargo", &["llvm-cov"], Test), ("cargo", &["tarpaulin"], Test), ("cargo", &["insta", "test"], Test),
    ("cargo", &["miri", "test"], Test), ("cargo", &["deny", "check"], Lint), ("cargo", &["machete"], Lint),
    ("cargo", &["nextest", "r"], Test), ("rustfmt", &[], Format), ("rustc", &[], Build),
    // The JVM and .NET
    ("javac", &[], Build), ("kotlinc", &[], Build), ("ktlint", &[], Lint), ("detekt", &[], Lint), ("scalafmt", &[], Format),
    ("dotnet", &["test"], Test), ("dotnet", &["vstest"], Test), ("dotnet", &["format"], Format), ("dotnet", &["csharpier"], Format),
    ("dotnet", &["build"], Build), ("dotnet", &["msbuild"], Build), ("msbuild", &[], Build),
    // C and C++
    ("ctest", &[], Test), ("meson", &["test"], Test), ("meson", &["compile"], Build),
    ("cc", &[], Build), ("c++", &[], Build), ("gcc", &[], Build), ("g++", &[], Build), ("clang", &[], Build), ("clang++", &[], Build),
    ("clang-tidy", &[], Lint), ("run-clang-tidy", &[], Lint), ("cppcheck", &[], Lint), ("clang-format", &[], Format),
    // Ruby
    ("rspec", &[], Test), ("parallel_rspec", &[], Test), ("cucumber", &[], Test), ("rubocop", &[], Lint),
    ("standardrb", &[], Lint), ("brakeman", &[], Lint), ("srb", &["tc"], Lint), ("steep", &["check"], Lint),
    // PHP
    ("phpunit", &[], Test), ("simple-phpunit", &[], Test), ("pest", &[], Test), ("paratest", &[], Test), ("behat", &[], Test),
    ("artisan", &["test"], Test), ("codecept", &["run"], Test), ("phpspec", &["run"], Test),
    ("ecs", &[], Lint), ("phpstan", &[], Lint), ("psalm", &[], Lint), ("phpcs", &[], Lint),
    ("php-cs-fixer", &[], Format), ("phpcbf", &[], Format), ("pint", &[], Format),
    // Dart and Swift
    ("dart", &["test"], Test), ("dart", &["run", "test"], Test), ("dart", &["analyze"], Lint), ("dart", &["format"], Format),
    ("flutter", &["test"], Test), ("flutter", &["analyze"], Lint), ("flutter", &["build"], Build),
    ("swift", &["test"], Test), ("swift", &["build"], Build), ("swift", &["format"], Format),
    ("swiftlint", &[], Lint), ("swiftformat", &[], Format), ("swift-format", &[], Format),
    // Others
    ("zig", &["test"], Test), ("zig", &["build", "test"], Test), ("zig", &["fmt"], Format),
    ("bats", &[], Test), ("prove", &[], Test), ("forge", &["test"], Test), ("buildifier", &[], Format), ("shfmt", &[], Format),
    ("buf", &["lint"], Lint), ("hadolint", &[], Lint), ("cspell", &[], Lint),
    ("shellcheck", &[], Lint), ("actionlint", &[], Lint), ("vale", &[], Lint), ("yamllint", &[], Lint),
    ("markdownlint", &[], Lint), ("markdownlint-cli2", &[], Lint),
];

/// Names above that are modules or scripts, which no shell finds on its PATH.
#[rustfmt::skip]
pub const NOT_PROGRAMS: &[&str] =
    &["unittest", "doctest", "py_compile", "compileall", "django", "manage.py", "setup.py", "artisan"];

/// Programs that are a check if one of these words stands anywhere after them.
#[rustfmt::skip]
pub const TELLING_WORDS: &[(&str, &str, Kind)] = &[
    ("node", "--test", Test), ("tsx", "--test", Test), ("php", "-l", Lint),
    ("cmake", "--build", Build), ("cmake", "--workflow", Build),
    ("xcodebuild", "test", Test), ("xcodebuild", "build", Build),
    ("xcodebuild", "test-without-building", Test), ("xcodebuild", "build-for-testing", Build),
    ("node", "--check", Lint), ("karma", "--single-run", Test), ("rector", "--dry-run", Lint),
];

/// Programs that run the script after them. It is judged by its name, as a task is.
pub const INTERPRETERS: &[&str] =
    &["python", "node", "tsx", "ts-node", "ruby", "php", "perl", "sh", "bash", "zsh", "dash"];

/// Scripts that are task runners, as in `./run.sh test`.
pub const RUNNER_SCRIPTS: &[&str] = &["run", "x", "do", "make", "tasks"];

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
    ("pixi", Tasks::One), ("composer", Tasks::One), ("nx", Tasks::One), ("lerna", Tasks::One), ("rush", Tasks::One),
    ("ng", Tasks::One), ("nuxt", Tasks::One), ("nuxi", Tasks::One), ("react-scripts", Tasks::One), ("vue-cli-service", Tasks::One),
    ("rye", Tasks::One), ("invoke", Tasks::One), ("rails", Tasks::One), ("melos", Tasks::One), ("wasm-pack", Tasks::One),
    ("mix", Tasks::One), ("rebar3", Tasks::One), ("gleam", Tasks::One), ("lein", Tasks::One), ("mill", Tasks::One),
    ("bazel", Tasks::One), ("bazelisk", Tasks::One), ("buck2", Tasks::One), ("pants", Tasks::One),
    ("stack", Tasks::One), ("cabal", Tasks::One), ("dune", Tasks::One),
    ("moon", Tasks::Many), ("lage", Tasks::Many), ("run-s", Tasks::Many), ("run-p", Tasks::Many), ("npm-run-all", Tasks::Many),
    ("mage", Tasks::Many), ("sbt", Tasks::Many), ("mvnd", Tasks::Many),
    ("ant", Tasks::ManyOrBuild), ("scons", Tasks::ManyOrBuild), ("xmake", Tasks::ManyOrBuild),
    ("turbo", Tasks::Many), ("task", Tasks::Many), ("rake", Tasks::ManyOrBuild),
    ("mvn", Tasks::Many), ("mvnw", Tasks::Many), ("gradle", Tasks::Many), ("gradlew", Tasks::Many),
    ("make", Tasks::ManyOrBuild), ("gmake", Tasks::ManyOrBuild), ("ninja", Tasks::ManyOrBuild),
];

/// What may stand between a runner and its task.
pub const RUN_WORDS: &[&str] = &["run", "run-script", "task"];

/// The same for one runner: words that choose among the packages of a monorepo.
#[rustfmt::skip]
pub const SCOPE_WORDS: &[(&str, &[&str])] = &[
    ("yarn", &["workspaces", "foreach"]), ("yarn", &["workspaces"]), ("pnpm", &["recursive"]),
];

/// Runners whose `run` starts a program, whatever it is called.
pub const RUNS_PROGRAMS: &[&str] = &[
    "bazel", "bazelisk", "buck2", "pants", "mix", "lein", "stack", "cabal", "xmake", "gleam", "sbt",
];

/// Runners that are a subcommand of another program.
pub const SUBCOMMAND_RUNNERS: &[(&str, &str)] =
    &[("cargo", "xtask"), ("cargo", "make"), ("cargo", "hack"), ("node", "--run")];

/// Package managers for which `ci` installs.
pub const CI_INSTALLS: &[&str] = &["npm", "pnpm", "bun"];

/// Parts of a task's name, such as `test` in `test:unit`. The first part that is known decides.
#[rustfmt::skip]
pub const TASK_WORDS: &[(Kind, &[&str])] = &[
    (Test, &["test", "tests", "t", "spec", "specs", "unit", "e2e", "integration", "verify", "coverage", "cov", "coveralls", "ci",
             "cibuild", "distcheck", "precommit", "unittest", "unittests", "runtest", "runtests", "eunit", "ct", "pytest", "jest", "vitest", "mocha",
             "rspec", "phpunit", "pest"]),
    (Lint, &["lint", "check", "checks", "typecheck", "types", "tsc", "tsgo", "vet", "clippy", "eslint", "oxlint", "stylelint", "biome",
             "knip", "mypy", "pyright", "ruff", "flake8", "pylint", "validate", "analyze", "analyse", "checkstyle", "detekt", "spotbugs",
             "rubocop", "phpstan", "psalm", "phpcs", "credo", "dialyzer"]),
    (Build, &["build", "compile", "all", "assemble", "classes", "jar", "package"]),
    (Format, &["fmt", "format", "prettier", "fix", "spotless", "scalafmt"]),
];

/// Words above that say nothing as parts of a longer name.
pub const WEAK_WORDS: &[&str] = &["all", "t", "ci", "ct", "package"];

/// A task with such a part never ends, or exists for what it does elsewhere.
#[rustfmt::skip]
pub const NEVER_WORDS: &[&str] = &[
    "watch", "dev", "serve", "start", "preview", "ui", "open", "debug",
    "install", "uninstall", "setup", "deploy", "publish", "release", "push", "upload", "migrate",
    "prepare", "seed", "connected", "docker", "jib", "interactive", "refresh", "tdd",
];

/// Subcommands that make a tool a server or an installer, such as `vitest watch` and `vale sync`.
pub const NEVER_OPERANDS: &[&str] =
    &["watch", "dev", "serve", "server", "sync", "init", "clean", "help", "version"];

/// Tools with no subcommands, for which such a word is a folder.
pub const TAKE_ONLY_PATHS: &[&str] = &[
    "pytest", "mypy", "pyright", "pylint", "flake8", "black", "eslint", "jest", "prettier",
    "rspec", "mocha",
];

/// Options that wait for changes or for a person, or that check nothing.
#[rustfmt::skip]
pub const NEVER_OPTIONS: &[&str] = &[
    "--watch", "--watchAll", "--watch-path", "--looponfail", "--continuous", "--ui", "--open", "--lsp",
    "--watch-all", "--file-watch", "--listen-on-stdin", "--start-server", "--language-server", "--mcp",
    "--pdb", "--inspect-brk", "--inspect-wait", "--inspect-config", "--init", "--help", "--version",
];

/// The same for some programs only.
#[rustfmt::skip]
pub const NEVER_FOR: &[(&[&str], &[&str])] = &[
    (&["tsc", "tsgo", "vue-tsc", "vitest", "mocha", "ava", "ruff", "pyright", "vite", "task", "webpack", "rollup", "tsdown", "dune", "mill"], &["-w"]),
    (&["webpack"], &["serve", "watch"]),
    (&["gradle", "gradlew"], &["-t"]),
    (&["pytest"], &["-f", "--trace"]),
    (&["playwright"], &["--debug", "--ui-port"]),
    (&["mvn", "mvnw", "mvnd"], &["spring-boot:test-run", "quarkus:test"]),
];

/// Programs whose arguments can name further tasks, as in `just build deploy` and `tox -e publish`.
pub const NAME_MORE_TASKS: &[&str] =
    &["just", "invoke", "mise", "setup.py", "zig", "cmake", "dotnet", "msbuild", "script"];
pub const NAME_ALL_TASKS: &[&str] = &["tox", "nox"];
pub const ERRAND_WORDS: &[&str] = &["deploy", "publish", "upload", "push", "install"];

/// After the name of a build or a lint, these say which one: `build:dev`, `lint:ui`.
pub const VARIANT_WORDS: &[&str] = &["dev", "debug", "release", "ui"];

/// With one of these a formatter only reports.
pub const REPORT_OPTIONS: &[&str] = &[
    "--check",
    "--check-only",
    "--diff",
    "--list-different",
    "-l",
    "-d",
    "--dry-run",
    "--check-formatted",
    "--verify-no-changes",
];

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
    ("coverage", &["run"], 0), ("pipx", &["run"], 0), ("rye", &["run"], 0),
    ("conda", &["run"], 0), ("mamba", &["run"], 0), ("micromamba", &["run"], 0),
    ("go", &["tool"], 0), ("go", &["run"], 0), ("rustup", &["run"], 1), ("composer", &["exec"], 0),
    ("cross-env", &[], 0), ("c8", &[], 0), ("nyc", &[], 0), ("pnpm", &["dlx"], 0), ("yarn", &["dlx"], 0), ("pnpx", &[], 0),
    ("xvfb-run", &[], 0), ("xcrun", &[], 0), ("fvm", &[], 0),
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
    (&["node", "tsx"], &["-r", "--require", "--import", "--loader"]),
    (&["ruby"], &["-I", "-r"]),
    (&["php"], &["-d"]),
    (&["conda", "mamba", "micromamba", "pixi"], &["-n", "--name", "-p", "--prefix", "-e", "--environment"]),
    (&["lerna"], &["--scope", "--since"]),
    (&["uv", "uvx"], &["--project", "--directory", "--with", "--from", "--extra", "--group", "--only-group", "--no-group", "--package", "--python", "-p", "--env-file", "--with-requirements", "--with-editable"]),
    (&["coverage"], &["--source", "--omit", "--include", "--rcfile", "--data-file"]),
    (&["bazel", "bazelisk"], &["--output_base"]),
    (&["poetry", "go", "meson"], &["-C", "--directory"]),
    (&["npx", "bunx"], &["-p", "--package"]),
    (&["npm"], &["--prefix", "-w", "--workspace", "--loglevel"]),
    (&["pnpm", "yarn", "bun", "turbo"], &["--filter", "-F", "-C", "--dir", "--cwd", "--concurrency", "--from", "--include", "--reporter", "--workspace-concurrency", "--output-logs", "--cache-dir"]),
    (&["make", "gmake", "ninja", "ant"], &["-C", "-f", "--file", "--directory"]),
    (&["mise", "just", "task"], &["-C", "--cd", "-d", "--dir", "-f", "--justfile"]),
    (&["mvn", "mvnw", "gradle", "gradlew", "mvnd"], &["-pl", "--projects", "-f", "-p", "-P", "-x", "-T", "--tests", "--console"]),
    (&["mvn", "mvnw", "mvnd"], &["-s", "--settings"]),
    (&["cargo"], &["--config", "-Z", "--color"]),
];

/// Shell syntax and process plumbing, which the shim leaves to the shell.
pub const NOT_SHIMMED: &[&str] = &["time", "command", "exec", "nohup", "stdbuf", "mvnw", "gradlew"];

/// Interpreters, and the paths by which agents commonly name a project's own tools.
#[rustfmt::skip]
pub const ALSO_SHIMMED: &[(&[&str], &[&str])] = &[
    (&[""], &["python", "python3", "python3.10", "python3.11", "python3.12", "python3.13", "python3.14", "node", "cmake", "php"]),
    (&[".venv/bin/", "./.venv/bin/", "venv/bin/", "./venv/bin/"], &["python", "python3", "pytest", "ruff", "mypy"]),
    (&["node_modules/.bin/", "./node_modules/.bin/"], &["tsc", "eslint", "vitest", "jest", "biome", "prettier"]),
    (&["./"], &["gradlew", "mvnw"]),
];
