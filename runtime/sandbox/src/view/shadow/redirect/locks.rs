//! A lock on a live file would hold up the user's own commands, and wait for theirs.

use toolahead_model::Taint;

use super::call::{Call, Mapped, Outcome};
use crate::trace::Operation;

impl Call<'_, '_, '_> {
    /// Such a lock is granted without being taken, which is exact while nothing in the run contends.
    pub(super) fn lock(&mut self, operation: Operation) -> Mapped {
        let Some(target) = self.walk(0)?.target else { return Ok(Outcome::Pass) };
        let asks = operation == Operation::Fcntl
            && matches!(self.stop.int(1), libc::F_GETLK | libc::F_OFD_GETLK);
        let node = &self.stop.record[target.id];
        if asks && self.state.locked.contains(&target.id) {
            self.stop.taint(Taint::Differs(format!("its own locks on {}", node.path().display())));
        }
        // A live file is open only to read, so the kernel refuses this one.
        let writes = operation == Operation::Fcntl && self.stop.lock_kind()? == libc::F_WRLCK;
        if asks || writes || !self.is_on_live_file()? {
            return Ok(Outcome::Pass);
        }
        let origin = &self.stop.record[node.origin().unwrap_or(target.id)];
        let unlocks = operation == Operation::Flock && self.stop.int(1) & libc::LOCK_UN != 0;
        let is_further = !unlocks && !self.state.locked.insert(target.id);
        if is_further && origin.is_locked_exclusively() && self.holders(node.path()) > 1 {
            let what = format!("its processes may contend for {}", node.path().display());
            self.stop.taint(match self.stop.record.helper_of(target.id) {
                Some(helper) => helper.taint(what),
                None => Taint::Differs(what),
            });
        }
        Ok(Outcome::Answer(0))
    }
}
