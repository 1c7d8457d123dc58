//! What a run may touch, as data.
//!
//! Internal to ToolAhead: this API may change in any release.

pub mod clone;
pub mod fence;
pub mod seatbelt;

mod builds;
mod classes;
mod helpers;
mod proc;
mod rules;
mod runtimes;
mod syscalls;
mod wildcards;

pub use builds::{BuildTool, Builds, Names};
pub use classes::Classes;
pub use helpers::{CommandLine, Helper, HelperPath, Role};
pub use proc::ProcFile;
pub use rules::{Class, Mark, PathRules, Places, Profile, redact};
pub use runtimes::{Question, Runtime};
pub use syscalls::SyscallRules;
