//! When guesses give way to other work, and when they may come back.
//!
//! They are cancelled rather than given a low priority: an ordinary user cannot raise that again
//! when a call joins the run, and a starved test fails on its own timeouts.

use std::time::Duration;

/// Seconds of delay that guesses may cause others, which lets a hook or a search pass.
const TOLERANCE: f32 = 0.21;
/// Seconds of that which are forgiven for each second without any.
const RECOVERY: f32 = 0.25;
/// A build has gaps between its steps, so one look at an idle machine proves nothing.
const CALM_LOOKS: u32 = 4;
/// Work that never ends must not keep us looking for ever. Another try costs it 1% of this.
const LONGEST_RETREAT: Duration = Duration::from_secs(30);

/// The threads that want one of our CPUs at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    pub guesses: usize,
    pub others: usize,
}

pub struct Crowding {
    cores: usize,
    delay: f32,
    retreat: Option<Retreat>,
}

struct Retreat {
    /// The cores that must be idle for the guesses to come back.
    wanted: usize,
    calm_looks: u32,
    lasted: Duration,
}

impl Crowding {
    pub fn new(cores: usize) -> Self {
        Self { cores, delay: 0.0, retreat: None }
    }

    /// Whether no guess may run.
    pub fn is_crowded(&self) -> bool {
        self.retreat.is_some()
    }

    /// Takes `demand` to have held for the `period` since the last look.
    pub fn note(&mut self, demand: Demand, period: Duration) {
        let Demand { guesses, others } = demand;
        if let Some(retreat) = &mut self.retreat {
            let fits = others + retreat.wanted <= self.cores;
            retreat.calm_looks = if fits { retreat.calm_looks + 1 } else { 0 };
            retreat.lasted += period;
            self.retreat.take_if(|it| it.calm_looks >= CALM_LOOKS || it.lasted >= LONGEST_RETREAT);
            return;
        }
        let lost = self.share_lost(demand);
        let rate = if others > 0 && lost > 0.0 { lost } else { -RECOVERY };
        self.delay = (self.delay + rate * period.as_secs_f32()).max(0.0);
        if self.delay > TOLERANCE {
            // Most of them, or the guesses would come back whenever a build links.
            let wanted = guesses.clamp(self.cores / 2 + 1, self.cores);
            self.retreat = Some(Retreat { wanted, calm_looks: 0, lasted: Duration::ZERO });
            self.delay = 0.0;
        }
    }

    /// The part of their speed that the others lose. The scheduler shares the cores evenly among
    /// threads, or first among sessions or cgroups; a guess is in another than the user's build.
    fn share_lost(&self, Demand { guesses, others }: Demand) -> f32 {
        let (cores, guesses, others) = (self.cores as f32, guesses as f32, others as f32);
        let by_thread = 1.0 - cores.max(others) / (guesses + others).max(1.0);
        let by_group = 1.0 - (cores - guesses.min(cores / 2.0)) / others.clamp(1.0, cores);
        by_thread.max(by_group)
    }

    /// Whether the last look found the cores still taken.
    pub fn is_far_from_calm(&self) -> bool {
        self.retreat.as_ref().is_some_and(|retreat| retreat.calm_looks == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After how many looks of 100 ms, in a cycle of `(guesses, others)`, the verdict turns.
    fn turns_after(crowding: &mut Crowding, cycle: &[(usize, usize)]) -> Option<usize> {
        let before = crowding.is_crowded();
        let turned = cycle.iter().cycle().take(1000).position(|&(guesses, others)| {
            crowding.note(Demand { guesses, others }, Duration::from_millis(100));
            crowding.is_crowded() != before
        });
        turned.map(|look| look + 1)
    }

    #[test]
    fn guesses_stay_while_they_take_only_idle_cores() {
        let busy_agent = [(2, 1), (2, 0), (2, 0)];
        for cycle in [&[(8, 0)][..], &[(1, 1)], &[(0, 9)], &busy_agent] {
            assert_eq!(turns_after(&mut Crowding::new(2), cycle), None, "{cycle:?}");
        }
    }

    #[test]
    fn the_more_they_take_the_sooner_they_go() {
        let looks = |guesses, others| turns_after(&mut Crowding::new(2), &[(guesses, others)]);
        assert_eq!([looks(8, 1), looks(2, 1), looks(1, 8)], [Some(3), Some(7), Some(5)]);
    }

    #[test]
    fn they_come_back_when_the_cores_that_they_want_stay_free() {
        let back_after = |guesses, cycle: &[(usize, usize)]| {
            let mut crowding = Crowding::new(4);
            turns_after(&mut crowding, &[(guesses, 4)]).unwrap();
            turns_after(&mut crowding, cycle)
        };
        assert_eq!(back_after(1, &[(0, 1)]), Some(4));
        assert_eq!(back_after(4, &[(0, 1)]), Some(300));
        assert_eq!(back_after(1, &[(0, 0), (0, 0), (0, 2)]), Some(300));
    }
}
