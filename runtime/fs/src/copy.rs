//! The one way in which a file or folder is copied.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, FileType, Mode, OFlags};
use toolahead_model::{FileKind, Meta, Timestamp};

use crate::content::{copy_range, open_to_read};
use crate::meta::Pinned;

/// Makes `name` in `folder` a copy of `from`, with its metadata and times. A folder's is empty.
pub fn copy(from: &Path, folder: impl AsFd, name: &OsStr) -> io::Result<()> {
    // Before reading it moves its atime.
    let times = times_of(&from.symlink_metadata()?);
    let (original, copy) = (Pinned::at(from)?, copy_content(from, folder, name)?);
    copy.set_meta(&original.meta()?)?;
    copy.set_times(Some(times.0), Some(times.1))
}

/// The same with no metadata: the copy is the user's, and closed to others.
pub fn copy_content(from: &Path, folder: impl AsFd, name: &OsStr) -> io::Result<Pinned> {
    let special = |kind| rustix::fs::mknodat(&folder, name, kind, Mode::RWXU, 0);
    match crate::stamp(from)?.ok_or(io::ErrorKind::NotFound)?.kind {
        FileKind::Directory => rustix::fs::mkdirat(&folder, name, Mode::RWXU)?,
        FileKind::Link => rustix::fs::symlinkat(fs::read_link(from)?, &folder, name)?,
        FileKind::Fifo => special(FileType::Fifo)?,
        FileKind::Socket => special(FileType::Socket)?,
        FileKind::Device => return Err(io::Error::other("a device cannot be copied")),
        FileKind::File => {
            let source = open_to_read(from)?;
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let copy = rustix::fs::openat(&folder, name, flags, Mode::RUSR | Mode::WUSR)?;
            let copy = File::from(copy);
            reflink_copy::reflink_file(&source, &copy).or_else(|_| copy_bytes(&source, &copy))?;
            return Ok(std::os::fd::OwnedFd::from(copy).into());
        }
    }
    Pinned::inside(folder, name)
}

fn copy_bytes(source: &File, copy: &File) -> io::Result<()> {
    let found = source.metadata()?;
    copy_range(source, copy, 0..found.len())?;
    copy.set_len(found.len())?;
    // Space that was reserved and never written looks like a hole.
    if found.blocks() * 512 >= found.len() && copy.metadata()?.blocks() * 512 < found.len() {
        let _ = rustix::fs::fallocate(copy, FallocateFlags::empty(), 0, found.len());
    }
    Ok(())
}

/// Gives a view's `copy` the metadata and times of `original`. It keeps the owner that it has if
/// need be, and the group too unless new files would inherit that.
pub fn copy_meta(original: &Pinned, copy: &Pinned) -> io::Result<()> {
    let (wanted, own) = (original.meta()?, copy.stamp()?);
    let kept_group = if wanted.mode & 0o2000 == 0 { own.group } else { wanted.group };
    let given = |owner, group| copy.set_meta(&Meta { owner, group, ..wanted.clone() });
    given(wanted.owner, wanted.group)
        .or_else(|_| given(own.owner, wanted.group))
        .or_else(|_| given(own.owner, kept_group))?;
    copy_times(original, copy)
}

pub fn copy_times(original: &Pinned, copy: &Pinned) -> io::Result<()> {
    let (atime, mtime) = times_of(&File::from(original.as_fd().try_clone_to_owned()?).metadata()?);
    copy.set_times(Some(atime), Some(mtime))
}

fn times_of(found: &fs::Metadata) -> (Timestamp, Timestamp) {
    (
        Timestamp::new(found.atime(), found.atime_nsec()),
        Timestamp::new(found.mtime(), found.mtime_nsec()),
    )
}
