//! Generations, the watcher, inputs, the snapshot hash and effects.
//!
//! Internal to ToolAhead: this API may change in any release.
