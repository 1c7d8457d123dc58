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
fn the_usual_spellings_of_each_ecosystem_are_admitted() {
    let lines = "
        pnpm turbo run test; pnpm turbo test --filter=web; bun run turbo run typecheck; turbo run ui#test
        pnpm nx test api; npx nx affected -t test; npx nx run-many -t lint test; nx run ui:test:ci
        yarn nx run-many --targets=lint,build --all; nx affected:test; npx lerna run test --scope a
        pnpm -r test; pnpm --filter web exec vitest run; yarn workspaces foreach -A run test; rush build
        moon run :test; npm run ci; npx ng test --watch=false; npx cross-env CI=1 jest; npx tsx --test a.ts
        node --experimental-vm-modules node_modules/jest/bin/jest.js; npx c8 mocha; npx cypress run
        python manage.py check; python setup.py test; conda run -n a pytest; hatch test; python tests/test_a.py
        cargo xtask ci; cargo llvm-cov; cargo insta test; rustup run nightly cargo test
        go tool golangci-lint run; go run gotest.tools/gotestsum@latest; mage test; ginkgo -r
        ./gradlew :app:testDebugUnitTest; ./gradlew :ui:assembleRelease; gradle spotlessCheck detekt
        ./gradlew compileKotlin --console plain; ./mvnw -q -pl core -am package; sbt core/testOnly; mill a.test
        dotnet test a.sln; dotnet format --verify-no-changes; dotnet msbuild
        cmake --build --preset a; ctest --preset a; clang-tidy-18 a.c; ./build/unit_tests; scons -j 4; make ci
        bin/rails test; bundle exec rails test:models; bundle exec rake; ruby -Itest test/user_test.rb; srb tc
        php artisan test; php -d a=1 vendor/bin/phpunit; vendor/bin/pest; php8.3 phpstan.phar; composer analyse
        mix test; mix credo --strict; mix format --check-formatted; mix dialyzer; rebar3 eunit
        dart run test; flutter test; fvm flutter analyze; melos run test
        swift test; swiftlint; xcodebuild -scheme A test; bazel test //...; bazelisk build //a:dev
        ./scripts/test.sh; bash -e scripts/run_tests.sh; script/cibuild; sh ci.sh; ./x.py check; bin/lint";
    let lines = lines.split([';', '\n']).map(str::trim).filter(|line| !line.is_empty());
    assert_eq!(lines.filter(|line| family(line).is_none()).collect::<Vec<_>>(), [""; 0]);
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
        "node -e test",
        "pnpm ci",
        "pnpm turbo run dev",
        "pnpm nx serve api",
        "nx run-many -t test deploy",
        "nx affected",
        "nx run test:serve",
        "./gradlew installDebug",
        "./gradlew :test:bootRun",
        "bazel run //a:test",
        "bin/rails db:test:prepare",
        "php artisan migrate",
        "cargo run test",
        "cmake --build b --target install",
        "node_modules/.bin/vitest watch",
        "/usr/bin/test -f a",
        "bash -lc test",
        "./scripts/deploy-test.sh",
        "./scripts/build.sh publish",
        "python generate_test_data.py",
        "python fix_imports.py",
        "./t.sh",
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

#[test]
fn a_word_counts_by_where_it_stands() {
    let checks = [
        "npm run build:dev",
        "python tests/test_setup.py",
        "coverage run --source app -m pytest",
        "mvn -s settings.xml test",
        "just test upload",
        "tox -- tests/upload",
        "go build ./cmd/deploy",
    ];
    let others = [
        "npm run test:ui",
        "npm run build:watch",
        "tox -e release",
        "just build deploy",
        "cmake --build b --target=install",
        "dotnet msbuild -t:Deploy",
        "./scripts/build.sh --push",
        "webpack --mode development serve",
        "./gradlew -t build",
        "mvn jib:build",
    ];
    checks.iter().for_each(|line| assert!(family(line).is_some(), "{line}"));
    others.iter().for_each(|line| assert_eq!(family(line), None, "{line}"));
}
