use std::path::Path;

use super::*;
use crate::{Classes, SyscallRules};

fn classes(workspace: &str, extra: PathRules) -> Classes {
    let places = Places {
        workspace: workspace.into(),
        homes: vec!["/home/u".into()],
        temps: vec!["/tmp".into()],
        git_dir: Some(Path::new(workspace).join(".git")),
        state: "/home/u/.toolahead".into(),
    };
    let env = Environment::from([
        ("CARGO_TARGET_DIR".to_owned(), "/builds/[x]*".to_owned()),
        ("GOCACHE".to_owned(), "off".to_owned()),
    ]);
    let mut rules = PathRules::built_in();
    rules.push(extra);
    Classes::new(&Profile::new(&rules, places, &env, |path| path.components().collect()))
}

#[test]
fn built_in_paths_have_their_classes() {
    let classes = classes("/w", PathRules::default());
    for (path, class) in [
        ("/usr/bin/cc", Class::ReadOnly),
        ("/home/u/notes", Class::ReadOnly),
        ("/w/src/a.rs", Class::Exact),
        ("/w/target/.rustc_info.json", Class::Scratch),
        ("/w/.git/index", Class::Exact),
        ("/w/.git/hooks/pre-commit", Class::Protected),
        ("/w/vendor/x/.git/config", Class::Protected),
        ("/w/.claude/.rustc_info.json", Class::Protected),
        ("/tmp/pytest-of-u/pytest-3/a", Class::Scratch),
        ("/tmp/other", Class::Exact),
        ("/home/u/.cache/go-build/00/a", Class::ContentAddressed),
        ("/home/u/.ssh/id", Class::Secret),
        ("/home/u/.toolahead/run/a/.rustc_info.json", Class::Secret),
        ("/home/u/.npmrc", Class::Redacted),
        ("/proc/self/maps", Class::Volatile),
        // A variable's value is text, never a pattern.
        ("/builds/[x]*/debug", Class::Exact),
        ("/builds/[x]y/debug", Class::ReadOnly),
    ] {
        assert_eq!(classes.of(Path::new(path)), class, "{path}");
    }
}

#[test]
fn a_scratch_folder_that_holds_the_workspace_is_exact() {
    let classes = classes("/tmp/pytest-of-u/pytest-0/w", PathRules::default());
    assert_eq!(classes.of(Path::new("/tmp/pytest-of-u/pytest-0/library")), Class::Exact);
    assert_eq!(classes.of(Path::new("/tmp/pytest-of-v/pytest-0")), Class::Scratch);
}

#[test]
fn a_worktree_below_a_protected_folder_is_writable() {
    let classes = classes("/home/u/.codex/worktrees/a", PathRules::default());
    assert_eq!(classes.of(Path::new("/home/u/.codex/worktrees/a/out")), Class::Exact);
    assert_eq!(classes.of(Path::new("/home/u/.codex/config.toml")), Class::Protected);
}

#[test]
fn a_relative_entry_is_below_the_workspace() {
    let classes =
        classes("/w", PathRules { secret: vec!["deploy/*.pem".into()], ..Default::default() });
    assert_eq!(classes.of(Path::new("/w/deploy/a.pem")), Class::Secret);
    assert_eq!(classes.of(Path::new("/w/deploy/x/a.pem")), Class::Exact);
}

#[test]
fn auth_lines_are_redacted() {
    let npmrc = b"fund=false\r\n//r.test/:_authToken=s\r\nregistry=https://u:p@r.test/\n@a:registry=https://r.test/@a\n";
    assert_eq!(redact(npmrc).unwrap(), b"fund=false\r\n@a:registry=https://r.test/@a\n");
    assert_eq!(redact(b"fund=false\n"), None);
}

#[test]
fn io_uring_is_absent_rather_than_denied() {
    assert!(SyscallRules::built_in().absent.contains(&"io_uring_setup".to_owned()));
}

#[test]
fn a_variable_that_is_not_set_stands_for_the_usual_place() {
    let rules = |name: &str| PathRules {
        scratch: vec![format!("${{{name}:-~/.acme}}/log")],
        ..Default::default()
    };
    let scratch = |name, path| classes("/w", rules(name)).of(Path::new(path)) == Class::Scratch;
    assert!(scratch("ACME_HOME", "/home/u/.acme/log"));
    assert!(scratch("CARGO_TARGET_DIR", "/builds/[x]*/log"));
    assert!(!scratch("CARGO_TARGET_DIR", "/home/u/.acme/log"));
}

#[test]
fn a_helpers_path_has_its_usual_class_until_a_client_names_it() {
    let (classes, socket) = (classes("/w", PathRules::default()), Path::new("/tmp/u-state/sock"));
    assert!(classes.helper_path(socket).is_some_and(|it| it.is_address));
    assert_eq!(classes.of(socket), Class::Exact);
    assert_eq!(classes.helper_path(Path::new("/tmp/MSBuildTemp1")), None);
}
