//! The snapshot manager: the watcher, the snapshot hash and validation.
//!
//! Internal to ToolAhead: this API may change in any release.

mod hash;
mod ignores;
mod interfaces;
mod observe;
mod validate;
mod watcher;

pub use hash::snapshot_hash;
pub use ignores::Ignores;
pub use interfaces::{OFFLINE, interfaces};
pub use observe::{look_into, observe};
pub use validate::{Rights, changed_input, validate};
pub use watcher::{Changes, Watcher};

#[cfg(test)]
mod tests;
