//! Following every thread of a run, and carrying out its handler's decisions.

use std::collections::HashSet;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use toolahead_model::Taint;
use toolahead_process::wait_for;
use toolahead_record::QuickMap;

use super::attach::Attachments;
use super::delay::Delay;
use super::handler::{Handler, Lane, Reply, Stopped};
use super::notifications::{Inbox, Notification};
use super::operation::{Debugging, Operation};
use super::stub::Stub;
use super::table::{Entry, Table};
use super::tracee::{Restart, SystemCall, Tracee};
use crate::findings::Family;
use crate::job::{Failure, Step};
use crate::processes::Processes;
use crate::stage::Stage;

/// How many stops are served before the notifications get their turn.
const STOPS_IN_A_ROW: usize = 16;

pub struct Tracer<'a> {
    stage: &'a Stage<'a>,
    processes: &'a Processes,
    table: &'a Table,
    stub: Option<&'a Stub>,
    handler: &'a mut dyn Handler,
    threads: HashSet<Tracee>,
    inbox: Inbox,
    /// Notified calls that we interrupted, so as to meet them again at a stop.
    interrupted: QuickMap<Tracee, SystemCall>,
    /// Those of them that were given a result at that stop, which their next notification takes.
    answered: QuickMap<Tracee, Result<i64, Errno>>,
    /// The latest call of each thread that may block.
    blocking: QuickMap<Tracee, SystemCall>,
    restarts: QuickMap<Tracee, Restart>,
    /// The number of a call that a signal has ended only because we trace the thread. Its next call
    /// must be the same.
    retries: QuickMap<Tracee, u64>,
    command: Option<Tracee>,
    has_job_control: bool,
    attachments: Attachments,
    /// Threads that ask whether a child has ended. A pidfd says so at once, but `wait` only after we
    /// have had the news. So they stay stopped until none is left for us.
    waiters: Vec<Tracee>,
    delay: Delay,
}

impl<'a> Tracer<'a> {
    /// Attaches to init, and so to all that it will start. This process must have no other thread.
    pub fn attach(
        stage: &'a Stage,
        processes: &'a Processes,
        table: &'a Table,
        stub: Option<&'a Stub>,
        handler: &'a mut dyn Handler,
        command: UnixStream,
    ) -> Result<Self, Failure> {
        let options = Options::PTRACE_O_EXITKILL
            | Options::PTRACE_O_TRACESECCOMP
            | Options::PTRACE_O_TRACESYSGOOD
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK
            | Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEEXEC;
        ptrace::seize(processes.init, options).step("trace the run")?;
        Ok(Self {
            stage,
            processes,
            table,
            stub,
            handler,
            threads: HashSet::new(),
            inbox: Inbox::open(command).step("wait for the run's calls")?,
            interrupted: QuickMap::default(),
            answered: QuickMap::default(),
            blocking: QuickMap::default(),
            restarts: QuickMap::default(),
            retries: QuickMap::default(),
            command: None,
            has_job_control: false,
            attachments: Attachments::default(),
            waiters: Vec::new(),
            delay: Delay::new(),
        })
    }

    /// For a spare: lets init go on until it has started the process that waits at the gate, and
    /// the handler do what it can before the command runs.
    pub fn prepare(&mut self) {
        while self.command.is_none() && self.serve_stops().is_some() {
            if self.command.is_none() {
                self.inbox.receive(None);
            }
        }
        // It leaves the command to the next.
        self.command = None;
        self.handler.prepare(self.table);
    }

    /// For a spare whose gate has opened.
    pub fn begin(&mut self) {
        self.handler.begin(self.table);
    }

    /// Ends all processes, and lets none go on before that.
    pub fn abandon(self) {
        self.processes.kill();
        while matches!(wait_for(-1, libc::__WALL), Ok(_) | Err(Errno::EINTR)) {}
        self.processes.reaped();
    }

    /// Follows the run until its last process is gone. Returns the taint that a failure would have.
    pub fn follow(mut self) -> Option<Taint> {
        self.delay = Delay::new();
        let mut may_have_stops = true;
        loop {
            let due = self.handler.catch_up();
            let patience = if may_have_stops { Some(Duration::ZERO) } else { due };
            let (notification, has_stops) = self.inbox.receive(patience);
            if let Some(notification) = notification {
                self.notified(&notification);
            }
            if has_stops || may_have_stops {
                let Some(more) = self.serve_stops() else { return self.delay.taint() };
                may_have_stops = more;
            }
        }
    }

    /// Says whether more may be waiting, or `None` once no process is left.
    fn serve_stops(&mut self) -> Option<bool> {
        for _ in 0..STOPS_IN_A_ROW {
            let (pid, status) = wait_for(-1, libc::__WALL | libc::WNOHANG).ok()?;
            if pid == 0 {
                self.release_waiters();
                return Some(false);
            }
            let mut next = Some((Tracee(Pid::from_raw(pid)), status.into_raw()));
            while let Some((tracee, status)) = next {
                match libc::WIFSTOPPED(status) {
                    true => self.stopped(tracee, status),
                    false => self.ended(tracee, status),
                }
                next = self.attachments.released.pop();
            }
        }
        Some(true)
    }

    fn ended(&mut self, tracee: Tracee, status: libc::c_int) {
        self.threads.remove(&tracee);
        self.forget(tracee);
        self.attachments.ended(tracee);
        self.processes.leave(tracee.0);
        let signal = libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status));
        if tracee.0 == self.processes.init {
            self.processes.reaped();
        } else if signal == Some(libc::SIGSYS) {
            self.taint(Taint::Denied("a system call of another architecture".to_owned()));
        } else if signal.is_some_and(dumps_core)
            && self.stage.job.call.core_limit().is_some_and(|it| it.soft > 0)
        {
            self.taint(Taint::Denied("a process that crashed its core dump".to_owned()));
        }
        let timeout = signal.filter(|_| self.command().is_some());
        let slowed = timeout.and_then(|signal| self.delay.process_ended_by(signal));
        slowed.into_iter().for_each(|taint| self.taint(taint));
    }

    fn stopped(&mut self, tracee: Tracee, status: libc::c_int) {
        let (signal, event) = (libc::WSTOPSIG(status), status >> 16);
        let interrupted = self.interrupted.remove(&tracee);
        self.answered.remove(&tracee);
        let restart = self.restarts.remove(&tracee).filter(|_| event == libc::PTRACE_EVENT_STOP);
        let restarted =
            restart.map(|it| it.finish(tracee).unwrap_or_else(|it| self.lost_track(it)));
        let retry = self.retries.remove(&tracee);
        let handled = match event {
            libc::PTRACE_EVENT_SECCOMP => {
                tracee.call().and_then(|call| self.entered(tracee, call, Lane::Ptrace))
            }
            0 if signal == libc::SIGTRAP | 0x80 && retry.is_some() => tracee.number().map(|next| {
                if retry != Some(next) {
                    self.taint(Taint::Differs("a wait that an ignored signal ended".to_owned()));
                }
            }),
            0 if signal == libc::SIGTRAP | 0x80 => match interrupted {
                Some(call) => self.entered(tracee, call, Lane::Interrupted),
                None => tracee.result().and_then(|result| self.handler.returned(tracee, result)),
            },
            0 if signal == libc::SIGSYS && self.is_trapped(tracee) => {
                tracee.set_result(Err(Errno::EPERM))
            }
            0 => {
                if signal == libc::SIGALRM {
                    self.delay.alarm_rings();
                }
                self.leave_stub(tracee, signal)
                    .and_then(|()| self.keep_signal_from_failing(tracee))
                    .unwrap_or_else(|it| self.lost_track(it));
                let retry = tracee.failed_by_signal().filter(|_| !tracee.catches(signal));
                self.retries.extend(retry.map(|number| (tracee, number)));
                let request = retry.map_or(libc::PTRACE_CONT, |_| libc::PTRACE_SYSCALL);
                return tracee.resume(request, signal);
            }
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => {
                self.has_job_control = true;
                return tracee.resume(libc::PTRACE_LISTEN, 0);
            }
            libc::PTRACE_EVENT_STOP if restarted.is_some() => Ok(()),
            // Our interruption. Unless a signal comes first, the next stop is the call's entry.
            libc::PTRACE_EVENT_STOP if let Some(call) = interrupted => {
                self.interrupted.insert(tracee, call);
                return tracee.resume(libc::PTRACE_SYSCALL, 0);
            }
            libc::PTRACE_EVENT_STOP => {
                self.born(tracee);
                Ok(())
            }
            libc::PTRACE_EVENT_EXEC => ptrace::getevent(tracee.0)
                .and_then(|former| self.executed(tracee, Tracee(Pid::from_raw(former as i32)))),
            _ => Ok(()),
        };
        if let Err(cause) = handled {
            self.lost_track(cause);
            // A call that was not decided on must not run.
            if event == libc::PTRACE_EVENT_SECCOMP
                && tracee.answer(Err(Errno::EPERM)).is_err_and(|cause| cause != Errno::ESRCH)
            {
                let _ = kill(tracee.0, Signal::SIGKILL);
            }
        }
        if self.waiters.last() == Some(&tracee) {
            return;
        }
        let awaited = self.handler.awaits(tracee);
        tracee.resume(if awaited { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT }, 0);
    }

    /// A thread that executes takes over the number of its process.
    fn executed(&mut self, tracee: Tracee, former: Tracee) -> nix::Result<()> {
        let handled = self.handler.executed(tracee, former);
        self.forget(tracee);
        self.forget(former);
        if former != tracee {
            self.threads.remove(&former);
        }
        // Only a notification can hand the process the stub's file.
        if let Some(stub) = self.stub.filter(|_| self.inbox.has_listener()) {
            stub.executed(tracee, self.stage.findings);
        }
        handled
    }

    fn release_waiters(&mut self) {
        self.waiters.drain(..).for_each(|waiter| waiter.resume(libc::PTRACE_CONT, 0));
    }

    /// Whether a SIGSYS stands for a call that we deny, which is then taint.
    fn is_trapped(&self, tracee: Tracee) -> bool {
        let entry = tracee.trapped_call().and_then(|number| self.table.get(number));
        let denied = entry.filter(|entry| entry.denied().is_some());
        denied.inspect(|it| self.taint(Taint::Denied(it.name.to_owned()))).is_some()
    }

    fn born(&mut self, tracee: Tracee) {
        self.command.get_or_insert(tracee);
        self.threads.insert(tracee);
        self.processes.join(tracee.0);
        let limit = self.stage.job.limits.processes;
        if self.threads.len() > limit {
            self.stage.findings.over_limit(format!("processes ({limit})"), self.processes);
        }
    }

    fn notified(&mut self, notification: &Notification) {
        let Notification { tracee, call, .. } = *notification;
        if self.interrupted.contains_key(&tracee) {
            return;
        }
        let reply = match self.answered.remove(&tracee) {
            Some(result) => Ok(Reply::Return(result)),
            // It was decided on at its stop too.
            None if self.handler.awaits(tracee) => Ok(Reply::Continue),
            None => self.decide(tracee, call, Lane::Notification),
        };
        let answer = reply.and_then(|reply| match reply {
            Reply::Continue | Reply::ContinueToBlock => Ok(Some(None)),
            Reply::Return(result) => Ok(Some(Some(result))),
            Reply::Hand { file, closes_on_exec } => {
                match self.inbox.hand(notification, &file, closes_on_exec) {
                    // If a signal has ended the call, it will be made again.
                    Ok(()) | Err(Errno::ENOENT | Errno::ESRCH) => Ok(None),
                    Err(Errno::EMFILE) => Ok(Some(Some(Err(Errno::EMFILE)))),
                    Err(cause) => Err(cause),
                }
            }
            Reply::Interrupt => {
                self.interrupted.insert(tracee, call);
                ptrace::interrupt(tracee.0).map(|()| None)
            }
        });
        match answer {
            Ok(None) => {}
            Ok(Some(answer)) => self.inbox.reply(notification, answer),
            Err(cause) => {
                self.lost_track(cause);
                self.inbox.reply(notification, Some(Err(Errno::EPERM)));
            }
        }
    }

    fn entered(&mut self, tracee: Tracee, call: SystemCall, lane: Lane) -> nix::Result<()> {
        match self.decide(tracee, call, lane)? {
            Reply::Return(result) if lane == Lane::Ptrace => tracee.answer(result),
            Reply::Return(result) => {
                self.answered.insert(tracee, result);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn decide(&mut self, tracee: Tracee, call: SystemCall, lane: Lane) -> nix::Result<Reply> {
        self.delay.count_call();
        let SystemCall { number, arguments } = call;
        let entry = self.table.get(number).unwrap_or(Entry::UNKNOWN);
        let (name, operation) = (entry.name, entry.decode(arguments));
        if let Some(file) = self.stub.and_then(|stub| stub.file_for(call)) {
            let file = file.try_clone().map_err(|_| Errno::EIO)?;
            return Ok(Reply::Hand { file, closes_on_exec: true });
        }
        let (command, has_job_control) = (self.command(), self.has_job_control);
        match operation {
            Operation::ThreadPointer if let Some(stub) = self.stub => {
                stub.sets_thread_pointer(tracee, self.stage.findings);
            }
            Operation::Debug(Debugging::Wait | Debugging::WaitById) => self.waiters.push(tracee),
            // Attaching waits for a thread's next stop.
            Operation::Debug(Debugging::Ptrace) => self.release_waiters(),
            _ => {}
        }
        if let Operation::Debug(debugging) = operation
            && let Some(reply) =
                self.attachments.answer(tracee, debugging, arguments, self.stage.findings)
        {
            self.stage.findings.record().asked.ptrace |= debugging == Debugging::Ptrace;
            return Ok(reply);
        }
        let stopped =
            Stopped { tracee, lane, name, number, operation, arguments, command, has_job_control };
        let reply = self.handler.decide(&stopped);
        if matches!(reply, Ok(Reply::ContinueToBlock)) {
            self.blocking.insert(tracee, call);
        }
        reply
    }

    fn command(&self) -> Option<Tracee> {
        self.command.filter(|command| self.threads.contains(command))
    }

    fn leave_stub(&mut self, tracee: Tracee, signal: libc::c_int) -> nix::Result<()> {
        if self.stub.is_none() {
            return Ok(());
        }
        // The kernel would have failed the call with EFAULT, or needed no stack for it.
        if matches!(signal, libc::SIGSEGV | libc::SIGBUS) && Stub::is_to_blame(tracee)? {
            // Or else a path that it has opened leads to another file by now.
            self.stage.findings.recheck();
            self.taint(Taint::Stub);
            return Ok(());
        }
        // It had yet to check what the call has found, so we look in its place.
        Stub::back_out(tracee)?
            .map_or(Ok(()), |made| self.decide(tracee, made, Lane::Notification).map(drop))
    }

    /// A signal ends the wait for a notification's reply, and the call would fail with EINTR where
    /// outside it never does. So it is made again after the handler.
    fn keep_signal_from_failing(&mut self, tracee: Tracee) -> nix::Result<()> {
        let restart = tracee.restart_if(|call| {
            self.table.get(call.number).is_some_and(|entry| entry.may_await_reply())
                && self.blocking.get(&tracee) != Some(&call)
        })?;
        self.restarts.extend(restart.map(|it| (tracee, it)));
        Ok(())
    }

    fn lost_track(&self, cause: Errno) {
        if cause != Errno::ESRCH {
            self.taint(Taint::Hole(format!("cannot follow a system call: {cause}")));
        }
    }

    fn taint(&self, taint: Taint) {
        self.stage.findings.taint(taint);
    }

    fn forget(&mut self, tracee: Tracee) {
        self.waiters.retain(|waiter| *waiter != tracee);
        self.interrupted.remove(&tracee);
        self.answered.remove(&tracee);
        self.blocking.remove(&tracee);
        self.restarts.remove(&tracee);
        self.retries.remove(&tracee);
        self.stub.inspect(|stub| stub.forget(tracee));
        self.handler.forget(tracee);
    }
}

fn dumps_core(signal: libc::c_int) -> bool {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGQUIT, SIGSEGV, SIGTRAP, SIGXCPU, SIGXFSZ};
    [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGQUIT, SIGSEGV, SIGTRAP, SIGXCPU, SIGXFSZ].contains(&signal)
}
