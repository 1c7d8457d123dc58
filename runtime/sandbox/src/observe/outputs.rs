//! What a run does with its stdout and stderr that depends on whether they are pipes or files.

use std::fs;
use std::path::Path;

use procfs::FromRead;
use procfs::process::{MMapPath, MemoryMaps, Process, StatFlags};
use toolahead_model::Taint;
use toolahead_profiles::{CommandLine, Runtime};

use super::stop::{Decision, Stop};
use crate::elf::is_libc;
use crate::trace::{Layout, OutputCall};

impl Stop<'_> {
    /// The descriptor is 1 or 2, which a process may have pointed elsewhere.
    pub(super) fn on_output(&mut self, call: OutputCall) -> nix::Result<Decision> {
        let target = self.scene.link_of(self.call.tracee, &format!("fd/{}", self.int(0)))?;
        let only_asks =
            call == OutputCall::Seek && (self.word(1), self.int(2)) == (0, libc::SEEK_CUR);
        if self.scene.outputs.contains(&target)
            && !(only_asks && self.runtime().is_some_and(|it| it.seeks))
        {
            self.use_output(&target, call != OutputCall::Sync && !only_asks);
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

    /// The call takes the status of `descriptor`, which takes the run's output.
    pub(super) fn look_at_output(&mut self, descriptor: i32, layout: Layout) {
        if self.record.asked.output_files.is_none()
            && (layout == Layout::Statx || !self.is_for_buffers(descriptor))
        {
            self.depend_on_output();
        }
    }

    fn depend_on_output(&mut self) {
        self.record.asked.output_files = Some(self.scene.stage.job.call.surroundings.output_files);
    }

    /// Whether the C library or a runtime of `runtimes.toml` asks, to set up its own stream.
    fn is_for_buffers(&self, descriptor: i32) -> bool {
        let allowed = self.runtime().map_or(Some(0), |it| it.stats);
        let Some(allowed) = allowed.filter(|_| !self.is_called_by_libc()) else { return true };
        let mut looks = self.scene.output_looks.borrow_mut();
        let count = looks.entry(self.call.tracee).or_default().entry(descriptor).or_default();
        *count += 1;
        // A thread or a forked child has its streams already.
        let stat = || Process::new(self.call.tracee.0.as_raw()).and_then(|it| it.stat());
        *count <= allowed && stat().is_ok_and(|it| it.flags & StatFlags::PF_FORKNOEXEC.bits() == 0)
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
        let command = fs::read(format!("/proc/{}/cmdline", self.call.tracee.0)).ok()?;
        Runtime::of(program.file_name()?.as_encoded_bytes(), &CommandLine::new(&command))
    }
}
