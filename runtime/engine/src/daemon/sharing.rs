//! Keeping runs within the machine's budget, and callers from waiting for one that is stuck.

use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use toolahead_model::Miss;
use toolahead_store::Fate;

use super::run_ahead::RunId;
use super::{Engine, Tuning};
use crate::machine::{Census, Crowding, Slot, Slots};

/// Between two looks at the machine and at the runs that callers wait for.
pub const LOOK: Duration = Duration::from_millis(100);
/// A census is followed by a rest this many times as long, up to `LONGEST_REST`.
const REST: u32 = 20;
const LONGEST_REST: Duration = Duration::from_millis(400);
/// While other work has the cores, each census is taken from that work, and can wait.
const CROWDED_REST: Duration = Duration::from_secs(1);
/// Beyond its time limit, which a sound supervisor keeps itself.
const OVERDUE: Duration = Duration::from_secs(30);

pub struct Sharing {
    pub slots: Slots,
    pub crowding: Crowding,
    /// A guess would start if another daemon freed a slot.
    pub wants_slot: bool,
    pub last_look: Instant,
    /// The slots of guesses that gave way, so that no other daemon tries its luck meanwhile.
    vacated: Vec<Slot>,
    census: Census,
    last_census: Instant,
    rest: Duration,
}

impl Sharing {
    pub fn new(home: &Path, tuning: &Tuning) -> Self {
        Self {
            slots: Slots::new(home, tuning.budget.slots),
            crowding: Crowding::new(tuning.cores),
            wants_slot: false,
            last_look: Instant::now(),
            vacated: Vec::new(),
            census: Census::default(),
            last_census: Instant::now(),
            rest: Duration::ZERO,
        }
    }
}

impl Engine {
    /// `None` while nothing needs watching, so that waiting results cost no CPU.
    pub(super) fn next_look(&self) -> Option<Instant> {
        let Sharing { wants_slot, crowding, last_look, .. } = &self.sharing;
        let is_running =
            self.runs.values().any(|run| run.is_in_progress()) || self.warming.line().is_some();
        (is_running || *wants_slot || crowding.is_crowded()).then(|| *last_look + LOOK)
    }

    pub(super) fn look_around(&mut self) {
        self.sharing.last_look = Instant::now();
        let (runs, was_crowded) = (self.runs.len(), self.sharing.crowding.is_crowded());
        self.drop_stuck_runs();
        self.enforce_timeouts();
        if self.warming.line().is_some() {
            self.tend_warm_up();
        }
        if self.options.tuning.gives_way {
            self.give_way();
        }
        let has_changed =
            runs != self.runs.len() || was_crowded != self.sharing.crowding.is_crowded();
        if has_changed || self.sharing.wants_slot && self.sharing.slots.take().is_some() {
            self.plan();
        }
    }

    fn give_way(&mut self) {
        let guesses: Vec<RunId> = (self.runs.iter())
            .filter(|(_, run)| run.is_guess_in_progress())
            .filter(|(_, run)| !self.predictor.is_announced(&run.check))
            .map(|(id, _)| *id)
            .collect();
        let has_work = !guesses.is_empty() || self.warming.slot().is_some();
        let sharing = &mut self.sharing;
        let (since, is_crowded) = (sharing.last_census.elapsed(), sharing.crowding.is_crowded());
        let is_waiting = sharing.crowding.is_far_from_calm() && !Census::is_idle();
        let rest = if is_waiting { CROWDED_REST } else { sharing.rest };
        if since < rest {
            return;
        }
        sharing.last_census = Instant::now();
        let is_needed = is_crowded || has_work && !Census::is_needless(self.options.tuning.cores);
        let demand = is_needed.then(|| sharing.census.count(&sharing.slots.occupants()));
        // After an idle spell the last look says nothing of the time since.
        sharing.crowding.note(demand.unwrap_or_default(), since.min(rest + 2 * LOOK));
        sharing.rest = (sharing.last_census.elapsed() * REST).min(LONGEST_REST);
        if !sharing.crowding.is_crowded() {
            return sharing.vacated.clear();
        }
        for id in guesses {
            self.sharing.vacated.extend(self.runs.get_mut(&id).and_then(|run| run.slot.take()));
            self.retire(id, Fate::Cancelled, Some(Miss::GaveWay), Vec::new());
        }
    }

    fn drop_stuck_runs(&mut self) {
        let mut stuck = Vec::new();
        for (id, run) in self.runs.iter_mut().filter(|(_, run)| run.is_in_progress()) {
            let supervisor = run.control.supervisor();
            // Only a caller who waits is worth the closer look.
            if run.started.elapsed() > run.allowed + OVERDUE
                || (run.holder.is_some() || run.last_vitals.elapsed() > 10 * LOOK) && {
                    run.last_vitals = Instant::now();
                    run.vitals.is_stuck(supervisor)
                }
            {
                // It would not notice that we hang up. The run's processes die with it.
                let _ = kill(Pid::from_raw(supervisor as i32), Signal::SIGKILL);
                stuck.push(*id);
            }
        }
        for id in stuck {
            let why = Miss::SandboxFailed("the run was stopped or stuck".to_owned());
            self.retire(id, Fate::Failed, Some(why), Vec::new());
        }
    }

    pub(super) fn renew_slots(&self) {
        let occupied = self.runs.values().filter_map(|run| run.slot.as_ref());
        occupied.chain(self.warming.slot()).chain(&self.sharing.vacated).for_each(Slot::renew);
    }

    /// Drops runs and results, oldest first, while they hold more than their share of the disk.
    pub(super) fn leave_room(&mut self) {
        let Some(sandbox) = self.options.sandbox.as_ref().ok().filter(|_| !self.runs.is_empty())
        else {
            return;
        };
        let (mut excess, mut heavy) = (sandbox.room().excess(), Vec::new());
        for (id, run) in self.runs.iter().filter(|(_, run)| run.holder.is_none()) {
            let weight = if excess > 0 { sandbox.weight_of(&run.control) } else { 0 };
            heavy.extend((weight > 0).then_some(*id));
            excess = excess.saturating_sub(weight);
        }
        for id in heavy {
            self.retire(id, Fate::Cancelled, Some(Miss::NoRoom), Vec::new());
        }
    }
}
