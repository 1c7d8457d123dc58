//! What a run does with its stdout and stderr that depends on what takes them.

use std::fs::File;
use std::path::Path;

use procfs::FromRead;
use procfs::process::{MMapPath, MemoryMaps, Process, StatFlags};
use rustix::fs::{AtFlags, Statx, StatxFlags, statx};
use toolahead_model::{Foreseen, Taint};
use toolahead_profiles::{Question, Runtime};
use toolahead_record::NodeId;

use super::helpers::command_line;
use super::stop::{Decision, Stop};
use crate::elf::{is_built_by_go, is_libc};
use crate::output::rewritten_output;
use crate::trace::{Layout, Operation, OutputCall};

impl Stop<'_> {
    /// A process may have pointed the descriptor elsewhere.
    pub(super) fn on_output(&mut self, call: OutputCall) -> nix::Result<Decision> {
        let descriptor = self.int(match call {
            OutputCall::Poll => 2,
            OutputCall::Ask(_, index) => index,
            _ => 0,
        });
        let target = self.scene.link_of(self.call.tracee, &format!("fd/{descriptor}"))?;
        if !self.scene.outputs.contains(&target) {
            return Ok(Decision::Allow);
        }
        match call {
            OutputCall::Seek if (self.word(1), self.int(2)) == (0, libc::SEEK_CUR) => {
                if !self.is_accounted_for(descriptor, Question::Position) {
                    self.depend_on_outlets();
                    self.record.asked.output_position |= target.is_absolute();
                }
            }
            OutputCall::Ask(question, _) => {
                if self.record.asked.outlets.is_none()
                    && !self.is_accounted_for(descriptor, question)
                {
                    self.depend_on_outlets();
                }
            }
            OutputCall::Seek | OutputCall::Rewrite => self.use_output(&target, true),
            // libuv removes each descriptor as it closes it, and does not mind an error.
            OutputCall::Poll if self.int(1) == libc::EPOLL_CTL_DEL => {}
            OutputCall::Sync | OutputCall::Poll => self.use_output(&target, false),
        }
        Ok(Decision::Allow)
    }

    /// Does nothing unless `target`, as /proc names it, takes the run's output. A replay only
    /// appends, so it cannot do to the caller's file what a call that `may_rewrite` would.
    pub(super) fn use_output(&mut self, target: &Path, may_rewrite: bool) {
        if !self.scene.outputs.iter().any(|output| output == target) {
            return;
        }
        self.depend_on_streams();
        if may_rewrite && target.is_absolute() {
            self.taint(rewritten_output());
        }
    }

    /// It takes the status of `descriptor`, which takes the run's output.
    pub(super) fn look_at_output(&mut self, descriptor: i32, layout: Layout) {
        let asked = &self.record.asked;
        if !(asked.streams && asked.output_position)
            && (layout == Layout::Statx || !self.is_accounted_for(descriptor, Question::Status))
        {
            self.depend_on_size_of_output();
        }
    }

    pub(super) fn depend_on_size_of_output(&mut self) {
        self.depend_on_streams();
        self.record.asked.output_position = true;
    }

    /// Comes before a view's own handling of a call on a socket, which an output may be.
    pub(super) fn ask_if_on_socket(&mut self) {
        if let (Operation::OnSocket(_), 1 | 2) = (self.call.operation, self.int(0)) {
            let _ = self.on_output(OutputCall::Ask(Question::Flags, 0));
        }
    }

    /// The caller will send output to this file of the workspace, which the view has empty.
    fn redirect_to(&self, id: NodeId) -> Option<&Foreseen> {
        let node = Some(&self.record[id]).filter(|node| node.is_foreseen())?;
        self.record.foreseen().iter().find(|it| it.path == node.path() && it.redirect.is_some())
    }

    pub(super) fn check_reading_redirect(&self, id: NodeId) {
        if self.redirect_to(id).is_some() {
            let path = self.record[id].path().display();
            self.taint(Taint::Differs(format!("{path}, where its output goes")));
        }
    }

    /// Test runners take the status of each file in the workspace. That one holds the output so far.
    pub(super) fn size_redirect(&mut self, id: NodeId, status: &mut Statx) {
        let Some(entry) = self.redirect_to(id).cloned() else { return };
        let file = self.scene.output_files.iter().find(|it| Some(it.0) == entry.redirect);
        let wanted = StatxFlags::BASIC_STATS;
        let Some(Ok(now)) = file.map(|it| statx(&it.1, "", AtFlags::EMPTY_PATH, wanted)) else {
            return self.check_reading_redirect(id);
        };
        (status.stx_size, status.stx_blocks) = (now.stx_size, now.stx_blocks);
        if now.stx_size > 0 {
            (status.stx_mtime, status.stx_ctime) = (now.stx_mtime, now.stx_ctime);
        }
        if !self.record.asked.redirects.contains(&entry) {
            self.record.asked.redirects.push(entry);
        }
        self.depend_on_streams();
    }

    /// It can tell what its two outputs are, and whether they are one.
    pub(super) fn depend_on_streams(&mut self) {
        self.depend_on_outlets();
        self.record.asked.streams = true;
    }

    fn depend_on_outlets(&mut self) {
        self.record.asked.outlets = Some(self.scene.stage.job.call.surroundings.outlets);
    }

    /// Whether the C library or a runtime of `runtimes.toml` asks, to set up its own stream.
    fn is_accounted_for(&mut self, descriptor: i32, question: Question) -> bool {
        let runtime = self.runtime();
        if runtime.is_some_and(|it| it.keeps) {
            self.depend_on_outlets();
        }
        if runtime.is_some_and(|it| it.always.contains(&question))
            || question == Question::Status && self.is_called_by_libc()
        {
            return true;
        }
        let Some(runtime) = runtime else { return false };
        let mut looks = self.scene.output_looks.borrow_mut();
        let looks = looks.entry(self.call.tracee).or_default();
        looks.push((descriptor, question));
        // A thread or a forked child has its streams already.
        let stat = || Process::new(self.call.tracee.0.as_raw()).and_then(|it| it.stat());
        looks.iter().filter(|it| **it == (descriptor, question)).count()
            <= runtime.times_at_start(question)
            && stat().is_ok_and(|it| it.flags & StatFlags::PF_FORKNOEXEC.bits() == 0)
    }

    fn is_called_by_libc(&self) -> bool {
        let Some(caller) = self.call.tracee.return_address() else { return false };
        let maps = MemoryMaps::from_file(format!("/proc/{}/maps", self.call.tracee.0));
        let mut maps = maps.into_iter().flatten();
        maps.find(|it| (it.address.0..it.address.1).contains(&caller))
            .is_some_and(|it| matches!(it.pathname, MMapPath::Path(path) if is_libc(&path)))
    }

    fn runtime(&self) -> Option<&'static Runtime> {
        let program = self.scene.link_of(self.call.tracee, "exe").ok()?;
        let command = command_line(self.call.tracee.0.as_raw());
        Runtime::of(program.file_name()?.as_encoded_bytes(), &command).or_else(|| {
            let file = File::open(format!("/proc/{}/exe", self.call.tracee.0)).ok()?;
            Runtime::of(b"go", &command).filter(|_| is_built_by_go(&file))
        })
    }
}
