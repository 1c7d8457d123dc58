//! The roots of one check's fence, and how a crossing widens them.
//!
//! They are only a guess at what the check reads. A wrong one costs a run, never a wrong result.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toolahead_model::{FileKind, wire};
use toolahead_profiles::clone::CloneRules;
use toolahead_profiles::fence::Access;
use toolahead_profiles::{Class, Classes, Mark, Places};

use super::layout::{Layout, Side};
use crate::job::Job;

/// The name carries the version of the format. Without roots, a check is surveyed again.
const FOLDER: &str = "fences-1";

/// A file that is used brings in the highest folder above it that has no more entries than this in
/// all. Sources gain siblings and toolchains seldom do, so the clone's folders may be larger.
const SMALL_IN_THE_CLONE: usize = 1000;
const SMALL_OUTSIDE: usize = 200;
const SMALL_BYTES: u64 = 64 << 20;

/// How much of a path is inside the fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reach {
    /// Its being there or not, and its metadata.
    Name,
    /// Its content or entries too.
    Content,
    /// All below it too. In a clone, the run may write there.
    Tree,
}

/// A use of a path that the fence did not cover.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crossing {
    pub side: Side,
    pub live: PathBuf,
    pub access: Access,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Roots {
    /// None lies in a tree.
    reaches: BTreeMap<(Side, Vec<u8>), Reach>,
    /// A survey has followed the check to its end, so that the fence can be closed.
    pub is_settled: bool,
}

impl Roots {
    pub fn load(job: &Job) -> Self {
        let file = File::open(file_of(job));
        file.and_then(|mut file| wire::receive(&mut file)).unwrap_or_default()
    }

    pub fn save(&self, job: &Job) -> io::Result<()> {
        let file = file_of(job);
        let draft = file.with_extension(std::process::id().to_string());
        fs::create_dir_all(job.runtime_dir.join(FOLDER))?;
        fs::write(&draft, wire::encode(self)?)?;
        fs::rename(draft, file)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Side, &Path, Reach)> {
        let path = |bytes| Path::new(OsStr::from_bytes(bytes));
        self.reaches.iter().map(move |((side, bytes), reach)| (*side, path(bytes), *reach))
    }

    pub fn widen(&mut self, crossings: &[Crossing], ground: &Ground) {
        let mut small = HashMap::new();
        // Writes and reads first, whose trees may cover the rest.
        for access in Access::ALL.into_iter().rev() {
            for crossing in crossings.iter().filter(|it| it.access == access) {
                if !self.has_tree_over(crossing.side, &crossing.live) {
                    let (path, reach) = ground.root_for(crossing, &mut small);
                    let known = self.reaches.entry(key(crossing.side, path)).or_insert(reach);
                    *known = reach.max(*known);
                }
            }
        }
        let is_covered = |(side, path, _): &(Side, &Path, Reach)| {
            path.parent().is_some_and(|above| self.has_tree_over(*side, above))
        };
        let kept = self.iter().filter(|root| !is_covered(root));
        self.reaches = kept.map(|(side, path, reach)| (key(side, path), reach)).collect();
    }

    fn has_tree_over(&self, side: Side, path: &Path) -> bool {
        path.ancestors().any(|above| self.reaches.get(&key(side, above)) == Some(&Reach::Tree))
    }
}

fn key(side: Side, path: &Path) -> (Side, Vec<u8>) {
    (side, path.as_os_str().as_bytes().to_vec())
}

fn file_of(job: &Job) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    (&job.call.cwd, &job.call.argv).hash(&mut hasher);
    job.runtime_dir.join(FOLDER).join(format!("{:016x}", hasher.finish()))
}

/// What is known of the live paths.
pub struct Ground<'a> {
    pub layout: &'a Layout,
    pub classes: &'a Classes,
    pub places: &'a Places,
}

impl Ground<'_> {
    /// `small` keeps what has been found out about folders.
    fn root_for<'a>(
        &self,
        Crossing { side, live, access }: &'a Crossing,
        small: &mut HashMap<&'a Path, bool>,
    ) -> (&'a Path, Reach) {
        let literal =
            (live.as_path(), if *access == Access::Look { Reach::Name } else { Reach::Content });
        let top = self.layout.top_of(*side, live).map(|top| top.live.as_path());
        if *side == Side::Beside || live.starts_with(&self.places.state) {
            return literal;
        }
        let mut downwards: Vec<&Path> =
            live.ancestors().take_while(|it| Some(*it) != top).collect();
        downwards.reverse();
        // What a tool keeps for itself has new names at each run.
        let is_unvalidated = |path: &&&Path| {
            let class = self.classes.of(path);
            is_own(self.classes, path)
                || class == Class::Scratch
                || (class == Class::Volatile && !path.starts_with("/dev"))
        };
        if let Some(folder) = downwards.iter().find(is_unvalidated) {
            return (folder, Reach::Tree);
        }
        let kind_of = |path: &Path| Some(toolahead_fs::stamp(path).ok()??.kind);
        let kind = kind_of(live);
        let limit = if top.is_some() { SMALL_IN_THE_CLONE } else { SMALL_OUTSIDE };
        let mut is_small = |folder: &'a Path| {
            *small.entry(folder).or_insert_with(|| !self.is_busy(folder) && is_small(folder, limit))
        };
        if (*access == Access::Write || kind == Some(FileKind::File))
            && let Some(folder) = downwards.iter().find(|it| **it != live && is_small(it))
        {
            return (folder, Reach::Tree);
        }
        match downwards.iter().rev().find(|path| kind_of(path).is_some()) {
            Some(existing) if *access == Access::Write => (existing, Reach::Tree),
            _ => literal,
        }
    }

    /// Whether others change the folder at nearly every call, or it may not be read whole.
    fn is_busy(&self, folder: &Path) -> bool {
        let Places { workspace, homes, temps, git_dir, state } = self.places;
        let anchors = [workspace, state].into_iter().chain(homes).chain(temps).chain(git_dir);
        let tops = self.layout.tops.iter().map(|top| &top.live);
        anchors.chain(tops).any(|anchor| anchor.starts_with(folder))
            || self.classes.has(Mark::Undated, folder)
            || matches!(self.classes.of(folder), Class::Secret | Class::Volatile)
    }

    /// The entries of a clone's folder that a survey can afford to copy unasked.
    pub fn small_entries(&self, folder: &Path) -> Vec<PathBuf> {
        let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter(|path| is_small(path, SMALL_IN_THE_CLONE)).collect()
    }
}

fn is_small(path: &Path, limit: usize) -> bool {
    let (mut pending, mut count, mut bytes) = (vec![path.to_owned()], 0, 0);
    while let Some(path) = pending.pop() {
        let Ok(Some(stamp)) = toolahead_fs::stamp(&path) else { return false };
        bytes += stamp.size;
        if stamp.is_folder() {
            let known = pending.len();
            let inside = fs::read_dir(path).into_iter().flatten().flatten().take(limit + 1);
            pending.extend(inside.map(|entry| entry.path()));
            count += pending.len() - known;
        }
        if count > limit || bytes > SMALL_BYTES {
            return false;
        }
    }
    true
}

/// Whether the clone keeps this folder for itself: neither copied, validated nor applied.
pub fn is_own(classes: &Classes, folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| CloneRules::built_in().is_own(name))
        || classes.below(Class::Exact, folder) == Class::ContentAddressed
}

/// It holds the inode and ctime of each source, so to git every file of a clone looks changed.
pub fn is_git_index(classes: &Classes, path: &Path) -> bool {
    path.ends_with("index") && classes.has(Mark::RecordsStamps, path)
}
