//! What may run ahead, and what does.

use std::time::Instant;

use toolahead_model::{Call, Check, Miss};
use toolahead_policy::{Admission, Rule};
use toolahead_predict::{AgentLoad, Running, Situation};
use toolahead_store::Fate;

use super::Engine;
use super::chains::Ground;
use super::run_ahead::{Purpose, RunAhead};
use crate::machine::Slot;

impl Engine {
    /// The rule that lets `check` run in the sandbox on this host.
    pub(super) fn admit(&self, check: &Check) -> Result<Rule, Miss> {
        let admission = self.admission(check);
        let rule = admission.ahead().map_err(Miss::NotAdmitted)?;
        self.options.sandbox.as_ref().map_err(|why| Miss::NoIsolation(why.to_string()))?;
        Ok(rule.clone())
    }

    pub(super) fn admission(&self, check: &Check) -> Admission {
        self.policy.policy.admit_check(check, self.options.isolation)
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
                || policy.admit_check(&run.check, isolation).ahead().is_err()
        });
        self.end_spares();
        self.predictor.retry_demoted();
        for (_, line) in policy.approved() {
            for (check, _) in self.segments(line, self.project.workspace()) {
                self.predictor.suggest(&check);
            }
        }
    }

    /// Starts and cancels guesses as the predictor says. Waits for an open group of changes.
    pub(super) fn plan(&mut self) {
        self.sharing.wants_slot = false;
        self.tend_warm_up();
        if self.options.sandbox.is_err() || !self.attendance.is_attended(Instant::now()) {
            self.end_spares();
            return self.drop_runs(Fate::Cancelled, RunAhead::is_guess_in_progress);
        }
        self.refresh_policy();
        self.next_review = self.predictor.next_review(self.now()).map(|at| self.started + at);
        let firsts = self.runs.values().filter(|run| run.twin_of.is_none());
        let (guesses, kept): (Vec<_>, Vec<_>) = firsts.partition(|run| run.is_guess_in_progress());
        let running: Vec<Running> = guesses
            .iter()
            .map(|run| Running { check: run.check.clone(), started: run.started - self.started })
            .collect();
        let claimed = self.claims.values().filter_map(|claim| claim.check.as_ref());
        let prepared: Vec<Check> = kept
            .iter()
            .map(|run| &run.check)
            .chain(claimed)
            .chain(self.groundless())
            .cloned()
            .collect();
        let busy = self.claims.values().any(|claim| claim.is_heavy())
            || kept.iter().any(|run| run.is_in_progress());
        let admitted = |check: &Check| {
            // Asked only of likely checks.
            self.handle.services.predicted(&check.argv);
            self.calls.can_make(check)
                && !self.warming.covers(check)
                && self.suspension(check).is_ok()
                && self
                    .admit(check)
                    .is_ok_and(|rule| rule.is_by_name() || self.predictor.is_agents_own(check))
        };
        let situation = Situation {
            now: self.now(),
            budget: self.options.tuning.budget,
            agent: if busy { AgentLoad::Heavy } else { AgentLoad::Idle },
            admitted: &admitted,
            running: &running,
            prepared: &prepared,
        };
        let (mut plan, wishes) =
            (self.predictor.plan(&situation), self.predictor.wishes(&situation));
        let worth_twins = self.predictor.worth_twins(&situation);
        let is_crowded = self.sharing.crowding.is_crowded();
        let obstacle = if is_crowded { Miss::GaveWay } else { Miss::NoSlot };
        // A check is no wish once it has been announced, but its call is still to come.
        self.held_back.retain(|check, _| self.predictor.is_announced(check));
        self.held_back.extend(wishes.into_iter().map(|check| (check, obstacle.clone())));
        // The first part of a chosen check's work may be the step before it.
        plan.cancel.retain(|it| !plan.start.iter().any(|later| self.chains.needs(later, it)));
        self.drop_runs(Fate::Cancelled, |run| {
            run.is_guess_in_progress() && plan.cancel.contains(&run.check)
                || run.is_twin_in_progress() && busy
        });
        if self.generations.deadline().is_none() && !is_crowded {
            plan.start.into_iter().for_each(|check| self.guess(check));
            self.start_twin(&worth_twins);
        }
    }

    /// A new session's shell can have other variables than those that its first guesses were given.
    pub(super) fn drop_outdated_guesses(&mut self) {
        let guesses =
            self.runs.values().filter(|it| it.purpose == Purpose::Guess && it.holder.is_none());
        let is_outdated = |run: &&RunAhead| {
            let call = self.call_for(&run.check).filter(|_| run.twin_of.is_none());
            call.is_some_and(|call| call.difference(&run.call).is_some())
        };
        let outdated: Vec<Check> =
            guesses.filter(is_outdated).map(|run| run.check.clone()).collect();
        for check in outdated {
            self.drop_runs(Fate::Cancelled, |run| run.check == check && run.holder.is_none());
            self.predictor.reopen(&check);
        }
    }

    pub(super) fn call_for(&self, check: &Check) -> Option<Call> {
        self.calls.make(check, self.project.workspace(), self.predictor.streams(check))
    }

    fn guess(&mut self, check: Check) {
        match self.ground(&check) {
            _ if self.runs.values().any(|run| run.check == check && run.is_guess_in_progress()) => {
                return;
            }
            Ground::After(earlier) => return self.guess(earlier),
            Ground::Soon | Ground::None => return,
            Ground::LiveFiles | Ground::EffectsOf(_) => {}
        }
        let (Some(call), Ok(rule)) = (self.call_for(&check), self.admit(&check)) else { return };
        let slot = self.sharing.slots.take().or_else(|| {
            self.drop_runs(Fate::Cancelled, RunAhead::is_twin_in_progress);
            self.sharing.slots.take()
        });
        let Some(slot) = slot else {
            self.sharing.wants_slot = true;
            return;
        };
        self.held_back.remove(&check);
        self.start_guess(check, call, rule, slot);
    }

    pub(super) fn start_guess(
        &mut self,
        check: Check,
        call: Call,
        rule: Rule,
        slot: Slot,
    ) -> Option<&mut RunAhead> {
        let id = self.start(check, call, rule, Purpose::Guess, None).ok()?;
        let run = self.runs.get_mut(&id)?;
        slot.occupy(run.control.supervisor());
        run.slot = Some(slot);
        Some(run)
    }
}
