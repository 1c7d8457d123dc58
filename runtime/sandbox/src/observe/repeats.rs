//! Which answers the stub may repeat, and for how long.
//!
//! A repeat never reaches us, so it must have nothing to add to the record, and be the same for
//! every process of the run.

use rustix::fs::{AtFlags, Statx, StatxFlags};
use toolahead_model::{FileKind, Taint, ViewKind};
use toolahead_profiles::Class;
use toolahead_record::{NodeId, Write};

use super::status::{bytes_of, to_stat};
use super::stop::{Stop, Target};
use crate::job::RunKind;
use crate::trace::{Answer, Ground, Stub, Subject, SystemCall};

impl<'a> Stop<'a> {
    /// If any process of the run has it, or none has started yet.
    pub(super) fn stub(&self) -> Option<&'a Stub> {
        let has_begun = self.scene.stage.clock.get().is_some();
        self.scene.stub.as_deref().filter(|stub| stub.is_in_use() || !has_begun)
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

    /// How the view shows the file at `id`, if the stub is there to be told.
    pub(super) fn shown_to_stub(&self, id: NodeId) -> Option<Statx> {
        let located = self.stub().map(|_| self.scene.sight.locate(self.record[id].path()))?;
        let found = toolahead_fs::status(&located, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
        found.ok().map(|(_, shown)| shown)
    }

    /// For any descriptor of a regular file or a folder, while the view shows it so. Our FUSE overlay
    /// shows files of two devices on one, so that their inodes can be the same.
    pub(super) fn repeat_for_file(
        &self,
        call: SystemCall,
        shown: &Statx,
        answer: Answer,
        id: Option<NodeId>,
    ) {
        if matches!(u32::from(shown.stx_mode) & libc::S_IFMT, libc::S_IFREG | libc::S_IFDIR)
            && self.scene.stage.job.host.view != ViewKind::Fuse
        {
            self.repeat(call, Subject::File(bytes_of(&to_stat(shown))), answer, id);
        }
    }

    /// The same for a file that the run may have written. Only its latest state keeps an answer.
    pub(super) fn repeat_for_state(&self, shown: &Statx, answer: Answer, id: NodeId) {
        if let Some(stub) = self.stub()
            && u32::from(shown.stx_mode) & libc::S_IFMT == libc::S_IFREG
            && shown.stx_nlink == 1
            && self.shared_inode(id).is_none()
        {
            stub.answers.borrow_mut().withdraw(Ground::State(id));
            self.repeat_for_file(self.call.system_call(), shown, answer, Some(id));
        }
    }

    /// Whether its status holds until the run changes it by a call that we see.
    pub(super) fn is_lasting(&self, target: Target) -> bool {
        self.is_as_recorded(target) && !self.record[target.id].is_busy()
    }

    /// Whether the stub may make this open itself. It ends the run if the path has come to lead
    /// elsewhere, so not in a run whose inputs may change under it.
    pub(super) fn may_repeat_open(&self) -> bool {
        let job = self.scene.stage.job;
        job.host.view == ViewKind::Overlay
            && !matches!(job.kind, RunKind::Confined | RunKind::WarmUp)
            && self.call.number == libc::SYS_openat as u64
            && self.open_flags & libc::O_CREAT == 0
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
            let further = id.filter(|_| !matches!(answer, Answer::Fails(_))).and_then(|id| {
                let is_folder = self.record[id].live_kind() == Some(FileKind::Directory);
                if is_folder { Some(Ground::Entries(id)) } else { self.shared_inode(id) }
            });
            let state = id.filter(|id| self.record[*id].is_touched()).map(Ground::State);
            let grounds = self.passed.iter().copied().map(Ground::File).chain(further).chain(state);
            stub.answers.borrow_mut().give(call, subject, answer, grounds);
        }
    }

    fn shared_inode(&self, id: NodeId) -> Option<Ground> {
        let live = self.record[self.record[id].origin()?].live()?;
        (live.links > 1).then(|| Ground::Inode(live.identity()))
    }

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
