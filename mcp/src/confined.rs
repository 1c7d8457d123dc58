//! Running a command in the sandbox, by the daemon or without one.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use toolahead_client::{Caller, Permits, Replay, Rights};
use toolahead_model::{Call, Evidence, Isolation, Miss, Origin};
use toolahead_sandbox::{Ending, Limits, Report, RunKind, Sandbox};
use toolahead_store::{Door, LoadedPolicy, Project};

/// Runs `call` in the sandbox and applies its effects.
pub(crate) fn run_confined(
    project: &Project,
    call: &Call,
    permits: Permits<'_>,
    cancel: &AtomicBool,
) -> Result<Replay, Miss> {
    match toolahead_client::run_confined(project, call, permits, cancel) {
        Err(Miss::NoDaemon) if !cancel.load(Ordering::Relaxed) => {
            confine_here(project, call, permits, cancel)
        }
        ran => ran,
    }
}

fn confine_here(
    project: &Project,
    call: &Call,
    permits: Permits<'_>,
    cancel: &AtomicBool,
) -> Result<Replay, Miss> {
    let failed = |cause: &dyn std::fmt::Display| Miss::SandboxFailed(cause.to_string());
    // Without a daemon, nobody has made the lock that commits take turns by.
    let lock = Door::of(project).claim_lock();
    project.create().map_err(|cause| failed(&cause))?;
    std::fs::File::options()
        .create(true)
        .append(true)
        .open(lock)
        .map_err(|cause| failed(&cause))?;
    let policy = LoadedPolicy::load(project).policy;
    let limits = Limits::from_env().map_err(|cause| failed(&cause))?;
    // With no daemon to say otherwise, a command that nobody approved gets the highest level.
    let sandbox = Sandbox::probe(project, Isolation::Strict, None, limits)
        .map_err(|why| Miss::NoIsolation(why.to_string()))?;
    if sandbox.host.evidence != Evidence::Traced {
        return Err(Miss::NoIsolation("runs are not traced here".to_owned()));
    }
    let (run, reports) =
        sandbox.start(call.clone(), &policy, RunKind::Confined).map_err(|cause| failed(&cause))?;
    let (sender, received) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || reports.for_each(|report| drop(sender.send(report))));
        // Dropped before the thread is joined, since that ends the reports.
        let _run = run;
        let ending = loop {
            match received.recv_timeout(Duration::from_millis(50)) {
                Ok(Report::Ended { ending, .. }) => break ending,
                Err(RecvTimeoutError::Timeout) if !cancel.load(Ordering::Relaxed) => {}
                _ => return Err(failed(&"the run was cancelled")),
            }
        };
        let caller = Caller { project, call, origin: Origin::Mcp, rights: Rights::AsRecorded };
        match ending {
            Ending::Finished(summary) => {
                let validated = caller.validate(&summary.manifest)?;
                permits(&validated.prepared).and_then(|()| validated.apply().map_err(|it| it.miss))
            }
            Ending::Tainted(mut taints, _) => Err(Miss::Tainted(taints.swap_remove(0))),
            Ending::Stale(why) => Err(why),
            Ending::Failed(failure) => Err(failed(&failure)),
        }
    })
}
