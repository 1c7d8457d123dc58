//! Read, search, list, edit and write.
//!
//! Internal to ToolAhead: this API may change in any release.
