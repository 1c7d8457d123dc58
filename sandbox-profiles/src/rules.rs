//! The path rules of the data files, bound to one call's workspace, home and variables.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toolahead_model::Environment;

use crate::helpers::{Helper, HelperPath};

/// How a path is treated. Where two entries name one path, the later variant wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Validated; a write is taint.
    ReadOnly,
    Volatile,
    /// Validated and applied.
    Exact,
    ContentAddressed,
    Scratch,
    Protected,
    Redacted,
    Secret,
}

impl Class {
    pub fn is_writable(self) -> bool {
        matches!(self, Self::Exact | Self::ContentAddressed | Self::Scratch)
    }
}

/// Something more that is known of one path, whatever its class. It says nothing of those below.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Undated,
    RecordsTimes,
    RecordsStamps,
    Swept,
    Installed,
}

/// Entries by class, in the form that `toolchains.toml` explains.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PathRules {
    pub writable: Vec<String>,
    pub scratch: Vec<String>,
    pub content_addressed: Vec<String>,
    pub volatile: Vec<String>,
    pub protected: Vec<String>,
    pub secret: Vec<String>,
    pub redacted: Vec<String>,
    pub redacted_for: Vec<String>,
    pub undated: Vec<String>,
    pub records_times: Vec<String>,
    pub records_stamps: Vec<String>,
    pub swept: Vec<String>,
    pub installed: Vec<String>,
    pub helpers: Vec<Helper>,
}

impl PathRules {
    pub fn built_in() -> Vec<Self> {
        let files = [include_str!("../system.toml"), include_str!("../toolchains.toml")];
        let tables = files.into_iter().flat_map(|text| {
            toml::from_str::<BTreeMap<String, Self>>(text)
                .expect("the data files are checked by a test")
        });
        let helpers = Self { helpers: Helper::built_in(), ..Self::default() };
        tables.map(|(_, rules)| rules).chain([helpers]).collect()
    }

    fn entries(&self) -> impl Iterator<Item = (Class, &String)> {
        let lists = [
            (Class::Exact, &self.writable),
            (Class::Scratch, &self.scratch),
            (Class::ContentAddressed, &self.content_addressed),
            (Class::Volatile, &self.volatile),
            (Class::Protected, &self.protected),
            (Class::Secret, &self.secret),
            (Class::Redacted, &self.redacted),
        ];
        lists.into_iter().flat_map(|(class, list)| list.iter().map(move |entry| (class, entry)))
    }

    fn marks(&self) -> impl Iterator<Item = (Mark, &String)> {
        let lists = [
            (Mark::Undated, &self.undated),
            (Mark::RecordsTimes, &self.records_times),
            (Mark::RecordsStamps, &self.records_stamps),
            (Mark::Swept, &self.swept),
            (Mark::Installed, &self.installed),
        ];
        lists.into_iter().flat_map(|(mark, list)| list.iter().map(move |entry| (mark, entry)))
    }
}

/// What the beginnings of entries stand for. All are real paths.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Places {
    pub workspace: PathBuf,
    /// The call's home and the daemon's, so that setting `HOME` uncovers no secret.
    pub homes: Vec<PathBuf>,
    pub temps: Vec<PathBuf>,
    pub git_dir: Option<PathBuf>,
    pub state: PathBuf,
}

/// One entry with its beginning filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry<C = Class> {
    pub class: C,
    /// The part before the first wildcard, with links resolved.
    pub base: PathBuf,
    /// The rest; empty if there is no wildcard.
    pub glob: String,
}

/// What one run may touch.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub places: Places,
    /// The file names of the programs that may read a redacted file.
    pub redacted_for: Vec<String>,
    pub helpers: Vec<Helper>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) helper_paths: Vec<Entry<HelperPath>>,
    pub(crate) marks: Vec<Entry<Mark>>,
}

impl Profile {
    /// `resolve` follows the links in a path that may not exist.
    pub fn new(
        rules: &[impl Borrow<PathRules>],
        places: Places,
        env: &Environment,
        mut resolve: impl FnMut(&Path) -> PathBuf,
    ) -> Self {
        let rules = || rules.iter().map(Borrow::<PathRules>::borrow);
        let entries = bind(rules().flat_map(PathRules::entries), &places, env, &mut resolve);
        let marks = bind(rules().flat_map(PathRules::marks), &places, env, &mut resolve);
        let redacted_for = rules().flat_map(|rules| rules.redacted_for.clone()).collect();
        let helpers: Vec<_> = rules().flat_map(|rules| rules.helpers.clone()).collect();
        let paths = helpers.iter().enumerate().flat_map(|(index, helper)| helper.paths(index));
        let helper_paths = bind(paths, &places, env, &mut resolve);
        Self { places, redacted_for, helpers, entries, helper_paths, marks }
    }

    /// Makes a real path secret, and all below it.
    pub fn add_secret(&mut self, base: PathBuf) {
        self.entries.push(Entry { class: Class::Secret, base, glob: String::new() });
    }

    /// The paths of one class that have no wildcard.
    pub fn paths(&self, class: Class) -> impl Iterator<Item = &Path> {
        let plain =
            self.entries.iter().filter(move |entry| entry.class == class && entry.glob.is_empty());
        plain.map(|entry| entry.base.as_path())
    }

    /// The folders in which entries of one class have a wildcard.
    pub fn wildcard_bases(&self, class: Class) -> impl Iterator<Item = &Path> {
        let wild =
            self.entries.iter().filter(move |entry| entry.class == class && !entry.glob.is_empty());
        wild.map(|entry| entry.base.as_path())
    }

    /// The places in which, or somewhere below which, a run may write.
    pub fn writable_bases(&self) -> impl Iterator<Item = &Path> {
        let writable = self.entries.iter().filter(|entry| entry.class.is_writable());
        writable.map(|entry| entry.base.as_path()).filter(|base| base.parent().is_some())
    }

    /// The same for a helper of its own.
    pub fn helper_bases(&self) -> impl Iterator<Item = &Path> {
        let bases = self.helper_paths.iter().map(|entry| entry.base.as_path());
        bases.filter(|base| base.parent().is_some())
    }

    /// Whether `folder` must exist for some cache to, as `~/.config` must for Go's.
    pub fn leads_to_writable(&self, folder: &Path) -> bool {
        self.writable_bases().any(|base| base.starts_with(folder))
    }
}

fn bind<'a, C: Copy + PartialEq>(
    texts: impl Iterator<Item = (C, &'a String)>,
    places: &Places,
    env: &Environment,
    resolve: &mut impl FnMut(&Path) -> PathBuf,
) -> Vec<Entry<C>> {
    let mut entries = Vec::new();
    for (class, text) in texts {
        let (starts, rest) = beginnings(text, places, env);
        let wildcard =
            rest.find(['*', '?']).map(|at| rest[..at].rfind('/').map_or(0, |slash| slash + 1));
        let (literal, glob) = rest.split_at(wildcard.unwrap_or(rest.len()));
        for start in starts {
            let base = resolve(&start.join(literal.trim_matches('/')));
            let entry = Entry { class, base, glob: glob.trim_end_matches('/').to_owned() };
            // By bytes first, since `Path` is slow to compare.
            let is_same =
                |it: &Entry<C>| it.base.as_os_str() == entry.base.as_os_str() && *it == entry;
            if !entries.iter().any(is_same) {
                entries.push(entry);
            }
        }
    }
    entries
}

/// The folders that the first name of an entry stands for, and the rest of it.
fn beginnings<'a>(text: &'a str, places: &Places, env: &Environment) -> (Vec<PathBuf>, &'a str) {
    if let Some((inside, rest)) = text.strip_prefix("${").and_then(|text| text.split_once('}'))
        && let Some((name, usual)) = inside.split_once(":-~/")
    {
        let usual = || places.homes.iter().map(|home| home.join(usual)).collect();
        return (variable(name, env).map_or_else(usual, |path| vec![path]), rest);
    }
    let (first, rest) = text.split_once('/').unwrap_or((text, ""));
    let starts = match first {
        "" => vec!["/".into()],
        "**" => return (vec!["/".into()], text),
        "~" => places.homes.clone(),
        "$WORKSPACE" => vec![places.workspace.clone()],
        "$TEMP" => places.temps.clone(),
        "$GITDIR" => places.git_dir.iter().cloned().collect(),
        "$STATE" => vec![places.state.clone()],
        _ => match first.strip_prefix('$') {
            Some(name) => variable(name, env).into_iter().collect(),
            None => return (vec![places.workspace.clone()], text),
        },
    };
    (starts, rest)
}

fn variable(name: &str, env: &Environment) -> Option<PathBuf> {
    let value = env.get(name).map(PathBuf::from);
    value.filter(|path| path.is_absolute() && !path.starts_with("/dev/null"))
}

/// An `.npmrc` without its auth lines, or `None` if it has none.
pub fn redact(content: &[u8]) -> Option<Vec<u8>> {
    let is_auth = |line: &[u8]| {
        let line = String::from_utf8_lossy(line).to_ascii_lowercase();
        let (key, value) = line.split_once('=').unwrap_or((&line, ""));
        let login_in_url = value.split_once("://").is_some_and(|(_, url)| {
            url.split('/').next().is_some_and(|authority| authority.contains('@'))
        });
        login_in_url
            || key.trim() == "key"
            || ["_auth", "_password"].iter().any(|mark| key.contains(mark))
    };
    let lines = content.split_inclusive(|byte| *byte == b'\n');
    let kept: Vec<u8> = lines.filter(|line| !is_auth(line)).flatten().copied().collect();
    (kept.len() != content.len()).then_some(kept)
}

#[cfg(test)]
#[path = "rules_tests.rs"]
mod tests;
