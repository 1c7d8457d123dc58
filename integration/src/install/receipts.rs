//! What `init` found in each file, so that `uninstall` can put back the very same bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{InstallError, text};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Receipt {
    /// The file without our entries; `None` if it is ours alone.
    pub original: Option<String>,
    pub written: String,
    /// The file's folder exists because of it.
    pub made_folder: bool,
    /// The projects that need the entries. A file in the user's home can have several.
    pub workspaces: BTreeSet<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Receipts {
    version: u32,
    pub files: BTreeMap<PathBuf, Receipt>,
}

impl Receipts {
    fn path(home: &Path) -> PathBuf {
        home.join("installs.json")
    }

    pub fn load(home: &Path) -> Result<Self, InstallError> {
        let path = Self::path(home);
        let Some(saved) = text::read(&path).map_err(InstallError::at("read", &path))? else {
            return Ok(Self { version: VERSION, files: BTreeMap::new() });
        };
        let receipts = serde_json::from_str::<Self>(&saved).ok();
        receipts.filter(|known| known.version == VERSION).ok_or(InstallError::Receipts(path))
    }

    /// Private to the user, since settings can hold keys.
    pub fn save(&self, home: &Path) -> Result<(), InstallError> {
        let path = Self::path(home);
        serde_json::to_string_pretty(self)
            .map_err(io::Error::other)
            .and_then(|saved| text::write(&path, &saved, 0o600))
            .map_err(InstallError::at("write", &path))
    }
}
