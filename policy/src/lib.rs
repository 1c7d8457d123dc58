//! What may run ahead: command lines, families of checks, rules and toolahead.toml. No I/O.
//!
//! Internal to ToolAhead: this API may change in any release.

mod admission;
pub mod config;
pub mod family;
mod glue;
pub mod mask;
mod pattern;
mod policy;
mod reached;
mod rules;
pub mod shell;
mod spelling;

pub use admission::{Admission, Declared, Rule};
pub use glue::may_be_check;
pub use pattern::{Pattern, PatternError};
pub use policy::Policy;
pub use rules::UserRules;
pub use spelling::Root;
