//! Lines such as `build && test`, whose later step runs ahead on the effects of the earlier one.

use std::collections::HashMap;
use std::time::Instant;

use toolahead_model::{Check, Evidence, Miss};
use toolahead_store::Fate;

use super::Engine;
use super::run_ahead::{Purpose, RunId};

const MOST_STEPS: usize = 256;

/// Which checks need which, as seen from the runs that their lines have spoiled.
#[derive(Default)]
pub struct Chains {
    /// By later step.
    earlier: HashMap<Check, Check>,
    /// The checks of the shell call in progress, and how many of them have been called.
    line: (Vec<Check>, usize),
}

impl Chains {
    pub fn announce(&mut self, line: Vec<Check>) {
        for (index, check) in line.iter().enumerate() {
            if self.earlier.get(check).is_some_and(|earlier| !line[..index].contains(earlier)) {
                self.earlier.remove(check);
            }
        }
        self.line = (line, 0);
    }

    pub fn called(&mut self, check: &Check) {
        let (line, called) = &mut self.line;
        *called = line.iter().position(|it| it == check).map_or(*called, |index| index + 1);
    }

    /// An input of its run has changed. In a line, the step before will have done that.
    pub fn spoiled(&mut self, check: &Check) {
        let (line, called) = &self.line;
        let before = line.iter().position(|it| it == check).map_or(0, |index| index.min(*called));
        if let Some(earlier) = line[..before].last().filter(|_| self.earlier.len() < MOST_STEPS) {
            self.earlier.insert(check.clone(), earlier.clone());
        }
    }

    pub fn needs(&self, later: &Check, earlier: &Check) -> bool {
        self.earlier.get(later) == Some(earlier)
    }
}

/// What a guess can start from.
pub enum Ground {
    LiveFiles,
    EffectsOf(RunId),
    /// This step has to run ahead first.
    After(Check),
    /// That step is running ahead.
    Soon,
    /// That step has failed, or is being called.
    None,
}

impl Engine {
    pub(super) fn ground(&self, check: &Check) -> Ground {
        let is_traced =
            self.options.sandbox.as_ref().is_ok_and(|it| it.host.evidence == Evidence::Traced);
        let Some(earlier) = self.chains.earlier.get(check).filter(|_| is_traced) else {
            return Ground::LiveFiles;
        };
        let is_called = self.claims.values().any(|claim| claim.check.as_ref() == Some(earlier));
        let mut firsts = self.runs.iter().filter(|(_, run)| run.twin_of.is_none());
        let Some((id, run)) = firsts.rfind(|(_, run)| run.check == *earlier) else {
            let is_futile = self.predictor.is_rerun(earlier)
                || self.predictor.is_announced(check)
                || self.predictor.is_demoted(earlier)
                || self.suspension(earlier).is_err()
                || self.admit(earlier).is_err()
                || matches!(
                    self.losses.get(earlier),
                    Some(Miss::Tainted(_) | Miss::SandboxFailed(_))
                );
            return match is_called || self.predictor.is_announced(earlier) {
                true => Ground::None,
                false if is_futile => Ground::LiveFiles,
                false => Ground::After(earlier.clone()),
            };
        };
        match run.finished.as_ref().map(|finished| &finished.summary) {
            Some(summary) if summary.written.is_empty() => Ground::LiveFiles,
            Some(summary) if summary.status.success() && !is_called => Ground::EffectsOf(*id),
            None if run.is_guess_in_progress() => Ground::Soon,
            _ => Ground::None,
        }
    }

    /// The checks that are not to start, since their lines will not get to them as things stand.
    pub(super) fn groundless(&self) -> impl Iterator<Item = &Check> {
        self.chains.earlier.keys().filter(|check| matches!(self.ground(check), Ground::None))
    }

    /// Starts anew the guesses that ran on the live files, now that the step before has effects for them.
    pub(super) fn drop_groundless_guesses(&mut self) {
        let guesses = self.runs.iter().filter(|(_, run)| {
            let is_on_live_files = run.purpose == Purpose::Guess && run.after.is_none();
            is_on_live_files
                && run.holder.is_none()
                && matches!(self.ground(&run.check), Ground::EffectsOf(_))
        });
        for (id, check) in guesses.map(|(id, run)| (*id, run.check.clone())).collect::<Vec<_>>() {
            self.retire(id, Fate::Cancelled, None, Vec::new());
            self.predictor.reopen(&check);
        }
    }

    fn later_steps(&self, earlier: RunId) -> Vec<RunId> {
        self.runs.iter().filter(|(_, run)| run.after == Some(earlier)).map(|(id, _)| *id).collect()
    }

    /// Whether the result of `earlier` is to be held back. Its commit would spoil a later step that
    /// is still running, and a line that has both waits no longer this way.
    pub(super) fn holds_back(&mut self, earlier: RunId, may_wait: bool) -> bool {
        let mut waits = false;
        for id in self.later_steps(earlier) {
            let Some(run) = self.runs.get_mut(&id).filter(|run| run.is_in_progress()) else {
                continue;
            };
            if may_wait
                && self.predictor.is_announced(&run.check)
                && self.predictor.worth_joining(&run.check, run.started.elapsed())
            {
                (waits, run.slot) = (true, None);
                run.awaited_since.get_or_insert_with(Instant::now);
            } else {
                run.after = None;
                self.retire(id, Fate::Cancelled, Some(Miss::NotWorthJoining), Vec::new());
            }
        }
        waits
    }

    /// The result of `earlier` is used or dropped, and so is the ground of its later steps.
    pub(super) fn settle_later_steps(&mut self, earlier: RunId, fate: Fate, why: Option<&Miss>) {
        for id in self.later_steps(earlier) {
            let Some(run) = self.runs.get_mut(&id) else { continue };
            run.after = None;
            if matches!(fate, Fate::Replayed | Fate::Verified) {
                // It is no guess to cancel any more, and its time has been kept to.
                (run.purpose, run.allowed) = (Purpose::Asked, run.allowed + run.started.elapsed());
                run.control.rebase();
            } else {
                let check = run.check.clone();
                self.retire(id, Fate::Cancelled, why.cloned(), Vec::new());
                self.predictor.reopen(&check);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(program: &str) -> Check {
        Check { dir: String::new(), argv: vec![program.to_owned()] }
    }

    #[test]
    fn a_step_needs_the_one_that_spoiled_it_until_it_is_called_without() {
        let [format, lint, test] = ["format", "lint", "test"].map(check);
        let mut chains = Chains::default();
        chains.announce(vec![format.clone(), lint.clone(), test.clone()]);
        chains.spoiled(&lint);
        chains.called(&format);
        chains.spoiled(&test);
        assert!(chains.needs(&test, &format) && !chains.needs(&lint, &format));

        chains.announce(vec![format.clone(), test.clone()]);
        assert!(chains.needs(&test, &format));
        chains.announce(vec![test.clone(), format.clone()]);
        assert!(!chains.needs(&test, &format));
    }
}
