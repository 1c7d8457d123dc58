//! Whether running a tool ahead pays, from what its calls and their checks have lately cost.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::{Value, json};
use toolahead_model::reads::ReadCall;

use super::milliseconds;

const TOOLS: [&str; 3] = ["read_file", "search", "list_files"];

/// Real calls push old checks out, so a tool that rests is tried again after this many.
const WINDOW: usize = 32;

/// With fewer samples a tool is run ahead, so as to measure it.
const LEAST_SAMPLES: usize = 3;

/// Quicker calls gain too little to be worth the trip to the daemon.
const LEAST_CALL: Duration = Duration::from_millis(2);

/// What one read took.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub call: Duration,
    /// Known only for reads run ahead.
    pub check: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Costs([Window; 3]);

#[derive(Default)]
struct Window(VecDeque<Sample>);

impl Costs {
    pub fn record(&mut self, call: &ReadCall, sample: Sample) {
        let samples = &mut self.0[index(call)].0;
        samples.push_front(sample);
        samples.truncate(WINDOW);
    }

    pub fn pays(&self, call: &ReadCall) -> bool {
        self.0[index(call)].pays()
    }

    /// Whether a read that is `ahead` by so much ends sooner than one started now. It has the rest
    /// of its stamping to do, and then its check.
    pub fn worth_joining(&self, call: &ReadCall, ahead: Duration) -> bool {
        ahead >= 2 * self.0[index(call)].mean(|sample| sample.check).unwrap_or_default()
    }

    pub fn status(&self) -> Value {
        let describe = |window: &Window| {
            json!({
                "call_ms": window.mean(|sample| Some(sample.call)).map(milliseconds),
                "check_ms": window.mean(|sample| sample.check).map(milliseconds),
                "runs_ahead": window.pays(),
            })
        };
        TOOLS.into_iter().zip(self.0.iter().map(describe)).collect()
    }
}

impl Window {
    fn pays(&self) -> bool {
        let slow = self.mean(|sample| Some(sample.call)) >= Some(LEAST_CALL);
        let call = self.mean(|sample| sample.check.map(|_| sample.call));
        let checked = self.mean(|sample| sample.check).zip(call);
        let cheap_to_check = checked.is_none_or(|(check, call)| check < call * 3 / 4);
        self.0.len() < LEAST_SAMPLES || (slow && cheap_to_check)
    }

    fn mean(&self, part: impl Fn(&Sample) -> Option<Duration>) -> Option<Duration> {
        let times = || self.0.iter().filter_map(&part);
        times().fold(Duration::ZERO, Duration::saturating_add).checked_div(times().count() as u32)
    }
}

fn index(call: &ReadCall) -> usize {
    match call {
        ReadCall::File(_) => 0,
        ReadCall::Search(_) => 1,
        ReadCall::List(_) => 2,
    }
}
