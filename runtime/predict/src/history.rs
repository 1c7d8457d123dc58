//! What is learned about a project, across agent sessions.

use serde::{Deserialize, Serialize};
use toolahead_model::Check;

use crate::cost::Cost;

const MOST_CHECKS: usize = 256;
/// Longer commands are scripts typed in place, which do not come back.
const LONGEST_CHECK: usize = 4096;

/// One check, and how the agent has used it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub check: Check,
    pub calls: u32,
    pub cost: Cost,
}

/// What is learned about a project. It holds no environment values and no output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// The most recently called comes first.
    pub(crate) records: Vec<Record>,
}

impl History {
    pub(crate) fn record(&self, check: &Check) -> Option<&Record> {
        self.records.iter().find(|record| record.check == *check)
    }

    pub(crate) fn record_mut(&mut self, check: &Check) -> Option<&mut Record> {
        self.records.iter_mut().find(|record| record.check == *check)
    }

    pub(crate) fn promote(&mut self, check: &Check) -> Option<&mut Record> {
        if check.dir.len() + check.argv.iter().map(String::len).sum::<usize>() > LONGEST_CHECK {
            return None;
        }
        let record = match self.records.iter().position(|record| record.check == *check) {
            Some(place) => self.records.remove(place),
            None => Record { check: check.clone(), calls: 0, cost: Cost::default() },
        };
        self.records.insert(0, record);
        self.records.truncate(MOST_CHECKS);
        self.records.first_mut()
    }
}
