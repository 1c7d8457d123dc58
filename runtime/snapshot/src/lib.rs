//! Generations, the watcher, inputs, the snapshot hash and effects.
//!
//! Internal to ToolAhead: this API may change in any release.

mod apply;
mod destination;
mod hash;
mod ignores;
mod listing;
mod locks;
mod manifest;
mod rights;
mod search;
mod stamp;
mod validate;
mod watcher;
mod whole;

pub use apply::{apply, sweep_leftovers};
pub use hash::{checksum, snapshot_hash};
pub use ignores::{Ignores, TOOL_FOLDER_MARKS};
pub use listing::{entries, list};
pub use locks::HeldLocks;
pub use manifest::{load, save, staged_bytes};
pub use search::mentions;
pub use stamp::{coarse_now, lstat, observe, same_identity, settle, stamp_of};
pub use validate::{Caller, REDIRECT_GRACE, changed_input, is_placeholder, validate};
pub use watcher::{Changes, Watcher};
pub use whole::{Snapshot, StatCache};
