//! Claiming a prepared result from the daemon.

use std::ffi::OsString;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow};
use toolahead_model::{Call, Miss, Origin, Prepared, Reply, Request, Status, Streams, Verdict};
use toolahead_process::{ENDINGS, is_ignored, is_pending};
use toolahead_snapshot::Rights;
use toolahead_store::Project;

use crate::accept::{Caller, RolledBack, Validated, await_earlier_commit};
use crate::daemon::Daemon;
use crate::normal::run_as_child;
use crate::readers::Shown;
use crate::replay::{Replay, print_so_far};
use crate::start::start_daemon;
use crate::tee::Tee;
use crate::verify::Verification;

/// Limits on a caller that are not those of its own process.
pub type Permits<'a> = &'a dyn Fn(&Prepared) -> Result<(), Miss>;

pub enum Claim {
    /// The effects are applied; what remains is to show the output and the status.
    Hit(Replay),
    Miss(Missed),
}

/// A call that must run normally. Until it is dropped, the daemon takes the command to be running.
pub struct Missed {
    pub miss: Miss,
    daemon: Option<Daemon>,
    verification: Option<Box<Verification>>,
    /// The output that a replay had printed when it was rolled back.
    shown: Option<(Streams, Shown)>,
}

impl Missed {
    fn new(miss: Miss, daemon: Option<Daemon>) -> Self {
        Self { miss, daemon, verification: None, shown: None }
    }

    /// Runs the command as a child with our own streams, and tells the daemon how it ended.
    pub fn run(mut self, argv: &[OsString]) -> io::Result<Status> {
        let started = Instant::now();
        let status = match (&mut self.verification, self.shown) {
            (Some(verification), _) => verification.run(argv)?,
            (None, Some((streams, shown))) => {
                let tee = Tee::after(streams, shown);
                let ended = run_as_child(argv);
                let _ = tee.map(Tee::finish);
                ended?.0
            }
            (None, None) => run_as_child(argv)?.0,
        };
        self.ran(status, started.elapsed());
        Ok(status)
    }

    /// Whether [`Self::run`] does more than becoming the command would.
    pub fn is_watched(&self) -> bool {
        let is_learned = !matches!(self.miss, Miss::NotAdmitted(_) | Miss::NoIsolation(_));
        self.daemon.is_some() && is_learned || self.shown.is_some()
    }

    /// Tells the daemon how the command ended.
    pub fn ran(self, status: Status, wall: Duration) {
        if let Some(mut daemon) = self.daemon {
            if let Some(found) = self.verification.and_then(|it| it.differences(status)) {
                daemon.conclude(Verdict::Compared(found));
            }
            let _ = daemon.send(&Request::Ran { status, wall });
        }
    }
}

/// Replays `call` if that gives what running it now would. Setting `cancel` ends a wait for a run
/// in progress.
pub fn claim(project: &Project, call: &Call, origin: Origin, cancel: &AtomicBool) -> Claim {
    claim_by(
        &Request::Claim { call: call.clone(), origin },
        project,
        call,
        origin,
        &|_| Ok(()),
        cancel,
    )
}

/// The MCP server's claim, for an agent that may have fewer rights than the server.
pub fn claim_if(
    project: &Project,
    call: &Call,
    permits: Permits<'_>,
    cancel: &AtomicBool,
) -> Claim {
    let origin = Origin::Mcp;
    claim_by(&Request::Claim { call: call.clone(), origin }, project, call, origin, permits, cancel)
}

/// Has the daemon run `call` in the sandbox, and applies its effects, for a caller that may not
/// run it unconfined.
pub fn run_confined(
    project: &Project,
    call: &Call,
    permits: Permits<'_>,
    cancel: &AtomicBool,
) -> Result<Replay, Miss> {
    match claim_by(&Request::Confined(call.clone()), project, call, Origin::Mcp, permits, cancel) {
        Claim::Hit(replay) => Ok(replay),
        Claim::Miss(missed) => Err(missed.miss),
    }
}

fn claim_by(
    request: &Request,
    project: &Project,
    call: &Call,
    origin: Origin,
    permits: Permits<'_>,
    cancel: &AtomicBool,
) -> Claim {
    if let Some(failure) = await_earlier_commit(project) {
        return Claim::Hit(failure);
    }
    let unanswered = || Claim::Miss(Missed::new(Miss::NoDaemon, None));
    let Ok(mut daemon) = start_daemon(project) else { return unanswered() };
    let started = Instant::now();
    let offer = match ask(&mut daemon, request, origin, cancel) {
        Ok(Reply::Offer(offer)) if !cancel.load(Ordering::Relaxed) => offer,
        Ok(Reply::Miss(miss)) => return Claim::Miss(Missed::new(miss, Some(daemon))),
        _ => return unanswered(),
    };
    let rights = if daemon.has_our_rights() { Rights::AsRecorded } else { Rights::Unknown };
    let caller = Caller { project, call, origin, rights };
    let validated = caller.validate(&offer.manifest);
    let validated = match validated.and_then(|it| permits(&it.prepared).map(|()| it)) {
        Ok(validated) if offer.verify => {
            // The real run needs the locks that the claim has taken.
            let prepared = validated.into_prepared();
            let verification = Verification::new(prepared, project.workspace().to_owned(), call);
            let _ = daemon.send(&Request::Verdict(Verdict::Verifying));
            let missed = Missed::new(Miss::Verifying, Some(daemon));
            return Claim::Miss(Missed { verification: Some(verification.into()), ..missed });
        }
        validated => validated,
    };
    match validated.map_err(RolledBack::from).and_then(Validated::apply) {
        Ok(mut replay) => {
            daemon.conclude(Verdict::Replayed);
            (replay.waited, replay.native) = (started.elapsed(), offer.native);
            Claim::Hit(replay)
        }
        Err(RolledBack { miss, shown }) => {
            let told = daemon.send(&Request::Verdict(Verdict::Rejected(miss.clone())));
            let shown = shown.map(|shown| (call.streams, shown));
            Claim::Miss(Missed { shown, ..Missed::new(miss, told.is_ok().then_some(daemon)) })
        }
    }
}

/// Waits for the last reply. A signal that ends a shell's call meanwhile finds the output so far
/// printed, as it would that of a real run.
fn ask(
    daemon: &mut Daemon,
    request: &Request,
    origin: Origin,
    cancel: &AtomicBool,
) -> io::Result<Reply> {
    let mut reply = daemon.ask(request);
    let Ok(Reply::Joined { output }) = reply else { return reply };
    let endings =
        ENDINGS.into_iter().filter(|it| origin == Origin::Shell && !is_ignored(*it as i32));
    let endings = SigSet::from_iter(endings);
    let usual = endings.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let is_ending = || endings.iter().any(|it| !usual.contains(it) && is_pending(it as i32));
    reply = Ok(Reply::Waiting);
    while matches!(reply, Ok(Reply::Waiting)) && !cancel.load(Ordering::Relaxed) && !is_ending() {
        reply = daemon.receive();
    }
    if is_ending() {
        let _ = print_so_far(&output);
    }
    usual.thread_set_mask()?;
    reply
}
