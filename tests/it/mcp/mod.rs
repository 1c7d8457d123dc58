//! The MCP server and the demo.

pub mod client;
mod policy;
mod demo;
mod protocol;
mod replay;
mod run;
