//! Approvals of toolahead.toml, in the file and format of Python ToolAhead.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use toolahead_policy::config;

use crate::Project;
use crate::files::{self, FileError};

/// The bytes of toolahead.toml, read once: what is hashed is what is parsed.
pub struct ConfigBytes(Vec<u8>);

impl ConfigBytes {
    pub fn path(project: &Project) -> PathBuf {
        project.workspace().join(config::FILE_NAME)
    }

    /// `None` if the project has no toolahead.toml.
    pub fn read(project: &Project) -> Result<Option<Self>, FileError> {
        Ok(files::read(&Self::path(project))?.map(Self))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The SHA-256, in hex.
    pub fn hash(&self) -> String {
        hex::encode(Sha256::digest(&self.0))
    }
}

/// One project's entry in `trust.json`, which maps real workspace paths to hashes.
pub struct Trust {
    path: PathBuf,
    workspace: String,
}

type Approvals = BTreeMap<String, String>;

impl Trust {
    /// `$TOOLAHEAD_TRUST_FILE`, else `trust.json` among ToolAhead's state.
    pub fn of(project: &Project) -> Self {
        let named = std::env::var_os("TOOLAHEAD_TRUST_FILE").filter(|path| !path.is_empty());
        // A relative name must not find a file that came with the repository.
        let path = project.home().join(named.unwrap_or_else(|| "trust.json".into()));
        let workspace = project.workspace();
        // The lossy form of a name that is not UTF-8 could stand for two folders.
        let workspace = workspace.to_str().map_or_else(|| format!("{workspace:?}"), str::to_owned);
        Self { path, workspace }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The hash that the user approved for this project, if any.
    pub fn approved(&self) -> Result<Option<String>, FileError> {
        Ok(self.read()?.remove(&self.workspace))
    }

    pub fn approve(&self, config: &ConfigBytes) -> Result<(), FileError> {
        self.update(|approvals| approvals.insert(self.workspace.clone(), config.hash())).map(drop)
    }

    /// Returns whether there was an approval.
    pub fn revoke(&self) -> Result<bool, FileError> {
        self.update(|approvals| approvals.remove(&self.workspace).is_some())
    }

    fn read(&self) -> Result<Approvals, FileError> {
        Ok(files::read_json(&self.path)?.unwrap_or_default())
    }

    fn update<T>(&self, change: impl FnOnce(&mut Approvals) -> T) -> Result<T, FileError> {
        let _lock = files::lock_beside(&self.path)?;
        let mut approvals = self.read()?;
        let outcome = change(&mut approvals);
        files::write_json(&self.path, &approvals, 0o600)?;
        Ok(outcome)
    }
}
