//! A call that asks for a prepared result, from its arrival until its command has ended.

use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use toolahead_fs::mentions;
use toolahead_model::{Call, Check, Miss, Offer, Origin, Outlet, Reply, Streams, Verdict};
use toolahead_policy::Admission;
use toolahead_predict::Observation;
use toolahead_store::{Fate, Sums};

use super::Engine;
use super::clients::{ClaimId, Trust};
use super::run_ahead::{Purpose, RunAhead, RunId, masked};
use crate::metrics::{Counter, Hit, Tool};

/// An agent has moved on from a command that has run this long, such as a watcher.
const LONGEST_WAIT: Duration = Duration::from_secs(180);
/// As long as a client waits for another's replay.
const SLOW_REPLAY: Duration = Duration::from_millis(450);
/// A shorter value turns up in any output by chance.
const TELLING_LENGTH: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Want {
    /// A replay; on a miss the caller runs the command.
    Replay,
    /// A new run in the sandbox, since the caller may not run the command.
    Confined,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Joined(RunId),
    Offered {
        run: RunId,
        waited: Duration,
    },
    /// It runs normally, to be compared with a result that would have hit after `took`.
    Verifying {
        run: RunId,
        took: Duration,
    },
    RunningNormally,
    Over,
}

pub struct Claim {
    pub call: Call,
    origin: Origin,
    pub want: Want,
    trust: Trust,
    pub reply: Sender<Reply>,
    arrived: Instant,
    stage: Stage,
    /// The limit of the `timeout` that was taken off the call.
    timeout: Option<Duration>,
    has_joined_a_guess: bool,
    /// Set if the call is one to learn from.
    pub check: Option<Check>,
}

impl Claim {
    pub fn new(call: Call, origin: Origin, want: Want, trust: Trust, reply: Sender<Reply>) -> Self {
        Self {
            call,
            origin,
            want,
            trust,
            reply,
            arrived: Instant::now(),
            stage: Stage::Over,
            timeout: None,
            has_joined_a_guess: false,
            check: None,
        }
    }

    /// Whether its client was offered a result long ago, and may be stopped with the lock in hand.
    fn is_overdue(&self) -> bool {
        matches!(self.stage, Stage::Offered { waited, .. } if self.arrived.elapsed() > waited + SLOW_REPLAY)
    }

    /// Whether the agent is waiting for a command that takes CPU.
    pub fn is_heavy(&self) -> bool {
        matches!(self.stage, Stage::Joined(_) | Stage::Verifying { .. } | Stage::RunningNormally)
            && self.arrived.elapsed() < LONGEST_WAIT
    }
}

impl Engine {
    pub(super) fn claim(&mut self, id: ClaimId, mut claim: Claim) {
        self.refresh_policy();
        self.settle_changes();
        self.expire();
        self.generations.agent_spoke();
        self.attendance.called(claim.arrived, claim.origin);
        if claim.want == Want::Replay {
            claim.timeout = self.take_timeout(&mut claim.call);
        }
        let (call, want) = (claim.call.clone(), claim.want);
        self.claims.insert(id, claim);
        let found = self.check_of(&call).and_then(|check| match want {
            Want::Replay => self.find_run(id, check, &call),
            Want::Confined => self.start_confined(id, check, call),
        });
        match found {
            Ok(run) => self.join(id, run),
            Err(miss) => self.miss(id, miss),
        }
    }

    fn find_run(&mut self, id: ClaimId, check: Check, call: &Call) -> Result<RunId, Miss> {
        if let Err(miss) = self.admit(&check) {
            if let Admission::Declared(declared) = self.admission(&check) {
                self.metrics.count(Counter::ExternalDiverted);
                // It never runs ahead, but its services start when it is predicted. Its caller
                // will not report how it ended.
                let is_owner = self.claims.get(&id).is_some_and(|it| it.trust == Trust::Owner);
                if !declared.requires.is_empty() && (is_owner || self.calls.hook_saw(&check.argv)) {
                    self.tell_predictor(Observation::Ran { check, ok: true, wall: None });
                    self.save_history();
                }
            }
            return Err(miss);
        }
        self.called(id, &check);
        self.suspension(&check)?;
        self.choose_twin(&check, call);
        let mut same_check =
            self.runs.iter().filter(|(_, run)| run.check == check && run.holder.is_none());
        let Some((&found, run)) = same_check.next_back() else {
            let lost = self.losses.get(&check).cloned();
            // A taint stays the reason for as long as it keeps the check from running ahead.
            if !matches!(lost, Some(Miss::Tainted(_))) || !self.predictor.is_demoted(&check) {
                self.losses.remove(&check);
            }
            return Err(lost.unwrap_or_else(|| self.why_not_guessed(&check)));
        };
        if run.after.is_some() {
            self.retire(found, Fate::Cancelled, None, Vec::new());
            return Err(Miss::CallDiffers("not following the step before it".to_owned()));
        }
        // Waiting for its lock once more would cost each call what it cost the first.
        if self.claims.values().any(Claim::is_overdue) {
            return Err(Miss::Busy("the workspace, by another replay,".to_owned()));
        }
        let is_late = run.is_in_progress()
            && run.purpose == Purpose::Guess
            && !self.predictor.worth_joining(&check, run.started.elapsed());
        // A wait for a result that its client then rejects would be lost.
        let may_not_suit = run.is_in_progress()
            && run.purpose == Purpose::Guess
            && run.call.surroundings.outlets != call.surroundings.outlets
            && self.needs.of(&check) != Some(false);
        // Its client merges the streams if the result allows that, which is not worth a wait.
        let may_merge = call.streams == Streams::Merged && run.cost.is_some();
        let streams = if may_merge { run.call.streams } else { call.streams };
        let Some(miss) = run
            .call
            .difference(&Call { streams, ..call.clone() })
            .or(may_not_suit.then(|| Outlet::IN_WORDS.to_owned()))
            .map(Miss::CallDiffers)
            .or(is_late.then_some(Miss::NotWorthJoining))
            .or_else(|| self.keeps_to(run, self.claims.get(&id)?.timeout?).err())
        else {
            return Ok(found);
        };
        if run.purpose == Purpose::Guess {
            self.retire(found, Fate::Cancelled, None, Vec::new());
        }
        Err(miss)
    }

    fn start_confined(&mut self, id: ClaimId, check: Check, call: Call) -> Result<RunId, Miss> {
        let rule = self.admit(&check)?;
        self.called(id, &check);
        self.start(check, call, rule, Purpose::Confined, None)
    }

    fn called(&mut self, id: ClaimId, check: &Check) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        claim.check = Some(check.clone());
        self.chains.called(check);
        if claim.trust == Trust::Owner || self.calls.hook_saw(&check.argv) {
            self.tell_predictor(Observation::Called(check.clone()));
        }
    }

    fn join(&mut self, id: ClaimId, found: RunId) {
        let (Some(claim), Some(run)) = (self.claims.get_mut(&id), self.runs.get_mut(&found)) else {
            return;
        };
        (claim.stage, run.holder, run.slot) = (Stage::Joined(found), Some(id), None);
        claim.arrived -= run.awaited;
        if run.finished.is_some() {
            let (output, reply) = (run.control.output(), claim.reply.clone());
            let may_wait = claim.timeout.is_none();
            return match self.holds_back(found, may_wait) {
                true => drop(reply.send(Reply::Joined { output })),
                false => self.offer(id, found),
            };
        }
        claim.has_joined_a_guess = run.purpose == Purpose::Guess;
        // The watcher may not have seen the caller's last edit.
        run.control.recheck();
        if claim.want == Want::Replay
            && let Some(native) = self.predictor.native(&run.check)
        {
            run.allowed = run.allowed.max(native * 3);
            run.control.allow(run.allowed);
        }
        let _ = claim.reply.send(Reply::Joined { output: run.control.output() });
    }

    /// The run `later` has ended or is dropped. A call that was held back for it gets its offer.
    pub(super) fn resume_earlier_step(&mut self, later: RunId) {
        let Some(run) = self.runs.get_mut(&later) else { return };
        let (Some(since), Some(earlier)) = (run.awaited_since.take(), run.after) else { return };
        run.awaited = since.elapsed();
        // One that is being dropped must not hold it back again.
        run.after.take_if(|_| run.cost.is_none());
        let Some(id) = self.runs.get(&earlier).and_then(|run| run.holder) else { return };
        if !self.holds_back(earlier, true)
            && let Some(claim) =
                self.claims.get_mut(&id).filter(|it| it.stage == Stage::Joined(earlier))
        {
            claim.arrived = Instant::now();
            self.offer(id, earlier);
        }
    }

    /// Lets go the callers whose `timeout` the runs that they have joined may not keep to.
    pub(super) fn enforce_timeouts(&mut self) {
        let late = self.claims.values().filter_map(|claim| {
            let Stage::Joined(run) = claim.stage else { return None };
            Some((run, self.keeps_to(self.runs.get(&run)?, claim.timeout?).err()?))
        });
        for (run, why) in late.collect::<Vec<_>>() {
            self.retire(run, Fate::Cancelled, Some(why), Vec::new());
        }
    }

    pub(super) fn offer(&mut self, id: ClaimId, found: RunId) {
        self.enforce_timeouts();
        let verify = self.claims.get(&id).is_some_and(|it| {
            it.want == Want::Replay && (self.verifies(&it.call) || self.is_untried(found))
        });
        let (Some(claim), Some(run)) = (self.claims.get_mut(&id), self.runs.get_mut(&found)) else {
            return;
        };
        if let Some(name) = shown_variable(run, &claim.call) {
            let miss = Miss::CallDiffers(format!("the variable {name}, which its output shows"));
            return self.retire(found, Fate::Rejected, Some(miss), Vec::new());
        }
        let Some(finished) = &run.finished else { return };
        let native = run.native(&self.predictor);
        self.generations.expect_effects(finished.summary.written.iter().map(|path| path.0.clone()));
        claim.stage = Stage::Offered { run: found, waited: claim.arrived.elapsed() };
        self.metrics.count(Counter::Offer);
        let _ = claim.reply.send(Reply::Offer(Offer {
            manifest: finished.summary.manifest.clone(),
            native,
            verify,
        }));
    }

    pub(super) fn verdict(&mut self, id: ClaimId, verdict: Verdict, recorded: Sender<()>) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        let (found, waited) = match (claim.stage, &verdict) {
            (Stage::Offered { run, .. }, Verdict::Verifying) => {
                claim.stage = Stage::Verifying { run, took: claim.arrived.elapsed() };
                return self.generations.effects_applied();
            }
            (Stage::Verifying { run, took }, Verdict::Compared(differences)) => {
                claim.stage = Stage::RunningNormally;
                return self.verified(run, took, differences.clone());
            }
            (Stage::Offered { run, waited }, Verdict::Replayed | Verdict::Rejected(_)) => {
                (run, waited)
            }
            _ => return,
        };
        let Some(run) = self.runs.get_mut(&found) else { return };
        run.holder = None;
        self.generations.effects_applied();
        if let Verdict::Rejected(miss) = verdict {
            self.metrics.count(Counter::OfferRejected);
            if matches!(miss, Miss::InputChanged(_)) {
                self.chains.spoiled(&run.check);
            }
            self.retire(found, Fate::Rejected, None, Vec::new());
            return self.miss(id, miss);
        }
        let (wall, ok) = (
            run.wall(),
            run.finished.as_ref().is_some_and(|finished| finished.summary.status.success()),
        );
        let confined = claim.want == Want::Confined;
        if !confined {
            tracing::info!("replayed {}", masked(&run.check));
            let hit = Hit {
                tool: Tool::Bash,
                label: run.check.to_string(),
                origin: claim.origin,
                native: run.native(&self.predictor),
                lead: claim.arrived.saturating_duration_since(run.started),
                waited,
                took: claim.arrived.elapsed(),
            };
            let net_saved_s = hit.native.as_secs_f64() - hit.took.as_secs_f64();
            if claim.has_joined_a_guess && net_saved_s <= 0.0 {
                let call = claim.call.clone();
                self.record_miss(&call, hit.origin, Miss::NoGain, hit.took - hit.native);
            } else {
                self.books.add(Some(&run.check), Sums { hits: 1, net_saved_s, ..Sums::default() });
                self.metrics.hit(self.started.elapsed(), hit);
            }
        }
        self.retire(found, Fate::Replayed, None, Vec::new());
        drop(recorded);
        self.ran(id, ok, confined.then_some(wall));
        self.recheck_runs();
    }

    /// The run that a claim held is gone.
    pub(super) fn release(&mut self, id: ClaimId, why: Miss) {
        if self.claims.get(&id).is_some_and(|claim| matches!(claim.stage, Stage::Joined(_))) {
            self.miss(id, why);
        }
    }

    fn miss(&mut self, id: ClaimId, miss: Miss) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        let _ = claim.reply.send(Reply::Miss(miss.clone()));
        if let Some(check) = &claim.check
            && claim.call.streams == Streams::Merged
            && matches!(&miss, Miss::CallDiffers(what) if what == Streams::IN_WORDS)
        {
            self.calls.could_not_merge(check);
        }
        // A client does not stay to report on a command that is no check.
        let is_watched = claim.want == Want::Replay && claim.check.is_some();
        claim.stage = if is_watched { Stage::RunningNormally } else { Stage::Over };
        let (call, origin, took) = (claim.call.clone(), claim.origin, claim.arrived.elapsed());
        // A confined run follows a miss that has been counted.
        if claim.want == Want::Replay {
            self.record_miss(&call, origin, miss, took);
        }
    }

    /// The command really ran, or was replayed. Only this is learned from.
    pub(super) fn ran(&mut self, id: ClaimId, ok: bool, wall: Option<Duration>) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        if matches!(claim.stage, Stage::Joined(_) | Stage::Over) {
            return;
        }
        // A client that had nothing to compare leaves the run to `left`.
        if !matches!(claim.stage, Stage::Verifying { .. }) {
            claim.stage = Stage::Over;
        }
        self.attendance.called(Instant::now(), claim.origin);
        let Some(check) = claim.check.take() else { return };
        if claim.trust == Trust::Owner || self.calls.hook_saw(&check.argv) {
            self.calls.remember(check.clone(), claim.call.clone(), claim.origin);
            let streams = claim.call.streams;
            // What the command itself wrote is no reason to run it again.
            self.settle_changes();
            self.tell_predictor(Observation::Ran { check: check.clone(), ok, wall });
            self.predictor.note_streams(&check, streams);
            self.save_history();
        }
    }

    pub(super) fn left(&mut self, id: ClaimId) {
        let Some(claim) = self.claims.remove(&id) else { return };
        match claim.stage {
            Stage::Joined(found) if claim.want == Want::Replay => {
                self.metrics.count(Counter::ClientAbort);
                self.runs.entry(found).and_modify(|run| run.holder = None);
            }
            Stage::Joined(run) | Stage::Verifying { run, .. } => {
                self.retire(run, Fate::Cancelled, None, Vec::new())
            }
            // Its effects may be half applied.
            Stage::Offered { run, .. } => {
                self.metrics.count(Counter::OfferAbandoned);
                self.generations.effects_applied();
                self.retire(run, Fate::Cancelled, None, Vec::new());
            }
            Stage::RunningNormally | Stage::Over => {}
        }
    }
}

/// A per-call variable that had another value in the run, and that the run's output shows.
fn shown_variable<'a>(run: &'a RunAhead, call: &Call) -> Option<&'a str> {
    let output = &run.finished.as_ref()?.summary.output;
    let shows = |text: &str| mentions(output, text.as_bytes()).unwrap_or(true);
    let mut differing =
        run.call.env.iter().filter(|(name, value)| call.env.get(*name) != Some(value));
    let shown = differing.find(|(name, value)| {
        shows(&format!("{name}={value}")) || (value.len() >= TELLING_LENGTH && shows(value))
    });
    shown.map(|(name, _)| name.as_str())
}
