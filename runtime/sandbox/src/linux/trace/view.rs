//! Looking into the file system that the run sees, from outside it.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::Pid;

use super::tracee::Tracee;
use crate::job::{Failure, Step};
use crate::layer::Place;
use crate::linux::mounts::Mounts;
use crate::linux::namespaces::Cell;
use crate::linux::shadow::Shadow;
use crate::tree::{NodeId, Tree};

pub struct View<'a> {
    pub root: File,
    pub mounts: &'a Mounts,
    /// The run's own folder, whose disk takes its writes.
    pub folder: &'a Path,
    pub init: Pid,
    /// Where there are no namespaces, what stands in for them.
    pub shadow: Option<&'a Shadow>,
    pub proc: NodeId,
    pub dev: NodeId,
    /// We rebuilt a folder so that it could be renamed; whoever had it open holds a removed one.
    pub moved_folders: std::cell::Cell<bool>,
}

impl<'a> View<'a> {
    pub fn open(
        cell: &Cell,
        mounts: &'a Mounts,
        shadow: Option<&'a Shadow>,
        folder: &'a Path,
        tree: &mut Tree,
    ) -> Result<Self, Failure> {
        let root = File::open(cell.file("root")).step("look into the view")?;
        let (proc, dev) = (tree.at(Path::new("/proc")), tree.at(Path::new("/dev")));
        // It is private, so the live one says nothing of it.
        tree[dev].touched = shadow.is_none();
        Ok(Self {
            root,
            mounts,
            folder,
            init: cell.init,
            shadow,
            proc,
            dev,
            moved_folders: false.into(),
        })
    }

    /// Where we find what the run sees at `path`, which has no links before its last name.
    /// Only for looking: a hostile run could swap a link in on the way.
    pub fn locate(&self, path: &Path) -> PathBuf {
        if let Some(shadow) = self.shadow {
            return shadow.layer.borrow().locate(path);
        }
        let mut located =
            PathBuf::from(format!("/proc/self/fd/{}", self.root.as_raw_fd())).into_os_string();
        located.push(path);
        located.into()
    }

    /// The path behind a thread's `cwd`, `root`, `exe` or `fd/N`; `None` for a pipe, a socket or a removed file.
    pub fn behind(&self, tracee: Tracee, link: &str) -> nix::Result<Option<PathBuf>> {
        match fs::read_link(format!("/proc/{}/{link}", tracee.0)) {
            Ok(target) => Ok(self.named_file(target)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Errno::EBADF),
            Err(error) => Err(Errno::try_from(error).unwrap_or(Errno::EIO)),
        }
    }

    /// The path in the target of one of /proc's links, if it still leads to the file.
    pub fn named_file(&self, target: PathBuf) -> Option<PathBuf> {
        let removed = target.as_os_str().as_encoded_bytes().ends_with(b" (deleted)")
            && self.locate(&target).symlink_metadata().is_err();
        let real = (target.is_absolute() && !removed).then_some(target)?;
        let Some(shadow) = self.shadow else { return Some(real) };
        let seen = shadow.seen_as(real);
        shadow.lost.set(shadow.lost.get() || seen.is_none());
        seen
    }

    /// Whether the kernel, left to itself, would find something else at `path` than the run sees.
    pub fn is_redirected(&self, path: &Path) -> bool {
        self.shadow.is_some_and(|shadow| shadow.layer.borrow().place(path) == Place::Upper)
    }
}
