//! History in, ranked calls out.
//!
//! Internal to ToolAhead: this API may change in any release.
