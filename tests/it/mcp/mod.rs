//! The MCP server and the demo.

pub mod client;
mod demo;
mod policy;
mod protocol;
mod replay;
mod run;
