//! Running a command normally, as if we were not there.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use toolahead_model::Status;
use toolahead_sandbox::process;

const PASSED_ON: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

/// Replaces this process with the command. Returns only if that cannot be started.
pub fn become_command(command: &mut Command) -> io::Error {
    command.exec()
}

/// Runs the command as a child, so as to learn how it ends, and passes our signals on to it.
pub fn run_as_child(command: &mut Command) -> io::Result<Status> {
    // One that is ignored stays so, for the child to inherit.
    let caught = PASSED_ON.into_iter().filter(|signal| !process::is_ignored(*signal));
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(caught.chain([SIGCHLD]))?;
    process::tie_to_parent(command);
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status.into());
        }
        // A terminal signals the whole group, so the child has those already.
        for info in signals
            .wait()
            .filter(|info| info.si_signo != SIGCHLD && !is_from_terminal(info.si_code))
        {
            let _ = kill(Pid::from_raw(child.id() as i32), Signal::try_from(info.si_signo).ok());
        }
    }
}

fn is_from_terminal(code: i32) -> bool {
    const SI_KERNEL: i32 = 0x80;
    cfg!(target_os = "linux") && code == SI_KERNEL
}
