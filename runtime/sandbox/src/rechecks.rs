//! Pacing the daemon's requests to look at a run's inputs again. A dev server that logs into the
//! workspace brings dozens a second.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use toolahead_model::{Miss, wire};

use crate::job::{Order, Report};

/// After each look it rests for this many times as long.
const REST: u32 = 8;

#[derive(Default)]
pub struct Rechecks {
    asked: bool,
    rest_until: Option<Instant>,
}

impl Rechecks {
    /// For a run that has ended: answers requests until the daemon orders a rebase, or hangs up.
    pub fn until_ordered(
        mut orders: &File,
        reports: &mut File,
        look: impl Fn() -> Option<Miss>,
    ) -> Option<Order> {
        let (mut stale, mut rechecks) = (false, Self::default());
        loop {
            let wait =
                rechecks.due_in().map(|it| u16::try_from(it.as_millis() + 1).unwrap_or(u16::MAX));
            if poll(&mut [PollFd::new(orders.as_fd(), PollFlags::POLLIN)], wait) == Ok(1) {
                match wire::receive(&mut orders).ok()? {
                    Order::Recheck if !stale => rechecks.ask(),
                    Order::Rebase => return Some(Order::Rebase),
                    _ => {}
                }
            }
            if let Some(why) = rechecks.run(false, &look) {
                stale = wire::send(reports, &Report::Stale(why)).is_ok();
            }
        }
    }

    pub fn ask(&mut self) {
        self.asked = true;
    }

    /// How long until a look that was asked for is due.
    fn due_in(&self) -> Option<Duration> {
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
