//! The Seatbelt profile of a run on macOS, and the meaning of its denials.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use crate::clone::Patterns;
use crate::fence::{Access, Rule, Rules, Scope, Verdict};

const BASE: &str = include_str!("../seatbelt.sbpl");

/// The paths of one rule are compiled into one pattern, which may not pass 64 KiB.
const PATHS_PER_RULE: usize = 48;

static SYSTEM: LazyLock<System> =
    LazyLock::new(|| toml::from_str(include_str!("../macos.toml")).expect("macos.toml is valid"));

/// `macos.toml` explains each list.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct System {
    pub sealed: Vec<PathBuf>,
    pub unsealed: Vec<PathBuf>,
    pub build: PathBuf,
    pub harmless: Patterns,
    pub doubtful: Patterns,
}

impl System {
    pub fn built_in() -> &'static Self {
        &SYSTEM
    }
}

/// Every rule names the same operations, since one for `file-read-data` would outrank a later one
/// for `file-read*`. Rust's `fs::copy` needs `file-clone`.
fn operations(access: Access) -> &'static str {
    match access {
        Access::Look => "file-test-existence file-read-metadata file-read-xattr",
        Access::Read => "file-read-data file-map-executable process-exec*",
        Access::Write => "file-write* file-clone file-link",
    }
}

/// What an operation in the log does to a file, if it names one.
pub fn access_of(operation: &str) -> Option<Access> {
    let is_it = |name: &str| match name.strip_suffix('*') {
        Some(start) => operation.starts_with(start),
        None => operation == name,
    };
    Access::ALL.into_iter().find(|access| operations(*access).split(' ').any(is_it))
}

/// The arguments of `sandbox-exec`, up to the command. `tag` must be letters and digits.
pub fn arguments(rules: &Rules, tag: &str) -> Vec<OsString> {
    let rules = rules.in_order();
    let mut paths: Vec<&Path> = Vec::new();
    let mut numbers = HashMap::new();
    let mut parameter = |path| {
        let number = *numbers.entry(path).or_insert(paths.len());
        paths.extend((number == paths.len()).then_some(path));
        format!("(param \"P{number}\")")
    };
    let mut fence = String::new();
    let are_alike =
        |one: &Rule, next: &Rule| (one.access, one.verdict) == (next.access, next.verdict);
    for alike in rules.chunk_by(are_alike).flat_map(|alike| alike.chunks(PATHS_PER_RULE)) {
        fence += &head(alike[0].access, alike[0].verdict);
        for rule in alike {
            fence += &filter(rule.scope).replace("PATH", &parameter(rule.path));
        }
        fence += ")\n";
    }
    let is_writable = |rule: &&Rule| {
        (rule.scope, rule.access, rule.verdict) == (Scope::Tree, Access::Write, Verdict::Allowed)
    };
    let mut tops: Vec<&Path> = Vec::new();
    for Rule { path, .. } in rules.iter().filter(is_writable) {
        if !tops.iter().any(|top| path.starts_with(top)) {
            tops.push(path);
            fence += &WRITABLE.replace("PATH", &parameter(path));
        }
    }
    let text = BASE.replace("\nFENCE\n", &format!("\n{fence}")).replace("TAG", tag);
    let mut arguments = vec!["-p".into(), text.into()];
    arguments.extend(paths.iter().enumerate().map(|(number, path)| {
        OsString::from_iter([format!("-DP{number}=").as_ref(), path.as_os_str()])
    }));
    arguments.push("--".into());
    arguments
}

/// A process that is refused a read is killed, so that it cannot go on as if the file were missing.
fn head(access: Access, verdict: Verdict) -> String {
    let (action, modifiers) = match (verdict, access) {
        (Verdict::Allowed, _) => ("allow", ""),
        (Verdict::Noted, _) => ("allow", r#" (with report) (with message "TAG")"#),
        (Verdict::Denied, Access::Write) => ("deny", r#" (with message "TAG")"#),
        (Verdict::Denied, _) => ("deny", r#" (with message "TAG") (with send-signal SIGKILL)"#),
    };
    format!("({action} {}{modifiers}", operations(access))
}

fn filter(scope: Scope) -> &'static str {
    match scope {
        Scope::Tree => "\n  (subpath PATH)",
        Scope::Entries => "\n  (regex (string-append \"^\" (regex-quote PATH) \"/[^/]+$\"))",
        Scope::Itself => "\n  (literal PATH)",
    }
}

/// The folder itself cannot be swapped for a link.
const WRITABLE: &str = r#"(allow network-bind network-inbound (local unix-socket (subpath PATH)))
(allow network-outbound (remote unix-socket (subpath PATH)))
(deny file-write-unlink (with message "TAG") (literal PATH))
"#;

/// The arguments under which reading `marker` is denied, and nothing else.
pub fn marker_arguments(marker: &Path, tag: &str) -> Vec<OsString> {
    let text = format!(
        r#"(version 1) (allow default) (deny file-read-data (with message "{tag}") (literal (param "P0")))"#
    );
    let path = OsString::from_iter(["-DP0=".as_ref(), marker.as_os_str()]);
    vec!["-p".into(), text.into(), path, "--".into()]
}

#[cfg(test)]
#[path = "seatbelt_tests.rs"]
mod tests;
