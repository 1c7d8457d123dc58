//! Taking each call, once its inputs are recorded, to the code that carries it out in the shadow.

use nix::errno::Errno;
use syscalls::Sysno;
use toolahead_model::{Sockets, Taint};

use super::call::{Call, Halt, Mapped, Outcome, SCRATCH_BYTES};
use super::kept::{Kept, Then};
use crate::job::Host;
use crate::observe::{Decision, Observer, Pending, Stop};
use crate::processes::Processes;
use crate::trace::{Handler, Lane, OpenFlags, Operation, RECORD_LOCKS, Reply, Stopped, Tracee};
use crate::view::shadow::state::Shadow;

/// Errors that say nothing of the run's own call.
const OUR_OWN: [Errno; 4] = [Errno::EIO, Errno::EMFILE, Errno::ENFILE, Errno::ENOMEM];

pub struct Redirects<'a> {
    observer: Observer<'a>,
    kept: Kept<'a>,
}

impl<'a> Redirects<'a> {
    pub fn new(
        observer: Observer<'a>,
        shadow: &'a Shadow,
        processes: &'a Processes,
        host: &'a Host,
    ) -> Self {
        Self { observer, kept: Kept::new(shadow, processes, host) }
    }

    pub fn finish(self) -> Sockets {
        let mut sockets = self.observer.finish();
        sockets.ports.extend(self.kept.endpoints.datagram_ports);
        sockets.internet |= self.kept.endpoints.used_internet;
        sockets
    }
}

impl Handler for Redirects<'_> {
    fn decide(&mut self, call: &Stopped) -> nix::Result<Reply> {
        self.observer.decide_by(call, |stop, as_usual| self.kept.decide(stop, as_usual))
    }

    fn catch_up(&mut self) -> Option<std::time::Duration> {
        self.observer.catch_up()
    }

    fn awaits(&self, tracee: Tracee) -> bool {
        self.observer.awaits(tracee)
    }

    fn returned(&mut self, tracee: Tracee, result: Result<i64, Errno>) -> nix::Result<()> {
        self.observer.conclude_by(tracee, result, |stop, result| self.kept.returned(stop, result))
    }

    /// The kernel has left the path that we gave it in the auxiliary vector.
    fn executed(&mut self, tracee: Tracee, former: Tracee) -> nix::Result<()> {
        let Some((_, Then::NameProgram(name))) = self.kept.running.get(&former) else {
            return Ok(());
        };
        let vector = procfs::process::Process::new(tracee.0.as_raw()).and_then(|it| it.auxv());
        let address = vector.ok().and_then(|it| it.get(&libc::AT_EXECFN).copied());
        tracee.write(address.ok_or(Errno::ESRCH)?, name)
    }

    fn forget(&mut self, tracee: Tracee) {
        self.kept.scratch.remove(&tracee);
        self.kept.running.remove(&tracee);
        self.observer.forget(tracee);
    }
}

impl Kept<'_> {
    fn decide(
        &mut self,
        stop: &mut Stop,
        as_usual: &mut dyn FnMut(&mut Stop) -> nix::Result<Decision>,
    ) -> nix::Result<Decision> {
        let (Stopped { tracee, lane, arguments, .. }, shadow) = (stop.call, self.shadow);
        let mut call = Call { arguments, stop, state: self, shadow, scratch_used: 0 };
        shadow.lost.set(false);
        let (decision, outcome) = match call.take_over().transpose() {
            Some(outcome) => (Decision::Allow, outcome),
            None => match as_usual(call.stop)? {
                Decision::Serve(content) if lane != Lane::Notification => {
                    (Decision::Allow, call.serve(&content))
                }
                decided @ (Decision::Return(_) | Decision::Serve(_)) => return Ok(decided),
                decision => (decision, call.map()),
            },
        };
        let arguments = call.arguments;
        let conclude = |stop: &mut Stop, decision, result| match decision {
            Decision::Await(pending) => stop.conclude(pending, result),
            _ => result,
        };
        let result = match outcome {
            Ok(Outcome::Pass) => return Ok(decision),
            Ok(Outcome::Hand { file, closes_on_exec }) => {
                return Ok(Decision::Hand { file, closes_on_exec });
            }
            Ok(Outcome::Rewrite(..)) | Err(Halt::NoScratch) if lane == Lane::Notification => {
                return Ok(Decision::Await(Pending::Rewritten));
            }
            Ok(Outcome::Rewrite(number, then)) => {
                self.running.insert(tracee, (tracee.rewrite(number, arguments)?, then));
                return Ok(match decision {
                    Decision::Await(pending) => Decision::Await(pending),
                    Decision::AllowToBlock => Decision::Await(Pending::Blocking),
                    _ => Decision::Await(Pending::Rewritten),
                });
            }
            Err(Halt::NoScratch) => {
                let _ = conclude(stop, decision, Err(Errno::EADDRINUSE));
                let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
                let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as u64;
                let arguments = [0, SCRATCH_BYTES, protection, flags, u64::MAX, 0];
                self.running
                    .insert(tracee, (tracee.rewrite(Some(Sysno::mmap), arguments)?, Then::Repeat));
                return Ok(Decision::Await(Pending::Rewritten));
            }
            Ok(Outcome::Answer(value)) => Ok(value),
            Err(Halt::Fails(errno)) => Err(errno),
        };
        if let Err(errno) = result
            && OUR_OWN.contains(&errno)
        {
            stop.taint(Taint::Hole(format!(
                "cannot carry out {} in the shadow: {errno}",
                stop.call.name
            )));
        }
        Ok(Decision::Return(conclude(stop, decision, result)))
    }
}

impl Call<'_, '_, '_> {
    /// The calls that namespaces would have made harmless, and that name no file.
    fn take_over(&mut self) -> Mapped<Option<Outcome>> {
        match self.stop.call.operation {
            Operation::WorkingDirectory => self.working_directory().map(Some),
            Operation::OnSocket(call) => self.on_socket(call).map(Some),
            Operation::OnProcess(call) => self.on_process(call).map(Some),
            Operation::Limit { names_process: true, .. } => {
                Ok(Some(self.act_on(self.stop.int(0))?).filter(|it| !matches!(it, Outcome::Pass)))
            }
            Operation::Fcntl if !RECORD_LOCKS.contains(&self.stop.int(1)) => {
                self.control_descriptor().map(Some)
            }
            Operation::Open(_, OpenFlags::Argument(flags)) => {
                self.check_truncation(self.stop.int(flags)).map(|()| None)
            }
            Operation::Socket => Ok(self.open_socket()),
            Operation::Bind => self.bind_address(),
            Operation::Reach(address) => self.reach_address(address),
            _ => Ok(None),
        }
    }

    fn map(&mut self) -> Mapped {
        let operation = self.stop.call.operation;
        let is_of_descriptor = self.stop.walks.first().is_some_and(|walk| walk.written.is_empty());
        let only_asks = matches!(operation, Operation::Status(..) | Operation::FileSystem(_));
        if self.shadow.lost.get() && !(only_asks && is_of_descriptor) {
            let what = "it used a file or folder after removing it".to_owned();
            return Err(self.give_up(Taint::Hole(what), Errno::ENOENT));
        }
        match operation {
            Operation::Status(..) | Operation::FileSystem(_) => self.unanswered(),
            Operation::Look(at, look) => self.look(at, look),
            Operation::Access { at, .. } => self.access(at),
            Operation::Open(at, OpenFlags::How) => self.open_how(at),
            Operation::Open(at, _) => self.open(at),
            Operation::Execute(at) => self.execute(at),
            Operation::MakeFolder(at) | Operation::Make(at) => self.make(at),
            Operation::Remove(at, removes) => self.remove(at, removes),
            Operation::Rename { from, to, flags } => self.rename(from, to, flags),
            Operation::Link { from, to } => self.link(from, to),
            Operation::Modify(at, modification) => self.modify(at, modification),
            Operation::Flock | Operation::Fcntl => self.lock(operation),
            Operation::Bind => self.bind_path(),
            Operation::Reach(address) => self.reach_path(address),
            Operation::List { .. }
            | Operation::Reserve
            | Operation::OnOutput(_)
            | Operation::Ioctl
            | Operation::Ipc(..)
            | Operation::Debug(_)
            | Operation::Parent
            | Operation::Socket
            | Operation::OnSocket(_)
            | Operation::OnProcess(_)
            | Operation::Limit { .. }
            | Operation::WorkingDirectory
            | Operation::Groups
            | Operation::Capabilities
            | Operation::Prctl
            | Operation::LockMemory
            | Operation::Scheduling
            | Operation::Confine
            | Operation::ThreadPointer
            | Operation::Privileged
            | Operation::Denied
            | Operation::Absent
            | Operation::Unknown => Ok(Outcome::Pass),
        }
    }
}
