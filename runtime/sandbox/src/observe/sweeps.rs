//! Folders in which each process keeps a file, and first removes those of the dead.
//!
//! That sweep is housekeeping, but asks about processes outside the run. So it is shown an empty
//! folder. A listing is known to have been a sweep when its process goes on to make its own file.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use nix::errno::Errno;
use toolahead_model::Taint;
use toolahead_record::{NodeId, Record};

use super::stop::{Decision, Stop};

/// Each folder that was shown as empty, with the name that the file of its reader would have.
#[derive(Default)]
pub struct Sweeps(BTreeSet<(NodeId, String)>);

impl Sweeps {
    pub fn finish(self, record: &mut Record) {
        for (folder, own) in self.0 {
            if !has_own_file(record, folder, &own) {
                record.taint(other_processes(record, folder));
            }
        }
    }
}

impl Stop<'_> {
    pub(super) fn sweep(&mut self, folder: NodeId) -> nix::Result<Decision> {
        let status = procfs::process::Process::new(self.call.tracee.0.as_raw())
            .and_then(|process| process.status())
            .map_err(|_| Errno::ESRCH)?;
        let own = status.nstgid.and_then(|all| all.last().copied()).unwrap_or(status.tgid);
        if has_own_file(self.record, folder, &own.to_string()) {
            self.taint(other_processes(self.record, folder));
            return Ok(Decision::Allow);
        }
        self.scene.sweeps.borrow_mut().0.insert((folder, own.to_string()));
        Ok(Decision::Return(Ok(0)))
    }
}

fn has_own_file(record: &Record, folder: NodeId, name: &str) -> bool {
    record[folder].child(OsStr::new(name)).is_some_and(|id| record[id].is_touched())
}

fn other_processes(record: &Record, folder: NodeId) -> Taint {
    Taint::Differs(format!("the processes that {} lists", record[folder].path().display()))
}
