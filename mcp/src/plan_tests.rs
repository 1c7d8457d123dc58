use std::path::Path;

use toolahead_model::Streams;

use super::Plan;

/// The system's folders stand in for a workspace: `/usr` is the root, and `env` the check.
fn check(line: &str) -> Option<Plan> {
    Plan::check(line, Path::new("/usr"), "/usr/bin".as_ref())
}

#[test]
fn what_stands_around_a_check_does_not_change_the_call() {
    for (line, script) in [
        ("env 'a b' 2>&1", None),
        ("env \"a b\" 2>&1|tail -20", Some("/usr/bin/tail -20")),
        ("echo again && env 'a b' 2>&1", Some("echo again; /bin/cat")),
        (
            "echo '$x'; env 'a b' 2>&1 | grep -iE -A 2 'a|b' | head -n5",
            Some("echo '$x'; /usr/bin/grep -iE -A 2 'a|b' | /usr/bin/head -n5"),
        ),
    ] {
        let plan = check(line).unwrap();
        assert_eq!((plan.argv, plan.streams), (vec!["env".into(), "a b".into()], Streams::Merged));
        assert_eq!(plan.frame.map(|frame| frame.script).as_deref(), script);
    }
    let plan = check("cd bin && ./env | tail -n +2").unwrap();
    assert_eq!((plan.cwd, plan.streams), ("/usr/bin".into(), Streams::Separate));
}

#[test]
fn any_other_line_is_left_to_the_shell() {
    for line in [
        "! env",
        "time env",
        "(cd bin) && env",
        "A=1 env",
        "env $A",
        "env &",
        "env >out",
        "env 3>out",
        "env 2>/dev/null",
        "env <in",
        "env |& tail",
        "env && env",
        "env; echo done",
        "echo a || env",
        "echo a | env",
        "echo a >out; env",
        "echo *; env",
        "echo only",
        "cd absent; env",
        "cd .. && env",
        "cd /etc && env",
        "absent",
        "env | tail 5",
        "env | tail -n 5 file",
        "env | tail -f",
        "env | tail -1 >out",
        "env | grep a file",
        "env | grep -r a",
        "env | grep -f file",
        "env | grep a -i",
        "env | sed 1d",
        "env | tail -1 && env",
    ] {
        assert_eq!(check(line), None, "{line}");
    }
}

#[test]
fn a_filter_that_is_not_the_systems_own_is_left_to_the_shell() {
    assert!(Plan::check("env | tail", Path::new("/usr"), "/usr/bin/../bin".as_ref()).is_none());
}
