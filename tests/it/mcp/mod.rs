//! The MCP server and the demo.

mod client;
mod protocol;
mod replay;
mod run;
