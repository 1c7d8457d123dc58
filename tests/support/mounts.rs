//! Mounts that only the calling thread and the processes it starts can see. They need root.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

const NONE: Option<&str> = None;

/// Gives this thread a mount namespace of its own.
pub fn make_private() {
    unshare(CloneFlags::CLONE_NEWNS).expect("this test needs root, for a mount namespace");
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
}

/// Mounts an empty tmpfs, with options such as `size=4m`.
pub fn tmpfs(at: &Path, options: &str) {
    make_private();
    mount(Some("tmpfs"), at, Some("tmpfs"), MsFlags::empty(), Some(options)).unwrap();
}

/// Lets any user reach `folders` at their own paths, though they lie in a closed one such as
/// root's home. Whatever else the closed folder holds is hidden.
pub(super) fn expose(mut folders: Vec<PathBuf>) {
    folders.sort();
    folders.dedup_by(|inner, outer| inner.starts_with(outer));
    make_private();
    let closed = |path: &&Path| fs::metadata(path).unwrap().permissions().mode() & 0o001 == 0;
    let mut covered: BTreeMap<&Path, Vec<(&Path, File)>> = BTreeMap::new();
    for folder in &folders {
        if let Some(cover) = folder.ancestors().skip(1).filter(closed).last() {
            covered.entry(cover).or_default().push((folder, File::open(folder).unwrap()));
        }
    }
    for (cover, folders) in covered {
        mount(Some("tmpfs"), cover, Some("tmpfs"), MsFlags::empty(), Some("mode=755")).unwrap();
        for (folder, handle) in folders {
            fs::create_dir_all(folder).unwrap();
            let source = format!("/proc/thread-self/fd/{}", handle.as_raw_fd());
            mount(Some(&*source), folder, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE).unwrap();
        }
    }
}
