//! Copying live files into the upper, so that the run cannot tell.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown, symlink};
use std::path::Path;

use nix::fcntl::{AT_FDCWD, OFlag};
use nix::sys::stat::{Mode, SFlag, UtimensatFlags, mknod, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::geteuid;

use super::{Folder, Layer, Pinned, Place, Slot, read_folder, split};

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
        let entries = read_folder(path).map_err(|cause| self.fail(path, cause))?;
        entries.iter().try_for_each(|entry| self.copy_tree(&path.join(&entry.name)))?;
        self.set_slot(path, Slot::Upper)
    }

    /// Puts a hard link to the upper's `copy` in the place of `path`, its other live name.
    pub fn copy_as_link(&mut self, path: &Path, copy: &Path) -> io::Result<()> {
        let copy = self.pin(copy)?;
        self.add_quietly(path, |target| super::names::link_pinned(&copy, target))?;
        self.set_slot(path, Slot::Upper)
    }

    fn copy_quietly(&mut self, path: &Path) -> io::Result<()> {
        if self.place(path) != Place::Live {
            return Ok(());
        }
        let metadata = fs::symlink_metadata(path)?;
        if self.secrets.iter().any(|secret| path.starts_with(secret)) {
            return Err(self.fail(path, nix::Error::EACCES.into()));
        }
        if !metadata.is_dir() && !geteuid().is_root() && metadata.uid() != geteuid().as_raw() {
            // The copy would be the user's, and so would the file that a replay puts in its place.
            self.fail(path, io::Error::other("it belongs to another user"));
            return Err(nix::Error::EACCES.into());
        }
        self.add_quietly(path, |target| copy_content(path, &metadata, target))?;
        self.pin(path)
            .and_then(|copy| copy_metadata(path, &metadata, &copy))
            .map_err(|cause| self.fail(path, cause))?;
        let slot = if metadata.is_dir() { Slot::Folder(Folder::default()) } else { Slot::Upper };
        self.set_slot(path, slot)
    }

    /// Adds `path` to the upper, whatever the mode of its folder, and leaves the folder's times.
    fn add_quietly(
        &mut self,
        path: &Path,
        add: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let (parent, name) = split(path)?;
        self.copy_quietly(parent)?;
        let added = self.pin(parent).and_then(|folder| {
            let before = fs::metadata(folder.path())?;
            let closed = before.mode() & 0o300 != 0o300;
            if closed {
                fs::set_permissions(folder.path(), Permissions::from_mode(0o700))?;
            }
            add(&folder.path().join(name))?;
            if closed {
                fs::set_permissions(folder.path(), before.permissions())?;
            }
            copy_times(&before, &folder)
        });
        added.map_err(|cause| self.fail(path, cause))
    }

    fn fail(&mut self, path: &Path, cause: io::Error) -> io::Error {
        self.fault.get_or_insert_with(|| format!("cannot copy {}: {cause}", path.display()));
        cause
    }
}

fn copy_content(live: &Path, metadata: &Metadata, target: &Path) -> io::Result<()> {
    if metadata.is_dir() {
        fs::create_dir(target)
    } else if metadata.is_symlink() {
        symlink(fs::read_link(live)?, target)
    } else if metadata.is_file() {
        // The live file may have become a link or a FIFO since its metadata was read.
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
        let mut from = OpenOptions::new().read(true).custom_flags(flags.bits()).open(live)?;
        let mut to = File::create_new(target)?;
        reflink_copy::reflink_file(&from, &to).or_else(|_| io::copy(&mut from, &mut to).map(drop))
    } else {
        let kind = SFlag::from_bits_truncate(metadata.mode()) & SFlag::S_IFMT;
        match kind {
            SFlag::S_IFIFO | SFlag::S_IFSOCK => Ok(mknod(target, kind, Mode::S_IRWXU, 0)?),
            _ => Err(io::Error::other("it is a device")),
        }
    }
}

pub(super) fn copy_metadata(live: &Path, metadata: &Metadata, copy: &Pinned) -> io::Result<()> {
    // Only root can give a file away. Others keep the copy, and the live file decides their rights.
    let _ = chown(copy.path(), Some(metadata.uid()), Some(metadata.gid()))
        .or_else(|_| chown(copy.path(), None, Some(metadata.gid())));
    if !metadata.is_symlink() {
        for name in xattr::list(live).into_iter().flatten() {
            if let Ok(Some(value)) = xattr::get(live, &name) {
                // The upper's file system may have none, and some are for root alone.
                let _ = xattr::set_deref(copy.path(), &name, &value);
            }
        }
        fs::set_permissions(copy.path(), metadata.permissions())?;
    }
    copy_times(metadata, copy)
}

fn copy_times(metadata: &Metadata, copy: &Pinned) -> io::Result<()> {
    let accessed = TimeSpec::new(metadata.atime(), metadata.atime_nsec());
    let modified = TimeSpec::new(metadata.mtime(), metadata.mtime_nsec());
    Ok(utimensat(AT_FDCWD, &copy.path(), &accessed, &modified, UtimensatFlags::FollowSymlink)?)
}

/// `setxattr` with its flags, which the `xattr` crate does not take.
pub fn set_attribute(path: &Path, name: &OsStr, value: &[u8], flags: i32) -> io::Result<()> {
    match (flags, xattr::get_deref(path, name)?) {
        (libc::XATTR_CREATE, Some(_)) => Err(nix::Error::EEXIST.into()),
        (libc::XATTR_REPLACE, None) => Err(nix::Error::ENODATA.into()),
        _ => xattr::set_deref(path, name, value),
    }
}
