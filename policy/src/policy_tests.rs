use super::*;
use crate::config;

const STRICT: Isolation = Isolation::Strict;
const SERVICES: &str = "
[services.web]
command = 'npm run dev'
[commands.e2e]
match = 'npm run test:e2e'
requires = ['web']
[commands.smoke]
match = 'sh scripts/smoke.sh'
[commands.live]
match = 'cd api && pytest live | tail'
";

fn patterns(texts: &[&str]) -> Vec<Pattern> {
    texts.iter().map(|text| Pattern::new(text).unwrap()).collect()
}

fn approving(lines: &[&str]) -> UserRules {
    UserRules {
        commands: lines.iter().map(|line| line.to_string()).collect(),
        ..UserRules::default()
    }
}

fn policy(user: UserRules, toml: &str, trusted: bool) -> Policy {
    Policy::new(user, &[], config::parse(toml.as_bytes()).unwrap().0, trusted)
}

fn argv(words: &str) -> Vec<String> {
    words.split(' ').map(str::to_owned).collect()
}

fn row(admission: Admission) -> &'static str {
    match admission {
        Admission::Approved { .. } => "approved",
        Admission::Sandboxed(_) => "sandboxed",
        Admission::Declared(Declared { refusal: None, .. }) => "declared",
        Admission::Declared(_) => "declared, refused",
        Admission::Denied(_) => "denied",
        Admission::Nothing(_) => "nothing",
    }
}

#[track_caller]
fn expect(policy: &Policy, expected: &str, lines: &[&str]) {
    for line in lines {
        assert_eq!(row(policy.admit_line(line, STRICT)), expected, "{line}");
        let call = ["/bin/sh", "-c", line].map(str::to_owned);
        assert_eq!(row(policy.admit(&call, STRICT)), expected, "sh -c {line}");
    }
}

#[test]
fn only_the_very_command_is_approved() {
    let policy = policy(approving(&["./t.sh -k 'a b'", "./u.sh '*'"]), "", false);
    expect(&policy, "approved", &["./t.sh -k 'a b'", "  ./t.sh  -k \"a b\"\n"]);
    expect(
        &policy,
        "sandboxed",
        &["A=1 ./t.sh -k 'a b'", "cd x && ./t.sh -k 'a b'", "./t.sh -k 'a b' >f", "./u.sh *"],
    );
    expect(
        &policy,
        "nothing",
        &["./t.sh", "./t.sh -k a b", "./t.sh -k 'a b' c", "./t.sh -k 'a b'; rm x"],
    );
    let call = ["./t.sh", "-k", "a b"].map(str::to_owned);
    assert_eq!(policy.admit(&call, STRICT).ahead(), Ok(&Rule::Exact("./t.sh -k 'a b'".into())));
}

#[test]
fn an_approved_line_lets_its_segments_run_ahead_but_not_unconfined() {
    let line = "rm -rf out && cd web && CI=1 ./t.sh all 2>&1 | tail -5";
    let policy = policy(approving(&[line]), "", false);
    expect(&policy, "approved", &[line]);
    assert_eq!(
        policy.admit(&argv("./t.sh all"), STRICT),
        Admission::Sandboxed(Rule::Segment(line.into()))
    );
    expect(&policy, "nothing", &["rm -rf out", "tail -5"]);
    assert_eq!(policy.programs().difference(&family::programs()).collect::<Vec<_>>(), ["./t.sh"]);
}

#[test]
fn a_line_of_checks_and_glue_is_admitted_to_the_sandbox() {
    let policy = Policy::default();
    let admitted = [
        "pytest",
        "cd a && A=1 pytest t/*.py 2>&1 | grep -v x | sed 1d",
        "ruff check && mypy .; echo $?",
        "source .venv/bin/activate && pytest",
    ];
    expect(&policy, "sandboxed", &admitted);
    let others = [
        "",
        "cd a",
        "pytest && rm x",
        "pytest | sh",
        "pytest $(curl x)",
        "pytest &",
        "$D/pytest",
        "pytest '",
    ];
    expect(&policy, "nothing", &others);
    let refusal = policy.admit_line("pytest; rm \u{1b}x", STRICT).refusal().unwrap();
    assert!(
        refusal.starts_with("command is not replayable; no rule admits `rm \\u{1b}x`."),
        "{refusal}"
    );
}

#[test]
fn a_pattern_matches_the_whole_command() {
    let user = UserRules {
        patterns: patterns(&["./probe.sh *", "node t/*.js", "run * --dry"]),
        ..UserRules::default()
    };
    let policy = policy(user, "", false);
    expect(
        &policy,
        "sandboxed",
        &["./probe.sh", "./probe.sh a b", "node t/a.js | tail", "run a b --dry"],
    );
    expect(
        &policy,
        "nothing",
        &["./probe.sh; rm x", "node t/a.js b.js", "run --dry a", "x/probe.sh"],
    );
    assert!(policy.programs().contains("./probe.sh"));
    assert_eq!(Pattern::new("a && b"), Err(crate::PatternError::Compound));
    assert_eq!(Pattern::new(" # a"), Err(crate::PatternError::Empty));
}

#[test]
fn any_holds_only_under_strict_isolation() {
    let policy = policy(UserRules { any: true, ..UserRules::default() }, "", false);
    assert_eq!(policy.admit_line("./x && ./y", STRICT), Admission::Sandboxed(Rule::Any));
    assert!(
        policy
            .admit_line("./x", Isolation::Auto)
            .ahead()
            .unwrap_err()
            .contains("only under strict")
    );
    assert!(policy.admit_line("pytest", Isolation::Auto).ahead().is_ok());
}

#[test]
fn a_deny_rule_wins_however_the_command_is_spelled() {
    let deny = patterns(&["pytest * live*", "npm test", "cargo test", "python -m mypy"]);
    let user = UserRules { deny, any: true, ..approving(&["npm test", "make test"]) };
    let policy = policy(user, "[rules]\ndeny = ['make']", false);
    let denied = [
        "npm test",
        "npm run test -- a",
        "npm --silent run test",
        "make test",
        "cargo +nightly -q test",
        "python3 -B -m mypy",
        "cd a && A=1 .venv/bin/pytest -x live/a.py | tail",
        "timeout 9 uv run python3 -m pytest live",
        "env bash -c 'echo $(npm test)'",
    ];
    expect(&policy, "denied", &denied);
    expect(
        &policy,
        "sandboxed",
        &[
            "pytest unit",
            "pytest server",
            "cargo -q build",
            "npm run test:unit",
            "echo 'npm test'",
            "cmake --build .",
        ],
    );
}

#[test]
fn a_declared_command_never_runs_ahead() {
    let lines = [
        "npm run test:e2e",
        "cd web && CI=1 npm run test:e2e -- a 2>&1 | tail",
        "time nice -n 5 npm run test:e2e",
        "./scripts/smoke.sh",
        "bash -e ./scripts/smoke.sh a",
        "cd scripts && ./smoke.sh",
        "/work/scripts/smoke.sh",
        "pytest live",
        "cd api && pytest live | tail",
    ];
    let any = UserRules { any: true, ..UserRules::default() };
    expect(&policy(any.clone(), SERVICES, true), "declared", &lines);
    expect(&policy(any, SERVICES, false), "declared, refused", &lines);
    let policy = policy(approving(&["npm run test:e2e"]), SERVICES, false);
    expect(&policy, "declared", &["npm run test:e2e"]);
    expect(
        &policy,
        "sandboxed",
        &["npm run test:e2e2", "pytest -k 'npm run test:e2e'", "pytest unit | tail"],
    );
    assert_eq!(policy.declared("x=$(npm run test:e2e)")[0].requires, ["web"]);
}

#[test]
fn trust_in_a_declared_command_covers_nothing_else() {
    let others = [
        "npm run test:e2e; rm x",
        "npm run test:e2e | sh",
        "npm run test:e2e $(rm x)",
        "npm run test:e2e ${a:-$(rm x)}",
        "npm run test:e2e | sed -i 1d x",
        "sh -c 'npm run test:e2e; rm x'",
        "npm run test:e2e; echo x >> ~/.bashrc",
        "npm run test:e2e > ../x",
    ];
    let policy = policy(UserRules::default(), SERVICES, true);
    expect(&policy, "declared, refused", &others);
    expect(&policy, "declared", &["npm run test:e2e >e2e.log 2>/dev/null"]);
}

#[test]
fn what_widens_needs_trust_and_what_narrows_does_not() {
    let toml = "[rules]\nallow = ['./t.sh *']\n[sandbox]\nisolation = 'strict'\nsecret = ['.env']\ncache = ['~/.c']\nscratch = ['tmp']";
    let (untrusted, trusted) =
        (policy(approving(&["a"]), toml, false), policy(UserRules::default(), toml, true));
    expect(&untrusted, "nothing", &["./t.sh"]);
    expect(&trusted, "sandboxed", &["./t.sh"]);
    assert_eq!(*untrusted.paths(), Paths { secret: vec![".env".into()], ..Paths::default() });
    let resolved = trusted.paths().resolve("/w".as_ref(), "/h".as_ref());
    assert_eq!((resolved.cache, resolved.scratch), (vec!["/h/.c".into()], vec!["/w/tmp".into()]));

    assert_eq!(untrusted.isolation(Isolation::Auto), STRICT);
    assert_eq!(untrusted.isolation(Isolation::Off), Isolation::Off);
    for level in [Isolation::Auto, Isolation::Off] {
        assert_eq!(row(untrusted.admit_line("pytest", level)), "nothing");
        let approved = untrusted.admit_line("a", level);
        assert!(approved.ahead().is_err() && approved.refusal().is_none());
    }
}

#[test]
fn a_closed_policy_admits_nothing_and_says_why() {
    assert_eq!(
        Policy::closed("why".into()).admit(&argv("pytest"), STRICT),
        Admission::Nothing("why".into())
    );
    assert_eq!(row(Policy::default().admit(&[], STRICT)), "nothing");
}

#[test]
fn a_deny_rule_holds_however_a_path_is_spelled() {
    let real = |path: &Path| {
        let path = path.to_str()?.replace("/w/alias", "/w/tests").replace("/w/./run", "/w/bin/e2e");
        Some(crate::spelling::tidy(path.as_ref()))
    };
    let deny = ["pytest * tests/live*", "./bin/e2e", "jest --config=./ci/", "/usr/bin/make"];
    let user = UserRules { deny: patterns(&deny), any: true, ..UserRules::default() };
    let policy = policy(user, "", false).rooted_at(Root { path: "/w".into(), real });
    let denied = [
        "pytest ./tests/live_a.py",
        "pytest -q /w/tests/live_a.py::test_b",
        "pytest tests//./unit/../live/",
        "pytest ../w/tests/live_a.py",
        "pytest \"$PWD\"/tests/live_a.py",
        "pytest alias/live_a.py",
        "cd tests && sh -c 'cd unit; pytest ../live_a.py'",
        "bin//e2e",
        "cd bin && ./e2e a",
        "bash /w/x/../bin/e2e",
        "./run",
        "e2e",
        "jest --config=/w/ci",
        "make",
    ];
    expect(&policy, "denied", &denied);
    let others =
        ["pytest tests/unit", "pytest other/tests/live", "pytest live", "x/e2e", "jest ci"];
    expect(&policy, "sandboxed", &others);
    let check = Check { dir: "tests".into(), argv: argv("pytest live_a.py") };
    assert_eq!(row(policy.admit_check(&check, STRICT)), "denied");
}

#[test]
fn sealed_rules_hold_no_value_and_match_the_same_commands() {
    let mut user = UserRules {
        patterns: patterns(&["A=hidden ./p.sh --token hidden *", "./q.sh B=*"]),
        deny: patterns(&["make test ENV=hidden"]),
        ..approving(&["A='hidden' ./t.sh", "./u.sh --token 'hidden'", "A=hidden$(./v.sh) ./v.sh"])
    };
    user.seal(7);
    let stored = toml::to_string(&user).unwrap();
    assert!(!stored.contains("hidden"), "{stored}");
    let mut read: UserRules = toml::from_str(&stored).unwrap();
    read.seal(8);
    assert_eq!(read, user);

    let policy = policy(read, "", false);
    let approved = ["A='hidden' ./t.sh", "./u.sh  --token hidden", "A=hidden$(./v.sh) ./v.sh"];
    expect(&policy, "approved", &approved);
    expect(&policy, "denied", &["make test ENV=hidden"]);
    let sandboxed = [
        "A=other ./t.sh",
        "A=… ./t.sh",
        "./u.sh --token other",
        "./p.sh --token hidden a",
        "./q.sh B=1",
        "make test ENV=other",
    ];
    expect(&policy, "sandboxed", &sandboxed);
    expect(&policy, "nothing", &["./p.sh --token other", "./u.sh"]);
    let offered = policy.approved().flat_map(|(_, line)| &line.commands).filter_map(Command::argv);
    assert_eq!(offered.collect::<Vec<_>>(), [["./t.sh"]], "a masked command cannot be run");

    assert!(user.deny[0].is(&Pattern::new("make test ENV=hidden").unwrap()));
    assert!(user.withdraw("./u.sh --token hidden") && user.withdraw("A=… ./t.sh"));
    assert!(!user.withdraw("A=other$(./v.sh) ./v.sh"));
}

#[test]
fn the_proposed_rule_admits_the_command_and_holds_no_value() {
    let policy = policy(UserRules::default(), "[rules]\ndeny = ['./no.sh']", false);
    let allowing = |line: &str| policy.allowing(&argv(line), STRICT);
    assert_eq!(allowing("./slow.sh all").unwrap(), "toolahead allow --pattern './slow.sh all'");
    assert_eq!(allowing("sleep 9").unwrap(), "toolahead allow --pattern 'sleep 9'");
    let proposed = shell::parse(&allowing("./slow.sh --token abc $(x)").unwrap()).unwrap().plain();
    assert_eq!(proposed.unwrap()[3], "./slow.sh --token * '$(x)'");
    for line in ["pytest", "./no.sh", "timeout 9 git push", "vitest --watch", "npm ci"] {
        assert_eq!(allowing(line), None, "{line}");
    }
    assert_eq!(policy.allowing(&argv("./slow.sh"), Isolation::Off), None);
}

#[test]
fn the_machines_policy_only_narrows() {
    let machine = "[rules]\ndeny = ['make']\nallow = ['./t.sh']\n[sandbox]\nisolation = 'strict'";
    let machine = config::parse(machine.as_bytes()).unwrap().0;
    let policy = policy(approving(&["make"]), "", false).narrowed_by(machine);
    assert_eq!(
        policy.admit_line("make", STRICT),
        Admission::Denied(Rule::MachineDeny("make".into()))
    );
    expect(&policy, "nothing", &["./t.sh"]);
    let held = policy.admit_line("pytest", Isolation::Auto).ahead().unwrap_err();
    assert_eq!(held, "/etc/toolahead/policy.toml asks for strict isolation");
}
