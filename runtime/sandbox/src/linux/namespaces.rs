//! The namespaces of a run, and the only place where the supervisor is cloned.

use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getegid, geteuid};

use crate::findings::Family;
use crate::job::{Failure, Step};

const NAMESPACES: libc::c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC;

/// New user, mount, pid, net and ipc namespaces. When their first process dies, all others do.
pub struct Cell {
    pub init: Pid,
    /// Cleared when init is reaped, since its number may then go to a stranger.
    living: Mutex<bool>,
    maps_everyone: bool,
}

impl Cell {
    /// Runs `init` as the first process of the namespaces. This process must have no other thread.
    pub fn create(init: impl FnOnce()) -> Result<Self, Failure> {
        let flags = libc::c_long::from(NAMESPACES | libc::SIGCHLD);
        // SAFETY: with no new stack this is a fork. There is one thread, so no lock is held in the
        // child, and the child leaves by `_exit` without ever returning into the parent's frames.
        let cloned = unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) };
        if Errno::result(cloned).step("create the namespaces")? == 0 {
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(init));
            exit_now();
        }
        let mut cell = Self {
            init: Pid::from_raw(cloned as i32),
            living: Mutex::new(true),
            maps_everyone: false,
        };
        cell.maps_everyone = geteuid().is_root() && cell.map_everyone().is_ok();
        if !cell.maps_everyone {
            cell.map_user().step("map the user into the namespace")?;
        }
        Ok(cell)
    }

    /// Whether files show their real owners, which only root can arrange.
    pub fn maps_everyone(&self) -> bool {
        self.maps_everyone
    }

    fn map_everyone(&self) -> std::io::Result<()> {
        for map in ["gid_map", "uid_map"] {
            let own = fs::read_to_string(format!("/proc/self/{map}"))?;
            let ranges = own.lines().filter_map(|line| {
                match line.split_whitespace().collect::<Vec<_>>()[..] {
                    [first, _, count] => Some(format!("{first} {first} {count}\n")),
                    _ => None,
                }
            });
            fs::write(self.file(map), ranges.collect::<String>())?;
        }
        Ok(())
    }

    fn map_user(&self) -> std::io::Result<()> {
        let (user, group) = (geteuid(), getegid());
        fs::write(self.file("setgroups"), "deny")?;
        fs::write(self.file("gid_map"), format!("{group} {group} 1"))?;
        fs::write(self.file("uid_map"), format!("{user} {user} 1"))
    }

    /// A file of init's in `/proc`; `root` leads into the view.
    pub fn file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.init).into()
    }

    pub fn wait(&self) {
        while waitpid(self.init, None) == Err(Errno::EINTR) {}
        self.reaped();
    }

    pub fn reaped(&self) {
        if let Ok(mut living) = self.living.lock() {
            *living = false;
        }
    }

    fn signal(&self, signal: Signal) {
        if let Ok(living) = self.living.lock()
            && *living
        {
            let _ = kill(self.init, signal);
        }
    }
}

impl Family for Cell {
    /// Init passes it on.
    fn terminate(&self) {
        self.signal(Signal::SIGTERM);
    }

    fn kill(&self) {
        self.signal(Signal::SIGKILL);
    }

    fn members(&self) -> Vec<PathBuf> {
        let proc = self.file("root/proc");
        // Until init has mounted its own, this is the host's, in which we can see ourselves.
        if fs::read_link(proc.join("self")).is_ok() {
            return Vec::new();
        }
        let entries = fs::read_dir(proc).into_iter().flatten().flatten();
        let numbered =
            entries.filter(|entry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit());
        numbered.map(|entry| entry.path()).collect()
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        if self.living.get_mut().is_ok_and(|living| *living) {
            self.kill();
            self.wait();
        }
    }
}

/// Leaves a forked process without running the destructors and exit handlers of its parent.
pub fn exit_now() -> ! {
    // SAFETY: `_exit` touches no state of the process.
    unsafe { libc::_exit(1) }
}
