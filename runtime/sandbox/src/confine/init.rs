//! The first process in the namespaces: it builds the view, starts the command and waits for it.

use std::cell::LazyCell;
use std::convert::Infallible;
use std::fs;
use std::io::{PipeReader, PipeWriter, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::{ForkResult, Pid, fork, setsid};
use serde::{Deserialize, Serialize};
use toolahead_model::{Status, Taint, ViewKind, wire};
use toolahead_process::wait_for;
use toolahead_profiles::{CommandLine, Helper, Role};

use super::command;
use super::entrance::Entrance;
use crate::chain::Earlier;
use crate::job::{Failure, Job, Step};
use crate::processes::exit_now;
use crate::surroundings::empty_stdin;
use crate::trace::Table;

/// Helpers such as esbuild's and Python's resource tracker leave just after their parent does.
const LINGER: Duration = Duration::from_millis(600);

#[derive(Serialize, Deserialize)]
pub enum Message {
    Failed(Failure),
    Ended { status: Status, taints: Vec<Taint> },
}

pub struct Init<'a> {
    pub job: &'a Job,
    pub entrance: &'a dyn Entrance,
    pub table: &'a Table,
    pub has_stub: bool,
    /// The command is to wait for a second byte from `go`.
    pub is_held: bool,
    /// Readable once the supervisor has mapped the user and attached.
    pub go: PipeReader,
    pub tell: PipeWriter,
    /// Carries the device of each FUSE mount to the supervisor, which serves it.
    pub devices: UnixStream,
    /// Carries the listener for notifications.
    pub tracer: UnixStream,
    /// The command's stdout and stderr. `None` for `/dev/null`.
    pub outputs: [Option<OwnedFd>; 2],
}

impl Init<'_> {
    pub fn run(mut self) {
        let message = self.start().map_or_else(Message::Failed, |command| self.wait_for(command));
        let _ = wire::send(&mut self.tell, &message);
    }

    fn start(&mut self) -> Result<Pid, Failure> {
        prctl::set_pdeathsig(Signal::SIGKILL).step("tie the run to its supervisor")?;
        // Our copies of the supervisor's pipes would hide its death from the daemon, and from us.
        let own = [self.go.as_fd(), self.tell.as_fd(), self.devices.as_fd(), self.tracer.as_fd()];
        let own = own.into_iter().chain(self.outputs.iter().flatten().map(AsFd::as_fd));
        close_all_but(&self.job.call.descriptors, &Vec::from_iter(own.map(|it| it.as_raw_fd())));
        self.go.read_exact(&mut [0]).step("wait for the supervisor")?;
        // No terminal, and no process group shared with anything outside.
        setsid().step("start a session")?;
        match self.job.host.view {
            ViewKind::Shadow | ViewKind::Clone => {
                prctl::set_child_subreaper(true).step("adopt the run's orphans")?
            }
            ViewKind::Overlay | ViewKind::Fuse => pass_on_sigterm().step("handle SIGTERM")?,
        }
        let earlier = self.job.after.as_deref().map(Earlier::open).transpose();
        let earlier = earlier.step("open the result of the step before")?;
        let writable = self.entrance.build(&self.devices)?;
        self.devices.shutdown(Shutdown::Write).step("finish the view")?;
        let (mut successor, succession) = std::io::pipe().step("make a pipe")?;
        // SAFETY: init has one thread, and the child leaves by `exec` or `_exit`.
        match unsafe { fork() }.step("start the command")? {
            ForkResult::Parent { child } => {
                // Its folder leads past the view, and our capabilities keep the run from it until then.
                drop((earlier, succession));
                command::drop_capabilities(self.job)?;
                let successor = self.is_held.then(|| wire::receive(&mut successor).ok());
                Ok(successor.flatten().map_or(child, Pid::from_raw))
            }
            ForkResult::Child => {
                let Err(failure) = self.execute(&writable, earlier, succession);
                let _ = wire::send(&mut self.tell, &Message::Failed(failure));
                exit_now()
            }
        }
    }

    fn execute(
        &self,
        writable: &[PathBuf],
        earlier: Option<Earlier>,
        succession: PipeWriter,
    ) -> Result<Infallible, Failure> {
        let call = &self.job.call;
        let (program, arguments) =
            call.argv.split_first().ok_or("it is empty").step("read the command")?;
        // A cwd from before the mounts would lead into the live tree.
        std::env::set_current_dir(&call.cwd).step(format_args!("enter {}", call.cwd.display()))?;
        let mut child = Command::new(program);
        child.args(arguments);
        command::take_on_variables(call).step("take on the caller's variables")?;
        child.stdin(empty_stdin(call).step("open its stdin")?);
        let [stdout, stderr] = self.outputs.each_ref().map(|end| match end {
            Some(end) => end.try_clone(),
            None => fs::File::options().write(true).open("/dev/null").map(OwnedFd::from),
        });
        child.stdout(stdout.step("pass on stdout")?).stderr(stderr.step("pass on stderr")?);
        command::confine(
            self.job,
            self.entrance,
            writable,
            self.table,
            self.has_stub,
            &self.tracer,
        )?;
        if self.is_held {
            (&self.go).read_exact(&mut [0]).step("wait until the run is wanted")?;
            leave_to_a_sibling(succession).step("start the command")?;
        }
        earlier.iter().try_for_each(Earlier::copy_into_view)?;
        Err(child.exec()).step(format_args!("execute {program}"))
    }

    fn wait_for(&self, command: Pid) -> Message {
        let status = loop {
            match wait_for(-1, libc::__WALL) {
                Ok((pid, status)) if pid == command.as_raw() => break status.into(),
                Ok(_) | Err(Errno::EINTR) => {}
                Err(cause) => {
                    return Message::Failed(Failure {
                        step: "wait for the command".to_owned(),
                        cause: cause.to_string(),
                    });
                }
            }
        };
        let taints =
            survivor(self.job).map(Taint::Survivor).into_iter().chain(self.entrance.leftovers());
        Message::Ended { status, taints: taints.collect() }
    }
}

/// Goes on in a new child of init, whose number it tells. A program can see how old its process is.
fn leave_to_a_sibling(mut tell: PipeWriter) -> nix::Result<()> {
    let flags = libc::c_long::from(libc::CLONE_PARENT | libc::SIGCHLD);
    // SAFETY: with no new stack this is a fork, and there is one thread.
    match Errno::result(unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) })? {
        0 => Ok(()),
        sibling => {
            let _ = wire::send(&mut tell, &(sibling as i32));
            exit_now()
        }
    }
}

/// The name of a process that a real run would have left running, other than a helper daemon.
fn survivor(job: &Job) -> Option<String> {
    let (started, helpers) = (Instant::now(), LazyCell::new(|| helpers_of(job)));
    let is_helper = |pid: &&str| {
        let command =
            CommandLine::new(&fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default());
        helpers.iter().any(|helper| helper.role_of(&command) == Role::Daemon)
    };
    loop {
        match wait_for(-1, libc::__WALL | libc::WNOHANG) {
            Err(Errno::ECHILD) => return None,
            Ok((0, _)) => {}
            _ if started.elapsed() < LINGER => continue,
            _ => {}
        }
        let children = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
        let other = children.split_whitespace().find(|pid| !is_helper(pid));
        if other.is_none() && !children.is_empty() {
            return None;
        } else if started.elapsed() >= LINGER {
            let name = other.and_then(|pid| fs::read_to_string(format!("/proc/{pid}/comm")).ok());
            return Some(name.unwrap_or_default().trim_end().to_owned());
        }
        sleep(Duration::from_millis(1));
    }
}

fn helpers_of(job: &Job) -> Vec<Helper> {
    [Helper::built_in(), job.paths.helpers.clone()].concat()
}

fn close_all_but(inherited: &[i32], own: &[i32]) {
    let mut first = 0;
    let mut kept: Vec<u32> =
        inherited.iter().chain(own).map(|number| *number as u32).chain([2, u32::MAX]).collect();
    kept.sort_unstable();
    for number in kept {
        if first < number {
            // SAFETY: the owners of these descriptors live in frames of the supervisor, to which
            // this process never returns.
            unsafe { libc::syscall(libc::SYS_close_range, first, number - 1, 0) };
        }
        first = number.saturating_add(1);
    }
    // The standard numbers stay taken, or what is opened next would be given to the command.
    for _ in 0..2 {
        std::mem::forget(fs::File::open("/dev/null"));
    }
}

fn pass_on_sigterm() -> nix::Result<()> {
    extern "C" fn handler(signal: libc::c_int) {
        // SAFETY: both calls are safe in a handler, and from process 1 `kill` reaches this namespace alone.
        unsafe {
            if libc::getpid() == 1 {
                libc::kill(-1, signal);
            }
        }
    }
    let action = SigAction::new(SigHandler::Handler(handler), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler calls only `kill`.
    unsafe { sigaction(Signal::SIGTERM, &action) }.map(drop)
}
