//! How much of the machine runs ahead may take.

/// Memory set aside for one run, since compilers and test runners often take that much.
const MEMORY_PER_RUN: u64 = 2 << 30;

/// A fourth guess is almost never the one asked for.
const MOST_DEFAULT_SLOTS: usize = 3;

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

    /// A number of slots that the user chose, with the cores that go with it.
    pub fn with_slots(self, slots: usize) -> Self {
        Self { slots, cores: self.cores.max(slots.saturating_mul(2)) }
    }
}
