//! Learning from what the agent does, and answering the daemon's questions.

use std::time::Duration;

use toolahead_model::Check;

use crate::History;
use crate::session::Session;

/// What the user may set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// A check that is quicker than this is not run ahead (`PREFETCH_MIN_COMMAND_MS`).
    pub min_command: Duration,
    /// The least chance of being called at which a guess starts (`PREFETCH_BASH_CONF`).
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
    /// The agent's call of a check arrived, and is being replayed, joined or run normally.
    Called(Check),
    /// The agent's call ended. `wall` is its duration if it ran normally, `None` if it was replayed.
    Ran {
        check: Check,
        ok: bool,
        wall: Option<Duration>,
    },
    /// A run ahead ended without being cancelled.
    RanAhead {
        check: Check,
        wall: Duration,
        cpu: Duration,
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
}

impl Predictor {
    pub fn new(history: History, settings: Settings) -> Self {
        Self { history, session: Session::default(), settings }
    }

    /// What is worth saving. It changes most on [`Observation::Ran`] and [`Observation::RanAhead`].
    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn observe(&mut self, _now: Duration, observation: Observation) {
        let session = &mut self.session;
        match observation {
            Observation::SessionStart => *session = Session::default(),
            Observation::TurnStart => session.announced.clear(),
            Observation::Looked | Observation::Dropped { .. } => {}
            Observation::Changed(_) => {
                session.spent.clear();
                session.changed = true;
            }
            Observation::Announced(chain) => {
                session.spent.extend(chain.first().cloned());
                session.announced = chain;
            }
            Observation::Called(check) => {
                session.announced.retain(|later| *later != check);
                session.spent.insert(check);
            }
            Observation::Ran { check, wall, .. } => {
                if let Some(record) = self.history.promote(&check) {
                    record.calls += 1;
                    record.cost.called();
                    if let Some(wall) = wall {
                        record.cost.ran_normally(wall.as_secs_f32());
                    }
                }
                session.changed = false;
                session.spent.insert(check);
            }
            Observation::RanAhead { check, wall, cpu, outcome } => {
                let Some(record) = self.history.record_mut(&check) else { return };
                match outcome {
                    Outcome::Clean => record.cost.ran_ahead(wall.as_secs_f32(), cpu.as_secs_f32()),
                    Outcome::Tainted => record.cost.tainted(),
                    Outcome::Voided => return,
                }
                session.spent.insert(check);
            }
        }
    }

    /// Offers a check that the user allowed by name, so that it can run before the agent ever has.
    pub fn suggest(&mut self, check: &Check) {
        if self.history.record(check).is_none() {
            self.history.promote(check);
        }
    }

    /// Whether the agent has run the check in this project.
    pub fn has_run(&self, check: &Check) -> bool {
        self.history.record(check).is_some_and(|record| record.calls > 0)
    }

    /// Whether the check is held back because its runs ahead keep being tainted.
    pub fn is_demoted(&self, check: &Check) -> bool {
        self.history.record(check).is_some_and(|record| record.cost.is_demoted())
    }

    /// How long the check is expected to take when run normally.
    pub fn native(&self, check: &Check) -> Option<Duration> {
        Duration::try_from_secs_f32(self.history.record(check)?.cost.native()?).ok()
    }

    /// Whether waiting for a run that started `head_start` ago beats running the check afresh.
    pub fn worth_joining(&self, check: &Check, head_start: Duration) -> bool {
        let record = self.history.record(check);
        record.is_none_or(|record| record.cost.worth_joining(head_start.as_secs_f32()))
    }

    /// Learned transitions as `(previous, next, count)`, largest first.
    pub fn table(&self) -> Vec<(String, String, u32)> {
        let row = |record: &crate::history::Record| {
            ("edit".to_owned(), record.check.to_string(), record.calls)
        };
        let mut rows: Vec<_> = self.history.records.iter().map(row).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.2));
        rows
    }
}
