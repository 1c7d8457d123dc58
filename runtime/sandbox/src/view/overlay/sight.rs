//! Looking into a run's mount namespace from outside it.

use std::cell::{Cell, OnceCell};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{chdir, fchdir};
use toolahead_fs::Entry;

use super::mounts::Mounts;
use super::rename;
use super::roots::Root;
use crate::observe::Sight;
use crate::processes::Processes;

pub struct Inside<'a> {
    root: File,
    mounts: &'a Mounts,
    /// The roots that got our overlay rather than the kernel's; known once init has mounted them.
    on_fuse: OnceCell<Vec<PathBuf>>,
    has_rebuilt: Cell<bool>,
}

impl<'a> Inside<'a> {
    /// The view's root is our working directory until this is dropped. A look from there takes half as
    /// long as one through /proc.
    pub fn open(processes: &Processes, mounts: &'a Mounts) -> io::Result<Self> {
        let root = File::open(processes.file("root"))?;
        fchdir(&root)?;
        Ok(Self { root, mounts, on_fuse: OnceCell::new(), has_rebuilt: Cell::new(false) })
    }

    pub fn note_fuse(&self, roots: impl Iterator<Item = PathBuf>) {
        self.on_fuse.get_or_init(|| roots.collect());
    }

    fn processes(&self) -> impl Iterator<Item = PathBuf> {
        entries(self.locate(Path::new("/proc")))
    }

    fn is_held_open(&self, path: &Path) -> bool {
        let mut descriptors = self.processes().flat_map(|process| entries(process.join("fd")));
        descriptors.any(|descriptor| fs::read_link(descriptor).is_ok_and(|open| open == path))
    }

    fn is_worked_in(&self, folder: &Path) -> bool {
        self.processes()
            .flat_map(|it| fs::read_link(it.join("cwd")))
            .any(|it| it.starts_with(folder))
    }
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        let _ = chdir("/");
    }
}

impl Sight for Inside<'_> {
    fn locate(&self, path: &Path) -> PathBuf {
        let mut located = OsString::from(".");
        located.push(path);
        located.into()
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        toolahead_fs::entries(&self.locate(folder))
    }

    fn upper(&self, folder: &Path) -> Option<PathBuf> {
        self.mounts.roots.iter().rev().find_map(|root| {
            let below = folder.strip_prefix(&root.lower).ok()?;
            let upper = [root.fuse_upper(), root.upper.clone()].into_iter().find(|it| it.exists());
            Some(upper?.join(below))
        })
    }

    fn seen_as(&self, real: PathBuf) -> Option<PathBuf> {
        Some(real)
    }

    fn unmapped(&self, _: &Path) -> Option<PathBuf> {
        None
    }

    fn is_redirected(&self, _: &Path) -> bool {
        false
    }

    fn covers(&self, path: &Path) -> bool {
        self.mounts.roots.iter().any(|root| path.starts_with(&root.lower))
    }

    fn is_top(&self, folder: &Path) -> bool {
        let is_mounted = |root: &Root| root.upper.exists() || root.fuse_upper().exists();
        self.mounts.roots.iter().any(|root| root.lower == folder && is_mounted(root))
    }

    fn make_movable(&self, folder: &Path) -> io::Result<()> {
        let is_ours = self.on_fuse.get().into_iter().flatten().any(|root| folder.starts_with(root));
        let mut mounted = self.mounts.roots.iter().filter(|root| root.cover.is_none());
        if is_ours || !self.covers(folder) || mounted.any(|root| root.lower.starts_with(folder)) {
            return Ok(());
        }
        if self.is_worked_in(folder) {
            return Err(io::Error::other("a process works in it"));
        }
        self.has_rebuilt.set(true);
        rename::rebuild(&self.root, folder)
    }

    fn has_replaced_folders(&self) -> bool {
        self.has_rebuilt.get()
    }

    fn move_file(&self, from: &Path, to: &Path) -> io::Result<()> {
        if self.is_held_open(from) {
            return Err(Errno::EXDEV.into());
        }
        rename::move_between_overlays(&self.root, from, to)
    }
}
