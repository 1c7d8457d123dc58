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

/// Quicker calls gain nothing that shows, and lose by sharing the cores with their own guess.
const LEAST_CALL: Duration = Duration::from_millis(20);

/// What one read took.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub call: Duration,
    /// Known only for reads run ahead.
    pub ahead: Option<Overhead>,
}

/// What a read ahead takes besides the call.
#[derive(Clone, Copy)]
pub(super) struct Overhead {
    /// Before its result is ready.
    pub recording: Duration,
    /// After the real call has come.
    pub check: Duration,
}

impl Sample {
    fn check(&self) -> Option<Duration> {
        Some(self.ahead?.check)
    }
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

    /// Whether a read that has worked for `lead` is served sooner than one started now would end.
    pub fn worth_joining(&self, call: &ReadCall, lead: Duration) -> bool {
        let overhead = |sample: &Sample| match (call, sample.ahead?) {
            // One file's recording is over as soon as it starts.
            (ReadCall::File(_), ahead) => Some(ahead.check),
            (_, ahead) => Some(ahead.recording + ahead.check),
        };
        lead >= self.0[index(call)].mean(overhead).unwrap_or_default()
    }

    pub fn status(&self) -> Value {
        let describe = |window: &Window| {
            json!({
                "call_ms": window.mean(|sample| Some(sample.call)).map(milliseconds),
                "check_ms": window.mean(Sample::check).map(milliseconds),
                "runs_ahead": window.pays(),
            })
        };
        TOOLS.into_iter().zip(self.0.iter().map(describe)).collect()
    }
}

impl Window {
    fn pays(&self) -> bool {
        let slow = self.mean(|sample| Some(sample.call)) >= Some(LEAST_CALL);
        let call = self.mean(|sample| sample.ahead.map(|_| sample.call));
        let checked = self.mean(Sample::check).zip(call);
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
