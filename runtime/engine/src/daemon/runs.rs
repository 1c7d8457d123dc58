//! Runs ahead, from their start until their result is used or dropped.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use toolahead_model::{Call, Check, Miss, Origin, Outlet, Reply, Taint, Usage, printable};
use toolahead_policy::Rule;
use toolahead_predict::{Observation, Outcome};
use toolahead_sandbox::{Ending, Report, RunKind, Summary};
use toolahead_store::{AuditEntry, Day, Fate, Sums};

use super::chains::Ground;
use super::run_ahead::{Finished, Purpose, RunAhead, RunId, masked};
use super::suspicion::Suspicion;
use super::{Engine, Message};
use crate::machine::Vitals;
use crate::metrics::{Tool, Waste};

const MOST_LOSSES: usize = 256;

impl Engine {
    /// `waiter` hears when the result is prepared, or when the run has left nothing.
    pub(super) fn start(
        &mut self,
        check: Check,
        mut call: Call,
        rule: Rule,
        purpose: Purpose,
        waiter: Option<Sender<Reply>>,
    ) -> Result<RunId, Miss> {
        let mut sandbox =
            self.options.sandbox.clone().map_err(|why| Miss::NoIsolation(why.to_string()))?;
        if purpose != Purpose::Confined {
            sandbox.limits.disk_bytes = sandbox.limits.disk_bytes.min(sandbox.room().allowance());
        }
        let day = Day::of(SystemTime::now(), &call.env);
        let policy = Arc::clone(&self.policy.policy);
        let (started, allowed) = (Instant::now(), sandbox.limits.time);
        let kind = if purpose == Purpose::Confined { RunKind::Confined } else { RunKind::Ahead };
        let after = match self.ground(&check) {
            Ground::EffectsOf(earlier) if kind == RunKind::Ahead => Some(earlier),
            _ => None,
        };
        let begun = match after {
            Some(earlier) => {
                sandbox.start_after(&self.runs[&earlier].control, call.clone(), &policy)
            }
            None => match self.start_spare(&sandbox, &mut call, purpose) {
                Some(spare) => Ok(spare),
                None => sandbox.start(call.clone(), &policy, kind),
            },
        };
        let (control, reports) = match begun {
            Ok(run) => run,
            Err(failure) => {
                tracing::warn!("{}: {failure}", masked(&check));
                self.tell_predictor(Observation::RanAhead {
                    check,
                    usage: Usage::default(),
                    outcome: Outcome::Tainted,
                });
                return Err(Miss::SandboxFailed(failure.to_string()));
            }
        };
        self.last_run += 1;
        let (id, handle, generation) =
            (self.last_run, self.handle.clone(), self.generations.current);
        self.helpers.retain(|helper| !helper.is_finished());
        self.helpers.push(thread::spawn(move || {
            let mut waiter = waiter;
            for report in reports {
                let is_prepared = matches!(
                    report,
                    Report::Ended { ending: Ending::Finished(_), .. } | Report::Waiting(_)
                );
                handle.post(Message::Report(id, report));
                waiter.take_if(|_| is_prepared).map(|waiter| waiter.send(Reply::Done));
            }
            waiter.map(|waiter| waiter.send(Reply::Done));
        }));
        let ground = after.map(|earlier| format!(", after {}", masked(&self.runs[&earlier].check)));
        let ground = ground.unwrap_or_default();
        tracing::info!("running ahead in generation {generation}: {}{ground}", masked(&check));
        self.metrics.scheduled(Tool::Bash);
        self.losses.remove(&check);
        let session = self.attendance.latest(started);
        let run = RunAhead {
            check,
            call,
            policy,
            purpose,
            started,
            finished: None,
            holder: None,
            control,
            twin_of: None,
            has_had_twin: false,
            after,
            awaited_since: None,
            awaited: Duration::ZERO,
            allowed,
            rule,
            generation,
            slot: None,
            vitals: Vitals::default(),
            last_vitals: started,
            day,
            owner: session.map(|it| (it.agent.clone(), Some(it.id.clone()))).unwrap_or_default(),
            cost: None,
        };
        self.runs.insert(id, run);
        Ok(id)
    }

    /// `toolahead ahead`: the user's asking counts as the agent's having run it.
    pub(super) fn ahead(&mut self, mut call: Call, wait: bool, reply: Sender<Reply>) {
        self.refresh_policy();
        self.settle_changes();
        self.attendance.called(Instant::now(), Origin::Shell);
        let waiter = wait.then(|| reply.clone());
        waiter.iter().for_each(|waiter| drop(waiter.send(Reply::Waiting)));
        let started = self.check_of(&call).and_then(|check| {
            let rule = self.admit(&check)?;
            self.suspension(&check)?;
            // Whoever silences `ahead` does not mean to silence the check.
            if call.surroundings.outlets.contains(&Outlet::Null) {
                call.surroundings.outlets = self.calls.usual_outlets(&check);
            }
            self.calls.remember(check.clone(), call.clone(), Origin::Shell);
            // One that is under way may have read files from before the caller's last edit.
            self.drop_runs(Fate::Cancelled, |run| run.check == check && run.holder.is_none());
            self.start(check, call, rule, Purpose::Asked, waiter)
        });
        match started {
            Ok(_) if wait => {}
            started => drop(reply.send(started.map_or_else(Reply::Miss, |_| Reply::Done))),
        }
    }

    pub(super) fn check_of(&self, call: &Call) -> Result<Check, Miss> {
        let check = call.check(self.project.workspace()).filter(|check| !check.argv.is_empty());
        check.ok_or_else(|| Miss::NoCandidate("it was not made in the workspace".to_owned()))
    }

    pub(super) fn report(&mut self, id: RunId, report: Report) {
        let Some(run) = self.runs.get(&id) else { return };
        // The commit of the step before changes the inputs of a later one, as it should.
        let is_held = |id: RunId| self.runs.get(&id).is_some_and(|run| run.holder.is_some());
        let is_rebasing = run.finished.is_none() && run.after.is_none_or(is_held);
        let (ending, usage) = match report {
            // The client that was offered it finds that out for itself.
            Report::Stale(_) if run.holder.is_some() || is_rebasing => return,
            Report::Stale(why) => return self.supersede(id, why),
            Report::Waiting(usage) => {
                self.ended(id, usage, Outcome::Clean);
                return self.resume_earlier_step(id);
            }
            Report::Ended { ending, usage } => (ending, usage),
        };
        let outcome = match ending {
            Ending::Finished(_) => Outcome::Clean,
            Ending::Stale(_) => Outcome::Voided,
            Ending::Tainted(..) | Ending::Failed(_) => Outcome::Tainted,
        };
        self.ended(id, usage, outcome);
        match ending {
            Ending::Finished(summary) => self.prepared(id, summary),
            Ending::Stale(why) => self.supersede(id, why),
            Ending::Tainted(taints, _) => {
                let first =
                    taints.first().cloned().unwrap_or(Taint::Hole("of no known kind".to_owned()));
                self.retire(id, Fate::Tainted, Some(Miss::Tainted(first)), taints);
            }
            Ending::Failed(failure) => self.retire(
                id,
                Fate::Failed,
                Some(Miss::SandboxFailed(failure.to_string())),
                Vec::new(),
            ),
        }
    }

    /// Its command has ended. A later step of a chain says so twice.
    fn ended(&mut self, id: RunId, usage: Usage, outcome: Outcome) {
        let Some(run) = self.runs.get_mut(&id).filter(|run| run.cost.is_none()) else { return };
        (run.cost, run.slot) = (Some(usage), None);
        self.metrics.ended(Tool::Bash, usage.wall);
        if run.twin_of.is_none() {
            let check = run.check.clone();
            self.tell_predictor(Observation::RanAhead { check, usage, outcome });
        }
    }

    fn prepared(&mut self, id: RunId, summary: Summary) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        self.needs.note(&run.check, summary.needs_its_outlets);
        run.finished =
            Some(Finished { summary, suspicion: Suspicion::default(), at: SystemTime::now() });
        if let Some(claim) = run.holder {
            return self.offer(claim, id);
        }
        self.drop_groundless_guesses();
        let waiting: Vec<RunId> = self
            .runs
            .iter()
            .filter(|(_, run)| !run.is_in_progress() && run.holder.is_none())
            .map(|(id, _)| *id)
            .collect();
        for oldest in waiting.into_iter().rev().skip(self.options.tuning.max_prepared) {
            self.retire(oldest, Fate::Expired, Some(Miss::Expired), Vec::new());
        }
    }

    /// The latest change wins: the run goes, and starts again on the newest files if it is still wanted.
    fn supersede(&mut self, id: RunId, why: Miss) {
        self.runs.get(&id).into_iter().for_each(|run| self.chains.spoiled(&run.check));
        self.retire(id, Fate::Superseded, Some(why), Vec::new());
        self.voided();
    }

    pub(super) fn recheck_runs(&mut self) {
        self.runs.values_mut().for_each(|run| run.control.recheck());
    }

    pub(super) fn expire(&mut self) {
        let ttl = self.options.tuning.result_ttl;
        let is_old = |finished: &Finished| finished.at.elapsed().unwrap_or(ttl) >= ttl;
        let why = |run: &RunAhead| match &run.finished {
            _ if run.day.is_over(SystemTime::now()) => Some(Miss::DayEnded),
            finished => finished.as_ref().is_some_and(is_old).then_some(Miss::Expired),
        };
        let waiting = self.runs.iter().filter(|(_, run)| run.holder.is_none());
        let expired: Vec<_> = waiting.filter_map(|(id, run)| Some((*id, why(run)?))).collect();
        for (id, why) in expired {
            self.retire(id, Fate::Expired, Some(why), Vec::new());
        }
    }

    pub(super) fn drop_runs(&mut self, fate: Fate, unwanted: impl Fn(&RunAhead) -> bool) {
        let ids: Vec<RunId> =
            self.runs.iter().filter(|(_, run)| unwanted(run)).map(|(id, _)| *id).collect();
        for id in ids {
            self.retire(id, fate, None, Vec::new());
        }
    }

    /// Ends a run or drops its result, and accounts for it. `why` is for whoever wanted it.
    pub(super) fn retire(&mut self, id: RunId, fate: Fate, why: Option<Miss>, denials: Vec<Taint>) {
        self.resume_earlier_step(id);
        let Some(run) = self.runs.remove(&id) else { return };
        self.drop_twin(id);
        self.settle_later_steps(id, fate, why.as_ref());
        self.renew_spare(&run, fate);
        let (wall, check) = (run.wall(), run.check.clone());
        if run.cost.is_none() {
            self.metrics.ended(Tool::Bash, wall);
        }
        let waste = match fate {
            Fate::Replayed | Fate::Verified | Fate::Differed | Fate::Warmed => None,
            Fate::Superseded if run.is_in_progress() => Some(Waste::Superseded),
            Fate::Superseded | Fate::Rejected => Some(Waste::Invalidated),
            Fate::Tainted | Fate::Failed => Some(Waste::Tainted),
            Fate::Expired | Fate::Cancelled => Some(Waste::Unused),
        };
        // A run that is cut short cannot say what it used; one core is the usual.
        let cpu = run.cost.map_or(wall, |cost| cost.cpu);
        if run.purpose != Purpose::Confined {
            let (cpu_s, wasted_cpu_s) =
                (cpu.as_secs_f64(), waste.map_or(0.0, |_| cpu.as_secs_f64()));
            self.books.add(Some(&check), Sums { cpu_s, wasted_cpu_s, ..Sums::default() });
        }
        if let Some(waste) = waste {
            self.metrics.wasted(Tool::Bash, waste, wall, cpu);
            if waste != Waste::Tainted {
                self.tell_predictor(Observation::Dropped { check: check.clone(), wall });
            }
        }
        run.control.wake();
        if let Some(why) = &why {
            tracing::info!("dropped {}: {}", masked(&check), printable(&why.to_string()));
        }
        match (run.holder, why) {
            (Some(claim), why) => self.release(claim, why.unwrap_or(Miss::NotPredicted)),
            (None, Some(why)) => {
                if self.losses.len() >= MOST_LOSSES {
                    self.losses.clear();
                }
                self.losses.insert(check.clone(), why);
            }
            (None, None) => {}
        }
        let entry = AuditEntry {
            check,
            rule: run.rule.to_string(),
            isolation: self.options.isolation,
            view: self.options.sandbox.as_ref().ok().map(|sandbox| sandbox.host.view),
            generation: run.generation,
            snapshot_hash: run.finished.map(|finished| finished.summary.snapshot_hash),
            denials,
            fate,
            agent: run.owner.0,
            session: run.owner.1,
            wall,
        };
        if let Err(error) = self.audit.record(&entry) {
            tracing::warn!("{error}");
        }
    }
}
