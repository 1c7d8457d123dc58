//! One module for each group of subcommands.

pub mod agents;
pub mod mcp;
pub mod relay;
pub mod reports;
pub mod rules;
mod trust;
