//! What a run did to the files, by inode.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Meta, Stamp, Timestamp, raw_path};

/// One change that a replay makes. What lies in a folder that is moved goes along with no effect
/// of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effect {
    /// For `Removed` and `Rewritten`, the path before the run; for the others, the path after it.
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    pub change: Change,
}

impl Effect {
    /// Its path, and the one that a file was moved from.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let from = if let Change::Moved { from, .. } = &self.change { Some(from) } else { None };
        [&self.path].into_iter().chain(from).map(PathBuf::as_path)
    }
}

impl Change {
    /// The file that holds its new content.
    pub fn staged(&self) -> Option<&Path> {
        match self {
            Self::Created { staged, .. } | Self::Cached { staged, .. } => Some(staged),
            Self::Rewritten(rewrite) => Some(&rewrite.patch.as_ref()?.staged),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// A live name is gone. What was in a folder has effects of its own.
    Removed {
        was: Stamp,
    },
    /// A live file or folder has come here.
    Moved {
        #[serde(with = "raw_path")]
        from: PathBuf,
        was: Stamp,
    },
    /// One more name for the file that ends up at `to`.
    Linked {
        #[serde(with = "raw_path")]
        to: PathBuf,
    },
    /// A new file, link, FIFO or socket.
    Created {
        #[serde(with = "raw_path")]
        staged: PathBuf,
        size: u64,
        mtime: Mtime,
    },
    /// A live file that changed in place.
    Rewritten(Box<Rewrite>),
    NewFolder {
        meta: Meta,
        mtime: Mtime,
    },
    /// A live folder with other metadata, or another mtime.
    FolderChanged {
        meta: Option<Box<MetaChange>>,
        mtime: Option<Mtime>,
    },
    /// A file or folder of a content-addressed cache, added unless it is there already.
    Cached {
        #[serde(with = "raw_path")]
        staged: PathBuf,
        size: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewrite {
    pub was: Stamp,
    pub patch: Option<Patch>,
    pub meta: Option<MetaChange>,
    pub mtime: Option<Mtime>,
    /// Set only if the run chose one.
    pub atime: Option<Timestamp>,
}

/// New content for a live file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patch {
    /// The file as the run left it.
    #[serde(with = "raw_path")]
    pub staged: PathBuf,
    pub size: u64,
    /// Where it differs from the live file, up to the longer one's end.
    pub ranges: Vec<Range<u64>>,
    /// Holds what the live file has in those ranges, at the same offsets.
    #[serde(with = "raw_path")]
    pub pre_image: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MetaChange {
    pub before: Meta,
    pub after: Meta,
}

/// The modification time that a run gave a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mtime {
    /// A real run would give the same, as `cp -p` and `touch -d` do.
    Chosen(Timestamp),
    /// It was the time of day.
    Fresh(Timestamp),
}
