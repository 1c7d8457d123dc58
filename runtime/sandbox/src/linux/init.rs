//! The first process in the namespaces: it builds the view, starts the command and waits for it.

use std::convert::Infallible;
use std::fs;
use std::io::{PipeReader, PipeWriter, Read};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::unistd::{ForkResult, Pid, fork, setsid};
use serde::{Deserialize, Serialize};
use toolahead_model::{Evidence, Status, Taint, wire};

use super::confine;
use super::mounts::Mounts;
use super::namespaces::exit_now;
use super::shadow::Shadow;
use super::trace::Table;
use crate::job::{Failure, Job, Step};
use crate::process;

/// Helpers such as esbuild's and Python's resource tracker leave just after their parent does.
const LINGER: Duration = Duration::from_millis(600);

#[derive(Serialize, Deserialize)]
pub enum Message {
    Failed(Failure),
    Ended { status: Status, taints: Vec<Taint> },
}

pub struct Init<'a> {
    pub job: &'a Job,
    pub mounts: &'a Mounts,
    pub shadow: Option<&'a Shadow>,
    pub table: &'a Table,
    /// Readable once the supervisor has mapped the user and attached.
    pub go: PipeReader,
    pub tell: PipeWriter,
    /// Carries the device of each FUSE mount to the supervisor, which serves it.
    pub devices: UnixStream,
    /// Carries the listener for notices.
    pub tracer: UnixStream,
    pub stdout: PipeWriter,
    pub stderr: PipeWriter,
}

impl<'a> Init<'a> {
    pub fn run(mut self) {
        let message = self.start().map_or_else(Message::Failed, |command| self.wait_for(command));
        let _ = wire::send(&mut self.tell, &message);
    }

    fn start(&mut self) -> Result<Pid, Failure> {
        prctl::set_pdeathsig(Signal::SIGKILL).step("tie the run to its supervisor")?;
        // Our copies of the supervisor's pipes would hide its death from the daemon, and from us.
        close_all_but(
            &self.job.call.descriptors,
            &[
                self.go.as_raw_fd(),
                self.tell.as_raw_fd(),
                self.devices.as_raw_fd(),
                self.tracer.as_raw_fd(),
                self.stdout.as_raw_fd(),
                self.stderr.as_raw_fd(),
            ],
        );
        self.go.read_exact(&mut [0]).step("wait for the supervisor")?;
        // No terminal, and no process group shared with anything outside.
        setsid().step("start a session")?;
        let writable = match self.shadow {
            Some(_) => {
                prctl::set_child_subreaper(true).step("adopt the run's orphans")?;
                Vec::new()
            }
            None => self.fill_namespaces()?,
        };
        self.devices.shutdown(Shutdown::Write).step("finish the view")?;
        // SAFETY: init has one thread, and the child leaves by `exec` or `_exit`.
        match unsafe { fork() }.step("start the command")? {
            ForkResult::Parent { child } => confine::drop_capabilities(self.job).map(|()| child),
            ForkResult::Child => {
                let Err(failure) = self.execute(&writable);
                let _ = wire::send(&mut self.tell, &Message::Failed(failure));
                exit_now()
            }
        }
    }

    fn fill_namespaces(&self) -> Result<Vec<&'a Path>, Failure> {
        let writable = self.mounts.mount(&self.devices)?;
        raise_loopback().step("bring up the private loopback")?;
        pass_on_sigterm().step("handle SIGTERM")?;
        Ok(writable)
    }

    fn execute(&self, writable: &[&Path]) -> Result<Infallible, Failure> {
        let call = &self.job.call;
        let (program, arguments) =
            call.argv.split_first().ok_or("it is empty").step("read the command")?;
        // A cwd from before the mounts would lead into the live tree.
        std::env::set_current_dir(&call.cwd).step(format_args!("enter {}", call.cwd.display()))?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(&call.env);
        command.stdin(Stdio::from(fs::File::open("/dev/null").step("open /dev/null")?));
        command.stdout(self.stdout.try_clone().step("pass on stdout")?);
        command.stderr(self.stderr.try_clone().step("pass on stderr")?);
        confine::confine(self.job, writable, self.shadow, self.table, &self.tracer)?;
        Err(command.exec()).step(format_args!("execute {program}"))
    }

    fn wait_for(&self, command: Pid) -> Message {
        let status = loop {
            match process::wait_for(-1, libc::__WALL) {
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
        let mut taints = Vec::from_iter(survivor().map(Taint::Survivor));
        if self.shadow.is_some() {
            return Message::Ended { status, taints };
        }
        if let Some(Ok(left)) = fs::read_dir("/dev/shm").into_iter().flatten().find(|entry| {
            entry.as_ref().is_ok_and(|entry| !self.mounts.leads_to_root(&entry.path()))
        }) {
            taints.push(Taint::WroteOutside(left.path().display().to_string()));
        }
        if tried_the_network(self.job.host.evidence) {
            taints.push(Taint::Network("an address that was not its own".to_owned()));
        }
        Message::Ended { status, taints }
    }
}

/// The name of a process that a real run would have left running.
fn survivor() -> Option<String> {
    let started = Instant::now();
    while started.elapsed() < LINGER {
        match process::wait_for(-1, libc::__WALL | libc::WNOHANG) {
            Ok((0, _)) => sleep(Duration::from_millis(1)),
            Err(Errno::ECHILD) => return None,
            _ => {}
        }
    }
    let children = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    let mut names =
        children.split(' ').flat_map(|pid| fs::read_to_string(format!("/proc/{pid}/comm")));
    Some(names.next().unwrap_or_default().trim_end().to_owned())
}

/// The private loopback counts what nothing answered. The tracer judges connections better, but
/// does not see a datagram that is sent with `write`.
fn tried_the_network(evidence: Evidence) -> bool {
    let telling: &[&str] = match evidence {
        Evidence::Traced => &["NoPorts"],
        Evidence::WholeWorkspace => &["NoPorts", "OutNoRoutes", "AttemptFails"],
    };
    let [four, six] = ["snmp", "snmp6"]
        .map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    let lines: Vec<&str> = four.lines().collect();
    let named = lines.chunks_exact(2).flat_map(|pair| pair[0].split(' ').zip(pair[1].split(' ')));
    let mut named =
        named.chain(six.lines().filter_map(|line| line.split_once(char::is_whitespace)));
    lines.is_empty()
        || named.any(|(name, count)| {
            telling.iter().any(|end| name.ends_with(end)) && count.trim() != "0"
        })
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

fn raise_loopback() -> nix::Result<()> {
    let control = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    // SAFETY: zeroes are a valid `ifreq`, and the kernel reads only its name and flags.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
        Errno::result(libc::ioctl(control.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)).map(drop)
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
