//! The read-only tools, and the messages for running them ahead.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// A call of a read-only tool with its defaults filled in. `path` is absolute or below the workspace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ReadCall {
    File(ReadFile),
    Search(Search),
    List(ListFiles),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ReadFile {
    pub path: String,
    /// The first line, counted from 1.
    pub offset: u32,
    pub limit: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Search {
    pub pattern: String,
    pub path: String,
    pub globs: Vec<String>,
    pub output: SearchOutput,
    pub case_insensitive: bool,
    pub multiline: bool,
    /// The first row, counted from 1.
    pub offset: u32,
    pub limit: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SearchOutput {
    Content,
    FilesWithMatches,
    Count,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ListFiles {
    pub pattern: String,
    pub path: String,
    pub limit: u32,
}

/// Exists in a project's runtime folder while the daemon has a read ready or in flight. Without it
/// a client does not ask, so a read that nothing runs ahead never waits for the daemon.
pub const PENDING_MARKER: &str = "reads-pending";

/// These say where git's global excludes are, so they can change the result of a search.
pub const SEARCH_VARIABLES: [&str; 4] =
    ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"];

/// Names a claim that is waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ticket(pub u64);

/// Only the MCP server's own connection may send these, never a FIFO: an answer is the content of
/// a file, which an agent's sandbox may be hiding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Asks for the result of a real call, with the client's values of [`SEARCH_VARIABLES`].
    Claim { call: ReadCall, variables: [Option<OsString>; 4] },
    /// Goes on waiting for the result of a claim.
    Await(Ticket),
    /// A real call ran in the client.
    Ran {
        call: ReadCall,
        wall: Duration,
        /// `None` if it failed. For a search, the first rows, which name files. Never stored.
        excerpt: Option<String>,
    },
    /// The end of a failed command's output, for the paths in its traceback. Never stored.
    Failed { excerpt: String, cwd: PathBuf },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// What the call would return now.
    Hit {
        text: String,
        native: Duration,
        waited: Duration,
    },
    Miss,
    /// The read or its check is still going on. Repeated, so that a client can tell a hung daemon.
    Waiting(Ticket),
    /// The answer to everything but a claim. Clients need not read it.
    Noted,
}

/// What the API proxy saw in a model's response.
#[derive(Clone, Debug, PartialEq)]
pub enum Streamed {
    /// A call of a read-only tool, as far as its arguments have arrived. A later one with the same
    /// `response` and `position` takes its place.
    Read {
        response: u64,
        position: u64,
        call: ReadCall,
    },
    /// Text that the agent will show to its user.
    Commentary {
        session: String,
        text: String,
    },
    Ended(Response),
}

/// One complete response of a model.
#[derive(Clone, Debug, PartialEq)]
pub struct Response {
    /// The agent session; empty if unknown.
    pub session: String,
    /// Tells a session's conversations apart: its subagents, and its side requests to other models.
    pub conversation: String,
    /// When the request arrived.
    pub began: Instant,
    pub ended: Instant,
    /// The names of the tools that it called.
    pub tools: Vec<String>,
}
