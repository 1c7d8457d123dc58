//! What a run may touch, as data.
//!
//! Internal to ToolAhead: this API may change in any release.

pub mod seatbelt;

mod classes;
mod rules;
mod syscalls;

pub use classes::{Class, Classes};
pub use rules::{PathRules, Places, Profile, redact};
pub use syscalls::SyscallRules;
