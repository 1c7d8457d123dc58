use super::*;

fn family(line: &str) -> Option<Family> {
    of(&line.split(' ').collect::<Vec<_>>())
}

#[test]
fn checks_have_their_kind() {
    let tests = [
        "pytest",
        ".venv/bin/pytest -x tests/a.py",
        "PyTest",
        "py.test",
        "/usr/bin/python3.12 -W error -m pytest",
        "python -m unittest discover",
        "python manage.py test app",
        "./tests/runtests.py delete",
        "uv run --with x --no-sync python -m pytest",
        "poetry run pytest",
        "coverage run -m pytest",
        "timeout -k 1 60 env -u A B=1 go test ./...",
        "go -C src test",
        "npm test",
        "npm t",
        "npm run test:unit -- a",
        "npm --prefix web run -s test",
        "pnpm --filter web test",
        "pnpm vitest run",
        "pnpm exec jest --watch=false",
        "yarn workspace web test",
        "bun test a.ts",
        "bun verify",
        "bun run --filter x test",
        "npx -y vitest@3 run",
        "node --test",
        "node --run test",
        "cargo +nightly test",
        "cargo nextest run",
        "make -j 4 V=1 test",
        "just test a",
        "mise run test:ci",
        "mise exec go@1 -- go test",
        "./gradlew :app:test",
        "mvn clean test",
        "pdm run pytest",
        "deno task test",
        "pytest tests/watch",
        "pytest -k version",
    ];
    let lints = [
        "ruff check .",
        "ruff format --check",
        "python -m mypy src",
        "npx tsc --noEmit",
        "bunx biome check",
        "./node_modules/.bin/eslint .",
        "bun run typecheck",
        "npm run format:check",
        "npx turbo run lint --filter x",
        "yarn tsc -p .",
        "go vet ./...",
        "gofmt -l .",
        "golangci-lint run",
        "cargo clippy -- -D warnings",
        "cargo fmt --all --check",
        "mise run lint",
        "uvx ruff check",
        "npm run type-check",
    ];
    let builds = [
        "make",
        "make -C a",
        "go build ./...",
        "cargo build",
        "npm run build",
        "npx astro build",
        "cmake --build b",
    ];
    let formats = [
        "mise run fmt",
        "gofmt -l -w .",
        "cargo fmt",
        "ruff check --fix",
        "npm run lint:fix",
        "black .",
        "npx prettier --write .",
        "make fmt test",
        "npm run lint -- --fix",
    ];
    let groups = [
        (Kind::Test, &tests[..]),
        (Kind::Lint, &lints),
        (Kind::Build, &builds),
        (Kind::Format, &formats),
    ];
    for (kind, lines) in groups {
        for line in lines {
            assert_eq!(family(line).map(|family| family.kind), Some(kind), "{line}");
        }
    }
    assert_eq!(family("uv run python -m pytest").unwrap().program, "pytest");
}

#[test]
fn servers_watchers_installs_and_strangers_have_none() {
    for line in [
        "",
        "env",
        "timeout 5",
        "rm -rf test",
        "git status",
        "echo pytest",
        "command -v pytest",
        "python",
        "python script.py",
        "python -c pytest",
        "python -m pip install pytest",
        "python -m http.server",
        "pytest --pdb",
        "pytest --version",
        "vitest watch",
        "vitest --ui",
        "jest --watchAll",
        "tsc -w",
        "yarn tsc -w",
        "ruff server",
        "npm test -- --watch",
        "npm run test:watch",
        "npm run dev",
        "npm start",
        "npm ci",
        "npm install jest",
        "npm run",
        "npm run build:deploy",
        "npm run db:reset-all",
        "yarn",
        "yarn add jest",
        "pnpm next dev",
        "bun a.ts",
        "bun build.ts",
        "npx vite",
        "uv sync",
        "uv pip install pytest",
        "go run .",
        "go install ./...",
        "cargo run",
        "cargo watch -x test",
        "cargo publish",
        "make install",
        "make test deploy",
        "make clean",
        "mise install",
        "turbo run build dev",
        "just",
        "vale sync",
        "node server.js",
    ] {
        assert_eq!(family(line), None, "{line}");
    }
    assert_eq!(of::<&str>(&[]), None);
}

#[test]
fn the_shim_wraps_programs_but_not_shell_syntax() {
    let programs = programs();
    for name in
        ["pytest", "python3", "uv", "npx", "mise", "timeout", ".venv/bin/pytest", "./gradlew"]
    {
        assert!(programs.contains(name), "{name}");
    }
    for name in ["command", "exec", "time", "unittest", "git", "sh"] {
        assert!(!programs.contains(name), "{name}");
    }
}
