//! Overlayfs refuses to rename a folder that has a lower part. Rebuilding it in the upper layer
//! first lets the run's own call succeed.
//!
//! The run is not trusted to keep still, so all of this goes by descriptors and follows no link.

use std::ffi::{CString, OsStr};
use std::fs::{File, FileTimes};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat, openat2, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use toolahead_model::{FileKind, Seen, Taint};
use toolahead_profiles::Class;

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
            self.tree.note_opened(child);
            self.depend_on_tree(child, budget)?;
        }
        Ok(())
    }

    fn rebuild(&mut self, id: NodeId) -> io::Result<()> {
        let path = self.tree[id].path().to_owned();
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        let how = OpenHow::new()
            .flags(FOLDER)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_SYMLINKS);
        let parent = File::from(openat2(&self.view.root, parent, how)?);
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
            self.tree.note_opened(child);
            match renameat(&source, name, &copy, name) {
                Err(Errno::EXDEV) => {
                    self.move_folder(child, (&source, name), (&copy, name), budget)?
                }
                moved => moved?,
            }
            self.tree[child].replaced = true;
        }
        fchown(&copy, Some(metadata.uid()), Some(metadata.gid()))?;
        copy.set_permissions(metadata.permissions())?;
        copy.set_times(FileTimes::new().set_modified(metadata.modified()?))?;
        Ok(unlinkat(from.0, from.1, UnlinkatFlags::RemoveDir)?)
    }
}
