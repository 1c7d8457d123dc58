//! Which runs to start and which to cancel.

use std::time::Duration;

use toolahead_model::Check;

use crate::{Budget, Predictor, rank};

/// Cores left to a command that the agent runs for real.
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

impl Predictor {
    /// Ask after every observation. Asking again once the plan is carried out gives an empty one.
    pub fn plan(&self, situation: &Situation<'_>) -> Plan {
        let is_running = |check: &Check| situation.running.iter().any(|run| run.check == *check);
        let floor = self.settings.min_command.as_secs_f32();
        let mut wanted: Vec<_> = rank::chances(&self.history, &self.session)
            .into_iter()
            .filter_map(|(record, chance)| {
                let (check, cost) = (&record.check, &record.cost);
                let announced = self.session.announced.contains(check);
                let likely = announced || chance >= self.settings.min_chance.max(0.1);
                let open = !self.session.spent.contains(check)
                    && !situation.prepared.contains(check)
                    && !cost.is_demoted()
                    && cost.timed_normally().is_none_or(|seconds| seconds >= floor);
                let value = chance * cost.chance_clean() * cost.seconds().min(5.0);
                (is_running(check) || likely && open).then_some((record, announced, value))
            })
            .filter(|(record, ..)| (situation.admitted)(&record.check))
            .collect();
        wanted.sort_by(|a, b| b.1.cmp(&a.1).then(b.2.total_cmp(&a.2)));

        let mut cores = situation.budget.cores as f32;
        if situation.agent == AgentLoad::Heavy {
            cores -= CORES_FOR_THE_AGENT;
        }
        let mut chosen: Vec<&Check> = Vec::new();
        for (record, announced, _) in wanted {
            let alone = chosen.is_empty() && situation.agent == AgentLoad::Idle;
            if chosen.len() < situation.budget.slots
                && (announced || alone || record.cost.width() <= cores)
            {
                cores -= record.cost.width();
                chosen.push(&record.check);
            }
        }
        let running = situation.running.iter().map(|run| &run.check);
        Plan {
            cancel: running.filter(|check| !chosen.contains(check)).cloned().collect(),
            start: chosen.into_iter().filter(|check| !is_running(check)).cloned().collect(),
        }
    }
}
