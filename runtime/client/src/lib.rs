//! Claim, validate and apply.
//!
//! Internal to ToolAhead: this API may change in any release.
