use super::*;

fn profile(project: &str) -> Profile {
    let own = PathBuf::from("/Users/me/.toolahead/clones/0");
    Profile {
        tag: "toolahead-41".to_owned(),
        writable: vec![own.join("Users/me").join(project), own.join("t")],
        secrets: vec!["/Users/me/.ssh".into(), "/Users/me/.toolahead".into()],
        cloned_secrets: vec![own.join("Users/me").join(project).join(".env")],
        own,
    }
}

#[test]
fn the_profile_of_a_run() {
    let arguments = profile("app").arguments().join("\n".as_ref());
    insta::assert_snapshot!(arguments.to_str().unwrap());
}

#[test]
fn a_path_never_becomes_profile_text() {
    let name = "a\") (allow default) ;\nPATH";
    let arguments = profile(name).arguments();
    assert_eq!(arguments[1], profile("app").arguments()[1]);
    let expected = format!("-DWRITABLE_0=/Users/me/.toolahead/clones/0/Users/me/{name}");
    assert!(arguments.contains(&expected.into()));
}

#[test]
fn brackets_balance() {
    let text = profile("app").arguments()[1].to_str().unwrap().to_owned();
    let rules: String = text.lines().filter(|line| !line.trim().starts_with(';')).collect();
    assert_eq!(rules.matches('(').count(), rules.matches(')').count());
}

#[test]
fn only_bookkeeping_is_harmless() {
    assert!(is_harmless("sysctl-read kern.bootargs"));
    assert!(is_harmless("file-write-create /Users/me/app/src/__pycache__/a.pyc.1"));
    assert!(!is_harmless("file-write-data /Users/me/app/src/a.py"));
    assert!(!is_harmless("network-outbound remote:*:443"));
}

#[test]
fn a_call_gets_only_its_own_caches() {
    let variables = |program| caches_of(program).map(|c| c.variable.as_str()).collect::<Vec<_>>();
    assert_eq!(variables("go"), ["GOCACHE"]);
    assert_eq!(variables("pytest"), [""; 0]);
}
