//! What a check costs, run normally and run ahead.

use serde::{Deserialize, Serialize};

/// Assumed until a run ahead has been timed.
const ASSUMED_SLOWDOWN: f32 = 1.15;
/// Seconds that a first join may lose, so that the slowdown gets measured at all.
const PRICE_OF_MEASURING: f32 = 0.25;
/// Assumed for a check that was never timed.
const ASSUMED_SECONDS: f32 = 3.0;
/// Taints in a row after which a check is no longer run ahead.
const TAINTS_TO_DEMOTE: u32 = 3;
/// Calls of a demoted check before its first retry. Each failed retry doubles the wait.
const FIRST_RETRY: u32 = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cost {
    /// Seconds when run normally, smoothed.
    native: Option<f32>,
    /// Seconds of the latest run ahead, unless a normal run came after it.
    ahead: Option<f32>,
    slowdown: Option<f32>,
    /// Cores that a run keeps busy.
    width: Option<f32>,
    taints: u32,
    calls_since_taint: u32,
}

fn blend(old: Option<f32>, new: f32) -> Option<f32> {
    Some(old.map_or(new, |old| (old + new) / 2.0))
}

impl Cost {
    pub fn ran_normally(&mut self, seconds: f32) {
        self.native = blend(self.native, seconds);
        self.ahead = None;
        // A run that is never joined is never timed again, so one bad sample has to fade.
        self.slowdown = self.slowdown.map(|slowdown| 1.0 + (slowdown - 1.0) * 0.95);
    }

    pub fn ran_ahead(&mut self, seconds: f32, cpu_seconds: f32) {
        if let Some(native) = self.native.filter(|native| *native > 0.0) {
            self.slowdown = blend(self.slowdown, (seconds / native).clamp(1.0, 4.0));
        }
        if seconds > 0.0 {
            self.width = blend(self.width, cpu_seconds / seconds);
        }
        self.ahead = Some(seconds);
        self.taints = 0;
    }

    pub fn tainted(&mut self) {
        self.taints = self.taints.saturating_add(1);
        self.calls_since_taint = 0;
    }

    pub fn called(&mut self) {
        self.calls_since_taint = self.calls_since_taint.saturating_add(1);
    }

    pub fn is_demoted(&self) -> bool {
        self.taints
            .checked_sub(TAINTS_TO_DEMOTE)
            .is_some_and(|retries| self.calls_since_taint < FIRST_RETRY << retries.min(4))
    }

    /// The chance that the next run ahead is clean.
    pub fn chance_clean(&self) -> f32 {
        if (1..TAINTS_TO_DEMOTE).contains(&self.taints) { 0.5 } else { 1.0 }
    }

    /// Seconds of the last normal runs, whatever runs ahead have taken since.
    pub fn timed_normally(&self) -> Option<f32> {
        self.native
    }

    /// Seconds when run normally. No run is quicker for being traced, so a run ahead caps it.
    pub fn native(&self) -> Option<f32> {
        match (self.native, self.ahead) {
            (Some(native), Some(ahead)) => Some(native.min(ahead)),
            (None, Some(ahead)) => Some(ahead / ASSUMED_SLOWDOWN),
            (native, None) => native,
        }
    }

    pub fn seconds(&self) -> f32 {
        self.native().unwrap_or(ASSUMED_SECONDS)
    }

    /// Seconds that a run ahead takes beyond a normal one.
    pub fn overhead(&self) -> f32 {
        self.seconds() * (self.slowdown.unwrap_or(ASSUMED_SLOWDOWN) - 1.0)
    }

    pub fn width(&self) -> f32 {
        self.width.unwrap_or(1.0).max(1.0)
    }

    /// Whether a run with this head start ends no later than one started now, give or take noise.
    pub fn worth_joining(&self, head_start: f32) -> bool {
        let exploring = if self.slowdown.is_none() { PRICE_OF_MEASURING } else { 0.0 };
        head_start + 0.02 * self.seconds() + exploring >= self.overhead()
    }
}
