//! What the agent has done lately. None of it outlives the daemon.

use std::collections::BTreeSet;

use toolahead_model::Check;

#[derive(Clone, Debug, Default)]
pub(crate) struct Session {
    /// Segments of the shell call in progress that the agent has yet to reach.
    pub announced: Vec<Check>,
    /// Checks that have run, ahead or for the agent, on the files as they are now.
    pub spent: BTreeSet<Check>,
    pub changed: bool,
}
