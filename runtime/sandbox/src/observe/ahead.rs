//! Answers that the stub gets before they are asked for, since one call announces the next.

use rustix::fs::{Statx, makedev};
use toolahead_model::Timestamp;
use toolahead_profiles::Mark;
use toolahead_record::NodeId;

use super::status::{Naming, in_layout, mask_of};
use super::stop::{Stop, Target};
use crate::trace::{Answer, SystemCall};

impl Stop<'_> {
    /// For a file or folder that is opened to read. Most programs take its status as soon as they
    /// have opened it, and each by the same call every time.
    pub(super) fn answer_open_ahead(&mut self, target: Target) {
        let is_plain = self.is_lasting(target) && !(self.scene.is_root && target.guarded);
        let Some(shown) = is_plain.then(|| self.shown_to_stub(target.id)).flatten() else { return };
        let fstats = self.scene.fstats.borrow();
        let mask =
            fstats.values().map(|(layout, arguments)| mask_of(*layout, *arguments)).collect();
        let Some((status, _)) = self.named_status(target, Naming::Path, mask) else { return };
        if self.may_repeat_open() {
            let identity = (makedev(shown.stx_dev_major, shown.stx_dev_minor), shown.stx_ino);
            self.repeat_for_path(target.id, Answer::Opens(identity));
        }
        self.answer_listing_ahead(target.id, &shown);
        for (&number, &(layout, arguments)) in fstats.iter() {
            let bytes = in_layout(self.with_callers_ids(status), layout);
            let call = SystemCall { number, arguments };
            self.repeat_for_file(call, &shown, Answer::Status(&bytes), Some(target.id));
        }
    }

    /// Lets the stub list the folder at `id`, for as long as the view shows the live one as it was
    /// when we listed it. A merged folder has one link, and the times of its upper half.
    pub(super) fn answer_listing_ahead(&self, id: NodeId, shown: &Statx) {
        let ctime = Timestamp::new(shown.stx_ctime.tv_sec, shown.stx_ctime.tv_nsec.into());
        if self.scene.has_namespaces
            && shown.stx_nlink > 1
            && self.record.is_in_place(id)
            && self.record[id].listed_as_of() == Some(ctime)
            && !self.record.has_changes_in(id)
            && !self.is_near_top(id)
            && !self.record.classes.has(Mark::Swept, self.record[id].path())
        {
            let call = SystemCall { number: libc::SYS_getdents64 as u64, arguments: [0; 6] };
            self.repeat_for_file(call, shown, Answer::Lists(ctime), Some(id));
        }
    }
}
