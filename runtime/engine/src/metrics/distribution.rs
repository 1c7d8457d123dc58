//! Timings, summarised in bounded memory.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::{Value, json};

/// Percentiles cover this many of the latest samples; the count, mean and total cover all.
const WINDOW: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Distribution {
    count: u64,
    total: f64,
    latest: VecDeque<f64>,
}

pub(super) fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

pub(super) fn rounded(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

impl Distribution {
    pub fn add(&mut self, milliseconds: f64) {
        self.count += 1;
        self.total += milliseconds;
        if self.latest.len() == WINDOW {
            self.latest.pop_front();
        }
        self.latest.push_back(milliseconds);
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn json(&self) -> Value {
        let mut sorted: Vec<f64> = self.latest.iter().copied().collect();
        sorted.sort_by(f64::total_cmp);
        let percentile = |percent: usize| {
            let rank = (sorted.len() * percent).div_ceil(100).checked_sub(1)?;
            Some(rounded(sorted[rank]))
        };
        json!({
            "count": self.count,
            "mean_ms": (self.count > 0).then(|| rounded(self.total / self.count as f64)),
            "p50_ms": percentile(50),
            "p95_ms": percentile(95),
            "total_ms": rounded(self.total),
        })
    }
}
