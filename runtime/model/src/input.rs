//! The inputs of a run.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Checksum, FileKind, Stamp, Stream, Timestamp, raw_path};

/// A path that a run read, listed, executed, stat'ed, replaced or failed to find.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    /// Absolute; no ancestor is a link.
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    pub seen: Seen,
}

/// The live state of a path when a run first used it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Seen {
    Absent,
    /// The user may not search the directory that would hold it.
    Unreachable,
    Present {
        stamp: Stamp,
        /// Whether the run opened it, which the caller must then be allowed to do too.
        opened: bool,
        /// Kept where the content could change behind the stamp.
        content: Option<Checksum>,
        folder: Option<Box<Folder>>,
    },
    /// An empty entry that the run was shown because its caller will have one.
    Foreseen {
        kind: FileKind,
        mode: u32,
    },
}

impl Seen {
    pub fn stamp(&self) -> Option<&Stamp> {
        match self {
            Self::Present { stamp, .. } => Some(stamp),
            Self::Absent | Self::Unreachable | Self::Foreseen { .. } => None,
        }
    }

    pub fn listing(&self) -> Option<&Listing> {
        match self {
            Self::Present { folder: Some(folder), .. } => folder.listing.as_ref(),
            _ => None,
        }
    }
}

/// What counts of a folder besides its stamp.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Folder {
    /// While the folder has this ctime, all the rest holds.
    pub as_of: Option<Timestamp>,
    pub xattrs: Checksum,
    /// The run could see its mtime, which therefore counts.
    pub dated: bool,
    pub listing: Option<Listing>,
}

/// The names and types in a folder: sorted entries, each a type byte, the name and a NUL.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Listing(Vec<u8>);

impl Listing {
    pub fn new<N: AsRef<OsStr>>(entries: impl IntoIterator<Item = (N, FileKind)>) -> Self {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort_by(|one, other| one.0.as_ref().cmp(other.0.as_ref()));
        entries.dedup_by(|later, first| later.0.as_ref() == first.0.as_ref());
        let mut bytes = Vec::new();
        for (name, kind) in entries {
            bytes.push(kind as u8 + 1);
            bytes.extend(name.as_ref().as_bytes());
            bytes.push(0);
        }
        Self(bytes)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&OsStr, FileKind)> {
        use FileKind::{Device, Directory, Fifo, File, Link, Socket};
        let entries = self.0.split(|byte| *byte == 0).filter_map(<[u8]>::split_first);
        entries.filter_map(|(kind, name)| {
            let kinds = [File, Directory, Link, Fifo, Socket, Device];
            Some((OsStr::from_bytes(name), *kinds.get(usize::from(*kind) - 1)?))
        })
    }
}

/// An empty entry that a caller has in the workspace or temp only for the length of its call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Foreseen {
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    /// A device is `/dev/null`, mounted on a file.
    pub kind: FileKind,
    pub mode: u32,
    /// The call's output that goes there. With none it is a placeholder of the agent's sandbox.
    pub redirect: Option<Stream>,
}

impl Foreseen {
    /// The type that a listing gives, which is that of the mount point.
    pub fn listed_as(&self) -> FileKind {
        if self.kind == FileKind::Directory { self.kind } else { FileKind::File }
    }
}
