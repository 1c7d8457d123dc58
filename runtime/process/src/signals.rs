//! This process's own signals.

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;

/// What agents and terminals end a command with, short of SIGKILL.
pub const ENDINGS: [Signal; 5] =
    [Signal::SIGALRM, Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];

/// Ends this process by `signal`, as the command that it stands for ended.
pub fn die_by(signal: i32) -> ! {
    // The command's core was its own affair; ours would only be in the way.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    // SAFETY: restoring the default action installs no code, and the set is initialised by
    // `sigemptyset` before it is read.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
        libc::raise(signal);
    }
    std::process::exit(128 + signal)
}

/// Whether whoever started this process had it ignore `signal`, as `nohup` does.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: with a null new action the call only fills in `current`, for which zeroes are valid.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}

/// Whether `signal` has come while it was blocked.
pub fn is_pending(signal: i32) -> bool {
    // SAFETY: the first call fills in the set, for which zeroes are valid, and the second reads it.
    unsafe {
        let mut pending = std::mem::zeroed();
        libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, signal) == 1
    }
}
