//! Overlayfs refuses to rename a folder that has a lower part. Rebuilding it in the upper layer
//! first lets the run's own call succeed. Nor can a file be renamed from one overlay to another,
//! as from temp into the workspace, so we move it.
//!
//! The run is not trusted to keep still, so all of this goes by descriptors and follows no link.

use std::ffi::{CString, OsStr};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat, openat2, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use toolahead_model::{FileKind, Seen, Taint};
use toolahead_profiles::Class;
use xattr::FileExt;

use super::Stop;
use crate::tree::NodeId;

const SPARE_NAME: &str = ".toolahead-moving";
/// Copying more would cost more than the miss that it saves.
const MOST_ENTRIES: usize = 20_000;
const FOLDER: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

impl Stop<'_> {
    pub(super) fn make_movable(&mut self, id: NodeId) {
        let node = &self.tree[id];
        let has_lower_part = node.live_kind() == Some(FileKind::Directory)
            && !self.tree.lineage(id).any(|above| self.tree[above].replaced);
        if !has_lower_part
            || node.class != Class::Exact
            || self.view.mounts.is_mount_point(node.path())
        {
            return;
        }
        self.tree[id].touched = true;
        let prepared = if self.view.mounts.is_layered(self.tree[id].path()) {
            self.depend_on_tree(id, &mut { MOST_ENTRIES })
        } else {
            self.view.moved_folders.set(true);
            self.rebuild(id)
        };
        if let Err(cause) = prepared {
            let path = self.tree[id].path().display();
            self.findings.taint(Taint::Denied(format!("renaming the folder {path} ({cause})")));
        }
    }

    /// Our own layer copies the folder when it is renamed, so all that it holds is an input.
    fn depend_on_tree(&mut self, id: NodeId, budget: &mut usize) -> io::Result<()> {
        if let Some(why) = self.tree.note_listed(id, || false) {
            self.findings.void(why);
        }
        let Seen::Present { listing: Some(listing), .. } = self.tree[id].input.seen.clone() else {
            return Ok(());
        };
        for (_, name) in toolahead_snapshot::entries(&listing) {
            *budget =
                budget.checked_sub(1).ok_or_else(|| io::Error::other("it holds too many files"))?;
            let child = self.tree.child(id, name);
            if !self.tree[child].class.is_writable() {
                return Err(io::Error::other("it holds a protected path"));
            }
            self.moving(child);
            self.depend_on_tree(child, budget)?;
        }
        Ok(())
    }

    /// Fails, with nothing changed, if anyone could tell the copy from the file.
    pub(super) fn move_between_overlays(&self, from: NodeId, to: NodeId) -> io::Result<()> {
        let (from, to) = (self.tree[from].path(), self.tree[to].path());
        if self.view.shadow.is_some() || self.is_held_open(from) {
            return Err(Errno::EXDEV.into());
        }
        let ((from_folder, from_name), (to_folder, to_name)) =
            (self.folder_of(from)?, self.folder_of(to)?);
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let mut source = File::from(openat(&from_folder, from_name, flags, Mode::empty())?);
        let metadata = source.metadata()?;
        if !metadata.is_file() || metadata.nlink() > 1 || source.list_xattr()?.next().is_some() {
            return Err(Errno::EXDEV.into());
        }
        let flags = flags | OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
        let mut copy = File::from(openat(&to_folder, SPARE_NAME, flags, Mode::S_IRUSR)?);
        let moved = io::copy(&mut source, &mut copy)
            .and_then(|_| copy_metadata(&metadata, &copy))
            .and_then(|()| Ok(renameat(&to_folder, SPARE_NAME, &to_folder, to_name)?));
        let (folder, name) = if moved.is_ok() {
            (&from_folder, from_name)
        } else {
            (&to_folder, SPARE_NAME.as_ref())
        };
        moved.and(Ok(unlinkat(folder, name, UnlinkatFlags::NoRemoveDir)?))
    }

    fn is_held_open(&self, path: &Path) -> bool {
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let processes = entries(self.view.locate(Path::new("/proc")));
        let mut descriptors = processes.flat_map(|process| entries(process.path().join("fd")));
        descriptors
            .any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|open| open == path))
    }

    /// The folder in the view that holds `path`, and its name there.
    fn folder_of<'p>(&self, path: &'p Path) -> io::Result<(File, &'p OsStr)> {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(Errno::EBUSY.into());
        };
        let resolve = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_SYMLINKS;
        let how = OpenHow::new().flags(FOLDER).resolve(resolve);
        Ok((File::from(openat2(&self.view.root, folder, how)?), name))
    }

    fn rebuild(&mut self, id: NodeId) -> io::Result<()> {
        let path = self.tree[id].path().to_owned();
        let (parent, name) = self.folder_of(&path)?;
        let mut budget = MOST_ENTRIES;
        self.move_folder(id, (&parent, name), (&parent, SPARE_NAME.as_ref()), &mut budget)?;
        Ok(renameat(&parent, SPARE_NAME, &parent, name)?)
    }

    fn move_folder(
        &mut self,
        id: NodeId,
        from: (&File, &OsStr),
        to: (&File, &OsStr),
        budget: &mut usize,
    ) -> io::Result<()> {
        if let Some(why) = self.tree.note_listed(id, || false) {
            self.findings.void(why);
        }
        let source = File::from(openat(from.0, from.1, FOLDER, Mode::empty())?);
        let metadata = source.metadata()?;
        mkdirat(to.0, to.1, Mode::S_IRWXU)?;
        let copy = File::from(openat(to.0, to.1, FOLDER, Mode::empty())?);
        let mut listing = Dir::from_fd(source.try_clone()?.into())?;
        let names: Vec<CString> = listing
            .iter()
            .map(|entry| entry.map(|entry| entry.file_name().to_owned()))
            .collect::<Result<_, _>>()?;
        for name in names
            .iter()
            .map(|name| OsStr::from_bytes(name.to_bytes()))
            .filter(|name| *name != "." && *name != "..")
        {
            *budget =
                budget.checked_sub(1).ok_or_else(|| io::Error::other("it holds too many files"))?;
            let child = self.tree.child(id, name);
            if !self.tree[child].class.is_writable() {
                return Err(io::Error::other("it holds a protected path"));
            }
            self.moving(child);
            match renameat(&source, name, &copy, name) {
                Err(Errno::EXDEV) => {
                    self.move_folder(child, (&source, name), (&copy, name), budget)?
                }
                moved => moved?,
            }
            self.tree[child].replaced = true;
        }
        copy_metadata(&metadata, &copy)?;
        Ok(unlinkat(from.0, from.1, UnlinkatFlags::RemoveDir)?)
    }
}

fn copy_metadata(metadata: &Metadata, copy: &File) -> io::Result<()> {
    fchown(copy, Some(metadata.uid()), Some(metadata.gid()))?;
    copy.set_permissions(metadata.permissions())?;
    copy.set_modified(metadata.modified()?)
}
