//! What a run does with its stdout and stderr that depends on whether they are pipes or files.

use std::path::Path;

use procfs::FromRead;
use procfs::process::{MMapPath, MemoryMaps, Process, StatFlags};
use toolahead_model::Taint;
use toolahead_profiles::Runtime;

use super::helpers::command_line;
use super::stop::{Decision, Stop};
use crate::elf::is_libc;
use crate::trace::{Layout, OutputCall};

/// One whose answer tells a pipe from a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Question {
    Status(Layout),
    Position { is_file: bool },
}

impl Stop<'_> {
    /// A process may have pointed the descriptor elsewhere.
    pub(super) fn on_output(&mut self, call: OutputCall) -> nix::Result<Decision> {
        let descriptor = self.int(if call == OutputCall::Poll { 2 } else { 0 });
        let target = self.scene.link_of(self.call.tracee, &format!("fd/{descriptor}"))?;
        match call {
            OutputCall::Seek if (self.word(1), self.int(2)) == (0, libc::SEEK_CUR) => {
                let is_file = target.is_absolute();
                if self.scene.outputs.contains(&target) {
                    self.look_at_output(descriptor, Question::Position { is_file });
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
        self.depend_on_output();
        if may_rewrite && target.is_absolute() {
            self.taint(Taint::Differs("the file that takes its output".to_owned()));
        }
    }

    /// `descriptor` takes the run's output.
    pub(super) fn look_at_output(&mut self, descriptor: i32, question: Question) {
        if self.record.asked.output_files.is_none() && !self.is_for_buffers(descriptor, question) {
            self.depend_on_output();
        }
    }

    pub(super) fn depend_on_output(&mut self) {
        self.record.asked.output_files = Some(self.scene.stage.job.call.surroundings.output_files);
    }

    /// Whether the C library or a runtime of `runtimes.toml` asks, to set up its own stream.
    fn is_for_buffers(&mut self, descriptor: i32, question: Question) -> bool {
        let runtime = self.runtime();
        self.record.asked.hasty_output |= runtime.is_some_and(|it| it.hasty);
        let allowed = match (question, runtime) {
            (Question::Status(Layout::Statx), _) => return false,
            (Question::Status(_), Some(Runtime { stats: None, .. })) => return true,
            (Question::Status(_), _) if self.is_called_by_libc() => return true,
            (Question::Status(_), Some(Runtime { stats: Some(count), .. })) => *count,
            (Question::Position { is_file }, Some(it)) => it.seeks[usize::from(is_file)],
            (_, None) => return false,
        };
        let mut looks = self.scene.output_looks.borrow_mut();
        let looks = looks.entry(self.call.tracee).or_default();
        looks.push((descriptor, question));
        // A thread or a forked child has its streams already.
        let stat = || Process::new(self.call.tracee.0.as_raw()).and_then(|it| it.stat());
        looks.iter().filter(|it| **it == (descriptor, question)).count() <= allowed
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
        Runtime::of(program.file_name()?.as_encoded_bytes(), &command)
    }
}
