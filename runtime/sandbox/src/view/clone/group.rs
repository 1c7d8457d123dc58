//! Starting a run in a session of its own, and following it to its end, with no tracer.

use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{ForkResult, Pid, fork, setsid};
use toolahead_model::{Call, Sockets, Status, Taint, wire};
use toolahead_process::wait_for;

use super::back_end::Listener;
use crate::findings::Family;
use crate::job::{Failure, Step};
use crate::output::Outputs;
use crate::stage::{Executed, Stage};
use crate::surroundings::empty_stdin;
use crate::watchdog::Watchdog;

/// Helpers such as esbuild's leave just after their parent does.
const LINGER: Duration = Duration::from_millis(600);

/// How the processes of a run are found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kin {
    /// macOS has no subreaper, so a process that leaves the group is not found.
    #[cfg_attr(all(target_os = "linux", not(test)), allow(dead_code))]
    ProcessGroup,
    /// This process is a subreaper, and has no other children.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    Descendants,
}

pub struct Start<'a> {
    pub stage: &'a Stage<'a>,
    pub call: &'a Call,
    /// What is put before the command.
    pub wrapper: Vec<OsString>,
    pub kin: Kin,
    pub listener: &'a dyn Listener,
}

impl Start<'_> {
    /// `confine` is the child's last step, and `attend` runs beside it. This process has one thread.
    pub fn run(
        self,
        confine: impl FnOnce() -> Result<(), Failure>,
        attend: impl FnOnce(Pid) + Send,
    ) -> Result<Option<Executed>, Failure> {
        let Stage { job, findings, orders, .. } = *self.stage;
        // Without a tracer, nothing would show that it rewrites a file.
        let Outputs { sources, ends } = Outputs::new(self.call.streams, Default::default())?;
        let mut words = self.wrapper.iter().cloned().chain(self.call.argv.iter().map(Into::into));
        let mut command = Command::new(words.next().ok_or("it is empty").step("read the command")?);
        let stdin = empty_stdin(self.call).step("open its stdin")?;
        let [stdout, stderr] = ends.map(|end| end.map_or_else(Stdio::null, Stdio::from));
        command.args(words).stdin(stdin).stdout(stdout).stderr(stderr);
        let (mut failures, mut tell) = io::pipe().step("make a pipe")?;
        // SAFETY: there is one thread, and the child leaves by `exec` or `_exit`.
        let leader = match unsafe { fork() }.step("start the command")? {
            ForkResult::Parent { child } => child,
            ForkResult::Child => {
                let Err(failure) = execute(command, self.call, confine);
                let _ = wire::send(&mut tell, &failure);
                // SAFETY: `_exit` touches no state of the process.
                unsafe { libc::_exit(1) }
            }
        };
        drop((command, tell, confine));
        let group = Group { leader, kin: self.kin };
        let (alive, living) = io::pipe().inspect_err(|_| group.kill()).step("make a pipe")?;
        let (limits, folder) = (job.limits, self.stage.run_folder());
        let watchdog =
            Watchdog { limits, folder, findings, family: &group, orders, sources, alive };
        let (status, lingered, watched) = thread::scope(|scope| {
            let watching = scope.spawn(|| watchdog.run());
            scope.spawn(move || attend(leader));
            let (status, lingered) = (group.wait(), group.end());
            drop(living);
            let watched = watching.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            (status, lingered, watched)
        });
        let (status, watched) =
            (status.step("wait for the command")?, watched.step("capture the output")?);
        if lingered {
            self.listener.denied(Taint::Survivor("one that the command started".to_owned()));
        }
        match wire::receive(&mut failures) {
            _ if findings.verdicts().cut_short => Ok(None),
            Ok(failure) => Err(failure),
            Err(_) => {
                Ok(Some(Executed { status, watched, sockets: Sockets::default(), slowed: None }))
            }
        }
    }
}

fn execute(
    mut command: Command,
    call: &Call,
    confine: impl FnOnce() -> Result<(), Failure>,
) -> Result<Infallible, Failure> {
    setsid().step("start a session")?;
    std::env::set_current_dir(&call.cwd).step("enter the clone")?;
    take_on_variables(call).step("take on the caller's variables")?;
    confine()?;
    Err(command.exec()).step(format_args!("execute {}", command.get_program().display()))
}

/// Makes them this process's own, since `Command` would sort them.
fn take_on_variables(call: &Call) -> io::Result<()> {
    for (name, _) in std::env::vars_os() {
        let name = CString::new(name.into_vec())?;
        // SAFETY: this process has one thread, and the call only reads the name.
        unsafe { libc::unsetenv(name.as_ptr()) };
    }
    let order = call.surroundings.variable_order.iter();
    for (name, value) in order.filter_map(|name| call.env.get_key_value(name)).chain(&call.env) {
        let (name, value) = (CString::new(name.as_str())?, CString::new(value.as_str())?);
        // SAFETY: the same, and the call copies both strings.
        Errno::result(unsafe { libc::setenv(name.as_ptr(), value.as_ptr(), 0) })?;
    }
    Ok(())
}

struct Group {
    leader: Pid,
    kin: Kin,
}

impl Group {
    fn wait(&self) -> nix::Result<Status> {
        let awaited = if self.kin == Kin::Descendants { -1 } else { self.leader.as_raw() };
        loop {
            match wait_for(awaited, 0) {
                Ok((pid, status)) if pid == self.leader.as_raw() => return Ok(status.into()),
                Ok(_) | Err(Errno::EINTR) => {}
                Err(cause) => return Err(cause),
            }
        }
    }

    /// Kills what is still there a moment after the leader, and says whether there was any.
    fn end(&self) -> bool {
        let started = Instant::now();
        let mut lingered = false;
        while self.has_members() && !(lingered && self.kin == Kin::ProcessGroup) {
            lingered = started.elapsed() > LINGER;
            if lingered {
                self.kill();
            }
            sleep(Duration::from_millis(1));
        }
        lingered
    }

    fn has_members(&self) -> bool {
        match self.kin {
            Kin::ProcessGroup => killpg(self.leader, None).is_ok(),
            Kin::Descendants => loop {
                match wait_for(-1, libc::WNOHANG) {
                    Ok((0, _)) => break true,
                    Ok(_) => {}
                    Err(cause) => break cause != Errno::ECHILD,
                }
            },
        }
    }

    /// Parents come first.
    fn descendants(&self) -> Vec<Pid> {
        let mut found = vec![Pid::this()];
        let mut next = 0;
        while let Some(parent) = found.get(next).filter(|_| self.kin == Kin::Descendants) {
            for thread in
                std::fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten()
            {
                let children =
                    std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
                found.extend(children.split(' ').flat_map(str::parse).map(Pid::from_raw));
            }
            next += 1;
        }
        found.split_off(1)
    }

    fn signal(&self, signal: Signal) {
        let descendants = self.descendants();
        if descendants.is_empty() {
            let _ = killpg(self.leader, signal);
        }
        for process in descendants {
            let _ = kill(process, signal);
        }
    }
}

impl Family for Group {
    fn terminate(&self) {
        self.signal(Signal::SIGTERM);
    }

    fn kill(&self) {
        self.signal(Signal::SIGKILL);
    }

    fn members(&self) -> Vec<PathBuf> {
        self.descendants().iter().map(|pid| format!("/proc/{pid}").into()).collect()
    }
}
