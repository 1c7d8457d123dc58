//! A point at which a command waits for the test, in the sandbox or not.

use std::fs;
use std::sync::atomic::{AtomicU32, Ordering};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::wait_for;

/// A run ahead can neither write a live file nor see one change, but its processes show in `/proc`.
/// So a gate is a `sleep` of a length that nothing else uses, and opening it ends that process.
pub struct Gate {
    seconds: String,
}

impl Gate {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let serial = NEXT.fetch_add(1, Ordering::Relaxed);
        Self { seconds: format!("300.{:08}{serial:06}", std::process::id()) }
    }

    /// The command that waits. It fails when the gate is opened.
    pub fn command(&self) -> String {
        format!("sleep {}", self.seconds)
    }

    pub fn waiting(&self) -> Vec<Pid> {
        let wanted = format!("sleep\0{}\0", self.seconds).into_bytes();
        let is_ours =
            |pid: &Pid| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it == wanted);
        all_processes().filter(is_ours).collect()
    }

    pub fn is_reached(&self) -> bool {
        !self.waiting().is_empty()
    }

    #[track_caller]
    pub fn wait_reached(&self) {
        wait_for("a command to reach the gate", || self.is_reached());
    }

    /// Lets go whoever waits now. Shells do not report a death by SIGPIPE.
    pub fn open(&self) {
        for pid in self.waiting() {
            let _ = kill(pid, Signal::SIGPIPE);
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        for pid in self.waiting() {
            let _ = kill(pid, Signal::SIGKILL);
        }
    }
}

fn all_processes() -> impl Iterator<Item = Pid> {
    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.parse().ok()).map(Pid::from_raw)
}

/// The first number of a field of `/proc/PID/status`, such as `PPid` or `VmRSS`.
pub fn process_field(pid: Pid, name: &str) -> Option<i64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

pub fn parent_of(pid: Pid) -> Option<Pid> {
    process_field(pid, "PPid").filter(|&id| id > 0).map(|id| Pid::from_raw(id as i32))
}

/// The living processes below `root`.
pub fn descendants(root: Pid) -> Vec<Pid> {
    let is_below = |&pid: &Pid| {
        std::iter::successors(parent_of(pid), |&it| parent_of(it)).any(|it| it == root)
    };
    all_processes().filter(is_below).filter(|&pid| is_alive(pid)).collect()
}

/// Whether it exists and is no zombie.
pub fn is_alive(pid: Pid) -> bool {
    process_field(pid, "VmSize").is_some()
}
