use super::*;
use crate::clone::CloneRules;

const CLONE: &str = "/Users/me/.toolahead/run/f00d/clones/0";

fn rules(project: &str) -> Rules {
    let (mut rules, clone) = (Rules::default(), Path::new(CLONE));
    let workspace = clone.join("r/Users/me").join(project);
    rules.set("/".as_ref(), Scope::Tree, &Access::ALL, Verdict::Denied);
    rules.set("/usr".as_ref(), Scope::Tree, Access::Read.and_less(), Verdict::Allowed);
    rules.set("/usr/local".as_ref(), Scope::Tree, Access::Read.and_less(), Verdict::Denied);
    rules.set("/usr/local/bin/go".as_ref(), Scope::Itself, &[Access::Look], Verdict::Allowed);
    rules.set(&workspace, Scope::Tree, &Access::ALL, Verdict::Allowed);
    rules.set(&workspace.join("docs"), Scope::Tree, &Access::ALL, Verdict::Denied);
    rules.set(&clone.join("t"), Scope::Tree, &Access::ALL, Verdict::Allowed);
    rules.set(&clone.join("t"), Scope::Entries, &Access::ALL, Verdict::Noted);
    rules.set(&clone.join("t/known"), Scope::Tree, &Access::ALL, Verdict::Allowed);
    rules
}

fn text() -> String {
    let text = arguments(&rules("app"), "run41")[1].to_str().unwrap().to_owned();
    text.lines().filter(|line| !line.trim().starts_with(';')).collect::<Vec<_>>().join("\n")
}

#[test]
fn the_profile_of_a_run() {
    let parameters = arguments(&rules("app"), "run41")[2..].join("\n".as_ref());
    insta::assert_snapshot!(format!("{}\n{}", text(), parameters.display()));
}

#[test]
fn a_path_never_becomes_profile_text() {
    let name = "a\") (allow default) ;\nPATH TAG";
    let given = arguments(&rules(name), "run41");
    assert_eq!(given[1], arguments(&rules("app"), "run41")[1]);
    assert!(given.iter().any(|it| it.to_str().unwrap().ends_with(&format!("/Users/me/{name}"))));
}

#[test]
fn brackets_balance_and_messages_are_literals() {
    let text = text();
    assert_eq!(text.matches('(').count(), text.matches(')').count());
    assert_eq!(text.matches("(with message").count(), text.matches(r#"message "run41")"#).count());
}

/// Seatbelt goes by the last rule that matches, and the Landlock back end by the narrowest.
#[test]
fn both_back_ends_come_to_the_same_verdict() {
    let rules = rules("app");
    let inside = ["t", "t/new", "t/new/a", "t/known", "r/Users/me/app/a", "r/Users/me/app/docs/a"];
    let outside = ["/etc", "/usr/bin/cc", "/usr/local/bin", "/usr/local/bin/go"];
    for path in inside.into_iter().chain(outside).map(|it| Path::new(CLONE).join(it)) {
        for access in Access::ALL {
            let matches = |rule: &Rule| match rule.scope {
                Scope::Tree => path.starts_with(rule.path),
                Scope::Entries => path.parent() == Some(rule.path),
                Scope::Itself => path == rule.path,
            };
            let last = rules.in_order().into_iter().rfind(|it| it.access == access && matches(it));
            assert_eq!(last.unwrap().verdict, rules.verdict(&path, access), "{path:?} {access:?}");
        }
    }
}

/// The names are those that Apple's bash makes, with P_tmpdir as `/var/tmp/`.
#[test]
fn a_here_document_of_bash_3_may_be_written() {
    let text = text();
    let rule = text.split("#\"").find(|it| it.contains("sh-thd")).unwrap();
    let pattern = regex::Regex::new(rule.split('"').next().unwrap()).unwrap();
    for path in ["/private/var/tmp/sh-thd-1798564732", "/var/tmp//sh-thd-42"] {
        assert!(pattern.is_match(path), "{path}");
    }
    assert!(!pattern.is_match("/private/var/tmp/sh-thd-1/../other"));
}

#[test]
fn only_bookkeeping_is_harmless() {
    let (system, clone) = (System::built_in(), CloneRules::built_in());
    assert!(system.harmless.matches("mach-lookup com.apple.cfprefsd.daemon"));
    assert!(!system.harmless.matches("network-outbound remote:*:443"));
    assert!(clone.refusable.matches("/opt/homebrew/lib/python3.13/__pycache__/a.pyc.1"));
    assert!(!clone.refusable.matches("/private/var/folders/x/T/xcrun_db-AbCd"));
}

#[test]
fn a_call_gets_only_its_own_caches() {
    let rules = CloneRules::built_in();
    let variables = |program| rules.caches_of(program).map(|it| &it.variable).collect::<Vec<_>>();
    assert_eq!(variables("go"), ["GOCACHE"]);
    assert_eq!(variables("pytest"), [""; 0]);
}
