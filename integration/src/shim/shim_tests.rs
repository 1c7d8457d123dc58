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
    assert_eq!(found("npm run \"$TASK\"; echo cargo"), ["npm"]);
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
fn no_built_in_gets_a_function() {
    let list = "compgen -b; ! command -v zsh >/dev/null || zsh -fc 'print -l ${(k)builtins}'";
    let listed = std::process::Command::new("bash").args(["-c", list]).output().unwrap();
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

#[test]
fn only_a_plain_line_that_history_could_hold_is_written_down() {
    let programs = BTreeSet::from(["pytest".to_owned(), "python3".to_owned()]);
    let is_known = |line: &str| known_line(line, &programs, &Policy::default()).is_some();
    assert!(is_known("cd api && pytest -k 'a b' 2>&1 | tail -20") && is_known("pytest >log"));
    let others = "A=key pytest\npytest --token key\necho key >.env; pytest\nlogin key; pytest\n\
        python3 -c key\npytest # key\npytest; grep a <<<key\ntime pytest\npytest &\ncd api";
    for line in others.lines() {
        assert!(!is_known(line), "{line}");
    }
}

fn plain(shell: &str, text: &str) -> Option<String> {
    programs_of_plain_line(&[shell, text, "pytest"].map(str::to_owned))
}

#[test]
fn the_lines_that_agents_write_are_plain() {
    for line in [
        "set -euo pipefail; cd \"$DIR\" && source .venv/bin/activate && A=1 pytest -k 'a(b)' 2>&1",
        "export A=$PWD/src; if ! pytest >\"$TMPDIR/log\"; then echo \"failed ($?)\"; exit 1; fi",
        "for n in 1 2; do : | { (pytest \"${A:-a}\" $(pwd)); }; echo ${PIPESTATUS[0]}; done",
        "~/bin/edit *.py <<'END'\n$(type pytest) &\nEND\npytest",
    ] {
        for shell in ["", "zsh"] {
            assert_eq!(plain(shell, line).as_deref(), Some("pytest"), "{line}");
        }
    }
    assert_eq!(plain("", "pytest t/*.py | tail").as_deref(), Some("pytest tail"));
    assert_eq!(plain("zsh", "pytest t/*.py | tail"), None);
}

#[test]
fn one_form_that_is_not_known_turns_the_shim_off() {
    let forms = "time pytest\npytest &\ntrap : EXIT\nset -x\nset\ncommand -v a\nwhich a\n. ./env.sh\n\
        eval a\nexec 3>&1\nf() { :; }\n$X a\necho $_\necho ${#functions}\necho \"$(type a)\"\n\
        echo `hash`\necho ${A:-$(type a)}\ncat <(:)\npytest >&-\nLD_PRELOAD=a pytest\nHOME=a pytest\n\
        set -u; pytest >$A\nexport -f a\n[[ a ]]\nif :; then type a; fi\necho '";
    for form in forms.lines() {
        assert_eq!(plain("", &format!("pytest; {form}")), None, "{form}");
    }
}

#[test]
fn only_filters_may_read_a_check() {
    for line in ["pytest | grep -v a | od", "(cd a; pytest) | tee log", "ls | xargs ls; pytest"] {
        assert!(plain("", line).is_some(), "{line}");
    }
    let readers = "xargs ls\ntail | sh\n(sleep 1; cat)\n{ cat; }\n$DIR/tail\ngrep $(ls)\n:\npytest\n\
        ~/post $(cat a)\necho `cat a`\ntail $(tail a)";
    for reader in readers.lines() {
        assert_eq!(plain("", &format!("{{ pytest; }} | {reader}")), None, "{reader}");
    }
}

#[test]
fn claude_codes_wrapper_is_looked_through() {
    let wrapped = |line: &str| {
        let line = quote(line).unwrap();
        plain(
            "",
            &format!(
                "source a || true && {{ 'eval' ':'; }} && eval {line} < /dev/null && pwd -P >| /t"
            ),
        )
    };
    assert_eq!(wrapped("pytest -k 'a \"b\"' | tail").as_deref(), Some("pytest tail"));
    assert_eq!(wrapped("time pytest"), None);
}

#[test]
fn a_session_that_starts_again_adds_no_line() {
    let home = tempfile::tempdir().unwrap();
    let (shim, file) = (Shim::of(home.path(), "one").unwrap(), home.path().join("env.sh"));
    fs::write(&file, "export A=1").unwrap();
    shim.attach(&file).unwrap();
    let once = fs::read_to_string(&file).unwrap();
    shim.attach(&file).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), once);
    assert!(once.starts_with("export A=1\nif "), "{once}");
}
