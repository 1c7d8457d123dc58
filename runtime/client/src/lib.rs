//! Claim, validate and apply.
//!
//! Internal to ToolAhead: this API may change in any release.

mod call;
mod claim;
mod confined;
mod daemon;
mod fifo;
mod normal;
pub mod reads;
mod rights;
mod start;

pub use call::{current_call, shell_call};
pub use claim::{Claim, Missed, Replay, claim, run_confined, write_output};
pub use daemon::Daemon;
pub use normal::{become_command, run_as_child};
pub use start::{SHIM_BINARY, notify, start_daemon, stop_daemons, stop_other_versions};
