//! What a run does with files.

use crate::inodes::Aspect;
use crate::node::NodeId;

/// A call that is about to look at a path. Naming the path has made it an input already.
#[derive(Clone, Copy, Debug)]
pub enum Read {
    /// Its metadata and times.
    Status,
    /// Its attributes, or the rights that it gives.
    Xattrs,
    /// It is opened or executed.
    Content,
    /// It is executed, which fails while anyone has it open to write.
    Program,
    Entries,
    /// More entries: a change since the first ones could show the run a mix that never existed.
    FurtherEntries,
    SharedLock,
    ExclusiveLock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Create(NodeId),
    CreateFolder(NodeId),
    /// A file with no name, in this folder.
    CreateIn(NodeId),
    Change(NodeId, Aspect),
    Remove(NodeId),
    Rename {
        from: NodeId,
        to: NodeId,
    },
    Exchange(NodeId, NodeId),
    /// `from` is `None` for a file that had no name.
    Link {
        from: Option<NodeId>,
        to: NodeId,
    },
}

impl Write {
    /// The path that it fills or changes.
    pub fn target(self) -> NodeId {
        match self {
            Self::Create(id) | Self::CreateFolder(id) | Self::CreateIn(id) | Self::Remove(id) => id,
            Self::Change(to, _) | Self::Exchange(_, to) => to,
            Self::Rename { to, .. } | Self::Link { to, .. } => to,
        }
    }

    /// The other end of a rename or link.
    pub fn source(self) -> Option<NodeId> {
        match self {
            Self::Rename { from, .. } | Self::Exchange(from, _) => Some(from),
            Self::Link { from, .. } => from,
            _ => None,
        }
    }

    pub fn paths(self) -> impl Iterator<Item = NodeId> {
        [self.target()].into_iter().chain(self.source())
    }

    /// The paths whose files it takes elsewhere, with all that lies below them.
    pub fn moved(self) -> impl Iterator<Item = NodeId> {
        let moved = match self {
            Self::Rename { from, to } if from != to => [Some(from), None],
            Self::Exchange(one, other) if one != other => [Some(one), Some(other)],
            _ => [None; 2],
        };
        moved.into_iter().flatten()
    }

    /// Whether it changes which file a name stands for.
    pub(crate) fn renames(self) -> bool {
        !matches!(self, Self::Change(..) | Self::CreateIn(_))
    }
}

/// Any change of the record, kept so that it can be made again.
#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Read(NodeId, Read),
    Begin(Write),
    End(Write, bool),
    CountSubfolders(NodeId, i64),
    Reserve(NodeId),
    Touch(NodeId),
}
