//! Edits that come while a warm-up runs.
//!
//! A product that was written after an edit may still come from the old source, and would look up
//! to date. So all products are then dated back to the run's start, and the next build finds what
//! it would if the edit had come afterwards. An edit that it might not find spoils the warm-up.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::slice;

use toolahead_model::{Change, Effect, Input, Mtime, Stamp, Timestamp};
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
        let is_bookkeeping = |path: &Path| {
            let below = path.strip_prefix(self.workspace).unwrap_or(path);
            below.iter().any(|name| name == ".git") || below.starts_with(".toolahead")
        };
        let mut edits = Vec::new();
        for input in self.inputs.iter().filter(|input| !is_bookkeeping(&input.path)) {
            if changed_input(slice::from_ref(input), &[]).is_none() {
                continue;
            }
            let is_same_folder = (input.seen.stamp().zip(stamp(&input.path)))
                .is_some_and(|(then, now)| then.is_folder() && then.lasting() == now.lasting());
            let mut paths = vec![input.path.clone()];
            if is_same_folder {
                // A name that has left counts as an input of its own, if the run used it.
                paths = new_names(input);
                paths.retain(|path| {
                    self.products.is_built_in(path)
                        || stamp(path)
                            .is_some_and(|it| !ignores.is_tool_output(path, it.is_folder()))
                });
            }
            for path in paths {
                match stamp(&path) {
                    _ if self.products.is_built_in(&path) => {
                        return Err(self.spoiled(&path, "was built by someone else meanwhile"));
                    }
                    None => return Err(self.spoiled(&path, "was removed meanwhile")),
                    Some(now) => edits.push((path, now.mtime)),
                }
            }
        }
        Ok(edits)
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

/// What has appeared in a folder since the run listed it.
fn new_names(folder: &Input) -> Vec<PathBuf> {
    let Some(listed) = folder.seen.listing() else { return Vec::new() };
    let known: HashSet<_> = listed.entries().map(|(name, _)| name).collect();
    let entries = folder.path.read_dir().into_iter().flatten().flatten();
    entries.filter(|it| !known.contains(it.file_name().as_os_str())).map(|it| it.path()).collect()
}

/// Moves the mtimes of the run to its first moment, in their order.
pub fn backdate(effects: &mut [Effect], started: Timestamp) {
    let in_order: BTreeSet<_> = times(effects, started).map(|time| *time).collect();
    let early = (started.0..).step_by(STEP).map(Timestamp);
    let moved: HashMap<_, _> = in_order.into_iter().zip(early).collect();
    times(effects, started).for_each(|time| *time = moved[time]);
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
