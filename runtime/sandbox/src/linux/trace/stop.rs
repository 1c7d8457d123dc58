//! One call of the run, and the decision on it.

use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use toolahead_model::Taint;

use super::network::Network;
use super::redirect::Walk;
use super::table::Operation;
use super::tracee::Tracee;
use super::view::View;
use super::writes::Write;
use crate::findings::Findings;
use crate::tree::{NodeId, Tree};

/// What becomes of a stopped call.
pub enum Decision {
    Allow,
    Refuse(Errno),
    /// It succeeds with this value, without running.
    Answer(i64),
    /// It is a noticed `open` with these flags, and returns a copy of this descriptor.
    Hand(OwnedFd, OFlag),
    /// Let it run, and look at its result.
    Await(Pending),
    /// It must be rewritten, which a notice does not allow.
    Detain,
}

/// How a call came to us.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// The filter stopped it for ptrace.
    Stopped,
    /// It only reads, and waits for the reply to a notice. Its registers are out of reach.
    Noticed,
    /// It was noticed, and is stopped on its way to being noticed again.
    Detained,
}

pub enum Pending {
    /// Root may be refused what it could read with its capabilities.
    Guarded(NodeId),
    /// A question about rights, which the live file answers.
    Access(NodeId, i32),
    Write(Write),
    Bind,
    Signal(i32),
    Privileged,
}

/// One stopped call, with the tree that it adds to.
pub struct Stop<'a> {
    pub tracee: Tracee,
    pub lane: Lane,
    pub name: &'static str,
    pub arguments: [u64; 6],
    pub tree: &'a mut Tree,
    pub findings: &'a Findings,
    pub view: &'a View<'a>,
    pub is_root: bool,
    /// The command itself has ended.
    pub is_late: bool,
    /// The call's paths, kept for a shadow to map.
    pub walks: Vec<Walk>,
    /// The path being resolved has gone through the shadow.
    pub crossed: bool,
    /// It is a `readlink` of what we know to be no link.
    pub reads_no_link: bool,
    /// It opens a FIFO, so a signal may end it as it would outside.
    pub may_block: bool,
}

impl Stop<'_> {
    pub fn decide(&mut self, operation: Operation, network: &mut Network) -> nix::Result<Decision> {
        match operation {
            Operation::Look(place) => self.look(place),
            Operation::Access { place, mode } => self.access(place, self.int(mode)),
            Operation::Open { place, flags } => self.open(
                place,
                flags.map_or(libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC, |index| {
                    self.int(index)
                }),
            ),
            Operation::OpenHow(place) => self.open_how(place),
            Operation::Execute(place) => self.execute(place),
            Operation::List(place) => self.list(place),
            Operation::MakeFolder(place) => self.make(place, true),
            Operation::Make(place) => self.make(place, false),
            Operation::Remove(place) => self.remove(place),
            Operation::Rename { from, to } => self.rename(from, to),
            Operation::Link { from, to } => self.link(from, to),
            Operation::Modify(place) => self.modify(place),
            Operation::Flock => self.lock(self.int(1) & libc::LOCK_EX != 0),
            Operation::RecordLock => {
                let mut kind = [0; 2];
                self.tracee.read(self.arguments[2], &mut kind)?;
                self.lock(i32::from(i16::from_ne_bytes(kind)) == libc::F_WRLCK)
            }
            Operation::Socket => network.socket(self),
            Operation::Bind => network.bind(self),
            Operation::Reach(address, length) => {
                network.reach(self, self.arguments[usize::from(address)], self.int(length))
            }
            Operation::ReachByHeader => network.reach_by_header(self),
            Operation::Signal => Ok(self.signal()),
            Operation::Unshared => Ok(Decision::Allow),
            Operation::Privileged => Ok(Decision::Await(Pending::Privileged)),
            Operation::Denied => Ok(self.deny(Taint::Denied(self.name.to_owned()), Errno::EPERM)),
            Operation::Absent => Ok(Decision::Refuse(Errno::ENOSYS)),
        }
    }

    pub fn conclude(&mut self, pending: Pending, result: Result<i64, Errno>) -> nix::Result<()> {
        match (pending, result) {
            (Pending::Write(write), result) => return self.wrote(&write, result),
            (Pending::Access(id, mode), Err(errno)) => return self.accessed(id, mode, errno),
            (Pending::Guarded(id), Err(Errno::EACCES)) => self.refused_on(id, Errno::EACCES),
            (Pending::Bind, Err(errno)) if errno != Errno::EADDRINUSE => {
                self.findings
                    .taint(Taint::Network(format!("it could not bind an address: {errno}")));
            }
            (Pending::Signal(pid), Err(Errno::ESRCH)) => self.missed_process(pid),
            (Pending::Privileged, Err(Errno::EPERM | Errno::EACCES | Errno::EINVAL)) => {
                self.findings
                    .taint(Taint::Denied(format!("{}, which root may do outside", self.name)));
            }
            _ => {}
        }
        Ok(())
    }

    fn signal(&self) -> Decision {
        match self.int(0) {
            // Its parent, its caller's group or everyone: outside, those are other processes.
            -1..=1 if self.name == "kill" && self.int(1) != 0 && !self.leads_own_group() => self
                .deny(
                    Taint::Denied("a signal to processes outside the run".to_owned()),
                    Errno::EPERM,
                ),
            pid => Decision::Await(Pending::Signal(pid)),
        }
    }

    /// Whether a signal to "my group" stays among processes that the run started.
    fn leads_own_group(&self) -> bool {
        self.int(0) == 0
            && nix::unistd::getpgid(Some(self.tracee.0)).is_ok_and(|group| group != self.view.init)
    }

    /// The run did not find a process; a real run might have.
    pub fn missed_process(&self, pid: i32) {
        if kill(Pid::from_raw(pid), None) != Err(Errno::ESRCH) {
            self.findings.taint(Taint::Differs(format!("process {}", pid.abs())));
        }
    }

    pub fn int(&self, index: u8) -> i32 {
        self.arguments[usize::from(index)] as i32
    }

    pub fn deny(&self, taint: Taint, errno: Errno) -> Decision {
        self.findings.taint(taint);
        Decision::Refuse(errno)
    }

    pub fn refused_on(&self, id: NodeId, errno: Errno) {
        let path = self.tree[id].path().display();
        self.findings.taint(Taint::Denied(format!("{} on {path} ({})", self.name, errno.desc())));
    }
}
