//! Toolahead.toml, allow and deny rules, command families and trust.
//!
//! Internal to ToolAhead: this API may change in any release.
