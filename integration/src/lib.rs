//! Agent adapters, the shell shim, init and the API proxy.
//!
//! Internal to ToolAhead: this API may change in any release.

pub mod proxy;
pub mod relay;
