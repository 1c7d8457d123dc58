//! Putting a warm-up's products in place.
//!
//! Unlike a replay, this comes while the agent is at work. So each new folder is put together out of
//! sight, on the shelf, and then arrives by one rename. Both steps are commits of a replay.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use toolahead_model::{Change, Effect, Prepared};
use toolahead_replay::{Failed, HeldLocks, Journals, Times, apply, manifest, recover};
use toolahead_store::{Door, Fate, Project};

use super::Spoiled;

/// Where the shelf is, if no rename leads from the run's folder to the workspace.
const IN_WORKSPACE: &str = ".toolahead/warm";
const LOCK_TRIES: usize = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(20);

pub struct Shelf<'a> {
    project: &'a Project,
    manifest: PathBuf,
    /// What is left to do to the live files.
    prepared: Prepared,
}

impl<'a> Shelf<'a> {
    pub fn fill(
        project: &'a Project,
        manifest: PathBuf,
        mut prepared: Prepared,
    ) -> Result<Self, Spoiled> {
        prepared.writes.clear();
        // Other builds hold the locks of shared caches all the time.
        prepared.locks.retain(|lock| lock.path.starts_with(project.workspace()));
        let mut shelf = Self { project, manifest, prepared };
        let place =
            shelf.make().map_err(|cause| failed("make a folder for its products", cause))?;
        let effects = std::mem::take(&mut shelf.prepared.effects);
        let tops = new_folders(&effects, project.workspace(), &place);
        let shelved = |path: &Path| {
            let (top, there) = path.ancestors().find_map(|top| tops.get_key_value(top))?;
            Some(there.join(path.strip_prefix(top).ok()?).components().collect::<PathBuf>())
        };
        let mut rest = Vec::new();
        for effect in effects {
            let change = match &effect.change {
                Change::Created { .. } | Change::NewFolder { .. } => Some(effect.change.clone()),
                Change::Linked { to } => shelved(to).map(|to| Change::Linked { to }),
                _ => None,
            };
            match shelved(&effect.path).zip(change) {
                Some((path, change)) => shelf.prepared.effects.push(Effect { path, change }),
                None => rest.push(effect),
            }
        }
        shelf.apply(&Journals::of(&place, &place))?;
        for (path, from) in tops {
            let was =
                toolahead_fs::stamp(&from).and_then(|it| Ok(it.ok_or(io::ErrorKind::NotFound)?));
            let was = was.map_err(|cause| failed("find its products", cause))?;
            rest.push(Effect { path, change: Change::Moved { from, was } });
        }
        // Stable, so what is removed from a path still comes before what arrives there.
        rest.sort_by(|one, other| one.path.cmp(&other.path));
        shelf.prepared.effects = rest;
        // Whoever rolls back after a kill goes by the manifest.
        manifest::save(&shelf.manifest, &shelf.prepared)
            .map_err(|cause| failed("write its manifest", cause))?;
        Ok(shelf)
    }

    pub fn commit(&self) -> Result<(), Spoiled> {
        let turn = File::open(Door::of(self.project).claim_lock())
            .map_err(|cause| failed("open the lock of the workspace", cause))?;
        if !(0..LOCK_TRIES).any(|_| turn.try_lock().inspect_err(|_| sleep(LOCK_PAUSE)).is_ok()) {
            return Err(Spoiled::new(Fate::Superseded, "a replay kept the workspace locked"));
        }
        let journals = Journals::of(self.project.workspace(), &self.project.runtime_dir());
        recover(&journals).map_err(|torn| Spoiled::new(Fate::Failed, torn))?;
        let _locks =
            HeldLocks::take(&self.prepared).map_err(|busy| Spoiled::new(Fate::Superseded, busy))?;
        self.apply(&journals)
    }

    fn apply(&self, journals: &Journals) -> Result<(), Spoiled> {
        apply(&self.prepared, self.run_folder(), Times::OfTheRun, journals, || Ok(())).map_err(
            |failed| match failed {
                Failed::RolledBack(miss) => Spoiled::new(Fate::Superseded, miss),
                Failed::Torn(torn) => Spoiled::new(Fate::Failed, torn),
            },
        )
    }

    fn run_folder(&self) -> &Path {
        self.manifest.parent().unwrap_or(&self.manifest)
    }

    fn make(&self) -> io::Result<PathBuf> {
        let (workspace, place) = (self.project.workspace(), self.run_folder().join("shelf"));
        // Linux compares the mounts before it looks for the file, so this moves nothing.
        let trial = fs::rename(&place, workspace.join(".toolahead-shelf"));
        if trial.is_err_and(|cause| cause.kind() != io::ErrorKind::CrossesDevices)
            && self.run_folder().metadata()?.dev() == workspace.metadata()?.dev()
        {
            return fs::create_dir(&place).and_then(|()| place.canonicalize());
        }
        let place = workspace.join(IN_WORKSPACE);
        clear_shelf(workspace);
        if place.parent().is_some_and(Path::is_symlink) {
            return Err(io::Error::other(".toolahead in the workspace is a link"));
        }
        fs::create_dir_all(place.parent().unwrap_or(workspace))?;
        fs::create_dir(&place)?;
        fs::write(place.join(".gitignore"), "*\n")?;
        Ok(place)
    }
}

impl Drop for Shelf<'_> {
    fn drop(&mut self) {
        clear_shelf(self.project.workspace());
    }
}

/// Removes a shelf from the workspace, such as one that a killed daemon left.
pub fn clear_shelf(workspace: &Path) {
    let place = workspace.join(IN_WORKSPACE);
    // A link that came with the repository could lead anywhere.
    if place.canonicalize().is_ok_and(|real| real == place) {
        toolahead_fs::remove_tree(&place);
        let _ = place.parent().map(fs::remove_dir);
    }
}

/// The outermost new folders of the workspace that hold nothing live, each with its place on the shelf.
fn new_folders(effects: &[Effect], workspace: &Path, shelf: &Path) -> HashMap<PathBuf, PathBuf> {
    let paths = |is_it: fn(&Change) -> bool| {
        effects.iter().filter(move |effect| is_it(&effect.change)).map(|it| it.path.as_path())
    };
    let new: HashSet<_> = paths(|it| matches!(it, Change::NewFolder { .. })).collect();
    let mixed: HashSet<_> =
        paths(|it| matches!(it, Change::Moved { .. })).flat_map(Path::ancestors).collect();
    let tops = new.iter().filter(|folder| {
        folder.starts_with(workspace)
            && !mixed.contains(*folder)
            && folder.parent().is_some_and(|parent| !new.contains(parent))
    });
    tops.zip(0..).map(|(top, number)| (top.to_path_buf(), shelf.join(number.to_string()))).collect()
}

fn failed(step: &str, cause: io::Error) -> Spoiled {
    Spoiled::new(Fate::Failed, format!("cannot {step}: {cause}"))
}
