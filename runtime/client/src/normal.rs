//! Running a command normally, as if we were not there.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use toolahead_model::Status;
use toolahead_process::{self as process, TiedChild};

const PASSED_ON: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

/// Replaces this process with the command. Returns only if that cannot be started.
pub fn become_command(argv: &[OsString]) -> io::Error {
    Command::new(&argv[0]).args(&argv[1..]).exec()
}

/// Runs the command as a child, so as to learn how it ends, and passes our signals on to it.
/// Also says whether there was one.
pub(crate) fn run_as_child(argv: &[OsString]) -> io::Result<(Status, bool)> {
    // One that is ignored stays so, for the child to inherit.
    let caught = PASSED_ON.into_iter().filter(|signal| !process::is_ignored(*signal));
    let child = TiedChild::spawn(argv)?;
    // Only now, since the child would inherit blocked signals.
    let Ok(mut next_signal) = listen(caught.chain([SIGCHLD])) else {
        return Ok((child.wait()?.into(), false));
    };
    let mut was_signalled = false;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok((status.into(), was_signalled));
        }
        if let Some(signal) = next_signal().filter(|signal| *signal != Signal::SIGCHLD) {
            was_signalled = true;
            let _ = kill(child.pid(), signal);
        }
    }
}

/// Starts a thread, if one can be had, that takes none of the signals that [`run_as_child`] waits for.
pub(crate) fn in_background(work: impl FnOnce() + Send + 'static) {
    if let Ok(usual) = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK) {
        let _ = thread::Builder::new().spawn(work);
        let _ = usual.thread_set_mask();
    }
}

/// Not signal-hook, which wakes itself over a socket: Codex's sandbox denies sending on any.
#[cfg(target_os = "linux")]
fn listen(signals: impl Iterator<Item = i32>) -> io::Result<impl FnMut() -> Option<Signal>> {
    use nix::sys::signalfd::SignalFd;
    const SI_KERNEL: i32 = 0x80;
    let set: SigSet = signals.filter_map(|signal| Signal::try_from(signal).ok()).collect();
    let queue = SignalFd::new(&set)?;
    set.thread_block()?;
    Ok(move || {
        // A terminal signals the whole group, so the child has those already.
        let info = queue.read_signal().ok()?.filter(|info| info.ssi_code != SI_KERNEL)?;
        Signal::try_from(info.ssi_signo as i32).ok()
    })
}

#[cfg(not(target_os = "linux"))]
fn listen(signals: impl Iterator<Item = i32>) -> io::Result<impl FnMut() -> Option<Signal>> {
    let mut signals = signal_hook::iterator::Signals::new(signals)?;
    Ok(move || Signal::try_from(signals.forever().next()?).ok())
}
