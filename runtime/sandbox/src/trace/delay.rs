//! How much tracing has delayed a run where the delay was densest, and whether a timeout of the
//! run's own could have seen that.

use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use toolahead_model::Taint;

/// Reading the clocks costs as much as a tenth of a call.
const CALLS_PER_SAMPLE: u32 = 64;
/// A thread waits for our work, and about half as long again for the two switches.
const WAIT_PER_WORK: f64 = 1.5;
/// A machine that is this much slower for a while is ordinary load.
const USUAL_SHARE: f64 = 0.3;
/// Test frameworks that only compare clocks allow two seconds or more, and scripts about one.
const UNSEEN_TIMEOUT: Duration = Duration::from_millis(500);
/// The same once an alarm has rung, or a process has been killed.
const SEEN_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Delay {
    calls: u32,
    sampled: (Instant, Duration),
    /// The delay beyond the usual share, since there last was none.
    debt: Duration,
    worst: Duration,
    /// The debt when the latest alarm rang.
    at_alarm: Option<Duration>,
    killed_a_process: bool,
}

impl Delay {
    pub fn new() -> Self {
        let (debt, worst, at_alarm, killed_a_process) = Default::default();
        let sampled = (Instant::now(), own_cpu());
        Self { calls: 0, sampled, debt, worst, at_alarm, killed_a_process }
    }

    pub fn count_call(&mut self) {
        self.calls += 1;
        if self.calls.is_multiple_of(CALLS_PER_SAMPLE) {
            self.sample();
        }
    }

    pub fn alarm_rings(&mut self) {
        self.sample();
        self.at_alarm = Some(self.debt);
    }

    /// A signal has ended a process while the command runs. After an alarm that is a timeout, as with
    /// `timeout`, and a script may well go on and pass.
    pub fn process_ended_by(&mut self, signal: libc::c_int) -> Option<Taint> {
        self.killed_a_process |= signal == libc::SIGKILL;
        self.at_alarm.and_then(|delay| taint_over(SEEN_TIMEOUT, delay))
    }

    fn sample(&mut self) {
        let (then, now) = (self.sampled, (Instant::now(), own_cpu()));
        self.sampled = now;
        self.add(now.1.saturating_sub(then.1), now.0 - then.0);
    }

    fn add(&mut self, work: Duration, elapsed: Duration) {
        let waited = work.mul_f64(WAIT_PER_WORK).min(elapsed);
        self.debt = (self.debt + waited).saturating_sub(elapsed.mul_f64(USUAL_SHARE));
        self.worst = self.worst.max(self.debt);
    }

    /// For a run that failed.
    pub fn taint(&self) -> Option<Taint> {
        let timer_fired = self.killed_a_process || self.at_alarm.is_some();
        taint_over(if timer_fired { SEEN_TIMEOUT } else { UNSEEN_TIMEOUT }, self.worst)
    }
}

fn taint_over(limit: Duration, delay: Duration) -> Option<Taint> {
    (delay > limit).then_some(Taint::Slowed(delay.as_millis() as u64))
}

fn own_cpu() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Duration::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(stretches: &[(u64, u64)], killed_a_process: bool) -> Option<Taint> {
        let mut delay = Delay { killed_a_process, ..Delay::new() };
        for (work, elapsed) in stretches {
            delay.add(Duration::from_millis(*work), Duration::from_millis(*elapsed));
        }
        delay.taint()
    }

    #[test]
    fn only_a_dense_delay_counts_however_long_the_run_is() {
        assert_eq!(after(&[(6_000, 60_000)], true), None);
        assert_eq!(after(&[(300, 500), (0, 5_000), (300, 500)], false), None);
        assert_eq!(after(&[(700, 1_000), (0, 5_000)], false), Some(Taint::Slowed(700)));
    }

    #[test]
    fn less_counts_once_a_process_is_killed() {
        assert_eq!(after(&[(200, 300)], false), None);
        assert_eq!(after(&[(200, 300)], true), Some(Taint::Slowed(210)));
    }
}
