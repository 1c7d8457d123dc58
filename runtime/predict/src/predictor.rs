//! Learning from what the agent does, and answering the daemon's questions.

use std::collections::BTreeSet;
use std::time::Duration;

use toolahead_model::{Check, Streams, Usage};

use crate::history::{History, Record};
use crate::narrowing::FailedTest;
use crate::rank::Model;
use crate::session::Session;

/// What the user may set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// A check that is quicker than this is not run ahead (`PREFETCH_MIN_COMMAND_MS`).
    pub min_command: Duration,
    /// The least share of the chances of all checks at which a guess starts (`PREFETCH_BASH_CONF`).
    pub min_chance: f32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { min_command: Duration::from_millis(200), min_chance: 0.0 }
    }
}

/// How a run ahead ended by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It left a prepared result.
    Clean,
    /// The sandbox interfered or failed.
    Tainted,
    /// An input changed under it, so it may start again at once.
    Voided,
}

/// Something that happened in the workspace.
#[derive(Clone, Debug, PartialEq)]
pub enum Observation {
    SessionStart,
    TurnStart,
    /// A tool ended that neither changed a file nor ran a check: a read, a search, `git status`.
    Looked,
    /// Files changed. Paths are relative to the workspace, and absent where they are not known.
    Changed(Vec<String>),
    /// The agent asked for a shell call with these checks, in order. An empty list ends the call.
    Announced(Vec<Check>),
    /// Its first check has a lead too: the call waits for the user's approval, or begins with
    /// another program.
    Delayed,
    /// The agent's call of a check arrived, and is being replayed, joined or run normally.
    Called(Check),
    /// The agent's call ended. `wall` is its duration if it ran normally, `None` if it was replayed.
    Ran {
        check: Check,
        ok: bool,
        wall: Option<Duration>,
    },
    /// The output of the check that ended last names this test.
    Failed(FailedTest),
    /// A run ahead ended without being cancelled.
    RanAhead {
        check: Check,
        usage: Usage,
        outcome: Outcome,
    },
    /// A run ahead was cancelled, or its result thrown away, after it had run for `wall`.
    Dropped {
        check: Check,
        wall: Duration,
    },
}

/// Predicts and schedules the checks of one workspace.
///
/// Every `now` is the time since one fixed moment of the caller's choice.
#[derive(Clone, Debug, Default)]
pub struct Predictor {
    pub(crate) history: History,
    pub(crate) session: Session,
    pub(crate) settings: Settings,
    pub(crate) model: Model,
    pub(crate) suggested: BTreeSet<Check>,
}

impl Predictor {
    pub fn new(mut history: History, settings: Settings) -> Self {
        history.records.retain(|record| record.calls > 0);
        Self { history, settings, ..Self::default() }
    }

    /// What is worth saving. It changes most on [`Observation::Ran`] and [`Observation::RanAhead`].
    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn observe(&mut self, now: Duration, observation: Observation) {
        let Self { history, session, .. } = self;
        match observation {
            Observation::SessionStart => {
                *session = Session::default();
                self.retry_demoted();
            }
            Observation::Delayed => session.delay(),
            Observation::TurnStart => session.turn_started(now),
            Observation::Looked => session.looked(now),
            Observation::Changed(paths) => {
                session.changed(now, paths, history);
                self.forget_uncalled();
                self.session.filled.iter().for_each(|filled| self.history.admit_filled(filled));
            }
            Observation::Announced(chain) => {
                session.announce(now, chain);
                self.forget_uncalled();
            }
            Observation::Called(check) => {
                session.called(now, check);
                for later in session.announced.iter().filter(|_| session.chain_is_running) {
                    history.admit(later);
                }
            }
            Observation::Ran { check, ok, wall } => {
                // With no change before it, a quick first call may just have had nothing to build.
                let is_telling = session.changed_since_check
                    || history.record(&check).is_some_and(|record| record.calls > 0);
                let wall = wall.filter(|wall| is_telling || *wall >= self.settings.min_command);
                session.ran(now, &check, ok, wall, history);
            }
            Observation::Failed(test) => {
                let check = session.checked[0].and_then(|(id, _)| history.by_id(id));
                session.failure = check.map(|record| (record.check.clone(), test));
            }
            Observation::RanAhead { check, usage, outcome } => {
                let History { records, slowdown, .. } = history;
                let Some(record) = records.iter_mut().find(|record| record.check == check) else {
                    return;
                };
                match outcome {
                    Outcome::Clean => record.cost.ran_ahead(usage, slowdown),
                    Outcome::Tainted => record.cost.tainted(),
                    Outcome::Voided => return,
                }
                session.spend(check);
            }
            Observation::Dropped { check, wall } => {
                history.ledger.wasted(wall.as_secs_f32());
                if let Some(record) = history.record_mut(&check) {
                    record.wasted += wall.as_secs_f32();
                }
            }
        }
    }

    /// A segment that the agent never reached is not learned, nor what a template gave.
    fn forget_uncalled(&mut self) {
        let Self { history, session, suggested, .. } = self;
        history.records.retain(|Record { calls, check, .. }| {
            *calls > 0
                || suggested.contains(check)
                || session.is_in_running_chain(check)
                || session.filled_as(check).is_some()
        });
    }

    /// Gives each check that kept being tainted one more try, since the cause may be gone.
    pub fn retry_demoted(&mut self) {
        self.history.records.iter_mut().for_each(|record| record.cost.retry());
    }

    /// Lets a check run ahead again on the same files, since its run was of no use to the agent.
    pub fn reopen(&mut self, check: &Check) {
        if self.session.calling.as_ref() != Some(check) {
            self.session.spent.remove(check);
        }
    }

    /// Offers a check that the user allowed by name, so that it can run before the agent ever has.
    pub fn suggest(&mut self, check: &Check) {
        if self.history.admit(check).is_some() {
            self.suggested.insert(check.clone());
        }
    }

    /// Keeps the stream layout of a call that was just learned, for sessions to come.
    pub fn note_streams(&mut self, check: &Check, streams: Streams) {
        if let Some(record) = self.history.record_mut(check) {
            record.streams = Some(streams);
        }
    }

    pub fn streams(&self, check: &Check) -> Option<Streams> {
        self.history.record(check)?.streams
    }

    /// Whether the agent has run the check in this project.
    pub fn has_run(&self, check: &Check) -> bool {
        self.history.record(check).is_some_and(|record| record.calls > 0)
    }

    /// Whether the agent has run the check, has run it on another file, or is about to.
    pub fn is_agents_own(&self, check: &Check) -> bool {
        self.has_run(check)
            || self.session.filled_as(check).is_some()
            || self.session.is_in_running_chain(check)
    }

    /// Whether the check is a segment of the shell call in progress, and so no guess.
    pub fn is_announced(&self, check: &Check) -> bool {
        self.session.announced.contains(check)
    }

    /// Whether the check is known to be too quick to run ahead.
    pub fn is_too_cheap(&self, check: &Check) -> bool {
        let least = self.settings.min_command.as_secs_f32();
        self.history.record(check).is_some_and(|record| record.cost.is_quicker_than(least))
    }

    /// Whether the agent has called the check since the latest change.
    pub fn is_rerun(&self, check: &Check) -> bool {
        self.history.record(check).is_some_and(|record| self.session.round.contains(&record.id))
    }

    /// Whether the check is held back because its runs ahead keep being tainted.
    pub fn is_demoted(&self, check: &Check) -> bool {
        self.history.record(check).is_some_and(|record| record.cost.is_demoted())
    }

    /// How long the check is expected to take when run normally.
    pub fn native(&self, check: &Check) -> Option<Duration> {
        self.history.record(check).filter(|record| record.cost.is_timed())?;
        Duration::try_from_secs_f32(self.history.estimate(check)?.native).ok()
    }

    /// Whether waiting for a run that started `head_start` ago beats running the check afresh.
    pub fn worth_joining(&self, check: &Check, head_start: Duration) -> bool {
        let estimate = self.history.estimate(check);
        estimate.is_none_or(|estimate| estimate.worth_joining(head_start.as_secs_f32()))
    }

    /// Learned transitions as `(previous, next, count)`, largest first.
    pub fn table(&self) -> Vec<(String, String, u32)> {
        self.history.transitions()
    }
}
