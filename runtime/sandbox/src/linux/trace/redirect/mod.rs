//! Carrying out a run's system calls in its shadow.
//!
//! A call that touches nothing the run has changed goes on as it is. One that opens or creates a
//! file is pointed at the copy. One that removes, renames, links or changes metadata never reaches
//! the kernel: the supervisor performs it inside the upper, which is safe whatever the tracee does
//! to its memory or descriptors meanwhile.

mod execute;
mod files;
mod listing;
mod locks;
mod metadata;
mod names;
mod processes;
mod results;
mod sockets;
mod status;
mod table;

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use syscalls::Sysno;
use toolahead_model::{FileKind, Sockets, Taint};

pub(super) use self::processes::{Owner, owner_of};
use self::results::Then;
pub use self::table::calls;
use super::network::Network;
use super::resolve::Target;
use super::table::{Operation, Place};
use super::tracee::{Registers, Tracee};
use super::{Decision, Lane, Stop};
use crate::job::Host;
use crate::layer;
use crate::linux::namespaces::Cell;
use crate::linux::shadow::Shadow;
use crate::tree::NodeId;

/// Room for paths and an argument list. Only the pages that we write to take memory.
const SCRATCH_BYTES: u64 = 256 << 10;

/// One path of the stopped call, as the tracer resolved it.
#[derive(Clone)]
pub struct Walk {
    pub written: Vec<u8>,
    pub target: Option<Target>,
    /// It went through something that only the shadow has, so the kernel would end up elsewhere.
    pub crossed: bool,
}

/// What becomes of a call.
enum Outcome {
    Pass,
    Answer(i64),
    /// A noticed `open` returns a copy of this descriptor.
    Hand(OwnedFd, OFlag),
    /// It runs with the arguments of the [`Call`], or as another call altogether.
    Rewrite(Option<Sysno>, Then),
}

enum Halt {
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

type Mapped<T = Outcome> = Result<T, Halt>;

/// What the tracer keeps from call to call.
pub struct Redirects<'a> {
    shadow: &'a Shadow,
    cell: &'a Cell,
    host: &'a Host,
    /// Memory of ours in each thread. Below the stack would not do: Go keeps other stacks there.
    scratch: HashMap<Tracee, u64>,
    running: HashMap<Tracee, (Registers, Then)>,
    /// Live files that the run opened, and folders that it renamed with such files in them.
    lent: HashSet<NodeId>,
    watched: HashSet<NodeId>,
    /// Live files on which the run believes it has had a lock.
    locked: HashSet<NodeId>,
    listings: listing::Listings,
    endpoints: sockets::Endpoints,
}

/// One stopped call on its way into the shadow.
struct Call<'a, 'b, 'c> {
    stop: &'a mut Stop<'b>,
    state: &'a mut Redirects<'c>,
    shadow: &'c Shadow,
    /// As they will be if it is rewritten.
    arguments: [u64; 6],
    scratch_used: u64,
}

impl<'a> Redirects<'a> {
    pub fn new(shadow: &'a Shadow, cell: &'a Cell, host: &'a Host) -> Self {
        let (scratch, running, lent, watched, locked, listings, endpoints) = Default::default();
        Self { shadow, cell, host, scratch, running, lent, watched, locked, listings, endpoints }
    }

    /// Whether the thread must stop again when its call returns.
    pub(super) fn awaits(&self, tracee: Tracee) -> bool {
        self.running.contains_key(&tracee)
    }

    /// The thread has ended, or has a new address space.
    pub(super) fn forget(&mut self, tracee: Tracee) {
        self.scratch.remove(&tracee);
        self.running.remove(&tracee);
    }

    pub fn add_sockets(&self, sockets: &mut Sockets) {
        sockets.internet |= self.endpoints.used_internet;
        sockets.ports.extend(&self.endpoints.ports);
    }

    /// Takes the place of [`Stop::decide`], which it calls to have the inputs recorded.
    pub(super) fn decide(
        &mut self,
        stop: &mut Stop,
        operation: Operation,
        network: &mut Network,
    ) -> nix::Result<Decision> {
        let (tracee, shadow) = (stop.tracee, self.shadow);
        let mut call =
            Call { arguments: stop.arguments, stop, state: self, shadow, scratch_used: 0 };
        shadow.lost.set(false);
        let (decision, outcome) = match call.take_over(operation).transpose() {
            Some(outcome) => (Decision::Allow, outcome),
            None => match call.stop.decide(operation, network)? {
                refused @ Decision::Refuse(_) => return Ok(refused),
                decision => (decision, call.map(operation)),
            },
        };
        let arguments = call.arguments;
        let result = match outcome {
            Ok(Outcome::Pass) => return Ok(decision),
            Ok(Outcome::Hand(file, flags)) => return Ok(Decision::Hand(file, flags)),
            Ok(Outcome::Rewrite(..)) | Err(Halt::NoScratch) if stop.lane == Lane::Noticed => {
                return Ok(Decision::Detain);
            }
            Ok(Outcome::Rewrite(number, then)) => {
                self.running.insert(tracee, (tracee.rewrite(number, arguments)?, then));
                return Ok(decision);
            }
            Err(Halt::NoScratch) => {
                let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
                let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as u64;
                let arguments = [0, SCRATCH_BYTES, protection, flags, u64::MAX, 0];
                let saved = tracee.rewrite(Some(Sysno::mmap), arguments)?;
                self.running.insert(tracee, (saved, Then::Repeat));
                return Ok(Decision::Allow);
            }
            Ok(Outcome::Answer(value)) => Ok(value),
            Err(Halt::Fails(errno)) => Err(errno),
        };
        // Before concluding, which may change the result once more.
        if stop.lane == Lane::Stopped {
            tracee.answer(result)?;
        }
        if let Decision::Await(pending) = decision {
            stop.conclude(pending, result)?;
        }
        Ok(match stop.lane {
            Lane::Stopped => Decision::Allow,
            Lane::Noticed | Lane::Detained => {
                result.map_or_else(Decision::Refuse, Decision::Answer)
            }
        })
    }
}

impl Call<'_, '_, '_> {
    /// The calls that namespaces would have made harmless, and that name no file.
    fn take_over(&mut self, operation: Operation) -> Mapped<Option<Outcome>> {
        match operation {
            Operation::Unshared | Operation::Signal => self.unshared().map(Some),
            Operation::RecordLock if !super::table::RECORD_LOCKS.contains(&self.stop.int(1)) => {
                self.control_descriptor().map(Some)
            }
            Operation::Open { flags: Some(flags), .. } => {
                self.check_truncation(flags).map(|()| None)
            }
            Operation::Socket
            | Operation::Bind
            | Operation::Reach(..)
            | Operation::ReachByHeader => self.use_socket(operation),
            _ => Ok(None),
        }
    }

    fn map(&mut self, operation: Operation) -> Mapped {
        if self.shadow.lost.get() {
            let what = "it used a file or folder after removing it".to_owned();
            return Err(self.give_up(Taint::Hole(what), Errno::ENOENT));
        }
        match operation {
            Operation::Look(place) => self.look(place),
            Operation::Access { place, .. } => self.access(place),
            Operation::Open { place, flags } => self.open(place, flags),
            Operation::OpenHow(place) => self.open_how(place),
            Operation::Execute(place) => self.execute(place),
            Operation::List(_) => self.list(),
            Operation::MakeFolder(place) | Operation::Make(place) => self.make(place),
            Operation::Remove(place) => self.remove(place),
            Operation::Rename { from, to } => self.rename(from, to),
            Operation::Link { from, to } => self.link(from, to),
            Operation::Modify(place) => self.modify(place),
            Operation::Flock | Operation::RecordLock => self.lock(operation),
            Operation::Bind => self.bind_path(),
            Operation::Reach(..) | Operation::ReachByHeader => self.reach_path(operation),
            Operation::Socket
            | Operation::Signal
            | Operation::Unshared
            | Operation::Privileged
            | Operation::Denied
            | Operation::Absent => Ok(Outcome::Pass),
        }
    }

    fn walk(&self, index: usize) -> Mapped<Walk> {
        Ok(self.stop.walks.get(index).ok_or(Errno::EFAULT)?.clone())
    }

    /// The end of a walk that got all the way, or the error that the kernel would give.
    fn reached(&self, target: Target) -> Mapped<Target> {
        if target.complete {
            return Ok(target);
        }
        Err(match target.kind {
            None => self.metadata(target.id).map_or_else(Halt::from, |_| Errno::ENOENT.into()),
            Some(FileKind::Directory) => Errno::ELOOP.into(),
            Some(_) => Errno::ENOTDIR.into(),
        })
    }

    fn path(&self, id: NodeId) -> PathBuf {
        self.stop.tree[id].path().to_owned()
    }

    fn place(&self, id: NodeId) -> layer::Place {
        self.shadow.layer.borrow().place(self.stop.tree[id].path())
    }

    fn metadata(&self, id: NodeId) -> io::Result<std::fs::Metadata> {
        self.shadow.layer.borrow().metadata(self.stop.tree[id].path())
    }

    fn in_upper(&self, id: NodeId) -> PathBuf {
        self.shadow.layer.borrow().in_upper(self.stop.tree[id].path())
    }

    /// Where the run's `id` is, unless the kernel finds it by the path as written. A live folder
    /// stays itself even when merged, so that it keeps its identity.
    fn redirection(&self, walk: &Walk, id: NodeId) -> Option<PathBuf> {
        match self.place(id) {
            layer::Place::Upper => Some(self.in_upper(id)),
            _ => walk.crossed.then(|| self.path(id)),
        }
    }

    /// Points the call at what the run sees at `id`.
    fn point(&mut self, place: Place, walk: &Walk, id: NodeId) -> Mapped {
        let real = self.redirection(walk, id);
        real.map_or(Ok(Outcome::Pass), |real| self.point_at(place, walk, &real))
    }

    fn point_at(&mut self, place: Place, walk: &Walk, real: &Path) -> Mapped {
        let address = self.store_text(&self.spelled(walk, real)?)?;
        self.arguments[usize::from(place.path.ok_or(Errno::EBADF)?)] = address;
        Ok(Outcome::Rewrite(None, Then::Nothing))
    }

    /// `real`, asking for a folder if the path as written does.
    fn spelled(&self, walk: &Walk, real: &Path) -> Mapped<Vec<u8>> {
        let wants_folder = walk.written.ends_with(b"/") || walk.written.ends_with(b"/.");
        let path = [real.as_os_str().as_bytes(), if wants_folder { b"/" } else { b"" }].concat();
        if path.len() >= libc::PATH_MAX as usize {
            let what = "a path too long for the shadow".to_owned();
            return Err(self.give_up(Taint::Differs(what), Errno::ENAMETOOLONG));
        }
        Ok(path)
    }

    fn store_text(&mut self, text: &[u8]) -> Mapped<u64> {
        self.store(&[text, b"\0"].concat())
    }

    /// Puts `bytes` in the thread's scratch memory, and returns their address.
    fn store(&mut self, bytes: &[u8]) -> Mapped<u64> {
        let start = self.state.scratch.get(&self.stop.tracee).ok_or(Halt::NoScratch)?;
        let address = start + self.scratch_used;
        self.scratch_used += bytes.len().next_multiple_of(8) as u64;
        if self.scratch_used > SCRATCH_BYTES || self.stop.tracee.write(address, bytes).is_err() {
            let what = format!("cannot pass {} on to the shadow", self.stop.name);
            return Err(self.give_up(Taint::Hole(what), Errno::ENOMEM));
        }
        Ok(address)
    }

    fn give_up(&self, taint: Taint, errno: Errno) -> Halt {
        self.stop.findings.taint(taint);
        Halt::Fails(errno)
    }

    fn denied(&self, what: impl std::fmt::Display) -> Halt {
        self.give_up(Taint::Denied(what.to_string()), Errno::EPERM)
    }
}
