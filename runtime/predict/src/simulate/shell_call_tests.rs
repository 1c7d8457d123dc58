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
fn a_formatter_changes_files_after_its_chain() {
    assert_eq!(
        judged("cargo fmt && cargo test"),
        (vec!["cargo test (in app)".to_owned()], false, Some(vec![]))
    );
}

#[test]
fn anything_else_beside_a_check_rules_out_a_hit() {
    for line in
        ["./setup && pytest", "rm x; pytest", "for i in 1 2; do pytest; done", "cd $X && pytest"]
    {
        assert!(judged(line).1, "{line}");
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
