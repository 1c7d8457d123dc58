//! The listings that we answer for.

use std::collections::VecDeque;

use toolahead_fs::Entry;

/// Offsets from here on are ours: far above a count of entries, and far below ext4's hashes.
const FIRST_OFFSET: u64 = 1 << 40;
/// A listing is forgotten once it is beyond both. A walk keeps the first open until its end.
const LISTINGS_KEPT: usize = 256;
const ENTRIES_KEPT: u64 = 200_000;

/// The entries of folders as they were when a reader started, by first offset.
#[derive(Default)]
pub struct Listings {
    kept: VecDeque<(u64, Vec<Entry>)>,
    used: u64,
}

impl Listings {
    pub fn add(&mut self, entries: Vec<Entry>) -> u64 {
        let first = FIRST_OFFSET + self.used;
        self.used += entries.len() as u64 + 1;
        let recent = self.kept.partition_point(|(begins, _)| first - begins < ENTRIES_KEPT);
        self.kept.truncate(recent.max(LISTINGS_KEPT));
        self.kept.push_front((first, entries));
        first
    }

    pub fn is_ours(&self, offset: u64) -> bool {
        (FIRST_OFFSET..FIRST_OFFSET + self.used).contains(&offset)
    }

    pub fn from(&self, offset: u64) -> Option<&[Entry]> {
        let (first, entries) = self.kept.iter().find(|(first, _)| *first <= offset)?;
        entries.get((offset - first) as usize..)
    }
}
