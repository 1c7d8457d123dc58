//! What the view has at the paths that the run has touched, of which the record knows too little.
//!
//! A build walks through its own folders thousands of times. Only a call that we see can take a
//! file or folder away or change its mode, so one look holds until such a call.

use std::fs;
use std::path::PathBuf;

use toolahead_model::{FileKind, Stamp};
use toolahead_profiles::Class;
use toolahead_record::{Aspect, NodeId, QuickMap, Record, Write};

use crate::observe::sight::Sight;

/// Only the kind, the mode and the owner of each stamp are kept true.
#[derive(Default)]
pub struct Touched(QuickMap<NodeId, Stamp>);

impl Touched {
    pub fn forget(&mut self, write: Write) {
        match write {
            Write::Create(_) | Write::CreateFolder(_) | Write::CreateIn(_) | Write::Link { .. } => {
            }
            Write::Change(_, Aspect::Content | Aspect::Times | Aspect::Space) => {}
            Write::Remove(id) => drop(self.0.remove(&id)),
            // These reach what lies below the path, or the file's other names.
            Write::Change(..) | Write::Rename { .. } | Write::Exchange(..) => self.0.clear(),
        }
    }

    /// What the run sees at the last of `passed`, and where it leads if it is a link.
    pub fn look(
        &mut self,
        passed: &[NodeId],
        record: &Record,
        sight: &dyn Sight,
    ) -> (Option<Stamp>, Option<PathBuf>) {
        let Some(&id) = passed.last() else { return (None, None) };
        if let Some(known) = self.0.get(&id) {
            return (Some(*known), None);
        }
        let located = sight.locate(record[id].path());
        let Some(stamp) = toolahead_fs::stamp(&located).ok().flatten() else { return (None, None) };
        if stamp.kind == FileKind::Link {
            return (Some(stamp), fs::read_link(&located).ok());
        }
        // Others may remove what is no input, and a write that is under way may be done by now.
        if record[id].class() == Class::Exact
            && matches!(stamp.kind, FileKind::File | FileKind::Directory)
            && passed.iter().all(|it| record[*it].writes_in_flight() == 0)
        {
            self.0.insert(id, stamp);
        }
        (Some(stamp), None)
    }
}
