//! The process between the daemon and a service.
//!
//! A daemon that is killed cannot clean up, but the kernel closes its end of the keeper's stdin.
//! The keeper then ends the service and all that it started. On Linux the keeper adopts orphans,
//! so none escapes by leaving its session.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::Pid;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::log::Log;
use crate::processes::descendants;

/// The time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(3);
/// `pkill -9 toolahead` takes the keeper too. This shell then still ends the service's group.
const GUARD: &str = "trap '' HUP INT TERM; read -r line; kill -s KILL 0";

/// The daemon's handle on a keeper. Dropping it ends the service, and waits for that.
pub struct Keeper {
    child: Child,
    /// The service's own process.
    pub pid: u32,
}

impl Keeper {
    /// Has `binary` keep `command`. With no `log` it is a probe: its output is dropped, and
    /// nothing that it starts outlives it.
    pub fn start(binary: &Path, command: &str, cwd: &Path, log: Option<&Path>) -> io::Result<Self> {
        let mut keeper = Command::new(binary);
        keeper.arg("keep");
        if let Some(log) = log {
            keeper.arg("--log").arg(log);
        }
        // In a group of its own, it survives a signal to the daemon's.
        keeper.args(["--", command]).current_dir(cwd).env("PWD", cwd).process_group(0);
        let mut child = keeper.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let first_line =
            child.stdout.take().and_then(|output| BufReader::new(output).lines().next());
        let mut keeper = Self { child, pid: 0 };
        let pid = first_line.transpose()?.and_then(|line| line.parse().ok());
        keeper.pid = pid.ok_or_else(|| io::Error::other("its keeper ended at once"))?;
        Ok(keeper)
    }

    /// The command's exit code, once it has ended.
    pub fn exit_code(&mut self) -> Option<i32> {
        let status = self.child.try_wait().transpose()?;
        Some(status.map_or(1, |status| toolahead_model::Status::from(status).code()))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // This closes its stdin first.
        _ = self.child.wait();
    }
}

enum News {
    Stop,
    Ended(Pid, i32),
}

/// The keeper's whole life. Prints the command's pid, and returns its exit code.
pub fn keep(command: &str, log: Option<&Path>) -> io::Result<u8> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let (output, input) = io::pipe()?;
    let service =
        shell(command, 0).stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input).spawn()?;
    let leader = Pid::from_raw(service.id() as i32);
    let guard = shell(GUARD, leader.as_raw())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .ok();
    let guard_pid = guard.as_ref().map(|guard| Pid::from_raw(guard.id() as i32));
    let living = || {
        descendants(leader).into_iter().filter(|pid| Some(*pid) != guard_pid).collect::<Vec<_>>()
    };
    // If the daemon is gone already, stdin says so next.
    _ = writeln!(io::stdout(), "{leader}");

    let (sender, news) = mpsc::channel();
    stop_after(&sender, || _ = io::copy(&mut io::stdin(), &mut io::sink()));
    stop_after(&sender, move || _ = signals.forever().next());
    thread::spawn(move || reap(&sender));
    let (copied, copying) = mpsc::channel::<()>();
    let sink = log.map(Log::new);
    thread::spawn(move || {
        copy(output, sink);
        drop(copied);
    });

    let code = watch(&news, leader, || log.is_some() && !living().is_empty());
    end(living);
    // Closing its stdin sets the guard off, against a group in which it is now alone.
    drop(guard);
    _ = copying.recv_timeout(Duration::from_secs(1));
    Ok(u8::try_from(code).unwrap_or(1))
}

fn shell(script: &str, group: i32) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script]).process_group(group);
    shell
}

fn stop_after(sender: &Sender<News>, block: impl FnOnce() + Send + 'static) {
    let sender = sender.clone();
    thread::spawn(move || {
        block();
        sender.send(News::Stop)
    });
}

fn reap(sender: &Sender<News>) {
    loop {
        match wait() {
            Ok(WaitStatus::Exited(pid, code)) => _ = sender.send(News::Ended(pid, code)),
            Ok(WaitStatus::Signaled(pid, signal, _)) => {
                _ = sender.send(News::Ended(pid, 128 + signal as i32))
            }
            Ok(_) | Err(Errno::EINTR) => {}
            Err(_) => return,
        }
    }
}

/// Returns when the service is over or unwanted. One that puts itself in the background and exits
/// with 0 is not over while it `lives_on`.
fn watch(news: &Receiver<News>, leader: Pid, lives_on: impl Fn() -> bool) -> i32 {
    let code = news.iter().find_map(|news| match news {
        News::Stop => Some(128 + SIGTERM),
        News::Ended(pid, code) => (pid == leader).then_some(code),
    });
    while code == Some(0) && lives_on() {
        let next_look = Instant::now() + Duration::from_secs(1);
        let receive = || news.recv_timeout(next_look.checked_duration_since(Instant::now())?).ok();
        if std::iter::from_fn(receive).any(|news| matches!(news, News::Stop)) {
            break;
        }
    }
    code.unwrap_or(1)
}

fn end(living: impl Fn() -> Vec<Pid>) {
    let start = Instant::now();
    let mut warned = Vec::new();
    // A process in an uninterruptible wait must not hold the daemon's exit for ever.
    while start.elapsed() < GRACE * 3 {
        let pids = living();
        if pids.is_empty() {
            return;
        }
        for pid in pids {
            if start.elapsed() >= GRACE {
                _ = kill(pid, Signal::SIGKILL);
            } else if !warned.contains(&pid) {
                _ = kill(pid, Signal::SIGTERM);
                warned.push(pid);
            }
        }
        thread::sleep(Duration::from_millis(20));
    }
}

/// Reads to the end even if the log cannot be written, so that the service never blocks on it.
fn copy(mut output: impl Read, mut log: Option<Log>) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match output.read(&mut buffer) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return,
            Ok(length) => _ = log.as_mut().map(|log| log.append(&buffer[..length])),
        }
    }
}
