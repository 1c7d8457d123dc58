//! Dev servers and route warming.
//!
//! Internal to ToolAhead: this API may change in any release.
