//! Products that were built in a clone, at another path than the workspace's.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use toolahead_model::{Change, Effect};
use toolahead_store::Fate;

use super::{Build, Spoiled};

/// Leaves out what names a path below `clones`, if its tool will make that again.
pub fn leave_out_misplaced(
    effects: &mut Vec<Effect>,
    clones: &Path,
    workspace: &Path,
    build: &Build,
) -> Result<(), Spoiled> {
    let needle = clones.as_os_str().as_encoded_bytes();
    let mut lost: HashSet<PathBuf> = HashSet::new();
    for Effect { path, change } in effects.iter() {
        let staged =
            change.staged().filter(|it| it.symlink_metadata().is_ok_and(|found| found.is_file()));
        if staged.is_some_and(|staged| toolahead_fs::mentions(staged, needle).unwrap_or(true)) {
            // Of a live file the old version would stay, which no tool would miss.
            let below = path.strip_prefix(workspace).ok().filter(|_| !path.exists());
            let Some(part) = below.and_then(|below| build.remade_with(below)) else {
                let why = format!("{} holds the path of the clone", path.display());
                return Err(Spoiled::new(Fate::Tainted, why));
            };
            lost.insert(workspace.join(part));
        }
    }
    let is_lost = |path: &Path| path.ancestors().any(|above| lost.contains(above));
    effects.retain(|Effect { path, change }| {
        !is_lost(path) && !matches!(change, Change::Linked { to } if is_lost(to))
    });
    Ok(())
}
