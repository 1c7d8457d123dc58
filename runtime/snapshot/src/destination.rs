//! Reaching the place of an effect without following a link on the way.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::fcntl::{AT_FDCWD, OFlag, openat};
use nix::sys::stat::Mode;

#[cfg(target_os = "linux")]
const PASS_THROUGH: OFlag = OFlag::O_PATH;
#[cfg(not(target_os = "linux"))]
const PASS_THROUGH: OFlag = OFlag::O_RDONLY;

/// The open folders along the last path, since effects come in runs from one folder.
#[derive(Default)]
pub struct Destinations {
    open: Vec<(OsString, OwnedFd)>,
}

impl Destinations {
    /// The folder that holds the absolute `path`, and its name in there.
    pub fn parent<'a>(&mut self, path: &'a Path) -> io::Result<(BorrowedFd<'_>, &'a OsStr)> {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let shared = self.open.iter().zip(folder).take_while(|((open, _), part)| open == part);
        self.open.truncate(shared.count());
        for part in folder.iter().skip(self.open.len()) {
            let flags = PASS_THROUGH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
            let next = openat(self.innermost(), part, flags, Mode::empty())?;
            self.open.push((part.to_owned(), next));
        }
        Ok((self.innermost(), name))
    }

    fn innermost(&self) -> BorrowedFd<'_> {
        self.open.last().map_or(AT_FDCWD, |(_, folder)| folder.as_fd())
    }
}
