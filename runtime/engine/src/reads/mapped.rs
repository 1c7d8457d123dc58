//! Files that a process has mapped for writing.
//!
//! Only the first write to a mapped page moves a file's ctime. Runs of commands hash their inputs
//! again for that reason, but for a read that would cost as much as the call.

use std::collections::HashSet;
use std::fs;
use std::sync::Mutex;

use toolahead_model::{Stamp, Timestamp};
use toolahead_snapshot::coarse_now;

use super::lock;

#[derive(Default)]
pub(super) struct Mappings(Mutex<Survey>);

#[derive(Default)]
struct Survey {
    began: Timestamp,
    /// Without devices, which `maps` and `stat` number differently on btrfs and overlayfs.
    inodes: HashSet<u64>,
}

impl Mappings {
    /// Whether the file's content could change behind `stamp`.
    pub fn may_write_to(&self, stamp: &Stamp) -> bool {
        let mut survey = lock(&self.0);
        // A mapping made since the survey shows in the ctime once it is written to, so the survey
        // holds for every file that has not changed since.
        if stamp.ctime >= survey.began || survey.inodes.contains(&stamp.inode) {
            *survey = Survey { began: coarse_now(), inodes: mapped_for_writing() };
        }
        survey.inodes.contains(&stamp.inode)
    }
}

/// Empty where there is no `/proc`.
fn mapped_for_writing() -> HashSet<u64> {
    let mut inodes = HashSet::new();
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let maps = fs::read(process.path().join("maps")).unwrap_or_default();
        inodes.extend(String::from_utf8_lossy(&maps).lines().filter_map(|mapping| {
            let mut fields = mapping.split(' ');
            let rights = fields.nth(1)?;
            fields
                .nth(2)
                .filter(|_| rights.contains('w') && rights.ends_with('s'))?
                .parse::<u64>()
                .ok()
        }));
    }
    inodes
}
