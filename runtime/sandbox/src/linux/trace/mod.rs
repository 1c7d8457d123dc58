//! The tracer: ptrace behind a seccomp filter, with [`notices`] as a quicker lane for calls that only read.
//!
//! It records the live state of each path before the kernel looks at it, and takes a second stop
//! only where the result may show the sandbox's hand. Containment never rests on what it reads
//! from a tracee's memory.

mod interpreter;
mod network;
mod notices;
mod reads;
mod redirect;
mod rename;
mod resolve;
mod stop;
mod table;
mod tracee;
mod view;
mod writes;

use std::collections::HashSet;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::kill;
use nix::unistd::{Pid, geteuid};
use toolahead_model::{Sockets, Taint};

use self::network::Network;
pub use self::notices::listen;
use self::notices::{Inbox, Notice};
use self::redirect::Redirects;
use self::stop::{Decision, Lane, Pending, Stop};
pub use self::table::{Operation, Table, When};
use self::tracee::{SystemCall, Tracee};
use self::view::View;
use super::mounts::Mounts;
use super::namespaces::Cell;
use super::shadow::Shadow;
use crate::job::{Failure, Step};
use crate::supervisor::Stage;
use crate::{QuickMap, process};

/// How many stops are served before the notices get their turn.
const STOPS_IN_A_ROW: usize = 16;

pub struct Tracer<'a> {
    stage: &'a Stage<'a>,
    cell: &'a Cell,
    table: &'a Table,
    view: View<'a>,
    network: Network,
    redirects: Option<Redirects<'a>>,
    threads: HashSet<Tracee>,
    pending: QuickMap<Tracee, (&'static str, Pending)>,
    inbox: Inbox,
    /// Noticed calls that we interrupted, so as to meet them again at a stop.
    detained: QuickMap<Tracee, SystemCall>,
    /// The latest call of each thread that opened a FIFO.
    blocking: QuickMap<Tracee, SystemCall>,
    command: Option<Tracee>,
    is_root: bool,
}

impl<'a> Tracer<'a> {
    /// Attaches to init, and so to all that it will start. This process must have no other thread.
    pub fn attach(
        stage: &'a Stage,
        cell: &'a Cell,
        table: &'a Table,
        mounts: &'a Mounts,
        shadow: Option<&'a Shadow>,
        command: UnixStream,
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
            pending: QuickMap::default(),
            inbox: Inbox::open(command).step("wait for the run's calls")?,
            detained: QuickMap::default(),
            blocking: QuickMap::default(),
            command: None,
            is_root: geteuid().is_root(),
        })
    }

    /// Follows the run until its last process is gone.
    pub fn follow(&mut self) {
        let mut may_have_stops = true;
        loop {
            let (notice, has_stops) = self.inbox.receive(!may_have_stops);
            if let Some(notice) = notice {
                self.noticed(&notice);
            }
            if has_stops || may_have_stops {
                let Some(more) = self.serve_stops() else { return };
                may_have_stops = more;
            }
        }
    }

    /// Says whether more may be waiting, or `None` once no process is left.
    fn serve_stops(&mut self) -> Option<bool> {
        for _ in 0..STOPS_IN_A_ROW {
            let (pid, status) = process::wait_for(-1, libc::__WALL | libc::WNOHANG).ok()?;
            let status = status.into_raw();
            match pid {
                0 => return Some(false),
                pid if libc::WIFSTOPPED(status) => self.stopped(Tracee(Pid::from_raw(pid)), status),
                pid => self.ended(Tracee(Pid::from_raw(pid)), status),
            }
        }
        Some(true)
    }

    pub fn finish(self) -> Sockets {
        let mut sockets = self.network.finish(self.stage.findings);
        self.redirects.iter().for_each(|redirects| redirects.add_sockets(&mut sockets));
        sockets
    }

    fn ended(&mut self, tracee: Tracee, status: libc::c_int) {
        self.threads.remove(&tracee);
        self.forget(tracee);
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
        let detained = self.detained.remove(&tracee);
        let handled = match event {
            libc::PTRACE_EVENT_SECCOMP => {
                tracee.call().and_then(|call| self.entered(tracee, call, Lane::Stopped))
            }
            0 if signal == libc::SIGTRAP | 0x80 => match detained {
                Some(call) => self.entered(tracee, call, Lane::Detained),
                None => self.left(tracee),
            },
            0 if signal == libc::SIGSYS && self.is_alarm(tracee) => {
                tracee.set_result(Err(Errno::EPERM))
            }
            0 => {
                self.keep_signal_from_failing(tracee)
                    .unwrap_or_else(|cause| self.lost_track(cause));
                return tracee.resume(libc::PTRACE_CONT, signal);
            }
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => {
                return tracee.resume(libc::PTRACE_LISTEN, 0);
            }
            // Our interruption. Unless a signal comes first, the next stop is the call's entry.
            libc::PTRACE_EVENT_STOP if let Some(call) = detained => {
                self.detained.insert(tracee, call);
                return tracee.resume(libc::PTRACE_SYSCALL, 0);
            }
            libc::PTRACE_EVENT_STOP => {
                self.born(tracee);
                Ok(())
            }
            libc::PTRACE_EVENT_EXEC => ptrace::getevent(tracee.0).map(|former| {
                // A thread that executes takes over the number of its process.
                let former = Tracee(Pid::from_raw(former as i32));
                self.forget(tracee);
                self.forget(former);
                if former != tracee {
                    self.threads.remove(&former);
                }
            }),
            _ => Ok(()),
        };
        if let Err(cause) = handled {
            self.lost_track(cause);
            // A call that was not decided on must not run.
            if event == libc::PTRACE_EVENT_SECCOMP
                && tracee.refuse(Errno::EPERM).is_err_and(|cause| cause != Errno::ESRCH)
            {
                let _ = kill(tracee.0, nix::sys::signal::Signal::SIGKILL);
            }
        }
        tracee
            .resume(if self.awaits(tracee) { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT }, 0);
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

    fn noticed(&mut self, notice: &Notice) {
        if self.detained.contains_key(&notice.tracee) {
            return;
        }
        // A call that we await was decided on at its stop.
        let decided = match self.awaits(notice.tracee) {
            true => Ok(Decision::Allow),
            false => self.decide(notice.tracee, notice.call, Lane::Noticed),
        };
        let answer = match decided {
            Ok(Decision::Allow) => None,
            Ok(Decision::Answer(value)) => Some(Ok(value)),
            Ok(Decision::Refuse(errno)) => Some(Err(errno)),
            Ok(Decision::Hand(file, flags)) => match self.inbox.hand(notice, &file, flags) {
                // A signal has ended the call, which will be made again.
                Ok(()) | Err(Errno::ENOENT | Errno::ESRCH) => return,
                Err(Errno::EMFILE) => Some(Err(Errno::EMFILE)),
                Err(cause) => {
                    self.lost_track(cause);
                    Some(Err(Errno::EPERM))
                }
            },
            Ok(Decision::Await(_) | Decision::Detain) => {
                self.detained.insert(notice.tracee, notice.call);
                return ptrace::interrupt(notice.tracee.0).unwrap_or_else(|it| self.lost_track(it));
            }
            Err(cause) => {
                self.lost_track(cause);
                Some(Err(Errno::EPERM))
            }
        };
        self.inbox.reply(notice, answer);
    }

    fn entered(&mut self, tracee: Tracee, call: SystemCall, lane: Lane) -> nix::Result<()> {
        match self.decide(tracee, call, lane)? {
            Decision::Await(pending) => {
                let name = self.table.get(call.number).map_or("", |entry| entry.name);
                self.pending.insert(tracee, (name, pending));
                Ok(())
            }
            // A detained call gets its answer when it is noticed again.
            Decision::Refuse(errno) if lane == Lane::Stopped => tracee.refuse(errno),
            _ => Ok(()),
        }
    }

    fn decide(&mut self, tracee: Tracee, call: SystemCall, lane: Lane) -> nix::Result<Decision> {
        // A filter of the command's own asked for this stop. With no tracer it would get ENOSYS.
        let Some(entry) = self.table.get(call.number) else {
            return Ok(Decision::Refuse(Errno::ENOSYS));
        };
        let (decided, may_block) =
            self.with_stop(tracee, entry.name, |stop, redirects, network| {
                (stop.lane, stop.arguments) = (lane, call.arguments);
                let decided = match redirects {
                    Some(redirects) => redirects.decide(stop, entry.operation, network),
                    None => stop.decide(entry.operation, network),
                };
                (decided, stop.may_block)
            });
        if may_block {
            self.blocking.insert(tracee, call);
        }
        match decided {
            // The kernel will say the same.
            Err(errno @ (Errno::EFAULT | Errno::ENAMETOOLONG | Errno::EBADF)) => {
                Ok(Decision::Refuse(errno))
            }
            decided => decided,
        }
    }

    fn left(&mut self, tracee: Tracee) -> nix::Result<()> {
        let (name, pending) = self.pending.remove(&tracee).unzip();
        let mut result = tracee.result()?;
        self.with_stop(tracee, name.unwrap_or_default(), |stop, redirects, _| {
            if let Some(redirects) = redirects {
                result = redirects.returned(stop, result)?;
            }
            pending.map_or(Ok(()), |pending| stop.conclude(pending, result))
        })
    }

    fn with_stop<T>(
        &mut self,
        tracee: Tracee,
        name: &'static str,
        work: impl FnOnce(&mut Stop, Option<&mut Redirects<'a>>, &mut Network) -> T,
    ) -> T {
        let mut stop = Stop {
            tracee,
            lane: Lane::Stopped,
            name,
            arguments: [0; 6],
            tree: &mut self.stage.findings.tree(),
            findings: self.stage.findings,
            view: &self.view,
            is_root: self.is_root,
            is_late: self.command.is_some_and(|command| !self.threads.contains(&command)),
            walks: Vec::new(),
            crossed: false,
            reads_no_link: false,
            may_block: false,
        };
        work(&mut stop, self.redirects.as_mut(), &mut self.network)
    }

    /// A signal ends the wait for a notice's reply, and the call would fail with EINTR where
    /// outside it never does. So it is made again after the handler.
    fn keep_signal_from_failing(&self, tracee: Tracee) -> nix::Result<()> {
        tracee.restart_if(|call| {
            self.table.get(call.number).is_some_and(|entry| entry.may_await_reply())
                && self.blocking.get(&tracee) != Some(&call)
        })
    }

    fn awaits(&self, tracee: Tracee) -> bool {
        self.pending.contains_key(&tracee)
            || self.redirects.as_ref().is_some_and(|redirects| redirects.awaits(tracee))
    }

    fn lost_track(&self, cause: Errno) {
        if cause != Errno::ESRCH {
            self.stage.findings.taint(Taint::Hole(format!("cannot follow a system call: {cause}")));
        }
    }

    /// The thread has ended, or has a new address space.
    fn forget(&mut self, tracee: Tracee) {
        self.pending.remove(&tracee);
        self.detained.remove(&tracee);
        self.blocking.remove(&tracee);
        self.redirects.iter_mut().for_each(|redirects| redirects.forget(tracee));
    }
}
