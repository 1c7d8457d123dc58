//! The holes of a sparse file. The kernel's overlay fills them as it copies the file up, and once the
//! run has written to the copy, nothing tells those zeroes from its own.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use toolahead_model::Taint;
use toolahead_profiles::Class;
use toolahead_record::{Aspect, NodeId};

use super::stop::Stop;
use crate::trace::Operation;

impl Stop<'_> {
    /// A call that may change the file's content is returning `descriptor`, if it is an `open`.
    pub(super) fn keep_holes(&self, id: NodeId, descriptor: i64) {
        let flags = match self.call.operation {
            Operation::Open(_, flags) => self.read_open_flags(flags).ok(),
            _ => None,
        };
        let is_kept = flags.is_none_or(|flags| flags & libc::O_TRUNC == 0);
        let Some(live) = is_kept.then(|| self.sparse_original(id)).flatten() else { return };
        // Its opener is still stopped, so only with a second call could anyone have written yet.
        let is_fresh = flags.is_some() && self.record[id].writes_in_flight() == 1;
        let copy = format!("/proc/{}/fd/{descriptor}", self.call.tracee.0);
        let restore = || {
            let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
            let copy = File::options().read(true).write(true).custom_flags(flags).open(copy)?;
            toolahead_fs::restore_holes(&live, &copy)
        };
        if !is_fresh || restore().is_err() {
            self.lose_holes(id);
        }
    }

    /// The run opens a copy to read it.
    pub(super) fn check_holes(&self, id: NodeId) {
        self.sparse_original(id).inspect(|_| self.lose_holes(id));
    }

    /// The live file, if its copy may have had holes filled, and has not been opened to write yet.
    fn sparse_original(&self, id: NodeId) -> Option<File> {
        let node = &self.record[id];
        let origin = node.origin().filter(|origin| {
            self.scene.has_namespaces
                && node.class() == Class::Exact
                && !self.record.has_changed(*origin, Some(Aspect::Content))
        })?;
        let live = toolahead_fs::open_to_read(self.record[origin].path()).ok()?;
        toolahead_fs::has_hole_after_data(&live).ok()?.then_some(live)
    }

    fn lose_holes(&self, id: NodeId) {
        let path = self.record[id].path().display();
        self.taint(Taint::Namespaces(format!("the holes in {path}")));
    }
}
