//! The calls on processes that need `unsafe`, for the client and the sandbox alike.
//!
//! Internal to ToolAhead: this API may change in any release.

#![allow(unsafe_code)]

mod attributes;
mod groups;
mod ipc;
mod personality;
mod signals;
mod streams;
mod tied;

pub use attributes::{PRIVILEGE_LINES, attribute, seccomp_filters};
pub use groups::groups;
pub use ipc::find_ipc_object;
#[cfg(target_os = "linux")]
pub use ipc::remove_ipc_object;
pub use personality::personality;
pub use signals::{ENDINGS, die_by, is_ignored, is_pending};
pub use streams::has_closed_stream;
pub use tied::{TiedChild, wait_for};
