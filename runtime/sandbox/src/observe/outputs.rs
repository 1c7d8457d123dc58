//! What a run does with its stdout and stderr that depends on whether they are pipes or files.

use std::path::Path;

use toolahead_model::Taint;

use super::stop::{Decision, Stop};
use crate::trace::OutputCall;

impl Stop<'_> {
    /// The descriptor is 1 or 2, which a process may have pointed elsewhere.
    pub(super) fn on_output(&mut self, call: OutputCall) -> nix::Result<Decision> {
        // Runtimes ask for the position as they start, whatever the command is.
        if call != OutputCall::Seek || (self.word(1), self.int(2)) != (0, libc::SEEK_CUR) {
            let target = self.scene.link_of(self.call.tracee, &format!("fd/{}", self.int(0)))?;
            self.use_output(&target, call != OutputCall::Sync);
        }
        Ok(Decision::Allow)
    }

    /// Does nothing unless `target`, as /proc names it, takes the run's output. A replay only
    /// appends, so it cannot do to the caller's file what a call that `may_rewrite` would.
    pub(super) fn use_output(&mut self, target: &Path, may_rewrite: bool) {
        if !self.scene.outputs.iter().any(|output| output == target) {
            return;
        }
        self.record.asked.output_files = Some(self.scene.stage.job.call.surroundings.output_files);
        if may_rewrite && target.is_absolute() {
            self.taint(Taint::Differs("the file that takes its output".to_owned()));
        }
    }
}
