//! Claim, validate and apply.
//!
//! Internal to ToolAhead: this API may change in any release.

mod call;
mod claim;
mod daemon;
mod fifo;
pub mod reads;
mod start;

pub use call::{current_call, shell_call};
pub use claim::{Claim, Missed, Replay, claim, run_confined};
pub use daemon::Daemon;
pub use start::{notify, start_daemon, stop_daemons};
