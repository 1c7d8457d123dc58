//! Keeping the next run of the check that was replayed last set up, so that it starts at once.

use std::thread;
use std::time::Instant;

use toolahead_model::{Call, Check};
use toolahead_sandbox::{Reports, Run, Sandbox, Spare};
use toolahead_store::Fate;

use super::Engine;
use super::chains::Ground;
use super::run_ahead::{Purpose, RunAhead};

#[derive(Default)]
pub struct Spares {
    /// With the time of its last run.
    check: Option<(Check, Instant)>,
    ready: Option<Spare>,
}

impl Engine {
    /// `run` has just come to its end.
    pub(super) fn renew_spare(&mut self, run: &RunAhead, fate: Fate) {
        let is_used = matches!(fate, Fate::Replayed | Fate::Verified);
        let is_coming_again = matches!(fate, Fate::Superseded | Fate::Rejected)
            && self.spares.check.as_ref().is_some_and(|(check, _)| *check == run.check)
            && self.spares.ready.is_none();
        if !(is_used || is_coming_again)
            || run.purpose == Purpose::Confined
            || self.sharing.crowding.is_crowded()
            || !matches!(self.ground(&run.check), Ground::LiveFiles)
        {
            return;
        }
        self.discard_spare();
        let Ok(sandbox) = &self.options.sandbox else { return };
        // What spoiled a claim may be a path that the command no longer uses.
        if fate != Fate::Superseded {
            sandbox.keep_lookups(is_used.then_some(&run.control));
        }
        let next = self.call_for(&run.check).filter(|_| run.purpose == Purpose::Guess);
        self.spares = Spares {
            check: Some((run.check.clone(), Instant::now())),
            ready: sandbox.spare(next.unwrap_or_else(|| run.call.clone()), &self.policy.policy),
        };
    }

    /// Starts the spare if it can stand for `call`, which then becomes the spare's own.
    pub(super) fn start_spare(
        &mut self,
        sandbox: &Sandbox,
        call: &mut Call,
        purpose: Purpose,
    ) -> Option<(Run, Reports)> {
        let own = self.spares.ready.as_ref().filter(|_| purpose != Purpose::Confined)?.call();
        // The variables that differ for each call are a guess in any case.
        if purpose == Purpose::Guess
            && (&own.argv, &own.cwd, &own.surroundings)
                == (&call.argv, &call.cwd, &call.surroundings)
            && own.difference(call).is_none()
        {
            *call = own.clone();
        }
        sandbox.start_spare(&mut self.spares.ready, call, &self.policy.policy)
    }

    /// A spare is kept for as long as a result is.
    pub(super) fn expire_spare(&mut self) {
        let ttl = self.options.tuning.result_ttl;
        if self.spares.check.as_ref().is_some_and(|(_, used)| used.elapsed() > ttl) {
            self.end_spares();
        }
    }

    pub(super) fn end_spares(&mut self) {
        self.discard_spare();
        if let (Some(_), Ok(sandbox)) = (self.spares.check.take(), &self.options.sandbox) {
            sandbox.keep_lookups(None);
        }
    }

    fn discard_spare(&mut self) {
        let spare = self.spares.ready.take();
        self.helpers.extend(spare.map(|spare| thread::spawn(|| spare.discard())));
    }
}
