//! The read-only tools, and the messages for running them ahead.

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {}
