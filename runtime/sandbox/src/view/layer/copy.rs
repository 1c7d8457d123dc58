//! Copying live files into the upper, so that the run cannot tell.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::geteuid;
use toolahead_fs::{self as fs, Pinned};

use super::slots::{Folder, Layer, Place, Slot, link_pinned, split};

impl Layer {
    /// Makes sure that the upper has `path`, so that the run can change it there.
    pub fn copy_up(&mut self, path: &Path) -> io::Result<()> {
        self.copy_quietly(path)?;
        if let Some(folder) = self.folder(path) {
            folder.changed = true;
        }
        Ok(())
    }

    /// Prepares for the run to create `path`, where it now sees nothing.
    pub fn make_room(&mut self, path: &Path) -> io::Result<()> {
        self.copy_up(split(path)?.0)?;
        self.set_slot(path, Slot::Upper)
    }

    /// Copies everything at and below `path`, which then no longer depends on the live tree.
    pub fn copy_tree(&mut self, path: &Path) -> io::Result<()> {
        self.copy_quietly(path)?;
        if self.place(path) == Place::Upper {
            return Ok(());
        }
        let entries = toolahead_fs::entries(path).map_err(|cause| self.fail(path, cause))?;
        entries.iter().try_for_each(|entry| self.copy_tree(&path.join(&entry.name)))?;
        self.set_slot(path, Slot::Upper)
    }

    /// Puts a hard link to the upper's `copy` in the place of `path`, its other live name.
    pub fn copy_as_link(&mut self, path: &Path, copy: &Path) -> io::Result<()> {
        let copy = self.pin(copy)?;
        self.add_quietly(path, |folder, name| link_pinned(&copy, &folder.path().join(name)))?;
        self.set_slot(path, Slot::Upper)
    }

    fn copy_quietly(&mut self, path: &Path) -> io::Result<()> {
        if self.place(path) != Place::Live {
            return Ok(());
        }
        let original = Pinned::at(path)?;
        let stamp = original.stamp()?;
        if self.secrets.iter().any(|secret| path.starts_with(secret)) {
            return Err(self.fail(path, Errno::EACCES.into()));
        }
        if !stamp.is_folder() && !geteuid().is_root() && stamp.owner != geteuid().as_raw() {
            // The copy would be the user's, who could then do more with it than with the live file.
            self.fail(path, io::Error::other("it belongs to another user"));
            return Err(Errno::EACCES.into());
        }
        self.add_quietly(path, |folder, name| {
            fs::copy_meta(&original, &fs::copy_content(path, folder, name)?)
        })?;
        let slot = if stamp.is_folder() { Slot::Folder(Folder::default()) } else { Slot::Upper };
        self.set_slot(path, slot)?;
        self.copies.extend((!stamp.is_folder()).then(|| path.to_owned()));
        Ok(())
    }

    /// Adds `path` to the upper, whatever the mode of its folder, and leaves the folder's mtime.
    fn add_quietly(
        &mut self,
        path: &Path,
        add: impl FnOnce(&Pinned, &OsStr) -> io::Result<()>,
    ) -> io::Result<()> {
        let (parent, name) = split(path)?;
        self.copy_quietly(parent)?;
        let added = self.pin(parent).and_then(|folder| {
            let before = folder.stamp()?;
            let closed = before.mode & 0o300 != 0o300;
            if closed {
                folder.set_mode(before.mode | 0o700)?;
            }
            add(&folder, name)?;
            if closed {
                folder.set_mode(before.mode)?;
            }
            folder.set_times(None, Some(before.mtime))
        });
        added.map_err(|cause| self.fail(path, cause))
    }

    fn fail(&mut self, path: &Path, cause: io::Error) -> io::Error {
        self.fault.get_or_insert_with(|| format!("cannot copy {}: {cause}", path.display()));
        cause
    }
}

/// `setxattr` with its flags, which the `xattr` crate does not take.
pub fn set_attribute(path: &Path, name: &OsStr, value: &[u8], flags: i32) -> io::Result<()> {
    match (flags, xattr::get_deref(path, name)?) {
        (libc::XATTR_CREATE, Some(_)) => Err(Errno::EEXIST.into()),
        (libc::XATTR_REPLACE, None) => Err(Errno::ENODATA.into()),
        _ => xattr::set_deref(path, name, value),
    }
}
