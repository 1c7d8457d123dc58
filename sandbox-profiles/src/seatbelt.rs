//! The Seatbelt profile of a run on macOS, and the meaning of its denials.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use globset::{Glob, GlobSet, GlobSetBuilder};
use serde::Deserialize;

const BASE: &str = include_str!("../seatbelt.sbpl");

static DATA: LazyLock<Data> =
    LazyLock::new(|| toml::from_str(include_str!("../macos.toml")).expect("macos.toml is valid"));

static HARMLESS: LazyLock<GlobSet> = LazyLock::new(|| {
    let mut set = GlobSetBuilder::new();
    for pattern in &DATA.harmless {
        set.add(Glob::new(pattern).expect("macos.toml is valid"));
    }
    set.build().expect("macos.toml is valid")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Data {
    harmless: Vec<String>,
    dispensable: Vec<String>,
    caches: Vec<RedirectedCache>,
}

/// A cache that a run gets a clone of, through a variable.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RedirectedCache {
    pub variable: String,
    /// Below the home folder.
    pub default: PathBuf,
    programs: Vec<String>,
}

/// The caches that a call of `program` may write to.
pub fn caches_of(program: &str) -> impl Iterator<Item = &'static RedirectedCache> {
    DATA.caches.iter().filter(move |cache| cache.programs.iter().any(|name| name == program))
}

/// Whether a denial, given as its operation and target, leaves a run untainted.
pub fn is_harmless(denial: &str) -> bool {
    HARMLESS.is_match(denial)
}

/// Whether a replay can do without this file.
pub fn is_dispensable(path: &Path) -> bool {
    path.iter().any(|name| DATA.dispensable.iter().any(|folder| name == folder.as_str()))
}

/// The paths of one run. Seatbelt matches resolved paths, so none may pass through a link.
#[derive(Debug)]
pub struct Profile {
    /// Marks this run's denials in the system log.
    pub tag: String,
    /// The folder that holds the run's clones. It may lie inside a secret.
    pub own: PathBuf,
    pub writable: Vec<PathBuf>,
    pub secrets: Vec<PathBuf>,
    /// The copies of secrets that lie in the workspace.
    pub cloned_secrets: Vec<PathBuf>,
}

impl Profile {
    /// The arguments of `sandbox-exec`, up to the command.
    pub fn arguments(&self) -> Vec<OsString> {
        let mut text = BASE.to_owned();
        let mut parameters = vec![("TAG".to_owned(), OsString::from(&self.tag))];
        let mut add = |name: String, path: &PathBuf, rules: &str| {
            text.push_str(&rules.replace("PATH", &format!("(param \"{name}\")")));
            parameters.push((name, path.into()));
        };
        for (index, path) in self.secrets.iter().enumerate() {
            add(format!("SECRET_{index}"), path, SECRET);
        }
        add("OWN".to_owned(), &self.own, OWN);
        for (index, path) in self.writable.iter().enumerate() {
            add(format!("WRITABLE_{index}"), path, WRITABLE);
        }
        for (index, path) in self.cloned_secrets.iter().enumerate() {
            add(format!("CLONED_SECRET_{index}"), path, CLONED_SECRET);
        }
        let mut arguments = vec!["-p".into(), text.into()];
        arguments.extend(parameters.into_iter().map(|(name, value)| {
            let mut argument = OsString::from(format!("-D{name}="));
            argument.push(value);
            argument
        }));
        arguments.push("--".into());
        arguments
    }
}

/// Metadata stays readable: resolving a path to the clone passes through our own state.
const SECRET: &str = r#"
(deny file-read-data file-read-xattr file-map-executable process-exec
  (with message (param "TAG")) (literal PATH) (subpath PATH))
"#;

const CLONED_SECRET: &str = r#"
(deny file-read-data file-read-xattr file-map-executable process-exec file-write* file-clone file-link
  (with message (param "TAG")) (literal PATH) (subpath PATH))
(deny file-write-unlink (with message (param "TAG")) (path-ancestors PATH))
"#;

const OWN: &str = "
(allow file-read-data file-read-xattr file-map-executable process-exec (subpath PATH))
";

/// Rust's `fs::copy` needs `file-clone`. The root itself cannot be swapped for a link.
const WRITABLE: &str = r#"
(allow file-write* file-clone file-link (subpath PATH))
(allow network-bind network-inbound (local unix-socket (subpath PATH)))
(allow network-outbound (remote unix-socket (subpath PATH)))
(deny file-write-unlink (with message (param "TAG")) (literal PATH))
"#;

#[cfg(test)]
#[path = "seatbelt_tests.rs"]
mod tests;
