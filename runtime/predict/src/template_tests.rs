use super::*;

fn check(dir: &str, line: &str) -> Check {
    Check { dir: dir.to_owned(), argv: line.split(' ').map(str::to_owned).collect() }
}

fn file(path: &str) -> Edited {
    Edited(path.to_owned())
}

#[test]
fn the_file_its_package_or_its_test_is_replaced() {
    for (then, dir, line, now, expected) in [
        ("t/test_a.py", "", "pytest -q t/test_a.py", "t/test_b.py", "pytest -q t/test_b.py"),
        ("t/test_a.py", "", "pytest t/test_a.py", "src/b.py", ""),
        ("src/add.py", "", "pytest t/test_add.py", "src/sub.py", "pytest t/test_sub.py"),
        ("t.py", "", "pytest test_t.py", "b.py", "pytest test_b.py"),
        ("web/x/a.ts", "web", "vitest x/a.spec.ts", "web/y/b.ts", "vitest y/b.spec.ts"),
        ("web/x/a.ts", "web", "vitest x/a.spec.ts", "api/b.ts", ""),
        ("pkg/db/x.go", "", "go test ./pkg/db/...", "api/y_test.go", "go test ./api/..."),
        ("pkg/db/x.go", "", "go test ./pkg/db -run=X", "api/y.go", ""),
        ("pkg/db/x.go", "", "go test ./pkg/db", "README.md", ""),
        ("x.go", "", "go test ./...", "api/y.go", ""),
        ("t/test_a.py", "", "pytest t/test_a.py::one", "t/test_b.py", ""),
        ("a.py", "", "mypy a.py", "--version.py", ""),
    ] {
        let mut templates = Templates::default();
        templates.credit(&check(dir, line), &file(then));
        let filled: Vec<_> = templates.fill(&file(now)).map(|it| it.check.argv.join(" ")).collect();
        assert_eq!(filled.concat(), expected, "{line} after {then}, then {now}");
    }
}

#[test]
fn the_chance_follows_what_the_agent_does() {
    let chance_after = |follows: bool| {
        let mut templates = Templates::default();
        for number in 0..8 {
            let edited = file(&format!("m{number}.py"));
            templates.open_round(&edited);
            if follows || number == 0 {
                templates.credit(&check("", &format!("mypy m{number}.py")), &edited);
            }
        }
        templates.fill(&file("last.py")).map(|it| it.chance).collect::<Vec<_>>()
    };
    assert!(matches!(chance_after(true)[..], [chance] if chance > 0.8));
    assert!(matches!(chance_after(false)[..], [chance] if chance < 0.1));
}
