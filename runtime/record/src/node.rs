//! One path that a run has used.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use toolahead_model::{FileKind, Input, Listing, Seen, Stamp, Timestamp};
use toolahead_profiles::{Class, HelperPath};

use crate::QuickMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) u32);

pub const ROOT: NodeId = NodeId(0);

pub struct Node {
    pub(crate) input: Input,
    pub(crate) parent: NodeId,
    pub(crate) children: QuickMap<OsString, NodeId>,
    pub(crate) class: Class,
    /// A helper's entry names this very path.
    pub(crate) helper_path: Option<HelperPath>,
    /// It belongs to a helper that the run has for itself.
    pub(crate) apart: bool,
    /// Its live parent is no folder, which says all there is to say about it.
    pub(crate) implied: bool,
    pub(crate) live_target: Option<PathBuf>,
    pub(crate) origin: Option<NodeId>,
    pub(crate) touched: bool,
    /// The run may have changed this folder's entries.
    pub(crate) busy: bool,
    /// The run wrote to the live file or, for a folder, in it.
    pub(crate) written: bool,
    /// The run could see the live folder's mtime.
    pub(crate) shown: bool,
    /// The run locked it; true if exclusively.
    pub(crate) lock: Option<bool>,
    /// How many calls that change the live file here have begun and not returned.
    pub(crate) in_flight: u32,
}

impl Node {
    pub fn path(&self) -> &Path {
        &self.input.path
    }

    pub fn parent(&self) -> NodeId {
        self.parent
    }

    /// The node of a name in this folder, if the run has used it.
    pub fn child(&self, name: &OsStr) -> Option<NodeId> {
        self.children.get(name).copied()
    }

    pub fn class(&self) -> Class {
        self.class
    }

    pub fn helper_path(&self) -> Option<HelperPath> {
        self.helper_path
    }

    pub fn is_apart(&self) -> bool {
        self.apart
    }

    pub fn live(&self) -> Option<&Stamp> {
        self.input.seen.stamp()
    }

    pub fn live_kind(&self) -> Option<FileKind> {
        self.live().map(|stamp| stamp.kind)
    }

    /// The live folder's entries, once the run has listed it.
    pub fn listing(&self) -> Option<&Listing> {
        self.input.seen.listing()
    }

    /// The ctime of the live folder, for as long as which its listing holds.
    pub fn listed_as_of(&self) -> Option<Timestamp> {
        let Seen::Present { folder: Some(folder), .. } = &self.input.seen else { return None };
        folder.as_of.filter(|_| folder.listing.is_some())
    }

    pub fn live_target(&self) -> Option<&Path> {
        self.live_target.as_deref()
    }

    /// The path of the live file that the run sees here, which rename and link carry along.
    /// `None` stands for a new file, or nothing.
    pub fn origin(&self) -> Option<NodeId> {
        self.origin
    }

    /// Whether the run may have changed it, so that only the view knows what is here and below.
    pub fn is_touched(&self) -> bool {
        self.touched
    }

    pub fn is_busy(&self) -> bool {
        self.busy
    }

    /// Above 1 also if one of the calls that are changing it moves or removes it.
    pub fn writes_in_flight(&self) -> u32 {
        self.in_flight
    }

    pub fn is_locked_exclusively(&self) -> bool {
        self.lock == Some(true)
    }

    pub fn is_absent(&self) -> bool {
        matches!(self.input.seen, Seen::Absent)
    }

    pub fn is_foreseen(&self) -> bool {
        matches!(self.input.seen, Seen::Foreseen { .. })
    }

    /// Forgets what the run has done here, and keeps what it has seen. `id` is its own.
    pub(crate) fn forget_use(&mut self, id: NodeId) {
        self.origin = self.live().map(|_| id);
        self.touched = self.is_foreseen() || (self.touched && self.class == Class::Volatile);
        (self.busy, self.written, self.lock, self.in_flight) = (false, false, None, 0);
    }

    pub fn is_opened(&self) -> bool {
        matches!(self.input.seen, Seen::Present { opened: true, .. })
    }
}
