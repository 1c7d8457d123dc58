//! Pacing the daemon's requests to look at a run's inputs again. A dev server that logs into the
//! workspace brings dozens a second.

use std::time::{Duration, Instant};

use toolahead_model::Miss;

/// After each look it rests for this many times as long.
const REST: u32 = 8;

#[derive(Default)]
pub struct Rechecks {
    asked: bool,
    rest_until: Option<Instant>,
}

impl Rechecks {
    pub fn ask(&mut self) {
        self.asked = true;
    }

    /// How long until a look that was asked for is due.
    pub fn due_in(&self) -> Option<Duration> {
        let rest = self.rest_until.map(|end| end.saturating_duration_since(Instant::now()));
        self.asked.then_some(rest.unwrap_or_default())
    }

    /// Looks if that is due, or was asked for and cannot wait.
    pub fn run(
        &mut self,
        is_last_chance: bool,
        look: impl FnOnce() -> Option<Miss>,
    ) -> Option<Miss> {
        self.due_in().filter(|wait| wait.is_zero() || is_last_chance)?;
        let started = Instant::now();
        let changed = look();
        *self = Self { asked: false, rest_until: Some(Instant::now() + started.elapsed() * REST) };
        changed
    }
}
