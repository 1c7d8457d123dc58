//! A stand-in for the daemon and its sandbox, on a simulated clock.

use std::collections::HashMap;
use std::ops::AddAssign;
use std::time::Duration;

use toolahead_model::{Check, Usage};

use super::{Model, Prelude, Slowdown, Step};
use crate::{
    AgentLoad, Budget, History, Observation, Outcome, Predictor, Running, Settings, Situation,
};

/// Seconds for which the daemon keeps a prepared result.
const EXPIRY: f64 = 300.0;

/// Seconds charged for a run of a check that the agent never timed.
const UNTIMED: f64 = 3.0;

/// The share of a check that is taken to be kernel time, which the daemon cannot tell from overhead.
const KERNEL_SHARE: f64 = 0.1;

/// What a saving does to the calls after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// They come when they were recorded.
    Recorded,
    /// They come that much earlier, which leaves other runs ahead less lead.
    Compressed,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub clock: Clock,
    pub slots: usize,
    pub slowdown: Slowdown,
    pub settings: Settings,
    pub model: Model,
}

impl Options {
    pub fn with_slots(slots: usize) -> Self {
        Self {
            clock: Clock::Recorded,
            slots,
            slowdown: Slowdown::Fixed(1.0),
            settings: Settings::default(),
            model: Model::default(),
        }
    }
}

/// Times are in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub sessions: u64,
    pub calls: u64,
    /// Each segment of a chain counts.
    pub checks: u64,
    pub hits: u64,
    pub runs: u64,
    /// Thinking and tools as recorded, without the user's idle time.
    pub wall: f64,
    pub check_time: f64,
    pub saved: f64,
    /// What would be saved if every check had started at the latest change, with free tracing.
    pub oracle: f64,
    /// Time in runs ahead that were never used.
    pub wasted: f64,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.sessions += other.sessions;
        self.calls += other.calls;
        self.checks += other.checks;
        self.hits += other.hits;
        self.runs += other.runs;
        self.wall += other.wall;
        self.check_time += other.check_time;
        self.saved += other.saved;
        self.oracle += other.oracle;
        self.wasted += other.wasted;
    }
}

/// Plays the sessions of one project in order, starting with no history.
pub fn play(sessions: &[Vec<Step>], options: &Options) -> Totals {
    let mut world = World::new(options);
    sessions.iter().for_each(|steps| world.session(steps));
    Totals { oracle: sessions.iter().map(|steps| oracle(steps)).sum(), ..world.totals }
}

fn oracle(steps: &[Step]) -> f64 {
    let (mut now, mut changed, mut saved) = (0.0, 0.0, 0.0);
    let mut ran: HashMap<&Check, f64> = HashMap::new();
    for step in steps {
        let mut called = now + step.think + step.approval;
        now = called + step.took;
        let native = step.took / step.checks.len().max(1) as f64;
        if matches!(step.prelude, Some(Prelude::Edit(_))) {
            changed = called;
            ran.clear();
        }
        for check in &step.checks {
            let since = ran.insert(check, called + native).unwrap_or(changed);
            saved += if step.mixed { 0.0 } else { native.min(called - since) };
            called += native;
        }
        if step.change.is_some() {
            changed = now;
            ran.clear();
        }
    }
    saved
}

struct Run {
    check: Check,
    started: f64,
    ends: f64,
    has_ended: bool,
}

struct World<'a> {
    options: &'a Options,
    predictor: Predictor,
    now: f64,
    runs: Vec<Run>,
    /// The check that the agent is waiting for.
    awaited: Option<&'a Check>,
    /// The steps not yet over, and how many checks of the first have been called. They fix how long
    /// a run takes, and the predictor never sees them.
    future: (&'a [Step], usize),
    latest_durations: HashMap<&'a Check, f64>,
    totals: Totals,
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

impl<'a> World<'a> {
    fn new(options: &'a Options) -> Self {
        let mut predictor = Predictor::new(History::default(), options.settings);
        predictor.model = options.model.clone();
        Self {
            options,
            predictor,
            now: 0.0,
            runs: Vec::new(),
            awaited: None,
            future: (&[], 0),
            latest_durations: HashMap::new(),
            totals: Totals::default(),
        }
    }

    fn session(&mut self, steps: &'a [Step]) {
        self.totals.sessions += 1;
        self.tell(Observation::SessionStart);
        let mut checkout = "";
        for (place, step) in steps.iter().enumerate() {
            self.totals.calls += 1;
            if !step.is_nested {
                self.totals.wall += step.think + step.took;
            }
            self.future = (&steps[place..], 0);
            if step.turn_start {
                self.tell(Observation::TurnStart);
            }
            self.pass(step.think);
            if let Some(other) = step.checkout.as_deref().filter(|other| *other != checkout) {
                checkout = other;
                self.change(Vec::new());
            }
            if step.checks.is_empty() {
                self.pass(step.approval + step.took);
            } else {
                self.chain(step);
            }
            match &step.change {
                Some(paths) => self.change(paths.clone()),
                None if step.checks.is_empty() => self.tell(Observation::Looked),
                None => {}
            }
        }
        self.drop_runs(|_| true);
    }

    fn change(&mut self, paths: Vec<String>) {
        self.drop_runs(|_| true);
        self.tell(Observation::Changed(paths));
    }

    fn chain(&mut self, step: &'a Step) {
        let native = step.took / step.checks.len() as f64;
        self.totals.check_time += step.took;
        self.tell(Observation::Announced(step.checks.clone()));
        if step.approval > 0.0 {
            self.tell(Observation::Delayed);
            self.pass(step.approval);
        }
        match &step.prelude {
            Some(Prelude::Edit(paths)) => self.change(paths.clone()),
            Some(Prelude::Format) => {
                self.drop_runs(|run| !step.checks.contains(&run.check));
                self.tell(Observation::Changed(Vec::new()));
            }
            None => {}
        }
        for check in &step.checks {
            self.totals.checks += 1;
            self.future.1 += 1;
            self.awaited = Some(check);
            self.tell(Observation::Called(check.clone()));
            let wall = match self.claim(check, step) {
                Some(run) => {
                    let waited = (run.ends - self.now).max(0.0);
                    self.totals.hits += 1;
                    self.totals.saved += native - waited;
                    self.pass(waited);
                    if !run.has_ended {
                        self.tell(run.ended(self.options.slowdown));
                    }
                    if self.options.clock == Clock::Recorded {
                        self.pass(native - waited);
                    }
                    None
                }
                None => {
                    self.pass(native);
                    Some(duration(native))
                }
            };
            self.awaited = None;
            self.latest_durations.insert(check, native);
            self.tell(Observation::Ran { check: check.clone(), ok: step.ok, wall });
        }
        self.tell(Observation::Announced(Vec::new()));
    }

    fn claim(&mut self, check: &Check, step: &Step) -> Option<Run> {
        let place = self.runs.iter().position(|run| run.check == *check)?;
        let run = &self.runs[place];
        let usable = match run.has_ended {
            true => self.now - run.ends < EXPIRY,
            false => self.predictor.worth_joining(check, duration(self.now - run.started)),
        };
        if usable && !step.mixed {
            return Some(self.runs.remove(place));
        }
        self.drop_runs(|run| run.check == *check);
        None
    }

    fn tell(&mut self, observation: Observation) {
        self.predictor.observe(duration(self.now), observation);
    }

    /// Lets time go by. Like the daemon, it asks for a plan at first, when a run ends and when a
    /// review is due.
    fn pass(&mut self, seconds: f64) {
        let until = self.now + seconds;
        while self.now < until {
            self.schedule();
            let review = self.predictor.next_review(duration(self.now));
            let going = self.runs.iter().filter(|run| !run.has_ended).map(|run| run.ends);
            self.now = going.chain(review.map(|at| at.as_secs_f64() + 1e-3)).fold(until, f64::min);
            for run in self.runs.iter_mut().filter(|run| !run.has_ended && run.ends <= self.now) {
                run.has_ended = true;
                self.predictor.observe(duration(self.now), run.ended(self.options.slowdown));
            }
        }
    }

    fn schedule(&mut self) {
        let (ended, going): (Vec<_>, Vec<_>) = self.runs.iter().partition(|run| run.has_ended);
        let as_running =
            |run: &Run| Running { check: run.check.clone(), started: duration(run.started) };
        let running: Vec<_> = going.into_iter().map(as_running).collect();
        let prepared = ended.into_iter().map(|run| &run.check).chain(self.awaited);
        let plan = self.predictor.plan(&Situation {
            now: duration(self.now),
            // The slots are spare: the agent's own commands have cores of their own.
            budget: Budget { slots: self.options.slots, cores: 2 * self.options.slots + 2 },
            agent: if self.awaited.is_some() { AgentLoad::Heavy } else { AgentLoad::Idle },
            admitted: &|check| self.predictor.is_agents_own(check),
            running: &running,
            prepared: &prepared.cloned().collect::<Vec<_>>(),
        });
        self.drop_runs(|run| plan.cancel.contains(&run.check));
        for check in plan.start {
            let ends = self.now + self.duration_of(&check) * self.options.slowdown.of(&check);
            self.runs.push(Run { check, started: self.now, ends, has_ended: false });
            self.totals.runs += 1;
        }
        let going = self.runs.iter().filter(|run| !run.has_ended).count();
        assert!(going <= self.options.slots, "the scheduler keeps within its slots");
    }

    /// As long as the agent's own call on these files took, if it made one; else as long as its last.
    fn duration_of(&self, check: &Check) -> f64 {
        let (steps, mut called) = self.future;
        for step in steps {
            if called == 0 && matches!(step.prelude, Some(Prelude::Edit(_))) {
                break;
            }
            if !step.mixed && step.checks[called..].contains(check) {
                return step.took / step.checks.len() as f64;
            }
            if step.change.is_some() {
                break;
            }
            called = 0;
        }
        self.latest_durations.get(check).copied().unwrap_or(UNTIMED)
    }

    fn drop_runs(&mut self, unwanted: impl Fn(&Run) -> bool) {
        for run in self.runs.extract_if(.., |run| unwanted(run)).collect::<Vec<_>>() {
            let wall = run.ends.min(self.now) - run.started;
            self.totals.wasted += wall;
            self.tell(Observation::Dropped { check: run.check, wall: duration(wall) });
        }
    }
}

impl Run {
    fn ended(&self, slowdown: Slowdown) -> Observation {
        let seconds = self.ends - self.started;
        let (wall, native) = (duration(seconds), seconds / slowdown.of(&self.check));
        let most_overhead = duration(seconds - native * (1.0 - KERNEL_SHARE));
        Observation::RanAhead {
            check: self.check.clone(),
            usage: Usage { wall, cpu: wall, most_overhead },
            outcome: Outcome::Clean,
        }
    }
}
