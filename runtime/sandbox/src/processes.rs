//! The processes of a run with their namespaces, and the only place where the supervisor is cloned.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getegid, geteuid};

use toolahead_model::ViewKind;

use crate::findings::Family;
use crate::job::{Failure, Step};

const NAMESPACES: libc::c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC;

/// New user, mount, pid, net and ipc namespaces. When their first process dies, all others do.
///
/// Where the host allows none, the tracer reports each process instead, and they are ended one by one.
pub struct Processes {
    pub init: Pid,
    /// Cleared when init is reaped, since its number may then go to a stranger.
    living: Mutex<bool>,
    /// Without namespaces, the processes below init. None has been reaped, so no number is a stranger's.
    processes: Option<Mutex<HashSet<Pid>>>,
}

impl Processes {
    /// Runs `init` as the first process of the namespaces. This process must have no other thread.
    pub fn create(view: ViewKind, init: impl FnOnce()) -> Result<Self, Failure> {
        let shared = view == ViewKind::Shadow;
        if shared {
            // The first process of a container may never reap what init leaves behind.
            prctl::set_child_subreaper(true).step("adopt the run's orphans")?;
        }
        let flags = libc::c_long::from(if shared { 0 } else { NAMESPACES } | libc::SIGCHLD);
        // SAFETY: with no new stack this is a fork. There is one thread, so no lock is held in the
        // child, and the child leaves by `_exit` without ever returning into the parent's frames.
        let cloned = unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) };
        if Errno::result(cloned).step("create the namespaces")? == 0 {
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(init));
            exit_now();
        }
        let all = Self {
            init: Pid::from_raw(cloned as i32),
            living: Mutex::new(true),
            processes: shared.then(Mutex::default),
        };
        // Only root can keep every owner.
        if !(shared || (geteuid().is_root() && all.map_everyone().is_ok())) {
            all.map_user().step("map the user into the namespace")?;
        }
        Ok(all)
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
        self.signal(Signal::SIGKILL);
    }

    /// A new thread or process has stopped for the tracer.
    pub fn join(&self, thread: Pid) {
        let Some(mut processes) = self.listed() else { return };
        // SAFETY: the call takes no pointer, and signal 0 only asks whether the thread leads a process.
        if unsafe { libc::syscall(libc::SYS_tgkill, thread.as_raw(), thread.as_raw(), 0) } == 0 {
            processes.insert(thread);
        }
        drop(processes);
        if !self.living.lock().is_ok_and(|living| *living) {
            let _ = kill(thread, Signal::SIGKILL);
        }
    }

    pub fn leave(&self, thread: Pid) {
        self.listed().map(|mut processes| processes.remove(&thread));
    }

    pub fn pids(&self) -> Vec<Pid> {
        self.listed().map_or(Vec::new(), |processes| processes.iter().copied().collect())
    }

    fn listed(&self) -> Option<MutexGuard<'_, HashSet<Pid>>> {
        self.processes.as_ref()?.lock().ok()
    }

    fn signal(&self, signal: Signal) {
        if let Some(processes) = self.listed() {
            // Oldest first, or a script could take the death of its child for an answer.
            for process in processes.iter().collect::<std::collections::BTreeSet<_>>() {
                let _ = kill(*process, signal);
            }
            // Init stays to say how the command ended.
            if signal != Signal::SIGKILL {
                return;
            }
        }
        if let Ok(living) = self.living.lock()
            && *living
        {
            let _ = kill(self.init, signal);
        }
    }
}

impl Family for Processes {
    /// Init passes it on.
    fn terminate(&self) {
        self.signal(Signal::SIGTERM);
    }

    fn kill(&self) {
        self.signal(Signal::SIGKILL);
    }

    fn shared_memory(&self) -> u64 {
        let private =
            self.processes.is_none() && fs::read_link(self.file("root/proc/self")).is_err();
        let room =
            private.then(|| nix::sys::statvfs::statvfs(&self.file("root/dev/shm")).ok()).flatten();
        room.map_or(0, |room| (room.blocks() - room.blocks_free()) * room.fragment_size())
    }

    fn members(&self) -> Vec<PathBuf> {
        if self.processes.is_some() {
            return self.pids().iter().map(|pid| format!("/proc/{pid}").into()).collect();
        }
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

impl Drop for Processes {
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
