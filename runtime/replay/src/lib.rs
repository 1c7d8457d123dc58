//! Making a run's effects real: plan, prepare, commit, roll back, recover.
//!
//! At every failure and every kill the user's files end as before or as after. Only an edit by
//! someone else on top of a step that must be undone can prevent that, and it is reported as torn.
//!
//! Internal to ToolAhead: this API may change in any release.

mod compare;
mod journal;
mod locks;
pub mod manifest;
mod plan;
mod rewrite;
mod steps;
mod times;
mod transaction;

pub use compare::{Difference, differences};
pub use journal::Journals;
pub use locks::HeldLocks;
pub use times::Times;
pub use transaction::{Failed, Torn, apply, apply_in_view, recover};

#[cfg(test)]
#[path = "../../record/src/rehearsal.rs"]
mod rehearsal;
#[cfg(test)]
mod tests;
