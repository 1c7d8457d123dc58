//! One module for each group of subcommands.

pub mod agents;
pub mod daemon;
mod isolation;
pub mod mcp;
mod proxy;
pub mod relay;
pub mod reports;
pub mod rules;
pub mod runs;
mod trust;
mod warm;
mod workspace;
