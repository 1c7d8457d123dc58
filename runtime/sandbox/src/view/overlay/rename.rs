//! Overlayfs refuses to rename a folder that has a lower part. Rebuilding it in the upper layer
//! first lets the run's own call succeed. Nor can a file be renamed from one overlay to another,
//! as from temp into the workspace, so we move it.
//!
//! The run is not trusted to keep still, so all of this goes by descriptors and follows no link.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use toolahead_fs::{self as fs, Pinned};
use toolahead_model::FileKind;

const SPARE_NAME: &str = ".toolahead-moving";

/// Fails, with nothing changed, if anyone could tell the copy from the file.
pub fn move_between_overlays(root: &File, from: &Path, to: &Path) -> io::Result<()> {
    let ((from_folder, from_name), (to_folder, to_name)) = (holder(root, from)?, holder(root, to)?);
    let found = fs::stamp_in(&from_folder, from_name)?;
    if found.is_none_or(|found| found.kind != FileKind::File || found.links > 1) {
        return Err(Errno::EXDEV.into());
    }
    let moved = fs::copy(&from_folder.path().join(from_name), &to_folder, SPARE_NAME.as_ref())
        .and_then(|()| Ok(renameat(&to_folder, SPARE_NAME, &to_folder, to_name)?));
    let (folder, name) =
        if moved.is_ok() { (&from_folder, from_name) } else { (&to_folder, SPARE_NAME.as_ref()) };
    moved.and(Ok(unlinkat(folder, name, UnlinkatFlags::NoRemoveDir)?))
}

pub fn rebuild(root: &File, folder: &Path) -> io::Result<()> {
    let (parent, name) = holder(root, folder)?;
    move_folder((&parent, name), (&parent, SPARE_NAME.as_ref()))?;
    Ok(renameat(&parent, SPARE_NAME, &parent, name)?)
}

/// The folder in the view that holds `path`, and its name there.
fn holder<'p>(root: &File, path: &'p Path) -> io::Result<(Pinned, &'p OsStr)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EBUSY)?;
    let resolve = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_SYMLINKS;
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC)
        .resolve(resolve);
    Ok((openat2(root, folder, how)?.into(), name))
}

fn move_folder(from: (&Pinned, &OsStr), to: (&Pinned, &OsStr)) -> io::Result<()> {
    let source = Pinned::inside(from.0, from.1)?;
    let before = Some(source.stamp()?).filter(|it| it.is_folder()).ok_or(Errno::ENOTDIR)?;
    mkdirat(to.0, to.1, Mode::S_IRWXU)?;
    let copy = Pinned::inside(to.0, to.1)?;
    for (name, _) in fs::list(&source.path())?.entries() {
        match renameat(&source, name, &copy, name) {
            Err(Errno::EXDEV) => move_folder((&source, name), (&copy, name))?,
            moved => moved?,
        }
    }
    fs::copy_meta(&source, &copy)?;
    copy.set_times(None, Some(before.mtime))?;
    Ok(unlinkat(from.0, from.1, UnlinkatFlags::RemoveDir)?)
}
