//! The daemon's end of a run. It sets nothing up itself: it starts this binary as a supervisor,
//! which is single-threaded and has a clean environment.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use toolahead_model::{Usage, wire};

use crate::folder::{output_in, remove_abandoned, run_folder};
use crate::job::{Ending, Failure, Job, Limits, Order, Report, SUPERVISOR_ARGUMENT, Step};

/// A run, and later its result on disk. Dropping it ends the one and removes the other; so does
/// the death of this process.
pub struct Run {
    orders: ChildStdin,
    supervisor: u32,
    output: PathBuf,
}

/// What the supervisor of a run reports. Dropping this waits until the run has left nothing.
pub struct Reports {
    supervisor: Child,
    folder: PathBuf,
    ended: bool,
}

impl Run {
    pub fn start(job: &Job) -> Result<(Self, Reports), Failure> {
        let mut supervisor = Command::new(own_binary().step("find ToolAhead's binary")?)
            .arg0("toolahead")
            .arg(SUPERVISOR_ARGUMENT)
            .env_clear()
            .current_dir("/")
            // Out of reach of a Ctrl-C meant for the daemon, so that it can still clean up.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .step("start the supervisor")?;
        let mut orders = supervisor.stdin.take().expect("stdin is piped");
        let folder = run_folder(&job.runtime_dir, supervisor.id());
        let reports = Reports { supervisor, folder, ended: false };
        let sent = wire::send(&mut orders, job).step("hand the job to the supervisor");
        // A supervisor that is busy or stopped must never hold up the daemon.
        let _ = fcntl(&orders, FcntlArg::F_SETFL(OFlag::O_NONBLOCK));
        let run = Self {
            orders,
            supervisor: reports.supervisor.id(),
            output: output_in(&reports.folder),
        };
        sent.map(|()| (run, reports))
    }

    /// Opens the gate of a spare. Says whether its supervisor is still there.
    pub(crate) fn begin(&mut self, limits: Limits) -> bool {
        wire::send(&mut self.orders, &Order::Start(limits)).is_ok()
    }

    /// The process number of its supervisor.
    pub fn supervisor(&self) -> u32 {
        self.supervisor
    }

    /// Before it is dropped: a supervisor that was stopped could not clean up.
    pub fn wake(&self) {
        let _ = kill(Pid::from_raw(self.supervisor as i32), Signal::SIGCONT);
    }

    /// The file that takes its output.
    pub fn output(&self) -> PathBuf {
        self.output.clone()
    }

    /// Asks for a `Stale` report if an input has changed.
    pub fn recheck(&mut self) {
        let _ = wire::send(&mut self.orders, &Order::Recheck);
    }

    /// Ends the command early. Unlike a drop, this leaves a result.
    pub fn interrupt(&mut self) {
        let _ = wire::send(&mut self.orders, &Order::Interrupt);
    }

    /// Says that the effects on which it ran have been committed.
    pub fn rebase(&mut self) {
        let _ = wire::send(&mut self.orders, &Order::Rebase);
    }

    /// Raises the time limit to `time`, for a caller who would otherwise wait in vain and then start afresh.
    pub fn allow(&mut self, time: Duration) {
        let _ = wire::send(&mut self.orders, &Order::Allow(time));
    }
}

/// The running binary, even if an upgrade has replaced the file.
fn own_binary() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

impl Iterator for Reports {
    type Item = Report;

    /// One report is always `Ended`.
    fn next(&mut self) -> Option<Report> {
        let report =
            wire::receive(self.supervisor.stdout.as_mut()?).step("hear from the supervisor");
        let had_ended = self.ended;
        self.ended |= !matches!(report, Ok(Report::Waiting(_) | Report::Stale(_)));
        match (report, had_ended) {
            (Ok(report), _) => Some(report),
            (Err(_), true) => None,
            (Err(failure), false) => {
                Some(Report::Ended { ending: Ending::Failed(failure), usage: Usage::default() })
            }
        }
    }
}

impl Drop for Reports {
    fn drop(&mut self) {
        if !self.supervisor.wait().is_ok_and(|status| status.success()) {
            remove_abandoned(&self.folder);
        }
    }
}
