//! Folders in which each process keeps a file, and first removes those of the dead.
//!
//! That sweep is housekeeping, but asks about processes outside the run. So it is shown an empty
//! folder. A listing is known to have been a sweep when its process goes on to make its own file.

use nix::errno::Errno;
use toolahead_record::NodeId;

use super::stop::{Decision, Stop};

impl Stop<'_> {
    pub(super) fn sweep(&mut self, folder: NodeId) -> nix::Result<Decision> {
        let status = procfs::process::Process::new(self.call.tracee.0.as_raw())
            .and_then(|process| process.status())
            .map_err(|_| Errno::ESRCH)?;
        let own = status.nstgid.and_then(|all| all.last().copied()).unwrap_or(status.tgid);
        let is_sweep = self.scene.sweeps.borrow_mut().begin(self.record, folder, own.to_string());
        Ok(if is_sweep { Decision::Return(Ok(0)) } else { Decision::Allow })
    }
}
