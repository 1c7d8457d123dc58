//! Black-box tests of the `toolahead` binary. They share one executable, since each costs a link.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

#[macro_use]
mod hosts;

mod harness;
