//! Listing folders, reaching them without following a link, and removing our own.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{CWD, Mode, OFlags, openat};
use toolahead_model::{FileKind, Listing};

#[cfg(target_os = "linux")]
const PASS_THROUGH: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const PASS_THROUGH: OFlags = OFlags::RDONLY;

/// The open folders along the last path, since paths come in runs from one folder.
#[derive(Default)]
pub struct Folders {
    open: Vec<(OsString, Rc<OwnedFd>)>,
}

impl Folders {
    /// The folder that holds the absolute `path`, and its name in there.
    pub fn holder<'a>(&mut self, path: &'a Path) -> io::Result<(Rc<OwnedFd>, &'a OsStr)> {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let shared = self.open.iter().zip(folder).take_while(|((open, _), part)| open == part);
        self.open.truncate(shared.count());
        for part in folder.iter().skip(self.open.len()) {
            let flags = PASS_THROUGH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let above = self.open.last().map_or(CWD, |(_, folder)| folder.as_fd());
            let next = openat(above, part, flags, Mode::empty())?;
            self.open.push((part.to_owned(), Rc::new(next)));
        }
        let (_, innermost) = self.open.last().ok_or(io::ErrorKind::InvalidInput)?;
        Ok((Rc::clone(innermost), name))
    }

    /// To be called when a folder has been moved.
    pub fn forget(&mut self) {
        self.open.clear();
    }
}

pub fn list(folder: &Path) -> io::Result<Listing> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let kind = match entry.file_type()? {
            kind if kind.is_file() => FileKind::File,
            kind if kind.is_dir() => FileKind::Directory,
            kind if kind.is_symlink() => FileKind::Link,
            kind if kind.is_fifo() => FileKind::Fifo,
            kind if kind.is_socket() => FileKind::Socket,
            _ => FileKind::Device,
        };
        entries.push((entry.file_name(), kind));
    }
    Ok(Listing::new(entries))
}

/// Removes a folder of our own, whatever modes a run or overlayfs gave to those inside.
pub fn remove_tree(folder: &Path) {
    let mut pending = vec![folder.to_owned()];
    while let Some(next) = pending.pop() {
        if fs::remove_dir_all(&next)
            .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        {
            let _ = fs::set_permissions(&next, fs::Permissions::from_mode(0o700));
            let inside = fs::read_dir(&next).into_iter().flatten().flatten();
            let folders = inside.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            pending.extend(folders.map(|entry| entry.path()));
        }
    }
    let _ = fs::remove_dir_all(folder);
}

/// Follows the links in a path whose end may not exist.
pub fn real_path(path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|above| {
        Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?).components().collect())
    });
    resolved.unwrap_or_else(|| path.to_owned())
}
