//! Which programs get a function. What the functions do is tested with real shells in tests/agents.

use toolahead_policy::UserRules;

use super::*;

fn programs(line: &str, rules: UserRules) -> Vec<String> {
    Vec::from_iter(programs_in(line, &Policy::new(rules, &[], Default::default(), false)))
}

#[test]
fn families_are_found_by_name_and_by_path() {
    let found = |line| programs(line, UserRules::default());
    assert_eq!(found("cd tests && FOO=1 pytest -k 'a b' 2>&1 | tail -5"), ["pytest"]);
    assert_eq!(found("../envs/py312/bin/pytest -q"), ["../envs/py312/bin/pytest"]);
    assert_eq!(found("PY=python3; $PY -m unittest"), ["python3"]);
    assert_eq!(found("python -m unittest"), ["python", "python3"]);
    assert_eq!(found("sed -i s/a/b/ calc.py; ./deploy.sh"), [""; 0]);
}

#[test]
fn the_users_rules_add_programs() {
    let approved = UserRules { commands: vec!["./t.sh x".to_owned()], ..Default::default() };
    assert_eq!(programs("echo go_on && ./t.sh x", approved), ["./t.sh"]);
    let any = UserRules { any: true, ..Default::default() };
    assert_eq!(programs("bespoke --check | pager", any), ["bespoke"]);
}

#[test]
fn a_name_that_a_shell_would_act_on_is_left_out() {
    let any = || UserRules { any: true, ..Default::default() };
    for line in ["'a;touch x'", "'$(touch x)'", "'a b'", "'a)'", "-rf", "'a\nb'"] {
        assert_eq!(programs(line, any()), [""; 0], "{line}");
    }
}

#[test]
fn no_built_in_of_bash_gets_a_function() {
    let listed = std::process::Command::new("bash").args(["-c", "compgen -b"]).output().unwrap();
    let names = String::from_utf8(listed.stdout).unwrap();
    assert!(names.contains("kill"));
    for name in names.lines() {
        let rules = UserRules { commands: vec![format!("{name} x")], ..Default::default() };
        assert_eq!(programs(&format!("{name} x"), rules), [""; 0]);
    }
}

#[test]
fn a_session_id_cannot_name_another_file() {
    for session in ["", "../x", "a/b", "a.b", "a b"] {
        assert!(Shim::of(Path::new("/state"), session).is_none(), "{session}");
    }
}

#[test]
fn earlier_programs_stay_up_to_a_limit() {
    let home = tempfile::tempdir().unwrap();
    let shim = Shim::of(home.path(), "one").unwrap();
    let listed = || fs::read_to_string(&shim.file).unwrap().lines().next().unwrap().to_owned();
    shim.cover("pytest", &Policy::default()).unwrap();
    shim.cover("cargo test", &Policy::default()).unwrap();
    assert_eq!(listed(), "__toolahead_programs=(cargo pytest)");

    for number in 0..2 * PROGRAM_LIMIT {
        shim.cover(&format!("env{number}/bin/pytest"), &Policy::default()).unwrap();
        assert!(listed().contains(&format!("env{number}/bin/pytest")));
    }
    assert_eq!(listed().split(' ').count(), PROGRAM_LIMIT);
}
