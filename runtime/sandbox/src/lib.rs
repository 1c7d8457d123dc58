//! The launcher, views, confinement and the tracer.
//!
//! Internal to ToolAhead: this API may change in any release.
