//! A second run of a guess with other outlets, since an agent adds and drops `| tail` at will.
//!
//! Only a check that can tell its outlets needs one. A twin takes a slot that nothing else wants,
//! and the predictor does not hear of it.

use std::collections::HashMap;

use toolahead_model::{Call, Check};
use toolahead_store::Fate;

use super::Engine;
use super::run_ahead::{Purpose, RunAhead, RunId};

const MOST_CHECKS: usize = 256;

/// Whether the latest result of each check served only its own outlets.
#[derive(Default)]
pub struct Needs(HashMap<Check, bool>);

impl Needs {
    pub fn note(&mut self, check: &Check, needs_its_outlets: bool) {
        if self.0.len() >= MOST_CHECKS {
            self.0.clear();
        }
        self.0.insert(check.clone(), needs_its_outlets);
    }

    pub fn of(&self, check: &Check) -> Option<bool> {
        self.0.get(check).copied()
    }
}

impl RunAhead {
    pub fn is_twin_in_progress(&self) -> bool {
        self.twin_of.is_some() && self.is_in_progress()
    }
}

impl Engine {
    /// For the first of `likely` whose guess has had none, if a slot is free.
    pub(super) fn start_twin(&mut self, likely: &[Check]) {
        let mut needy = likely.iter().filter(|check| self.needs.of(check) == Some(true));
        let wanted = needy.find_map(|check| {
            let (id, run) = self.runs.iter().rfind(|(_, run)| run.check == *check)?;
            let is_single = run.twin_of.is_none() && !run.has_had_twin;
            let is_open = is_single && run.purpose == Purpose::Guess && run.holder.is_none();
            let call = self.calls.rewired(check, &run.call).filter(|_| is_open)?;
            Some((*id, check.clone(), call, self.admit(check).ok()?))
        });
        let Some((first, check, call, rule)) = wanted else { return };
        let Some(slot) = self.sharing.slots.take() else { return };
        self.runs.entry(first).and_modify(|run| run.has_had_twin = true);
        if let Some(twin) = self.start_guess(check, call, rule, slot) {
            twin.twin_of = Some(first);
        }
    }

    /// Of a guess and its twin, keeps the one that suits `call`.
    pub(super) fn choose_twin(&mut self, check: &Check, call: &Call) {
        let mut twins = self.runs.iter_mut().filter(|(_, run)| run.check == *check);
        let Some((twin, first, run)) = twins.find_map(|(id, run)| Some((*id, run.twin_of?, run)))
        else {
            return;
        };
        let suits = run.call.surroundings.outlets == call.surroundings.outlets;
        run.twin_of = None;
        run.has_had_twin = true;
        self.retire(if suits { first } else { twin }, Fate::Cancelled, None, Vec::new());
    }

    /// The run `first` is used or dropped.
    pub(super) fn drop_twin(&mut self, first: RunId) {
        self.drop_runs(Fate::Cancelled, |run| run.twin_of == Some(first));
    }
}
