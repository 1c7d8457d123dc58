//! The tracer: ptrace behind a seccomp filter. Unlike seccomp notification it sees results, and
//! cannot make a call fail with EINTR.
//!
//! It records the live state of each path before the kernel looks at it, and takes a second stop
//! only where the result may show the sandbox's hand. Containment never rests on what it reads
//! from a tracee's memory.

mod interpreter;
mod network;
mod reads;
mod redirect;
mod rename;
mod resolve;
mod table;
mod tracee;
mod view;
mod writes;

use std::collections::{HashMap, HashSet};

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::kill;
use nix::unistd::{Pid, geteuid};
use toolahead_model::{Sockets, Taint};

use self::network::Network;
use self::redirect::{Redirects, Walk};
pub use self::table::{Operation, Table, When};
use self::tracee::Tracee;
use self::view::View;
use self::writes::Write;
use super::mounts::Mounts;
use super::namespaces::Cell;
use super::shadow::Shadow;
use crate::findings::Findings;
use crate::job::{Failure, Step};
use crate::supervisor::Stage;
use crate::tree::{NodeId, Tree};

/// What becomes of a stopped call.
enum Decision {
    Allow,
    Refuse(Errno),
    /// Let it run, and look at its result.
    Await(Pending),
}

enum Pending {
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
struct Stop<'a> {
    tracee: Tracee,
    name: &'static str,
    arguments: [u64; 6],
    tree: &'a mut Tree,
    findings: &'a Findings,
    view: &'a View<'a>,
    is_root: bool,
    /// The command itself has ended.
    is_late: bool,
    /// The call's paths, kept for a shadow to map.
    walks: Vec<Walk>,
    /// The path being resolved has gone through the shadow.
    crossed: bool,
}

pub struct Tracer<'a> {
    stage: &'a Stage<'a>,
    cell: &'a Cell,
    table: &'a Table,
    view: View<'a>,
    network: Network,
    redirects: Option<Redirects<'a>>,
    threads: HashSet<Tracee>,
    pending: HashMap<Tracee, (&'static str, Pending)>,
    command: Option<Tracee>,
    is_root: bool,
}

impl<'a> Tracer<'a> {
    /// Attaches to init, and so to all that it will start.
    pub fn attach(
        stage: &'a Stage,
        cell: &'a Cell,
        table: &'a Table,
        mounts: &'a Mounts,
        shadow: Option<&'a Shadow>,
    ) -> Result<Self, Failure> {
        let options = Options::PTRACE_O_EXITKILL
            | Options::PTRACE_O_TRACESECCOMP
            | Options::PTRACE_O_TRACESYSGOOD
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK
            | Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEEXEC;
        ptrace::seize(cell.init, options).step("trace the run")?;
        Ok(Self {
            view: View::open(cell, mounts, shadow, stage.folder, &mut stage.findings.tree())?,
            network: Network::new(&stage.job.host),
            redirects: shadow.map(|shadow| Redirects::new(shadow, cell, &stage.job.host)),
            stage,
            cell,
            table,
            threads: HashSet::new(),
            pending: HashMap::new(),
            command: None,
            is_root: geteuid().is_root(),
        })
    }

    /// Follows the run until its last process is gone.
    pub fn follow(&mut self) {
        loop {
            let mut status = 0;
            // SAFETY: `status` outlives the call. By libc, since nix refuses real-time signals.
            match Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::__WALL) }) {
                Ok(pid) if libc::WIFSTOPPED(status) => {
                    self.stopped(Tracee(Pid::from_raw(pid)), status)
                }
                Ok(pid) => self.ended(Tracee(Pid::from_raw(pid)), status),
                Err(Errno::EINTR) => {}
                Err(_) => return,
            }
        }
    }

    pub fn finish(self) -> Sockets {
        let mut sockets = self.network.finish(self.stage.findings);
        self.redirects.iter().for_each(|redirects| redirects.add_sockets(&mut sockets));
        sockets
    }

    fn ended(&mut self, tracee: Tracee, status: libc::c_int) {
        self.threads.remove(&tracee);
        self.pending.remove(&tracee);
        self.redirects.iter_mut().for_each(|redirects| redirects.forget(tracee));
        self.cell.leave(tracee.0);
        if tracee.0 == self.cell.init {
            self.cell.reaped();
        } else if libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == libc::SIGSYS {
            self.stage
                .findings
                .taint(Taint::Denied("a system call of another architecture".to_owned()));
        }
    }

    fn stopped(&mut self, tracee: Tracee, status: libc::c_int) {
        let (signal, event) = (libc::WSTOPSIG(status), status >> 16);
        let handled = match event {
            libc::PTRACE_EVENT_SECCOMP => self.entered(tracee),
            0 if signal == libc::SIGTRAP | 0x80 => self.left(tracee),
            0 if signal == libc::SIGSYS && self.is_alarm(tracee) => {
                tracee.set_result(Err(Errno::EPERM))
            }
            0 => return tracee.resume(libc::PTRACE_CONT, signal),
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => {
                return tracee.resume(libc::PTRACE_LISTEN, 0);
            }
            libc::PTRACE_EVENT_STOP => {
                self.born(tracee);
                Ok(())
            }
            libc::PTRACE_EVENT_EXEC => ptrace::getevent(tracee.0).map(|former| {
                // A thread that executes takes over the number of its process.
                let former = Tracee(Pid::from_raw(former as i32));
                self.pending.retain(|thread, _| ![tracee, former].contains(thread));
                if let Some(redirects) = &mut self.redirects {
                    redirects.forget(tracee);
                    redirects.forget(former);
                }
                if former != tracee {
                    self.threads.remove(&former);
                }
            }),
            _ => Ok(()),
        };
        match handled {
            Ok(()) | Err(Errno::ESRCH) => {}
            Err(cause) => {
                self.stage
                    .findings
                    .taint(Taint::Hole(format!("cannot follow a system call: {cause}")));
                // A call that was not decided on must not run.
                if event == libc::PTRACE_EVENT_SECCOMP && tracee.refuse(Errno::EPERM).is_err() {
                    let _ = kill(tracee.0, nix::sys::signal::Signal::SIGKILL);
                }
            }
        }
        let awaited = self.pending.contains_key(&tracee)
            || self.redirects.as_ref().is_some_and(|redirects| redirects.awaits(tracee));
        tracee.resume(if awaited { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT }, 0);
    }

    /// Whether a SIGSYS stands for a call that we deny, which is then taint.
    fn is_alarm(&self, tracee: Tracee) -> bool {
        let entry = tracee.trapped_call().and_then(|number| self.table.get(number));
        let denied = entry.filter(|entry| entry.operation == Operation::Denied);
        denied.inspect(|it| self.stage.findings.taint(Taint::Denied(it.name.to_owned()))).is_some()
    }

    fn born(&mut self, tracee: Tracee) {
        self.command.get_or_insert(tracee);
        self.threads.insert(tracee);
        self.cell.join(tracee.0);
        let limit = self.stage.job.limits.processes;
        if self.threads.len() > limit {
            self.stage.findings.over_limit(format!("processes ({limit})"), self.cell);
        }
    }

    fn entered(&mut self, tracee: Tracee) -> nix::Result<()> {
        let (number, arguments) = tracee.call()?;
        // A filter of the command's own asked for this stop. With no tracer it would get ENOSYS.
        let Some(entry) = self.table.get(number) else { return tracee.refuse(Errno::ENOSYS) };
        let mut tree = self.stage.findings.tree();
        let mut stop = Stop {
            tracee,
            name: entry.name,
            arguments,
            tree: &mut tree,
            findings: self.stage.findings,
            view: &self.view,
            is_root: self.is_root,
            is_late: self.is_late(),
            walks: Vec::new(),
            crossed: false,
        };
        let decided = match &mut self.redirects {
            Some(redirects) => redirects.decide(&mut stop, entry.operation, &mut self.network),
            None => stop.decide(entry.operation, &mut self.network),
        };
        let decision = match decided {
            // The kernel will say the same.
            Err(errno @ (Errno::EFAULT | Errno::ENAMETOOLONG | Errno::EBADF)) => {
                Decision::Refuse(errno)
            }
            decided => decided?,
        };
        match decision {
            Decision::Allow => {}
            Decision::Refuse(errno) => tracee.refuse(errno)?,
            Decision::Await(pending) => drop(self.pending.insert(tracee, (entry.name, pending))),
        }
        Ok(())
    }

    fn left(&mut self, tracee: Tracee) -> nix::Result<()> {
        let (name, pending) = self.pending.remove(&tracee).unzip();
        let mut result = tracee.result()?;
        let mut tree = self.stage.findings.tree();
        let mut stop = Stop {
            tracee,
            name: name.unwrap_or_default(),
            arguments: [0; 6],
            tree: &mut tree,
            findings: self.stage.findings,
            view: &self.view,
            is_root: self.is_root,
            is_late: self.is_late(),
            walks: Vec::new(),
            crossed: false,
        };
        if let Some(redirects) = &mut self.redirects {
            result = redirects.returned(&mut stop, result)?;
        }
        pending.map_or(Ok(()), |pending| stop.conclude(pending, result))
    }

    fn is_late(&self) -> bool {
        self.command.is_some_and(|command| !self.threads.contains(&command))
    }
}

impl Stop<'_> {
    fn decide(&mut self, operation: Operation, network: &mut Network) -> nix::Result<Decision> {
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

    fn conclude(&mut self, pending: Pending, result: Result<i64, Errno>) -> nix::Result<()> {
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
    fn missed_process(&self, pid: i32) {
        if kill(Pid::from_raw(pid), None) != Err(Errno::ESRCH) {
            self.findings.taint(Taint::Differs(format!("process {}", pid.abs())));
        }
    }

    fn int(&self, index: u8) -> i32 {
        self.arguments[usize::from(index)] as i32
    }

    fn deny(&self, taint: Taint, errno: Errno) -> Decision {
        self.findings.taint(taint);
        Decision::Refuse(errno)
    }

    fn refused_on(&self, id: NodeId, errno: Errno) {
        let path = self.tree[id].path().display();
        self.findings.taint(Taint::Denied(format!("{} on {path} ({})", self.name, errno.desc())));
    }
}
