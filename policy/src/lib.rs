//! What may run ahead: command lines, families of checks, rules and toolahead.toml. No I/O.
//!
//! Internal to ToolAhead: this API may change in any release.

mod admission;
pub mod config;
pub mod family;
mod glue;
mod pattern;
mod policy;
pub mod shell;

pub use admission::{Admission, Declared, Rule};
pub use pattern::{Pattern, PatternError};
pub use policy::{Policy, UserRules};
