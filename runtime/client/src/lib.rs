//! Claim, validate and apply.
//!
//! Internal to ToolAhead: this API may change in any release.

mod accept;
mod call;
mod claim;
mod daemon;
mod fifo;
mod link;
mod normal;
mod outputs;
mod pipeline;
mod readers;
pub mod reads;
mod replay;
mod rights;
mod start;
mod surroundings;
mod tee;
mod verify;

pub use accept::{Caller, RolledBack, Validated, await_earlier_commit};
pub use call::{current_call, shell_call};
pub use claim::{Claim, Missed, Permits, claim, claim_if, run_confined};
pub use daemon::{Daemon, is_timeout, turn_saving};
pub use normal::become_command;
pub use replay::{Replay, write_output};
pub use start::{
    SHIM_BINARY, has_newer_daemon, notify, start_daemon, start_daemon_within, stop_daemons,
};
pub use toolahead_snapshot::Rights;
