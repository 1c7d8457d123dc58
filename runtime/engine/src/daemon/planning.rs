//! What may run ahead, and what does.

use toolahead_model::{Check, Evidence, Miss};
use toolahead_policy::{Admission, Rule};
use toolahead_predict::{AgentLoad, Running, Situation};
use toolahead_store::Fate;

use super::Engine;
use super::runs::Purpose;

impl Engine {
    /// The rule that lets `argv` run ahead on this host.
    pub(super) fn admit(&self, argv: &[String]) -> Result<Rule, Miss> {
        let admission = self.admission(argv);
        let rule = admission.ahead().map_err(Miss::NotAdmitted)?;
        let sandbox =
            self.options.sandbox.as_ref().map_err(|why| Miss::NoIsolation(why.to_string()))?;
        if sandbox.host.evidence != Evidence::Traced && !rule.is_by_name() {
            let why = "runs are not traced here, so it needs `toolahead allow` by name";
            return Err(Miss::NotAdmitted(why.to_owned()));
        }
        Ok(rule.clone())
    }

    pub(super) fn admission(&self, argv: &[String]) -> Admission {
        self.policy.policy.admit(argv, self.options.isolation)
    }

    pub(super) fn refresh_policy(&mut self) {
        if self.policy.refresh() {
            self.take_up_policy();
        }
    }

    pub(super) fn take_up_policy(&mut self) {
        self.policy.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        // They may have read what is a secret now.
        let policy = self.policy.policy.clone();
        let isolation = self.options.isolation;
        self.drop_runs(Fate::Cancelled, |run| {
            run.policy.paths() != policy.paths()
                || policy.admit(&run.check.argv, isolation).ahead().is_err()
        });
        for (_, line) in policy.approved() {
            for (check, _) in self.segments(line, self.project.workspace()) {
                self.predictor.suggest(&check);
            }
        }
    }

    /// Starts and cancels guesses as the predictor says. Waits for an open group of changes.
    pub(super) fn plan(&mut self) {
        if self.options.sandbox.is_err() {
            return;
        }
        self.refresh_policy();
        self.next_review = self.predictor.next_review(self.now()).map(|at| self.started + at);
        let (guesses, kept): (Vec<_>, Vec<_>) =
            self.runs.values().partition(|run| run.is_guess_in_progress());
        let running: Vec<Running> = guesses
            .iter()
            .map(|run| Running { check: run.check.clone(), started: run.started - self.started })
            .collect();
        let claimed = self.claims.values().filter_map(|claim| claim.check.as_ref());
        let prepared: Vec<Check> =
            kept.iter().map(|run| &run.check).chain(claimed).cloned().collect();
        let busy = self.claims.values().any(|claim| claim.is_heavy())
            || kept.iter().any(|run| run.is_in_progress());
        let admitted = |check: &Check| {
            // Asked only of likely checks.
            self.handle.services.predicted(&check.argv);
            self.calls.can_make(check)
                && self
                    .admit(&check.argv)
                    .is_ok_and(|rule| rule.is_by_name() || self.predictor.is_agents_own(check))
        };
        let plan = self.predictor.plan(&Situation {
            now: self.now(),
            budget: self.options.tuning.budget,
            agent: if busy { AgentLoad::Heavy } else { AgentLoad::Idle },
            admitted: &admitted,
            running: &running,
            prepared: &prepared,
        });
        self.drop_runs(Fate::Cancelled, |run| {
            run.is_guess_in_progress() && plan.cancel.contains(&run.check)
        });
        if self.generations.deadline().is_some() {
            return;
        }
        for check in plan.start {
            if let Some(call) =
                self.calls.make(&check, self.project.workspace(), self.predictor.streams(&check))
                && let Ok(rule) = self.admit(&check.argv)
            {
                let _ = self.start(check, call, rule, Purpose::Guess);
            }
        }
    }
}
