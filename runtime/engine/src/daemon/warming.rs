//! When a warm-up starts, when it gives way, and when its products may arrive.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use toolahead_model::{Call, Check, Event, EventKind, Reply, Streams, ToolClass, Usage, printable};
use toolahead_policy::{Policy, mask, shell};
use toolahead_sandbox::{Report, Run, RunKind};
use toolahead_store::{AuditEntry, Fate, Project, Sums, WarmUps};

use super::claims::{Claim, Want};
use super::clients::ClaimId;
use super::run_ahead::RunAhead;
use super::warm_gains::Gains;
use super::{Engine, Message};
use crate::machine::Slot;
use crate::warm::{Build, Delivery, Kept, Spoiled, clear_shelf};

/// Its time limit, unless the user's is longer.
const LONGEST_RUN: Duration = Duration::from_secs(1800);
/// Starts of one warm-up in one session.
const MOST_STARTS: u32 = 5;
/// A younger run has built less than it takes to put in place.
const LEAST_PROGRESS: Duration = Duration::from_secs(2);
/// The agent's build waits for the products for one part in this many of the time that they took.
const WAIT_SHARE: u32 = 4;
/// An interrupted run that has not ended by then is cancelled.
const LONGEST_ENDING: Duration = Duration::from_secs(10);
/// A shell call that was refused never ends.
const LONGEST_CALL: Duration = Duration::from_secs(600);
const MOST_CALLS: usize = 64;

pub enum Progress {
    Ended(Usage),
    Over(Result<Kept, Spoiled>),
}

pub struct Warming {
    pub store: WarmUps,
    pub gains: Gains,
    /// The thread of the latest note in the log, which waits for the one before.
    pub scribe: Option<JoinHandle<()>>,
    /// The lines that this session has looked at. `None` until the agent first speaks.
    considered: Option<HashSet<String>>,
    due: VecDeque<Due>,
    job: Option<Job>,
    last_job: u64,
    /// The agent's shell calls in progress that may build, by their ids.
    calls: HashMap<String, ShellCall>,
    /// Calls that wait for the products, and until when.
    held: Vec<(ClaimId, Claim, Instant)>,
}

struct Due {
    build: Arc<Build>,
    starts: u32,
    /// It gave way half done, so its folders only look warm.
    is_unfinished: bool,
}

struct Job {
    number: u64,
    due: Due,
    call: Call,
    policy: Arc<Policy>,
    control: Run,
    slot: Option<Slot>,
    started: Instant,
    interrupted: Option<Instant>,
    /// Set once it has ended.
    usage: Option<Usage>,
    is_quiet: Arc<AtomicBool>,
    nudges: Sender<()>,
}

struct ShellCall {
    build: Build,
    has_checks: bool,
    started: Instant,
}

impl Warming {
    pub fn new(project: &Project) -> Self {
        clear_shelf(project.workspace());
        Self {
            store: WarmUps::of(project),
            gains: Gains::default(),
            scribe: None,
            considered: None,
            due: VecDeque::new(),
            job: None,
            last_job: 0,
            calls: HashMap::new(),
            held: Vec::new(),
        }
    }

    /// The line of the one in progress.
    pub fn line(&self) -> Option<&str> {
        self.job.as_ref().map(|job| job.due.build.line.as_str())
    }

    pub fn slot(&self) -> Option<&Slot> {
        self.job.as_ref()?.slot.as_ref()
    }

    /// Whether a guess would only build the same again, and be voided by the products.
    pub fn covers(&self, check: &Check) -> bool {
        self.job.as_ref().is_some_and(|job| job.due.build.shares_a_tool(&Build::of_check(check)))
    }
}

impl Job {
    fn is_running(&self) -> bool {
        self.usage.is_none() && self.interrupted.is_none()
    }

    fn wall(&self) -> Duration {
        self.usage.map_or_else(|| self.started.elapsed(), |usage| usage.wall)
    }
}

impl Engine {
    pub(super) fn warming_hears(&mut self, event: &Event) {
        match &event.kind {
            EventKind::ToolStart { id, class: ToolClass::Shell { command, cwd }, .. } => {
                let line = shell::parse(command);
                let has_checks = line.as_ref().is_ok_and(|it| !self.segments(it, cwd).is_empty());
                let (build, calls) = (Build::new(command, Vec::new()), &mut self.warming.calls);
                calls.remove(id);
                if (build.does_work() || line.is_err()) && calls.len() < MOST_CALLS {
                    calls.insert(
                        id.clone(),
                        ShellCall { build, has_checks, started: Instant::now() },
                    );
                }
            }
            EventKind::ToolEnd { id, class: ToolClass::Shell { .. }, .. } => {
                self.warming.calls.remove(id);
            }
            EventKind::TurnStart | EventKind::TurnEnd | EventKind::SessionEnd => {
                self.warming.calls.clear();
            }
            EventKind::SessionStart => self.warming.considered = None,
            _ => {}
        }
        if self.warming.considered.is_none() {
            self.warming.gains.session_began();
        }
        if self.warming.considered.is_none() || event.kind == EventKind::TurnStart {
            let builds = self.review_warm_ups();
            let Warming { considered, due, job, .. } = &mut self.warming;
            let considered = considered.get_or_insert_default();
            considered.extend(due.iter().chain(job.iter().map(|job| &job.due)).map(Due::line));
            let new = builds.into_iter().filter(|build| considered.insert(build.line.clone()));
            due.extend(new.map(|it| Due { build: it.into(), starts: 0, is_unfinished: false }));
        }
    }

    /// Drops those that are no longer approved, and returns the rest.
    fn review_warm_ups(&mut self) -> Vec<Build> {
        self.refresh_policy();
        let all = self.warming.store.all(&self.policy.policy, self.options.isolation);
        let all = all.inspect_err(|error| tracing::warn!("{error}")).unwrap_or_default();
        let approved = all.into_iter().filter(|warm_up| warm_up.refusal.is_none());
        let builds: Vec<_> = approved.map(|it| Build::new(&it.line, it.folders)).collect();
        let is_approved = |due: &Due| builds.iter().any(|build| build.line == due.build.line);
        if self.warming.job.as_ref().is_some_and(|job| !is_approved(&job.due)) {
            self.cancel_warm_up("it is no longer approved");
        }
        let paths = self.policy.policy.paths();
        if self.warming.job.as_ref().is_some_and(|job| job.policy.paths() != paths) {
            self.cancel_warm_up("it may have read what is a secret now");
        }
        self.warming.due.retain(is_approved);
        builds
    }

    /// For the daemon's housekeeping.
    pub(super) fn keep_warming(&mut self) {
        if self.warming.job.is_some() || !self.warming.due.is_empty() {
            self.review_warm_ups();
            self.plan();
        }
    }

    /// Starts, stops or delivers one, as the moment asks. It comes before any guess.
    pub(super) fn tend_warm_up(&mut self) {
        let now = Instant::now();
        let is_attended = self.attendance.latest(now).is_some();
        let Warming { calls, due, job, held, .. } = &mut self.warming;
        calls.retain(|_, call| now - call.started < LONGEST_CALL);
        let Some(build) = job.as_ref().map(|job| &job.due).or(due.front()).map(|due| &due.build)
        else {
            return;
        };
        let is_claimed = self.claims.values().any(Claim::is_heavy);
        let obstacle = if is_claimed
            || !held.is_empty()
            || calls.values().any(|call| call.has_checks || call.build.shares_a_tool(build))
        {
            Some("it gave way to a command of the agent's")
        } else {
            self.sharing.crowding.is_crowded().then_some("it gave way to other work")
        };
        let Some(job) = job else {
            let can_run = self.options.sandbox.is_ok() && self.options.tuning.budget.slots > 0;
            if can_run && is_attended && obstacle.is_none() {
                self.start_warm_up();
            }
            return;
        };
        // A call that is held has not begun to build.
        let is_late = held.iter().any(|(.., until)| *until <= now);
        let is_quiet = !is_claimed && !is_late && calls.len() <= held.len();
        if !job.is_quiet.swap(is_quiet, Ordering::SeqCst) && is_quiet {
            let _ = job.nudges.send(());
        }
        let is_stuck = job.interrupted.is_some_and(|at| now - at > LONGEST_ENDING);
        match obstacle {
            _ if job.usage.is_some() => {}
            _ if !is_attended => self.cancel_warm_up("the session ended first"),
            _ if is_stuck => self.cancel_warm_up("it did not end when it was asked to"),
            Some(why) if job.is_running() => {
                if job.due.build.resumes() && job.wall() >= LEAST_PROGRESS {
                    job.interrupted = Some(now);
                    job.control.interrupt();
                } else {
                    self.cancel_warm_up(why);
                }
            }
            _ => {}
        }
        if is_late {
            self.release_held();
        }
    }

    fn warm_call(&self, line: &str) -> Option<Call> {
        // What the sandbox knows of a tool goes by the call's program.
        let plain = shell::parse(line).ok()?.plain();
        let argv = plain.unwrap_or_else(|| ["/bin/sh", "-c", line].map(str::to_owned).into());
        let (check, workspace) = (Check { dir: String::new(), argv }, self.project.workspace());
        // Until its first shell call, the agent's variables are known only as ours.
        let made = self.calls.make(&check, workspace, None);
        let mut call = made.or_else(|| self.options.own_setting.clone())?;
        call.env.insert("PWD".to_owned(), workspace.to_str()?.to_owned());
        call.surroundings.foreseen.clear();
        let (argv, cwd, streams) = (check.argv, workspace.to_owned(), Streams::Merged);
        Some(Call { argv, cwd, streams, descriptors: Vec::new(), ..call })
    }

    fn start_warm_up(&mut self) {
        while let Some(due) = self.warming.due.pop_front() {
            let Some(call) = self.warm_call(&due.build.line) else { continue };
            let filled = self.warming.store.log().record(&due.build.line).folders.clone();
            if !due.is_unfinished
                && !due.build.is_cold(self.project.workspace(), &call.env, &filled)
            {
                continue;
            }
            let slot = self.sharing.slots.take().or_else(|| {
                self.drop_runs(Fate::Cancelled, RunAhead::is_guess_in_progress);
                self.sharing.slots.take()
            });
            return match slot {
                Some(slot) => self.launch_warm_up(due, call, slot),
                None => self.warming.due.push_front(due),
            };
        }
    }

    fn launch_warm_up(&mut self, mut due: Due, call: Call, slot: Slot) {
        let Ok(mut sandbox) = self.options.sandbox.clone() else { return };
        sandbox.limits.disk_bytes = sandbox.limits.disk_bytes.min(sandbox.room().allowance());
        sandbox.limits.time = sandbox.limits.time.max(LONGEST_RUN);
        let (policy, line) = (Arc::clone(&self.policy.policy), printable(&mask::line(&due.line())));
        let (control, mut reports) = match sandbox.start(call.clone(), &policy, RunKind::WarmUp) {
            Ok(run) => run,
            Err(failure) => return tracing::warn!("cannot warm up with {line}: {failure}"),
        };
        tracing::info!("warming up: {line}");
        slot.occupy(control.supervisor());
        self.warming.last_job += 1;
        let (number, handle) = (self.warming.last_job, self.handle.clone());
        let (is_quiet, (nudges, nudged)) = (Arc::default(), mpsc::channel());
        let delivery = Delivery {
            project: self.project.clone(),
            policy: Arc::clone(&policy),
            evidence: sandbox.host.evidence,
            build: Arc::clone(&due.build),
            env: self.options.own_setting.clone().map(|own| own.env).unwrap_or_default(),
            is_quiet: Arc::clone(&is_quiet),
            nudges: nudged,
        };
        self.helpers.push(thread::spawn(move || {
            if let Some(Report::Ended { ending, usage }) = reports.next() {
                handle.post(Message::WarmUp(number, Progress::Ended(usage)));
                handle.post(Message::WarmUp(number, Progress::Over(delivery.deliver(ending))));
            }
        }));
        due.starts += 1;
        let (slot, started, interrupted, usage) = (Some(slot), Instant::now(), None, None);
        self.warming.job = Some(Job {
            number,
            due,
            call,
            policy,
            control,
            slot,
            started,
            interrupted,
            usage,
            is_quiet,
            nudges,
        });
    }

    /// The agent's shell may build with other variables than the warm-up began with.
    pub(super) fn drop_outdated_warm_up(&mut self) {
        if let Some(Job { due, call, .. }) = &self.warming.job
            && self.warm_call(&due.build.line).is_some_and(|now| due.build.differs(call, &now))
        {
            self.cancel_warm_up("the agent's shell has other compilers or flags");
        }
    }

    pub(super) fn warm_up_reports(&mut self, number: u64, progress: Progress) {
        let Some(job) = self.warming.job.as_mut().filter(|job| job.number == number) else {
            return;
        };
        match progress {
            Progress::Ended(usage) => {
                (job.usage, job.slot) = (Some(usage), None);
                self.review_warm_ups();
            }
            Progress::Over(outcome) => self.end_warm_up(outcome),
        }
    }

    pub(super) fn cancel_warm_up(&mut self, why: &str) {
        self.end_warm_up(Err(Spoiled::new(Fate::Cancelled, why)));
    }

    fn end_warm_up(&mut self, outcome: Result<Kept, Spoiled>) {
        let Some(job) = self.warming.job.take() else { return };
        job.is_quiet.store(false, Ordering::SeqCst);
        let (wall, is_unfinished) = (job.wall(), job.interrupted.is_some());
        let (fate, last) = match &outcome {
            Ok(Kept { failure: None, .. }) => (Fate::Warmed, "kept".to_owned()),
            Ok(_) if is_unfinished => (Fate::Warmed, "kept in part: it gave way".to_owned()),
            Ok(Kept { failure: Some(why), .. }) => (Fate::Warmed, format!("kept in part: {why}")),
            Err(Spoiled { fate, why }) => (*fate, format!("not kept: {why}")),
        };
        tracing::info!("the warm-up was {}", printable(&last));
        let cpu_s = job.usage.map_or(wall, |usage| usage.cpu).as_secs_f64();
        let wasted_cpu_s = if outcome.is_ok() { 0.0 } else { cpu_s };
        self.books.add(None, Sums { cpu_s, wasted_cpu_s, ..Sums::default() });
        self.audit_warm_up(&job, fate);
        let Job { mut due, usage, .. } = job;
        if outcome.is_ok() {
            let overhead = usage.unwrap_or_default().most_overhead;
            self.warming.gains.warmed(&due.build, wall.saturating_sub(overhead.min(wall / 2)));
            self.recheck_runs();
        }
        let (line, folders) = (due.line(), outcome.ok().map(|kept| kept.folders));
        self.note_warm_up(move |log| {
            let record = log.record(&line);
            (record.runs, record.last) = (record.runs + 1, Some(last));
            record.kept += u64::from(folders.is_some());
            if let Some(folders) = folders.filter(|folders| !folders.is_empty()) {
                record.folders = folders;
            }
        });
        due.is_unfinished |= is_unfinished && fate == Fate::Warmed;
        let is_worth_another = is_unfinished || matches!(fate, Fate::Superseded | Fate::Cancelled);
        if is_worth_another && due.starts < MOST_STARTS {
            self.warming.due.push_front(due);
        }
        self.release_held();
    }

    fn audit_warm_up(&self, job: &Job, fate: Fate) {
        let session = self.attendance.latest(Instant::now());
        let entry = AuditEntry {
            check: Check { dir: String::new(), argv: job.call.argv.clone() },
            rule: "warm".to_owned(),
            isolation: self.options.isolation,
            view: self.options.sandbox.as_ref().ok().map(|sandbox| sandbox.host.view),
            generation: self.generations.current,
            snapshot_hash: None,
            denials: Vec::new(),
            fate,
            agent: session.and_then(|session| session.agent.clone()),
            session: session.map(|session| session.id.clone()),
            wall: job.wall(),
        };
        if let Err(error) = self.audit.record(&entry) {
            tracing::warn!("{error}");
        }
    }

    /// Holds a call of the warm-up's own tool until what has been built so far is in place.
    pub(super) fn claim_after_warm_up(&mut self, id: ClaimId, claim: Claim) {
        let check = self.check_of(&claim.call).ok().filter(|_| claim.want == Want::Replay);
        let job = self.warming.job.as_ref();
        match job.filter(|_| check.is_some_and(|check| self.warming.covers(&check))) {
            Some(job) => {
                let until = Instant::now() + job.wall() / WAIT_SHARE;
                self.warming.held.push((id, claim, until));
                // This ends the hold at once, unless there is something to wait for.
                self.tend_warm_up();
                for (_, claim, _) in self.warming.held.iter().filter(|(held, ..)| *held == id) {
                    let _ = claim.reply.send(Reply::Joined { output: Default::default() });
                }
            }
            None => self.let_claim(id, claim),
        }
    }

    fn release_held(&mut self) {
        for (id, claim, _) in std::mem::take(&mut self.warming.held) {
            self.let_claim(id, claim);
        }
    }

    fn let_claim(&mut self, id: ClaimId, claim: Claim) {
        if let Ok(check) = self.check_of(&claim.call)
            && let Some(build) = self.first_build(id, &check, &claim.call)
        {
            // It builds the rest itself.
            let is_done = |due: &Due| due.is_unfinished && due.build.shares_a_tool(&build);
            self.warming.due.retain(|due| !is_done(due));
        }
        self.claim(id, claim);
    }

    pub(super) fn warming_left(&mut self, id: ClaimId) {
        self.warming.held.retain(|(held, ..)| *held != id);
        self.build_ended(id);
    }
}

impl Due {
    fn line(&self) -> String {
        self.build.line.clone()
    }
}
