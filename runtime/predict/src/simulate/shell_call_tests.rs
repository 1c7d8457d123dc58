use super::*;

fn judged(line: &str) -> (Vec<String>, bool, Option<Vec<String>>) {
    let step = step(line, Path::new("/w/app"), Path::new("/w"));
    (step.checks.iter().map(Check::to_string).collect(), step.mixed, step.change)
}

#[test]
fn a_check_is_its_folder_and_words_without_the_plumbing() {
    for line in ["cd .. && pytest -q 2>&1 | tail -5", "cd /w; echo x; pytest '-q'; git status"] {
        assert_eq!(judged(line), (vec!["pytest -q".to_owned()], false, None), "{line}");
    }
    assert_eq!(
        judged("A=1 make lint && go test").0,
        ["A=1 make lint (in app)", "go test (in app)"]
    );
}

#[test]
fn a_change_comes_before_the_checks_or_after_them() {
    let changes = |line| {
        let step = step(line, Path::new("/w"), Path::new("/w"));
        (step.prelude, step.change)
    };
    assert_eq!(changes("cargo fmt && cargo test"), (Some(Prelude::Format), None));
    assert_eq!(changes("cargo test && cargo fmt"), (None, Some(vec![])));
    let edit = Prelude::Edit(vec!["a.py".to_owned()]);
    assert_eq!(changes("sed -i 1d a.py; pytest; rm x"), (Some(edit), Some(vec![])));
}

#[test]
fn an_edit_between_checks_or_a_form_without_the_shim_rules_out_a_hit() {
    for line in [
        "time pytest",
        "pytest | xargs ls",
        "mypy; rm x; pytest",
        "for i in 1 2; do pytest; done",
        "cd $X && pytest",
    ] {
        assert!(judged(line).1, "{line}");
    }
    for line in ["./setup && pytest", "pytest && git commit -m done", "pytest; rm x"] {
        assert!(!judged(line).1, "{line}");
    }
}

#[test]
fn edits_through_the_shell_are_changes() {
    for line in
        ["sed -i s/a/b/ a.py", "echo x > a.py", "cat > a.py <<E\nx\nE", "echo x | sed -Ei 1d a.py"]
    {
        assert_eq!(judged(line).2, Some(vec!["app/a.py".to_owned()]), "{line}");
    }
    for line in
        ["git -C .. checkout main", "npm install", "python -c 'f.write(1)'", "echo 'unclosed"]
    {
        assert_eq!(judged(line).2, Some(vec![]), "{line}");
    }
    for line in ["git stash list", "sed -n 1p a.py", "rm -f /tmp/x", "git diff > /tmp/d"] {
        assert_eq!(judged(line).2, None, "{line}");
    }
}
