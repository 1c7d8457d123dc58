//! The MCP server and the demo.

mod client;
mod policy;
mod protocol;
mod replay;
mod run;
