//! A project's history on disk.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use thiserror::Error;
use toolahead_predict::History;

use crate::Project;

const VERSION: u32 = 1;

#[derive(Debug, Error)]
#[error("cannot save the history to {path}: {cause}; make its folder writable")]
pub struct HistoryError {
    path: PathBuf,
    cause: io::Error,
}

#[derive(Serialize, Deserialize)]
struct Stored<H> {
    version: u32,
    history: H,
}

/// The file that holds a project's history.
#[derive(Clone, Debug)]
pub struct HistoryFile {
    path: PathBuf,
}

impl HistoryFile {
    /// Reads the history. Trouble is logged as a warning, and learning starts afresh.
    pub fn open(project: &Project, table: Option<&Path>) -> (Self, History) {
        let path = table.map_or_else(|| project.state_dir().join("history.json"), Path::to_owned);
        let stored = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        (Self { path }, stored.map(|stored: Stored<History>| stored.history).unwrap_or_default())
    }

    /// Replaces the file in one step, so that a crash leaves the old history or the new.
    pub fn save(&self, history: &History) -> Result<(), HistoryError> {
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(self.path.with_file_name("."))?;
            draft.write_all(&serde_json::to_vec(&Stored { version: VERSION, history })?)?;
            draft.as_file().sync_all()?;
            draft.persist(&self.path)?;
            Ok(())
        };
        write().map_err(|cause| HistoryError { path: self.path.clone(), cause })
    }
}
