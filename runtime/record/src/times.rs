//! Telling the mtimes that a run chose from those that were just the time of day.

use std::collections::HashSet;

use toolahead_model::{Mtime, Seen, Timestamp};

use crate::node::NodeId;
use crate::record::Record;

/// Twice as long as a result lives. A time further off than this orders the same at any claim.
pub(crate) const NEAR: i128 = 600 * Timestamp::SECOND;

pub(crate) struct Span {
    started: Timestamp,
    ended: Timestamp,
    /// The mtimes of the live files that the run could have copied a time from.
    live: HashSet<Timestamp>,
    live_seconds: HashSet<i64>,
}

impl Span {
    pub fn new(record: &Record, started: Timestamp) -> Self {
        // Others keep changing undated folders, perhaps in the same tick as the run writes a file.
        let mtime = |id: NodeId| match &record[id].input.seen {
            Seen::Present { stamp, folder, .. } => Some(stamp.mtime).filter(|mtime| {
                *mtime < started || !stamp.is_folder() || folder.as_ref().is_some_and(|it| it.dated)
            }),
            _ => None,
        };
        let live = record.ids().filter(|_| record.sets_times).filter_map(mtime);
        let live: HashSet<_> = live.filter(|it| it.0 > started.0 - NEAR).collect();
        let live_seconds = live.iter().map(|time| time.split().0).collect();
        Self { started, ended: toolahead_fs::now(), live, live_seconds }
    }

    /// `None` for a time that may have been reckoned from the clock, as `touch -d '+5 sec'` does.
    /// A later run would then order it otherwise among the files around it.
    pub fn judge(&self, time: Timestamp) -> Option<Mtime> {
        if self.live.contains(&time) {
            Some(Mtime::Chosen(time))
        } else if (self.started..=self.ended).contains(&time) {
            Some(Mtime::Fresh(time))
        } else {
            let is_near = (self.started.0 - NEAR..self.ended.0 + NEAR).contains(&time.0);
            // Archives and some runtimes keep less of a time than the file system does.
            let is_rounded = time.0 % 1000 == 0 && self.live_seconds.contains(&time.split().0);
            (!is_near || is_rounded).then_some(Mtime::Chosen(time))
        }
    }
}
