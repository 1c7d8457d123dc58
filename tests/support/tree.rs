//! Descriptions of a world's files, to compare.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use regex::Regex;

/// A time before this was set on purpose, so it must be the same in every play.
const YEAR_2020: i64 = 1_577_836_800;

/// What two real runs of a scenario do not agree on either.
#[derive(Default)]
pub struct Varying {
    /// Paths below the world's root that are left out, with all below them.
    pub paths: Vec<Regex>,
    /// Files that must exist, whatever they hold.
    pub contents: Vec<Regex>,
}

/// A line for each path below a world's root, but for ToolAhead's own.
#[derive(Debug, PartialEq, Eq)]
pub struct Tree(BTreeMap<String, String>);

impl Tree {
    /// Types, modes, owners, contents, links, attributes and deliberate times: what a play must reproduce.
    pub fn contents(root: &Path, varying: &Varying) -> Self {
        let mut first_names = HashMap::new();
        Self::walk(root, &varying.paths, |name, path, meta| {
            let mut line =
                format!("{:o} {}:{} {}", meta.mode(), meta.uid(), meta.gid(), attributes(path));
            if meta.is_symlink() {
                line += &format!(" -> {:?}", fs::read_link(path).unwrap());
            }
            if meta.is_file() && !varying.contents.iter().any(|pattern| pattern.is_match(name)) {
                line += &digest(&fs::read(path).unwrap_or_default());
            }
            if !meta.is_dir() && meta.nlink() > 1 {
                line += &format!(
                    " linked to {}",
                    first_names.entry(meta.ino()).or_insert(name.to_owned())
                );
            }
            if meta.mtime() < YEAR_2020 {
                line += &format!(" modified at {}", meta.mtime());
            }
            line
        })
    }

    /// Inodes and change times: what differs as soon as anything has touched a file.
    pub fn stamps(root: &Path) -> Self {
        Self::walk(root, &[], |_, path, meta| {
            let identity = format!("{:o} inode {} {}", meta.mode(), meta.ino(), attributes(path));
            let (size, seconds, nanos) = (meta.size(), meta.ctime(), meta.ctime_nsec());
            match meta.is_dir() {
                true => identity,
                false => format!("{identity} {size} bytes, changed at {seconds}.{nanos:09}"),
            }
        })
    }

    fn walk(
        root: &Path,
        skipped: &[Regex],
        mut describe: impl FnMut(&str, &Path, &Metadata) -> String,
    ) -> Self {
        let mut lines = BTreeMap::new();
        let mut pending =
            BTreeSet::from(["home", "outside", "tmp", "ws"].map(|top| root.join(top)));
        while let Some(path) = pending.pop_first() {
            let name =
                path.strip_prefix(root).unwrap().as_os_str().as_bytes().escape_ascii().to_string();
            let Ok(meta) = fs::symlink_metadata(&path) else { continue };
            if path.ends_with(".toolahead") || skipped.iter().any(|pattern| pattern.is_match(&name))
            {
                continue;
            }
            if meta.is_dir() {
                pending.extend(
                    fs::read_dir(&path).into_iter().flatten().flatten().map(|it| it.path()),
                );
            }
            let line = describe(&name, &path, &meta);
            lines.insert(name, line);
        }
        Self(lines)
    }

    /// The first few paths on which `self` is not as `expected`; empty if there is none.
    pub fn differences(&self, expected: &Self) -> String {
        let names: BTreeSet<_> = self.0.keys().chain(expected.0.keys()).collect();
        let differing = names.into_iter().filter(|&name| self.0.get(name) != expected.0.get(name));
        let line = |tree: &Self, name| tree.0.get(name).cloned().unwrap_or("absent".into());
        let report = |name| {
            format!(
                "{name}\n  expected {}\n  found    {}\n",
                line(expected, name),
                line(self, name)
            )
        };
        differing.take(12).map(report).collect()
    }
}

fn digest(content: &[u8]) -> String {
    let mut hasher = DefaultHasher::new();
    hasher.write(content);
    let start = content[..content.len().min(40)].escape_ascii();
    format!(" {} bytes {:016x} \"{start}\"", content.len(), hasher.finish())
}

fn attributes(path: &Path) -> String {
    let names: BTreeSet<_> = xattr::list(path).into_iter().flatten().collect();
    names
        .iter()
        .map(|name| format!("{name:?}={:?} ", xattr::get(path, name).ok().flatten()))
        .collect()
}
