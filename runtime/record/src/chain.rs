//! What a later step of a chain keeps of the earlier one, until it is rebased.

use std::io;
use std::path::{Path, PathBuf};

use toolahead_fs::{self as fs, Pinned};
use toolahead_model::{Checksum, FileKind, Meta, Stamp, Timestamp};

use crate::QuickMap;
use crate::node::NodeId;
use crate::operation::Operation;

#[derive(Default)]
pub(crate) enum Chain {
    #[default]
    None,
    /// The earlier step's effects are being copied from its folder.
    Copying(NodeId),
    Running {
        left: QuickMap<NodeId, Left>,
        operations: Vec<Operation>,
    },
}

/// What the earlier step left at a path.
pub(crate) struct Left {
    pub file: Option<Likeness>,
    /// The live file that it is, if it is none of that step's making.
    pub identity: Option<(u64, u64)>,
    pub is_in_place: bool,
}

pub(crate) struct Likeness {
    pub mtime: Timestamp,
    pub lasting: Lasting,
}

/// All of a file that a commit gets the same as a view does.
#[derive(PartialEq)]
pub(crate) struct Lasting {
    pub meta: Meta,
    pub links: u64,
    pub size: u64,
    pub target: Option<PathBuf>,
    pub content: Option<Checksum>,
}

impl Likeness {
    pub fn at(path: &Path, as_live: impl Fn(Stamp) -> Stamp) -> io::Result<Option<Self>> {
        let Some(found) = fs::stamp(path)?.map(as_live) else { return Ok(None) };
        let Stamp { owner, group, links, size, kind, .. } = found.lasting();
        let file = (kind == FileKind::File).then(|| fs::open_to_read(path).ok()).flatten();
        let lasting = Lasting {
            meta: Meta { owner, group, flags: 0, ..Pinned::at(path)?.meta()? },
            links,
            size,
            target: (kind == FileKind::Link).then(|| path.read_link()).transpose()?,
            content: file.map(|file| fs::checksum(&file, size)).transpose()?,
        };
        Ok(Some(Self { mtime: found.mtime, lasting }))
    }
}
