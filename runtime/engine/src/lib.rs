//! The daemon with its scheduler, prepared results and metrics.
//!
//! Internal to ToolAhead: this API may change in any release.

mod daemon;
mod machine;
pub mod metrics;
pub mod reads;
mod warm;

pub use daemon::{Engine, Handle, Lease, Options, StartError, Tuning, totals_json};
