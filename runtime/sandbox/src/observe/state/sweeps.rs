//! The listings that we have taken for sweeps, until the run shows whether they were.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use toolahead_model::Taint;
use toolahead_record::{NodeId, Record};

/// Each folder that was shown as empty, with the name that the file of its reader would have.
#[derive(Default)]
pub struct Sweeps(BTreeSet<(NodeId, String)>);

impl Sweeps {
    /// A process lists the folder, and would call its own file `own`. Says whether that may be a sweep.
    pub fn begin(&mut self, record: &mut Record, folder: NodeId, own: String) -> bool {
        if has_own_file(record, folder, &own) {
            record.taint(other_processes(record, folder));
            return false;
        }
        self.0.insert((folder, own));
        true
    }

    pub fn finish(self, record: &mut Record) {
        for (folder, own) in self.0 {
            if !has_own_file(record, folder, &own) {
                record.taint(other_processes(record, folder));
            }
        }
    }
}

fn has_own_file(record: &Record, folder: NodeId, name: &str) -> bool {
    record[folder].child(OsStr::new(name)).is_some_and(|id| record[id].is_touched())
}

fn other_processes(record: &Record, folder: NodeId) -> Taint {
    Taint::Differs(format!("the processes that {} lists", record[folder].path().display()))
}
