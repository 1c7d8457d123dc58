//! What the daemon knows of one run.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use toolahead_model::{Call, Check, Usage};
use toolahead_policy::{Policy, Rule, mask};
use toolahead_predict::Predictor;
use toolahead_sandbox::{Run, Summary};
use toolahead_store::Day;

use super::clients::ClaimId;
use super::suspicion::Suspicion;
use crate::machine::{Slot, Vitals};

pub type RunId = u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The predictor's, which may cancel it.
    Guess,
    /// `toolahead ahead` asked for it.
    Asked,
    /// It stands for the real command, which the caller may not run unconfined.
    Confined,
}

pub struct RunAhead {
    pub check: Check,
    pub call: Call,
    pub policy: Arc<Policy>,
    pub purpose: Purpose,
    pub started: Instant,
    pub finished: Option<Finished>,
    /// The claim that has joined it or been offered its result.
    pub holder: Option<ClaimId>,
    pub control: Run,
    /// The guess that it repeats with other outlets, until a call has chosen between the two.
    pub twin_of: Option<RunId>,
    pub has_had_twin: bool,
    /// The run on whose effects it runs, until those are committed.
    pub after: Option<RunId>,
    /// Since when the call of that step has been waiting for this one.
    pub awaited_since: Option<Instant>,
    /// How long it waited in the end, which this step's call has to answer for.
    pub awaited: Duration,
    /// Its time limit. The supervisor keeps that, unless it is stuck itself.
    pub allowed: Duration,
    /// Held while it is a guess in progress.
    pub slot: Option<Slot>,
    pub vitals: Vitals,
    pub last_vitals: Instant,
    /// The day on which it began.
    pub day: Day,
    /// The agent and the session that it is for.
    pub owner: (Option<String>, Option<String>),
    pub rule: Rule,
    pub generation: u64,
    /// Set once it has ended.
    pub cost: Option<Usage>,
}

pub struct Finished {
    pub summary: Summary,
    pub suspicion: Suspicion,
    /// By the wall clock, which goes on while a laptop sleeps.
    pub at: SystemTime,
}

impl RunAhead {
    pub fn is_in_progress(&self) -> bool {
        self.finished.is_none() && (self.after.is_none() || self.cost.is_none())
    }

    pub fn is_guess_in_progress(&self) -> bool {
        self.purpose == Purpose::Guess && self.is_in_progress() && self.holder.is_none()
    }

    /// What a normal run would take.
    pub fn native(&self, predictor: &Predictor) -> Duration {
        predictor.native(&self.check).map_or(self.wall(), |native| native.min(self.wall()))
    }

    pub fn wall(&self) -> Duration {
        self.cost.map_or_else(|| self.started.elapsed(), |cost| cost.wall)
    }
}

/// For the log, which may be a file.
pub fn masked(check: &Check) -> Check {
    Check { dir: check.dir.clone(), argv: mask::words(&check.argv) }
}
