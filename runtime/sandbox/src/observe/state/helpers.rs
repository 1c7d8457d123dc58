//! What the run has had to do with helper daemons.

use std::collections::BTreeSet;

use toolahead_record::NodeId;

use crate::findings::Findings;

/// Each is known by its place in the profile.
#[derive(Default)]
pub struct Helpers {
    /// The helpers' paths that a stranger named first, and which so are ordinary.
    pub ordinary: BTreeSet<NodeId>,
    /// Those that a client looked for.
    pub sought: BTreeSet<usize>,
    /// Those of which a daemon of the run has bound an address.
    pub started: BTreeSet<usize>,
    /// The ports that such daemons have.
    pub ports: BTreeSet<u16>,
    /// Those among them that no live helper accounts for, so that they must be free at the claim.
    pub unaccounted: Vec<u16>,
}

impl Helpers {
    /// Returns the ports that must be free at the claim.
    pub fn finish(self, findings: &Findings) -> Vec<u16> {
        for index in self.sought.difference(&self.started) {
            let helper = findings.record().profile.helpers[*index].clone();
            findings.taint(helper.taint("it found none in the run, and started none"));
        }
        self.unaccounted
    }
}
