//! The folder of a run, which its supervisor holds locked for as long as it lives.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use toolahead_replay::{Journals, manifest};
use toolahead_store::Door;

/// Names the workspace, in which the journal of a commit may be.
const WORKSPACE: &str = "workspace";

pub fn run_folder(runtime_dir: &Path, supervisor: u32) -> PathBuf {
    runtime_dir.join("runs").join(supervisor.to_string())
}

pub fn output_in(folder: &Path) -> PathBuf {
    folder.join("output")
}

/// In a run's folder, what it has looked up. In the runtime folder, what a spare is to look up.
pub fn lookups_in(folder: &Path) -> PathBuf {
    folder.join("lookups")
}

/// Returns the lock.
pub fn create(folder: &Path, workspace: &Path) -> io::Result<File> {
    remove_abandoned(folder);
    let mut builder = DirBuilder::new();
    builder.mode(0o700);
    // Only `runs`: if the rest is gone, so is whoever wanted this run.
    let _ = builder.create(folder.parent().unwrap_or(folder));
    builder.create(folder)?;
    let held = File::open(folder)?;
    held.try_lock()?;
    fs::write(folder.join(WORKSPACE), workspace.as_os_str().as_bytes())?;
    Ok(held)
}

/// Removes what supervisors that were killed have left.
pub fn remove_abandoned_runs(runtime_dir: &Path) {
    for entry in fs::read_dir(runtime_dir.join("runs")).into_iter().flatten().flatten() {
        remove_abandoned(&entry.path());
    }
}

pub fn remove_abandoned(folder: &Path) {
    if let Ok(held) = File::open(folder)
        && held.try_lock().is_ok()
    {
        remove(folder);
    }
}

/// A client that is applying the result finishes first, and the commit of one that was killed is
/// rolled back. A later client finds no manifest.
pub fn remove(folder: &Path) {
    let manifest = manifest::path_in(folder);
    if let (true, Some(runtime_dir)) = (manifest.exists(), folder.ancestors().nth(2)) {
        let lock = Door::in_folder(runtime_dir.to_owned()).claim_lock();
        let _turn = File::open(lock).and_then(|lock| lock.lock().map(|()| lock));
        let workspace = fs::read(folder.join(WORKSPACE)).unwrap_or_default();
        let journals =
            Journals::of(Path::new(std::ffi::OsStr::from_bytes(&workspace)), runtime_dir);
        if let Err(torn) = toolahead_replay::recover(&journals) {
            let _ = io::Write::write_fmt(&mut io::stderr(), format_args!("toolahead: {torn}\n"));
        }
        let _ = fs::remove_file(manifest);
    }
    toolahead_fs::remove_tree(folder);
}
