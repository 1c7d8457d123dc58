//! Black-box tests of the `toolahead` binary. They share one executable, since each costs a link.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

#[macro_use]
#[cfg_attr(not(target_os = "linux"), allow(unused_macros))]
mod hosts;

mod clone;
#[cfg(target_os = "linux")]
mod containment;
#[cfg(target_os = "linux")]
mod daemon;
#[cfg(target_os = "linux")]
mod differential;
#[cfg(target_os = "linux")]
mod faults;
mod harness;
mod mcp;
mod prediction;
#[cfg(target_os = "linux")]
mod property;
mod reads;
mod relay;
mod reports;
mod rules;
mod services;
#[cfg(target_os = "linux")]
mod toolchains;
mod upgrade;
#[cfg(target_os = "linux")]
mod verify;
#[cfg(target_os = "linux")]
mod views;
#[cfg(target_os = "linux")]
mod warm;
