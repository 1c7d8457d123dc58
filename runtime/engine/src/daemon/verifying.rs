//! Verify mode: a call that would hit runs for real, and its client compares the two.

use std::time::Duration;

use toolahead_model::{Call, Check, Difference, Miss, MissRecord, ViewKind};
use toolahead_store::{AgreedFile, Fate, MachinePolicy, Sums, SuspendedFile};

use super::Engine;
use super::misses::{RESUME, record};
use super::run_ahead::RunId;

/// The variable that turns it on, for the daemon or for one call.
pub const VARIABLE: &str = "TOOLAHEAD_VERIFY";

/// Any value that does not plainly say no asks for the safer mode.
pub fn is_on(value: &str) -> bool {
    !["", "0", "false", "no", "off"].iter().any(|no| no.eq_ignore_ascii_case(value.trim()))
}

impl Engine {
    pub(super) fn verifies_all(&self) -> bool {
        self.options.tuning.verify || MachinePolicy::load().map_or(true, |policy| policy.verify)
    }

    pub(super) fn verifies(&self, call: &Call) -> bool {
        call.env.get(VARIABLE).is_some_and(|value| is_on(value)) || self.verifies_all()
    }

    /// The check and the outcome of a result from a clone. A check may be able to tell that from the
    /// workspace, so none is replayed until one like it has agreed with a real run.
    fn result_from_a_clone(&self, id: RunId) -> Option<(&Check, bool)> {
        let run = self.runs.get(&id)?;
        self.options.sandbox.as_ref().ok().filter(|it| it.host.view == ViewKind::Clone)?;
        Some((&run.check, run.finished.as_ref()?.summary.status.success()))
    }

    pub(super) fn is_untried(&self, id: RunId) -> bool {
        let result = self.result_from_a_clone(id).filter(|_| self.options.tuning.verifies_first);
        result.is_some_and(|(check, passed)| !AgreedFile::of(&self.project).has(check, passed))
    }

    /// The list may have held any check, so one that cannot be read holds them all.
    pub(super) fn suspension(&self, check: &Check) -> Result<(), Miss> {
        let checks = self.suspended.read().map_err(|error| Miss::NotAdmitted(error.to_string()))?;
        let found = checks.into_iter().find(|suspension| suspension.covers(check));
        found.map_or(Ok(()), |suspension| Err(Miss::Suspended(suspension.reason)))
    }

    /// `took` is how long the call would have waited as a hit.
    pub(super) fn verified(&mut self, id: RunId, took: Duration, differences: Vec<Difference>) {
        let is_untried = self.is_untried(id);
        if let Some((check, passed)) =
            self.result_from_a_clone(id).filter(|_| differences.is_empty())
            && let Err(error) = AgreedFile::of(&self.project).add(check, passed)
        {
            tracing::warn!("{error}");
        }
        let Some(run) = self.runs.get_mut(&id) else { return };
        run.holder = None;
        let (check, native) = (run.check.clone(), run.native(&self.predictor));
        let sums = Sums {
            verified: 1,
            verify_differences: u64::from(!differences.is_empty()),
            would_save_s: native.as_secs_f64() - took.as_secs_f64(),
            ..Sums::default()
        };
        self.metrics.verified(sums);
        self.books.add(Some(&check), sums);
        for difference in &differences {
            let reason = format!("verify mode found that {difference}");
            let (remedy, excerpt) = match difference {
                Difference::Output { excerpt, .. } if is_untried => (
                    "It is verified until a result from its clone agrees.".to_owned(),
                    Some(excerpt.clone()),
                ),
                Difference::Output { excerpt, .. } => (
                    "It is still replayed. See whether two real runs differ there too.".to_owned(),
                    Some(excerpt.clone()),
                ),
                Difference::Status { .. } | Difference::File(_) => {
                    suspend(&self.suspended, &check, difference);
                    (format!("It is no longer replayed. {RESUME}"), None)
                }
            };
            let record = record(&check, "verify_difference", reason);
            self.books.note_difference(MissRecord { remedy: Some(remedy), excerpt, ..record });
        }
        let fate = if differences.is_empty() { Fate::Verified } else { Fate::Differed };
        self.retire(id, fate, None, Vec::new());
    }
}

fn suspend(file: &SuspendedFile, check: &Check, difference: &Difference) {
    if let Err(error) = file.suspend(check, &difference.to_string()) {
        tracing::warn!("{error}");
    }
}
