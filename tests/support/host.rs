//! The kinds of host on which one test body runs.

use std::ffi::OsString;
use std::{panic, thread};

use nix::unistd::geteuid;

/// Who runs the daemon and the commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    /// Whoever runs the tests: root in CI.
    Current,
    /// Not root. The same as `Current` unless root runs the tests.
    Ordinary,
}

#[derive(Clone, Debug)]
pub struct Host {
    /// The value of `--isolation`.
    pub isolation: &'static str,
    /// The value of `--view`, or `None` to let the daemon choose.
    pub view: Option<&'static str>,
    pub user: User,
    /// A command that is put before `toolahead serve`, and must exec it.
    pub wrapper: Vec<OsString>,
    /// Variables for the daemon alone.
    pub daemon_env: Vec<(&'static str, String)>,
    /// Whether a run has a loopback of its own, so that a test may call its own server.
    pub private_network: bool,
    /// Whether ptrace is forbidden to all that `play` starts, so that runs work in a fenced clone.
    pub is_fenced: bool,
    /// Whether long tests play all their rounds here, rather than a few.
    pub thorough: bool,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            isolation: "strict",
            view: None,
            user: User::Current,
            wrapper: Vec::new(),
            daemon_env: Vec::new(),
            private_network: true,
            is_fenced: false,
            thorough: false,
        }
    }
}

impl Host {
    /// The same host, with one more variable for the daemon.
    pub fn with(&self, name: &'static str, value: impl ToString) -> Self {
        let mut host = self.clone();
        host.daemon_env.push((name, value.to_string()));
        host
    }

    /// The id to switch to. It is not 65534, which is what an unmapped owner looks like.
    pub fn switches_to(&self) -> Option<u32> {
        (self.user == User::Ordinary && geteuid().is_root()).then_some(54321)
    }

    /// Whether its commands run as root.
    pub fn is_root(&self) -> bool {
        geteuid().is_root() && self.switches_to().is_none()
    }

    /// Runs `body` in a thread of its own, which takes the mounts that it makes with it.
    pub fn play(self, body: fn(&Host)) {
        let name = thread::current().name().unwrap_or_default().to_owned();
        let play = move || {
            #[cfg(target_os = "linux")]
            self.is_fenced.then(forbid_ptrace);
            body(&self)
        };
        let thread = thread::Builder::new().name(name).spawn(play).unwrap();
        thread.join().unwrap_or_else(|failure| panic::resume_unwind(failure));
    }
}

/// For this thread and its children, as systemd's `SystemCallFilter=~@debug` does for a session.
#[cfg(target_os = "linux")]
fn forbid_ptrace() {
    use nix::libc::{EPERM, SYS_process_vm_readv, SYS_process_vm_writev, SYS_ptrace};
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    let calls =
        [SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev].map(|it| (it, Vec::new()));
    let (refusal, machine) =
        (SeccompAction::Errno(EPERM as u32), std::env::consts::ARCH.try_into());
    let filter = SeccompFilter::new(calls.into(), SeccompAction::Allow, refusal, machine.unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

/// Makes a test `HOST::CASE` of each `fn CASE(&Host)`, where `HOST` is a function in `crate::hosts`.
macro_rules! on_host {
    ($host:ident: $($case:ident),+ $(,)?) => {
        mod $host {
            $(
                #[test]
                fn $case() {
                    $crate::hosts::$host().play(super::$case);
                }
            )+
        }
    };
}
