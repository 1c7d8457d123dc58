//! A small harness around the real binary. `docs/testing.md` shows how to use it.

// Which helpers are used depends on the platform.
#![allow(dead_code, unused_imports, unused_macros)]

#[macro_use]
mod host;
mod daemon;
#[cfg(target_os = "linux")]
pub mod mounts;
mod process;
mod toolchains;
mod world;

pub use daemon::Daemon;
pub use host::{Host, User};
pub use process::{Process, Ran, Run, wait_for};
pub use toolchains::{binary, repository, tools};
pub use world::World;
