//! Choosing the folders over which a run gets a writable overlay.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{getegid, geteuid};
use toolahead_fs::Pinned;
use toolahead_model::ViewKind;
use toolahead_profiles::Profile;

/// A folder that may get an overlay.
pub struct Root {
    pub lower: PathBuf,
    /// Exists only if the overlay was mounted.
    pub upper: PathBuf,
    pub work: PathBuf,
    /// An earlier root whose overlay, once mounted, serves this one too. Fewer mounts start sooner,
    /// and a rename between two fails.
    pub cover: Option<usize>,
}

impl Root {
    /// The top of an overlay has the times of its upper folder, if it is mounted.
    pub fn take_on_times(&self) {
        if let (Ok(upper), Ok(lower)) = (Pinned::at(&self.upper), Pinned::at(&self.lower)) {
            let _ = toolahead_fs::copy_times(&lower, &upper);
        }
    }

    /// Takes the place of `upper` where the root gets our own overlay.
    pub fn fuse_upper(&self) -> PathBuf {
        self.upper.with_extension("fuse")
    }
}

/// The workspace, temp, home and the caches, outermost first.
pub fn plan(profile: &Profile, folder: &Path, view: ViewKind) -> Vec<Root> {
    let places = &profile.places;
    let mount_points = toolahead_fs::mount_points();
    let homes = places.homes.iter().map(PathBuf::as_path);
    let mut wanted: Vec<&Path> =
        homes.chain(profile.writable_bases()).chain(profile.helper_bases()).collect();
    wanted.sort();
    wanted.dedup();
    let mut lowers: Vec<&Path> =
        wanted.into_iter().filter_map(|base| base.ancestors().find(|path| path.is_dir())).collect();
    lowers.sort();
    lowers.dedup();
    // Overlayfs refuses a folder with mounts below it. For the workspace that must show as an error.
    // Our own overlay takes them.
    lowers.retain(|lower| {
        *lower == places.workspace
            || (view == ViewKind::Fuse && profile.writable_bases().any(|base| base == *lower))
            || !mount_points.iter().any(|point| point != lower && point.starts_with(lower))
    });
    let mut roots: Vec<Root> = Vec::new();
    for (index, lower) in lowers.into_iter().enumerate() {
        let above = roots.iter().rposition(|root| lower.starts_with(&root.lower));
        roots.push(Root {
            cover: above.filter(|above| can_copy_up(&roots[*above].lower, lower)),
            lower: lower.to_owned(),
            upper: folder.join(format!("upper-{index}")),
            work: folder.join(format!("work-{index}")),
        });
    }
    roots
}

/// Overlayfs cannot copy up a folder whose owner or group the namespace does not map.
fn can_copy_up(outer: &Path, inner: &Path) -> bool {
    let user = (geteuid().as_raw(), getegid().as_raw());
    let mut between = inner.ancestors().take_while(|folder| *folder != outer);
    user.0 == 0
        || between.all(|folder| {
            fs::metadata(folder).is_ok_and(|found| (found.uid(), found.gid()) == user)
        })
}
