//! Which answers the stub may repeat, and for how long.
//!
//! A repeat never reaches us, so it must have nothing to add to the record, and be the same for
//! every process of the run.

use toolahead_model::{FileKind, Stamp, Taint, ViewKind};
use toolahead_profiles::Class;
use toolahead_record::{NodeId, Write};

use super::stop::Stop;
use crate::trace::{Answer, Ground, Stub, Subject, SystemCall};

impl<'a> Stop<'a> {
    /// If any process of the run has it, or none has started yet.
    pub(super) fn stub(&self) -> Option<&'a Stub> {
        self.scene.stub.as_deref().filter(|stub| stub.is_in_use() || self.scene.is_preparing.get())
    }

    /// The call is about to show the stub, or to make its answers wrong.
    pub(super) fn notice_stub(&self) {
        self.stub().inspect(|_| self.taint(Taint::Stub));
    }

    /// For the path as the call spells it, which leads to `id`.
    pub(super) fn repeat_for_path(&self, id: NodeId, answer: Answer) {
        if let [walk] = &self.walks[..] {
            self.repeat(self.call.system_call(), Subject::Path(&walk.written), answer, Some(id));
        }
    }

    /// For any descriptor of the regular file at `id`.
    pub(super) fn repeat_for_descriptor(&self, call: SystemCall, id: NodeId, answer: Answer) {
        let located = self.stub().map(|_| self.scene.sight.locate(self.record[id].path()));
        let shown = located.and_then(|path| toolahead_fs::stamp(&path).ok().flatten());
        // A lock counts under the name by which it was taken.
        if let Some(shown) = shown.filter(|it| it.links == 1 || !matches!(answer, Answer::Passes)) {
            self.repeat_for_file(call, shown, answer, Some(id));
        }
    }

    /// Our FUSE overlay shows files of two devices on one, so that their inodes can be the same.
    pub(super) fn repeat_for_file(
        &self,
        call: SystemCall,
        shown: Stamp,
        answer: Answer,
        id: Option<NodeId>,
    ) {
        if shown.kind == FileKind::File && self.scene.stage.job.host.view != ViewKind::Fuse {
            self.repeat(call, Subject::File(shown), answer, id);
        }
    }

    fn repeat(&self, call: SystemCall, subject: Subject, answer: Answer, id: Option<NodeId>) {
        let is_plain = |id: &NodeId| {
            let node = &self.record[*id];
            !matches!(node.class(), Class::Volatile | Class::Secret | Class::Redacted)
                && node.helper_path().is_none()
                && !node.is_foreseen()
                && node.writes_in_flight() == 0
        };
        if let Some(stub) = self.stub().filter(|_| self.passed.iter().all(is_plain)) {
            let further = id.filter(|_| matches!(answer, Answer::Status(_))).and_then(|id| {
                let is_folder = self.record[id].live_kind() == Some(FileKind::Directory);
                if is_folder { Some(Ground::Entries(id)) } else { self.shared_inode(id) }
            });
            let grounds = self.passed.iter().copied().map(Ground::File).chain(further);
            stub.answers.borrow_mut().give(call, subject, answer, grounds);
        }
    }

    fn shared_inode(&self, id: NodeId) -> Option<Ground> {
        let live = self.record[self.record[id].origin()?].live()?;
        (live.links > 1).then(|| Ground::Inode(live.identity()))
    }

    /// Before the write is made, and again before it is recorded as done.
    pub(super) fn withdraw_answers(&self, write: Write) {
        let Some(stub) = self.stub().filter(|_| !matches!(write, Write::CreateIn(_))) else {
            return;
        };
        let mut answers = stub.answers.borrow_mut();
        for id in write.paths() {
            answers.withdraw(Ground::File(id));
            answers.withdraw(Ground::Entries(self.record[id].parent()));
            self.shared_inode(id).into_iter().for_each(|inode| answers.withdraw(inode));
        }
    }
}
