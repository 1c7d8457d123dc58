//! Typed file operations in; inputs, effects and taint out.
//!
//! The record knows every path that a run has used, the live state that it had at the time, and
//! which live file, if any, the run now sees there. It makes no system call on the run's behalf.
//!
//! Internal to ToolAhead: this API may change in any release.

mod chain;
mod effects;
mod found;
mod helpers;
mod inodes;
mod node;
mod operation;
mod reads;
mod rebase;
mod record;
mod ties;
mod times;
mod writes;

pub use effects::{Ending, Outcome};
pub use found::{Changed, Found};
pub use inodes::Aspect;
pub use node::{Node, NodeId, ROOT};
pub use operation::{Read, Write};
pub use record::Record;

/// For what is looked up at every call, where the usual hasher shows in a profile.
pub type QuickMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;

#[cfg(test)]
extern crate self as toolahead_record;
// The tests of the replay use the rest of it.
#[cfg(test)]
#[allow(dead_code)]
mod rehearsal;
#[cfg(test)]
mod tests;
