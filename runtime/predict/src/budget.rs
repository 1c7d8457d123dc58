//! How much of the machine runs ahead may take.

use serde::{Deserialize, Serialize};

/// Memory set aside for one run, since compilers and test runners often take that much.
const MEMORY_PER_RUN: u64 = 2 << 30;
/// A fourth guess is almost never the one asked for.
const MOST_DEFAULT_SLOTS: usize = 3;

/// With one slot, runs ahead may waste about this many seconds for each second of the agent's own
/// checks. Each further slot holds worse guesses, so the allowance grows faster than the slots.
const ALLOWANCE: f32 = 1.15;
const ALLOWANCE_GROWTH: f32 = 1.18;
/// With one slot and the allowance just used up, a guess must promise this many seconds a second.
const BAR: f32 = 0.036;
/// A new project starts as if it had kept to the allowance over this many seconds of checks.
const OPENING_BALANCE: f32 = 300.0;
/// What is left of the ledger after each call.
const DECAY: f32 = 0.998;

/// The CPU and memory that runs ahead may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// Runs ahead at once. A run that the agent has joined is the agent's own and takes no slot.
    pub slots: usize,
    pub cores: usize,
}

impl Budget {
    /// The default for a host: a slot for every two cores and every 2 GiB, from one to three.
    pub fn for_host(cores: usize, memory_bytes: Option<u64>) -> Self {
        let fit = memory_bytes.map_or(usize::MAX, |bytes| (bytes / MEMORY_PER_RUN) as usize);
        Self { slots: (cores / 2).min(fit).clamp(1, MOST_DEFAULT_SLOTS), cores }
    }

    /// A number of slots that the user chose. They are filled even if the host has fewer cores.
    pub fn with_slots(self, slots: usize) -> Self {
        Self { slots, cores: self.cores.max(slots) }
    }
}

/// Recent seconds wasted ahead, against recent seconds of the agent's own checks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    checked: f32,
    wasted: f32,
}

impl Ledger {
    pub fn called(&mut self, seconds: f32) {
        self.checked = self.checked * DECAY + seconds;
        self.wasted *= DECAY;
    }

    pub fn wasted(&mut self, seconds: f32) {
        self.wasted += seconds;
    }

    /// The seconds that a guess must be expected to save for each second wasted. Wrong guesses
    /// raise it and restraint lowers it, which holds the waste near the allowance in any project.
    pub fn bar(&self, slots: usize) -> f32 {
        let slots = slots.max(1) as f32;
        let allowance = ALLOWANCE * slots.powf(ALLOWANCE_GROWTH);
        let used = (self.wasted / allowance + OPENING_BALANCE) / (self.checked + OPENING_BALANCE);
        // Steeper above the allowance, or a project of quick checks would stay far beyond it.
        let pressure = used.powi(if used > 1.0 { 6 } else { 2 });
        BAR / slots * pressure.clamp(0.6, 7.0)
    }
}
