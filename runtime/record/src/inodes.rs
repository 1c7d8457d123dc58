//! What a run has done to each live inode, under whichever of its names.

use toolahead_model::{Stamp, Timestamp};

use crate::QuickMap;
use crate::node::NodeId;

/// What a call changes of a file that is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aspect {
    /// It is opened for writing, or truncated.
    Content,
    Mode,
    Owner,
    Times,
    Xattrs,
    /// Blocks are reserved for it.
    Space,
}

/// A view copies a file under one live name at a time, which parts it from the others. So names
/// share a copy exactly if they have one origin.
#[derive(Default)]
pub(crate) struct Inode {
    aspects: u8,
    /// The origin of the copy that was changed.
    pub changed_as: Option<NodeId>,
    /// Up to two origins under which it was opened.
    pub opened_as: Vec<NodeId>,
    /// How many names, or subfolders, it has gained.
    pub gained: i64,
    /// When a real run would last have moved its ctime, writes aside.
    pub ctime: Option<Timestamp>,
}

impl Inode {
    pub fn add(&mut self, aspect: Aspect) {
        self.aspects |= 1 << aspect as u8;
    }

    pub fn has(&self, aspect: Aspect) -> bool {
        self.aspects & 1 << aspect as u8 != 0
    }
}

#[derive(Default)]
pub(crate) struct Inodes(QuickMap<(u64, u64), Inode>);

impl Inodes {
    pub fn get(&self, live: &Stamp) -> Option<&Inode> {
        self.0.get(&live.identity())
    }

    pub fn entry(&mut self, live: &Stamp) -> &mut Inode {
        self.0.entry(live.identity()).or_default()
    }

    /// `shown`, the view's stamp of a live file or of its copy, as a real run would see it.
    pub fn as_live(&self, live: &Stamp, shown: Stamp) -> Stamp {
        let inode = self.get(live);
        let is_chowned = inode.is_some_and(|inode| inode.has(Aspect::Owner));
        let Stamp { owner, group, .. } = if is_chowned { shown } else { *live };
        let gained = inode.map_or(0, |inode| inode.gained);
        Stamp {
            owner,
            group,
            // Some file systems give every folder one link.
            links: live.links.saturating_add_signed(if live.is_folder() && live.links == 1 {
                0
            } else {
                gained
            }),
            size: if live.is_folder() { live.size } else { shown.size },
            ctime: match shown.mtime == live.mtime {
                true => inode.and_then(|inode| inode.ctime).unwrap_or(live.ctime),
                false => shown.ctime,
            },
            ..shown
        }
    }
}
