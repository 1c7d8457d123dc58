//! Descriptions of a world's files, to compare.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use regex::Regex;
use sha2::{Digest, Sha256};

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
pub struct Tree {
    lines: BTreeMap<String, String>,
    /// Of the files whose mtimes are the time of day.
    mtimes: BTreeMap<String, SystemTime>,
}

/// The first name that each inode had at some point. Its birth tells it from a later one.
#[derive(Default)]
pub struct Inodes(HashMap<(u64, Option<SystemTime>), String>);

impl Inodes {
    pub fn now(root: &Path, varying: &Varying) -> Self {
        let mut names = HashMap::new();
        Tree::walk(root, &varying.paths, |name, _, meta| {
            names.entry((meta.ino(), meta.created().ok())).or_insert_with(|| name.to_owned());
            String::new()
        });
        Self(names)
    }
}

impl Tree {
    /// What a play must reproduce: types, modes, owners, attributes, contents, holes, links, times,
    /// and which of the inodes from `before` each path has.
    pub fn contents(root: &Path, varying: &Varying, before: &Inodes) -> Self {
        let (mut first_names, mut mtimes) = (HashMap::new(), BTreeMap::new());
        let tree = Self::walk(root, &varying.paths, |name, path, meta| {
            let mut line =
                format!("{:o} {}:{} {}", meta.mode(), meta.uid(), meta.gid(), attributes(path));
            if meta.is_symlink() {
                line += &format!(" -> {:?}", fs::read_link(path).unwrap());
            }
            if varying.contents.iter().any(|pattern| pattern.is_match(name)) {
                return line;
            }
            if meta.is_file() {
                line += &digest(&fs::read(path).unwrap_or_default());
                line += &format!(
                    " {} KiB of holes",
                    meta.size().saturating_sub(meta.blocks() * 512) >> 10
                );
            }
            if !meta.is_dir() && meta.nlink() > 1 {
                let first = first_names.entry(meta.ino()).or_insert(name.to_owned());
                line += &format!(" one of {} links to {first}", meta.nlink());
            }
            if let Some(name) = before.0.get(&(meta.ino(), meta.created().ok())) {
                line += &format!(" with the inode of {name}");
            }
            if meta.mtime() < YEAR_2020 {
                line += &format!(" modified at {}", meta.mtime());
            } else if !meta.is_dir() && varying.paths.is_empty() && varying.contents.is_empty() {
                // Tools that keep books of their own also work in parallel.
                mtimes.insert(name.to_owned(), meta.modified().unwrap());
            }
            line
        });
        Self { mtimes, ..tree }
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
        Self { lines, mtimes: BTreeMap::new() }
    }

    /// The first few paths on which `self` is not as `expected`; empty if there is none.
    pub fn differences(&self, expected: &Self) -> String {
        let names: BTreeSet<_> = self.lines.keys().chain(expected.lines.keys()).collect();
        let differing =
            names.into_iter().filter(|&name| self.lines.get(name) != expected.lines.get(name));
        let line = |tree: &Self, name| tree.lines.get(name).cloned().unwrap_or("absent".into());
        let report = |name| {
            format!(
                "{name}\n  expected {}\n  found    {}\n",
                line(expected, name),
                line(self, name)
            )
        };
        differing.take(12).map(report).chain(self.inversion(expected)).collect()
    }

    /// Two files whose mtimes are in the wrong order. One tick of the clock can hold both.
    fn inversion(&self, expected: &Self) -> Option<String> {
        let both = |(name, time): (&String, &SystemTime)| {
            Some((*time, *self.mtimes.get(name)?, name.clone()))
        };
        let mut times: Vec<_> = expected.mtimes.iter().filter_map(both).collect();
        times.sort();
        let pair = times.windows(2).find(|pair| pair[0].1 > pair[1].1)?;
        Some(format!("{} should not be newer than {}\n", pair[0].2, pair[1].2))
    }
}

fn digest(content: &[u8]) -> String {
    let start = content[..content.len().min(40)].escape_ascii();
    format!(" {} bytes {:02x?} \"{start}\"", content.len(), &Sha256::digest(content)[..8])
}

fn attributes(path: &Path) -> String {
    let names: BTreeSet<_> = xattr::list(path).into_iter().flatten().collect();
    names
        .iter()
        .map(|name| format!("{name:?}={:?} ", xattr::get(path, name).ok().flatten()))
        .collect()
}
