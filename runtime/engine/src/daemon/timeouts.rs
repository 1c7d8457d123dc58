//! Serving a check under any `timeout` from one run of the bare check.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use toolahead_model::{Call, Check, Miss, Status};
use toolahead_predict::timeout;

use super::Engine;
use super::run_ahead::RunAhead;

/// A run that takes this much longer than twice the usual may hang, which is what `timeout` is for.
/// The caller's limit starts afresh after a miss, so waiting it out first would double it.
const SLACK: Duration = Duration::from_secs(1);

impl Engine {
    /// The check inside a `timeout`, unless there is a run of this very spelling or no rule for the other.
    pub(super) fn bare_check(&self, check: &Check) -> Option<(Duration, Check)> {
        let (limit, argv) = timeout::split(&check.argv)?;
        let bare = Check { dir: check.dir.clone(), argv: argv.to_vec() };
        let is_taken = self.runs.values().any(|run| run.check == *check);
        let is_denied = matches!(self.admission(check), toolahead_policy::Admission::Denied(_));
        (!is_taken && !is_denied && self.admit(&bare).is_ok()).then_some((limit, bare))
    }

    /// Takes the `timeout` off a call, and returns its limit.
    pub(super) fn take_timeout(&self, call: &mut Call) -> Option<Duration> {
        let (limit, bare) = self.bare_check(&self.check_of(call).ok()?)?;
        // `timeout` handles signals itself, so its command would no longer ignore them.
        (call.ignored_signals.is_empty() && runs_the_systems_timeout(call)).then(|| {
            call.argv = bare.argv;
            limit
        })
    }

    /// Whether a caller with this limit should have `run`, or go on waiting for it.
    pub(super) fn keeps_to(&self, run: &RunAhead, limit: Duration) -> Result<(), Miss> {
        let is_in_time = match &run.finished {
            // `timeout` has words of its own for a command that a signal ended.
            Some(it) => run.wall() < limit && matches!(it.summary.status, Status::Exited(_)),
            None => self.predictor.native(&run.check).is_some_and(|native| {
                native < limit / 2 && run.wall() < limit.min(native * 2 + SLACK)
            }),
        };
        is_in_time.then_some(()).ok_or(Miss::TimeoutTooShort)
    }
}

/// Any project can have a script of that name.
fn runs_the_systems_timeout(call: &Call) -> bool {
    let identity = |file: fs::Metadata| (file.dev(), file.ino());
    let program = &call.argv[0];
    let path =
        if program.contains('/') { Some("") } else { call.env.get("PATH").map(String::as_str) };
    let folders = path.into_iter().flat_map(|path| path.split(':'));
    let mut found = folders.filter_map(|it| fs::metadata(call.cwd.join(it).join(program)).ok());
    let systems = ["/usr/bin/timeout", "/bin/timeout"].into_iter().flat_map(fs::metadata);
    found.next().map(identity).is_some_and(|own| systems.map(identity).any(|it| it == own))
}
