//! The launcher, views, confinement and the tracer.
//!
//! Internal to ToolAhead: this API may change in any release.

#[cfg(target_os = "linux")]
pub mod fuse;
#[cfg(target_os = "linux")]
pub mod layer;
