//! The launcher, the supervisor, views, confinement and the tracer.
//!
//! Internal to ToolAhead: this API may change in any release.

#![allow(unsafe_code)]

mod attempt;
mod chain;
#[cfg(target_os = "linux")]
mod confine;
#[cfg(target_os = "linux")]
mod elf;
mod fallback;
mod findings;
mod folder;
mod gate;
mod guarantees;
mod inherited;
mod job;
mod launcher;
#[cfg(target_os = "linux")]
mod observe;
mod output;
mod places;
mod probe;
pub mod process;
#[cfg(target_os = "linux")]
mod processes;
mod rechecks;
mod room;
mod sandbox;
mod secrets;
mod spare;
mod stage;
mod supervisor;
mod surroundings;
#[cfg(target_os = "linux")]
mod trace;
mod view;
mod watchdog;

pub use folder::remove_abandoned_runs;
pub use guarantees::Guarantee;
pub use job::{Ending, Failure, Host, Job, Limits, Report, RunKind, SUPERVISOR_ARGUMENT, Summary};
pub use launcher::{Reports, Run};
pub use probe::Unavailable;
pub use room::Room;
pub use sandbox::{Sandbox, Spare};
pub use supervisor::supervise;
pub use view::TRIALS;
