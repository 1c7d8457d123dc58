//! Edits that come while a warm-up runs.
//!
//! A product that was written after an edit may still come from the old source, and would look up
//! to date. So all products are then dated back to the run's start, and the next build finds what
//! it would if the edit had come afterwards. An edit that it might not find spoils the warm-up.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io, slice};

use toolahead_model::{Change, Effect, FileKind, Input, Mtime, Stamp, Timestamp};
use toolahead_snapshot::{Ignores, changed_input};
use toolahead_store::Fate;

use super::products::Products;
use super::{Build, Spoiled};

/// Nanoseconds between two times that are dated back, which a double can still tell apart.
const STEP: usize = 1_000;

pub struct Edits<'a> {
    pub inputs: &'a [Input],
    pub workspace: &'a Path,
    pub build: &'a Build,
    pub products: &'a Products<'a>,
}

impl Edits<'_> {
    /// The paths that are not as the run saw them, with their mtimes.
    pub fn find(&self) -> Result<Vec<(PathBuf, Timestamp)>, Spoiled> {
        let mut ignores = Ignores::new(self.workspace);
        let mut edits = Vec::new();
        for input in self.inputs.iter().filter(|input| !self.is_bookkeeping(&input.path)) {
            if changed_input(slice::from_ref(input), &[]).is_none() {
                continue;
            }
            let is_same_folder = (input.seen.stamp().zip(stamp(&input.path)))
                .is_some_and(|(then, now)| then.is_folder() && then.lasting() == now.lasting());
            let mut paths = vec![input.path.clone()];
            if is_same_folder {
                // A name that the run used is an input of its own. These a wildcard may have met.
                paths = names_changed_in(input);
                paths.retain(|path| {
                    let is_folder = path.is_dir();
                    let is_source = !is_folder && self.build.follows_edit_of(path);
                    let is_hidden = path.file_name().is_some_and(|it| it.as_bytes()[0] == b'.');
                    self.products.is_built_in(path)
                        || !is_hidden && (is_source || !ignores.is_tool_output(path, is_folder))
                });
            }
            for path in paths {
                match stamp(&path) {
                    _ if self.products.is_built_in(&path) => {
                        return Err(self.spoiled(&path, "was built by someone else meanwhile"));
                    }
                    None => return Err(self.spoiled(&path, "was removed meanwhile")),
                    // A build goes by the time of what a link leads to.
                    Some(now) if now.kind == FileKind::Link => {
                        return Err(self.spoiled(&path, "became another link meanwhile"));
                    }
                    Some(now) => edits.push((path, now.mtime)),
                }
            }
        }
        Ok(edits)
    }

    /// Of git's own files, a build depends only on those that name the commit.
    fn is_bookkeeping(&self, path: &Path) -> bool {
        let below = path.strip_prefix(self.workspace).unwrap_or(path);
        let names_commit = path.ends_with("HEAD") || below.iter().any(|name| name == "refs");
        (below.iter().any(|name| name == ".git") && !names_commit)
            || below.starts_with(".toolahead")
    }

    /// Checks that the next build will notice each edit, if no product is newer than `latest`.
    pub fn are_later_than(&self, latest: Timestamp) -> Result<(), Spoiled> {
        let mut edits = self.find()?.into_iter();
        match edits.find(|(path, mtime)| *mtime <= latest || !self.build.follows_edit_of(path)) {
            Some((path, _)) => {
                Err(self.spoiled(&path, "changed meanwhile, which the next build might not notice"))
            }
            None => Ok(()),
        }
    }

    fn spoiled(&self, path: &Path, what: &str) -> Spoiled {
        let path = path.strip_prefix(self.workspace).unwrap_or(path).display();
        Spoiled::new(Fate::Superseded, format!("{path} {what}"))
    }
}

fn stamp(path: &Path) -> Option<Stamp> {
    toolahead_fs::stamp(path).unwrap_or_default()
}

/// What has come to a folder or left it since the run listed it.
fn names_changed_in(folder: &Input) -> Vec<PathBuf> {
    let Some(listed) = folder.seen.listing() else { return Vec::new() };
    let then: HashSet<_> = listed.entries().map(|(name, _)| folder.path.join(name)).collect();
    let now = folder.path.read_dir().into_iter().flatten().flatten().map(|it| it.path()).collect();
    then.symmetric_difference(&now).cloned().collect()
}

/// Moves the mtimes of the run to its first moment, in their order.
pub fn backdate(effects: &mut [Effect], started: Timestamp, build: &Build) -> io::Result<()> {
    let in_order: BTreeSet<_> = times(effects, started).map(|time| *time).collect();
    let early = (started.0..).step_by(STEP).map(Timestamp);
    let moved: BTreeMap<_, _> = in_order.into_iter().zip(early).collect();
    times(effects, started).for_each(|time| *time = moved[time]);
    let noted = |time: Timestamp| match moved.range(..=time).next_back() {
        Some((_, early)) => *early,
        None => time.min(started),
    };
    for effect in effects.iter().filter(|effect| build.notes_times_in(&effect.path)) {
        if let Some(staged) = effect.change.staged() {
            fs::write(staged, with_times(&fs::read(staged)?, noted))?;
        }
    }
    Ok(())
}

/// Replaces each field between tabs that is a time. Its length stays, as that of the file must.
fn with_times(text: &[u8], noted: impl Fn(Timestamp) -> Timestamp) -> Vec<u8> {
    const DIGITS: usize = 19;
    let fields = text.split(|byte| *byte == b'\t').map(|field| {
        let time = str::from_utf8(field).ok().filter(|_| field.len() == DIGITS);
        match time.and_then(|time| time.parse().ok()) {
            Some(time) => noted(Timestamp(time)).0.to_string().into_bytes(),
            None => field.to_vec(),
        }
    });
    fields.collect::<Vec<_>>().join(&b'\t')
}

/// The mtime of the newest product.
pub fn latest(effects: &mut [Effect], started: Timestamp) -> Timestamp {
    times(effects, started).map(|time| *time).max().unwrap_or(started)
}

/// The mtimes from `started` on, even those that the run chose.
fn times(effects: &mut [Effect], started: Timestamp) -> impl Iterator<Item = &mut Timestamp> {
    let mtimes = effects.iter_mut().filter_map(|effect| match &mut effect.change {
        Change::Created { mtime, .. } | Change::NewFolder { mtime, .. } => Some(mtime),
        Change::Rewritten(rewrite) => rewrite.mtime.as_mut(),
        Change::FolderChanged { mtime, .. } => mtime.as_mut(),
        _ => None,
    });
    mtimes.map(|(Mtime::Fresh(time) | Mtime::Chosen(time))| time).filter(move |it| **it >= started)
}
