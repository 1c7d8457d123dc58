//! A lock on a live file would hold up the user's own commands, and wait for theirs.

use toolahead_model::Taint;

use super::{Call, Mapped, Outcome};
use crate::linux::trace::table::Operation;

impl Call<'_, '_, '_> {
    /// Such a lock is granted without being taken, which is exact while nothing in the run contends.
    pub(super) fn lock(&mut self, operation: Operation) -> Mapped {
        let Some(target) = self.walk(0)?.target else { return Ok(Outcome::Pass) };
        let asks = operation == Operation::RecordLock
            && matches!(self.stop.int(1), libc::F_GETLK | libc::F_OFD_GETLK);
        if asks || !self.is_on_live_file()? {
            return Ok(Outcome::Pass);
        }
        let node = &self.stop.tree[target.id];
        let unlocks = operation == Operation::Flock && self.stop.int(1) & libc::LOCK_UN != 0;
        let is_further = !unlocks && !self.state.locked.insert(target.id);
        if is_further && node.lock == Some(true) && self.holders(node.path()) > 1 {
            let what = format!("its processes may contend for {}", node.path().display());
            self.stop.findings.taint(Taint::Differs(what));
        }
        Ok(Outcome::Answer(0))
    }
}
