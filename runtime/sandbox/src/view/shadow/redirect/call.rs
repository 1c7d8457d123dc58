//! One stopped call on its way into the shadow.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use syscalls::Sysno;
use toolahead_model::{FileKind, Taint};
use toolahead_record::NodeId;

use super::kept::{Kept, Then};
use crate::observe::{Sight, Stop, Target, Walk};
use crate::trace::PathArgument;
use crate::view::layer;
use crate::view::shadow::state::Shadow;

/// Room for paths and an argument list. Only the pages that we write to take memory.
pub const SCRATCH_BYTES: u64 = 256 << 10;

/// What becomes of a call.
pub enum Outcome {
    Pass,
    Answer(i64),
    /// A notified `open` returns a copy of this descriptor.
    Hand {
        file: OwnedFd,
        closes_on_exec: bool,
    },
    /// It runs with the arguments of the [`Call`], or as another call altogether.
    Rewrite(Option<Sysno>, Then),
}

pub enum Halt {
    /// The call fails with this error.
    Fails(Errno),
    /// The thread has no scratch memory yet.
    NoScratch,
}

impl From<Errno> for Halt {
    fn from(errno: Errno) -> Self {
        Self::Fails(errno)
    }
}

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Self {
        Self::Fails(Errno::try_from(error).unwrap_or(Errno::EIO))
    }
}

pub type Mapped<T = Outcome> = Result<T, Halt>;

pub struct Call<'a, 'b, 'c> {
    pub stop: &'a mut Stop<'b>,
    pub state: &'a mut Kept<'c>,
    pub shadow: &'c Shadow,
    /// As they will be if it is rewritten.
    pub arguments: [u64; 6],
    pub scratch_used: u64,
}

impl Call<'_, '_, '_> {
    pub fn walk(&self, index: usize) -> Mapped<Walk> {
        Ok(self.stop.walks.get(index).ok_or(Errno::EFAULT)?.clone())
    }

    /// The end of a walk that got all the way, or the error that the kernel would give.
    pub fn reached(&self, target: Target) -> Mapped<Target> {
        if target.complete {
            return Ok(target);
        }
        Err(match target.kind {
            None => self.metadata(target.id).map_or_else(Halt::from, |_| Errno::ENOENT.into()),
            Some(FileKind::Directory) => Errno::ELOOP.into(),
            Some(_) => Errno::ENOTDIR.into(),
        })
    }

    pub fn path(&self, id: NodeId) -> PathBuf {
        self.stop.record[id].path().to_owned()
    }

    pub fn place(&self, id: NodeId) -> layer::Place {
        self.shadow.layer.borrow().place(self.stop.record[id].path())
    }

    pub fn metadata(&self, id: NodeId) -> io::Result<std::fs::Metadata> {
        self.shadow.layer.borrow().metadata(self.stop.record[id].path())
    }

    /// Whether the descriptor in the first argument is on a live file rather than on a copy.
    pub fn is_on_live_file(&self) -> Mapped<bool> {
        let link = format!("fd/{}", self.stop.int(0));
        let real = self.stop.scene.link_of(self.stop.call.tracee, &link)?;
        Ok(real.is_absolute() && self.shadow.unmapped(&real).is_none())
    }

    pub fn in_upper(&self, id: NodeId) -> PathBuf {
        self.shadow.layer.borrow().in_upper(self.stop.record[id].path())
    }

    /// Where the run's `id` is, unless the kernel finds it by the path as written. A live folder
    /// stays itself even when merged, so that it keeps its identity.
    pub fn redirection(&self, walk: &Walk, id: NodeId) -> Option<PathBuf> {
        match self.place(id) {
            layer::Place::Upper => Some(self.in_upper(id)),
            _ => walk.crossed.then(|| self.path(id)),
        }
    }

    /// Points the call at what the run sees at `id`.
    pub fn point(&mut self, at: PathArgument, walk: &Walk, id: NodeId) -> Mapped {
        let real = self.redirection(walk, id);
        real.map_or(Ok(Outcome::Pass), |real| self.point_at(at, walk, &real))
    }

    pub fn point_at(&mut self, at: PathArgument, walk: &Walk, real: &Path) -> Mapped {
        let address = self.store_text(&self.spelled(walk, real)?)?;
        self.arguments[usize::from(at.path.ok_or(Errno::EBADF)?)] = address;
        Ok(Outcome::Rewrite(None, Then::Nothing))
    }

    /// `real`, asking for a folder if the path as written does.
    pub fn spelled(&self, walk: &Walk, real: &Path) -> Mapped<Vec<u8>> {
        let wants_folder = walk.written.ends_with(b"/") || walk.written.ends_with(b"/.");
        let path = [real.as_os_str().as_bytes(), if wants_folder { b"/" } else { b"" }].concat();
        if path.len() >= libc::PATH_MAX as usize {
            let what = "a path too long for the shadow".to_owned();
            return Err(self.give_up(Taint::Differs(what), Errno::ENAMETOOLONG));
        }
        Ok(path)
    }

    pub fn store_text(&mut self, text: &[u8]) -> Mapped<u64> {
        self.store(&[text, b"\0"].concat())
    }

    /// Puts `bytes` in the thread's scratch memory, and returns their address.
    pub fn store(&mut self, bytes: &[u8]) -> Mapped<u64> {
        let start = self.state.scratch.get(&self.stop.call.tracee).ok_or(Halt::NoScratch)?;
        let address = start + self.scratch_used;
        self.scratch_used += bytes.len().next_multiple_of(8) as u64;
        if self.scratch_used > SCRATCH_BYTES || self.stop.call.tracee.write(address, bytes).is_err()
        {
            let what = format!("cannot pass {} on to the shadow", self.stop.call.name);
            return Err(self.give_up(Taint::Hole(what), Errno::ENOMEM));
        }
        Ok(address)
    }

    pub fn give_up(&self, taint: Taint, errno: Errno) -> Halt {
        self.stop.taint(taint);
        Halt::Fails(errno)
    }

    pub fn denied(&self, what: impl std::fmt::Display) -> Halt {
        self.give_up(Taint::Denied(what.to_string()), Errno::EPERM)
    }
}
