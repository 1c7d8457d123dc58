//! Which runs to start and which to cancel.

use std::time::Duration;

use toolahead_model::Check;

use crate::features::QUIET;
use crate::history::Record;
use crate::{Budget, Predictor};

/// A run in progress is given up only on clear evidence, since its head start goes with it.
const LOYALTY: f32 = 3.2;
/// Seconds of a check that is judged by its chance alone: about the usual lead.
const USUAL_LENGTH: f32 = 5.0;
/// A check that is quicker than this gains nothing more by it.
const LEAST_LENGTH: f32 = 0.5;
/// A check with this share of the latest calls is the agent's edit-test loop.
const STEADY: f32 = 0.75;
/// Seconds that the loop's check may waste between two calls before it has to earn its slot.
const PATIENCE: f32 = 60.0;
/// The share of Claude Code's repeated checks that add or drop a pipe, in recorded sessions.
const OTHER_OUTLETS: f32 = 0.2;
/// The least cores left to a command of the agent's own whose appetite is not known.
const CORES_FOR_THE_AGENT: f32 = 2.0;

/// Whether the agent is waiting for a command of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentLoad {
    Idle,
    /// It runs a check normally, or has joined a run.
    Heavy,
}

/// A run ahead in progress that the scheduler may cancel: not one that a caller waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Running {
    pub check: Check,
    pub started: Duration,
}

/// What the scheduler needs to know of the daemon.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub now: Duration,
    pub budget: Budget,
    pub agent: AgentLoad,
    /// Whether a check may run ahead, and can.
    pub admitted: &'a dyn Fn(&Check) -> bool,
    pub running: &'a [Running],
    /// Checks not to start: those with a valid prepared result, and those that a caller waits for.
    pub prepared: &'a [Check],
}

/// Cancel first, then start, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub cancel: Vec<Check>,
    pub start: Vec<Check>,
}

/// A check that is worth a slot.
struct Wish<'a> {
    record: &'a Record,
    /// Whether it is a segment of the agent's current call, and so no guess.
    is_announced: bool,
}

impl Predictor {
    /// Ask after every observation, and at [`Self::next_review`]. Asking again once the plan is
    /// carried out gives an empty one.
    pub fn plan(&self, situation: &Situation<'_>) -> Plan {
        let announced =
            self.session.announced.iter().filter_map(|check| self.history.record(check));
        let mut announced: Vec<_> =
            announced.map(|record| Wish { record, is_announced: true }).collect();
        // A chain never cancels a run that it is about to ask for.
        announced.sort_by_key(|wish| situation.run_of(&wish.record.check).is_none());
        let guesses =
            self.guesses(situation, 1.0).map(|record| Wish { record, is_announced: false });

        let mut cores = self.spare_cores(situation);
        let mut chosen: Vec<&Check> = Vec::new();
        for Wish { record, is_announced } in announced.into_iter().chain(guesses) {
            let width = record.cost.width().unwrap_or(1.0);
            let is_alone = chosen.is_empty() && situation.agent == AgentLoad::Idle;
            let fits = chosen.len() < situation.budget.slots
                && (is_announced || is_alone || width <= cores);
            if fits && !chosen.contains(&&record.check) && self.is_open(record, situation) {
                cores -= width;
                chosen.push(&record.check);
            }
        }
        let running = situation.running.iter().map(|run| &run.check);
        Plan {
            cancel: running.filter(|check| !chosen.contains(check)).cloned().collect(),
            start: chosen
                .into_iter()
                .filter(|check| situation.run_of(check).is_none())
                .cloned()
                .collect(),
        }
    }

    /// The checks that would start if there were slots and cores for all.
    pub fn wishes(&self, situation: &Situation<'_>) -> Vec<Check> {
        let open = self.guesses(situation, 1.0).filter(|record| self.is_open(record, situation));
        let waiting = open.filter(|record| situation.run_of(&record.check).is_none());
        waiting.map(|record| record.check.clone()).collect()
    }

    /// The checks that are worth a second run with other outlets, best first.
    pub fn worth_twins(&self, situation: &Situation<'_>) -> Vec<Check> {
        if situation.agent != AgentLoad::Idle {
            return Vec::new();
        }
        let guesses = self.guesses(situation, OTHER_OUTLETS);
        guesses.map(|it| it.check.clone()).filter(|check| !self.is_announced(check)).collect()
    }

    /// When to ask for a plan again if nothing happens: guesses fade while the agent is silent.
    pub fn next_review(&self, now: Duration) -> Option<Duration> {
        let times = QUIET.map(|seconds| self.session.active + Duration::from_secs_f32(seconds));
        times.into_iter().find(|at| *at > now && self.session.calling.is_none())
    }

    fn spare_cores(&self, situation: &Situation<'_>) -> f32 {
        let cores = situation.budget.cores as f32;
        let calling = self.session.calling.as_ref().and_then(|check| self.history.record(check));
        match (situation.agent, calling.and_then(|record| record.cost.width())) {
            (AgentLoad::Idle, _) => cores,
            (AgentLoad::Heavy, Some(width)) => cores - width.max(CORES_FOR_THE_AGENT),
            (AgentLoad::Heavy, None) => cores - CORES_FOR_THE_AGENT.max(cores / 2.0),
        }
    }

    /// The checks that earn a slot, by the seconds that they are expected to save for each second in it.
    /// The run would serve `share` of their calls.
    fn guesses(&self, situation: &Situation<'_>, share: f32) -> impl Iterator<Item = &Record> {
        let bar = self.history.ledger.bar(situation.budget.slots);
        let usual_slowdown = self.history.slowdown.get();
        let latest = self.history.records.iter().find(|record| self.is_eligible(record, situation));
        let mut guesses = Vec::new();
        let chances: Vec<_> = self.chances(situation.now).collect();
        let least =
            self.settings.min_chance * chances.iter().map(|(_, chance)| chance).sum::<f32>();
        for (record, chance) in chances {
            let head_start = situation
                .run_of(&record.check)
                .map(|run| situation.now.saturating_sub(run.started));
            let estimate = record.cost.estimate(usual_slowdown);
            let worth = chance
                * share
                * record.cost.chance_clean()
                * estimate.yield_per_second(head_start.unwrap_or_default().as_secs_f32())
                * if head_start.is_some() { LOYALTY } else { 1.0 };
            let is_latest = latest.is_some_and(|latest| latest.id == record.id);
            let pays = worth * self.thrift(estimate.native) >= bar;
            if chance >= least && (pays || self.is_owed(record, is_latest)) {
                guesses.push((record, worth));
            }
        }
        guesses.sort_by(|a, b| b.1.total_cmp(&a.1));
        guesses.into_iter().map(|(record, _)| record)
    }

    /// Turns seconds saved for each second in a slot into seconds saved for each second wasted.
    ///
    /// A right guess saves no more than its lead, while a wrong one runs on until the next change,
    /// so a long check needs a better chance than a quick one. That holds less while the agent waits
    /// for a check: the wait adds to the lead of the next. The numbers suit recorded sessions.
    fn thrift(&self, seconds: f32) -> f32 {
        let brevity = USUAL_LENGTH / seconds.max(LEAST_LENGTH);
        match self.session.calling {
            None => brevity.powf(0.6),
            Some(_) => brevity.powf(0.3),
        }
    }

    /// Whether a user expects it to run whatever the odds.
    fn is_owed(&self, record: &Record, is_latest: bool) -> bool {
        record.wasted < PATIENCE
            && match self.session.changed_since_check {
                true => self.follows_change(record, is_latest),
                false => is_latest && self.opens_session(record),
            }
    }

    /// After a change: the check of a steady loop, one that was just called for the first time, and
    /// one allowed by name that has had no chance yet.
    fn follows_change(&self, record: &Record, is_latest: bool) -> bool {
        let is_new = record.calls == 1 && record.wasted == 0.0;
        let is_untried = record.calls == 0 && self.suggested.contains(&record.check);
        is_untried || is_latest && (is_new || self.is_steady(record))
    }

    /// From a session's first prompt: the check of a steady loop, since an agent first looks at what
    /// fails.
    fn opens_session(&self, record: &Record) -> bool {
        let is_opening = self.session.was_prompted && !self.session.has_checked();
        is_opening && record.calls > 1 && self.is_steady(record)
    }

    fn is_steady(&self, record: &Record) -> bool {
        record.frequency[0] >= STEADY * self.history.total_frequency(0)
    }

    fn is_eligible(&self, record: &Record, situation: &Situation<'_>) -> bool {
        !record.cost.is_demoted()
            && !record.cost.is_quicker_than(self.settings.min_command.as_secs_f32())
            && (situation.admitted)(&record.check)
    }

    /// Whether a run of it may go on, or start.
    fn is_open(&self, record: &Record, situation: &Situation<'_>) -> bool {
        let check = &record.check;
        let is_needed = situation.run_of(check).is_some()
            || !self.session.spent.contains(check) && !situation.prepared.contains(check);
        is_needed && self.is_eligible(record, situation)
    }
}

impl Situation<'_> {
    fn run_of(&self, check: &Check) -> Option<&Running> {
        self.running.iter().find(|run| run.check == *check)
    }
}

#[cfg(test)]
#[path = "schedule_tests.rs"]
mod tests;
