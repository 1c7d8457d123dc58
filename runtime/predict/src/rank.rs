//! The chance that each known check is called before the next change.

use std::time::Duration;

use crate::features::{Evidence, Features};
use crate::history::Record;
use crate::tally::Cue;
use crate::{Predictor, weights};

/// Checks beyond this many of the most recent are ranked only if they are frequent.
const RECENT: usize = 24;
const FREQUENT: f32 = 1.5;

/// Two logistic models: whether any check comes before the next change, and whether a given one is
/// among those that do.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub moment: Vec<f32>,
    pub check: Vec<f32>,
}

impl Default for Model {
    fn default() -> Self {
        let values = |named: &[(&str, f32)]| named.iter().map(|(_, weight)| *weight).collect();
        Self { moment: values(weights::MOMENT), check: values(weights::CHECK) }
    }
}

fn logistic(weights: &[f32], features: &Features) -> f32 {
    let sum: f32 = weights.iter().zip(features).map(|(weight, (_, value))| weight * value).sum();
    1.0 / (1.0 + (-sum).exp())
}

impl Predictor {
    pub(crate) fn evidence(
        &self,
        now: Duration,
    ) -> (Features, impl Iterator<Item = (&Record, Features)>) {
        let evidence = Evidence::new(now, &self.history, &self.session);
        let moment = evidence.of_moment();
        let records = self.history.records.iter().enumerate();
        let candidates = records.filter(|(rank, record)| {
            *rank < RECENT
                || record.frequency[1] >= FREQUENT
                || record.calls == 0
                || self.session.filled_as(&record.check).is_some()
        });
        (moment, candidates.map(move |(rank, record)| (record, evidence.of_check(record, rank))))
    }

    pub(crate) fn chances(&self, now: Duration) -> impl Iterator<Item = (&Record, f32)> {
        let (moment, candidates) = self.evidence(now);
        let any = logistic(&self.model.moment, &moment);
        // Few recorded projects tie checks to folders or files, so the fitted weights give those
        // little say. A clear habit sets a floor, from the edit until the first check.
        let habit = self.session.edited_folder().map(|cue| self.history.tallies.get(&cue));
        let trust = habit.map_or(0.0, |habit| habit.top_share().powi(2));
        let anywhere = self.history.tallies.get(&Cue::Round);
        let is_unchecked = self.session.since_edit.is_empty() && self.session.calling.is_none();
        candidates.map(move |(record, features)| {
            let fitted = logistic(&self.model.check, &features);
            let habitual = habit.map_or(0.0, |it| it.share(record.id) - anywhere.share(record.id));
            let filled = self.session.filled_as(&record.check).filter(|_| is_unchecked);
            let filled = filled.map_or(0.0, |filled| filled.chance.powi(2));
            (record, any * fitted.max(trust * habitual).max(filled))
        })
    }
}

#[cfg(test)]
#[path = "rank_tests.rs"]
mod tests;
