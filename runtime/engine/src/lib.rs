//! The daemon with its scheduler, prepared results and metrics.
//!
//! Internal to ToolAhead: this API may change in any release.

pub mod metrics;
pub mod reads;
