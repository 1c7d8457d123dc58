//! The MCP server.
//!
//! Internal to ToolAhead: this API may change in any release.
