//! What a run may touch, as data.
//!
//! Internal to ToolAhead: this API may change in any release.

pub mod seatbelt;
