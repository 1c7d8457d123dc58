//! Every path that a run has used, with the live state that it had at the time.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::ops::{Index, IndexMut};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use toolahead_model::{FileKind, Input, Listing, Miss, Seen, Stamp};
use toolahead_profiles::{Class, Classes, Profile};
use toolahead_snapshot as snapshot;

use crate::QuickMap;

/// Files up to this size are hashed where their stamp may not follow their content.
const HASHED_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(u32);

pub const ROOT: NodeId = NodeId(0);

pub struct Node {
    pub input: Input,
    pub parent: NodeId,
    pub children: QuickMap<OsString, NodeId>,
    pub class: Class,
    /// Its live parent is no folder, which says all there is to say about it.
    pub implied: bool,
    pub live_target: Option<PathBuf>,
    pub live_links: u64,
    /// Root may use it only by a capability, which a run does not have.
    pub guarded: bool,
    /// The run may have changed it, so only the view knows what is here and below.
    pub touched: bool,
    /// The run removed what was here, or renamed something over it.
    pub replaced: bool,
    /// The run wrote to it or, for a folder, in it.
    pub written: bool,
    /// A program that goes by times looked at this folder.
    pub dated: bool,
    /// The run changed the live inode, before any replacement.
    pub rewritten: bool,
    /// The run set its mtime.
    pub retimed: bool,
    /// The run locked it; true if exclusively.
    pub lock: Option<bool>,
}

impl Node {
    pub fn path(&self) -> &Path {
        &self.input.path
    }

    pub fn live(&self) -> Option<&Stamp> {
        match &self.input.seen {
            Seen::Present { stamp, .. } | Seen::Dated(stamp) => Some(stamp),
            Seen::Absent | Seen::Unreachable => None,
        }
    }

    pub fn live_kind(&self) -> Option<FileKind> {
        self.live().map(|stamp| stamp.kind)
    }

    pub fn is_reported(&self) -> bool {
        matches!(&self.input.seen, Seen::Present { listing: Some(listing), .. } if listing.reported)
    }

    pub fn mark_reported(&mut self) {
        if let Seen::Present { listing: Some(listing), .. } = &mut self.input.seen {
            listing.reported = true;
        }
    }

    fn is_opened(&self) -> bool {
        matches!(self.input.seen, Seen::Present { opened: true, .. })
    }
}

/// Parents come before their children.
pub struct Tree {
    nodes: Vec<Node>,
    pub profile: Profile,
    pub classes: Classes,
    /// What went wrong in looking at a live path; the trace is then incomplete.
    pub hole: Option<String>,
    pub wanted_terminal: bool,
}

impl Index<NodeId> for Tree {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}

impl IndexMut<NodeId> for Tree {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0 as usize]
    }
}

impl Tree {
    pub fn new(profile: Profile) -> Self {
        let classes = Classes::new(&profile);
        let mut tree =
            Self { nodes: Vec::new(), profile, classes, hole: None, wanted_terminal: false };
        tree.record("/".into(), ROOT, Class::ReadOnly, false);
        tree
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The node of a name in a folder. The first call records its live state.
    pub fn child(&mut self, parent: NodeId, name: &OsStr) -> NodeId {
        let above = &self[parent];
        if let Some(known) = above.children.get(name) {
            return *known;
        }
        let path = above.path().join(name);
        let class = self.classes.below(above.class, &path);
        let id = self.record(path, parent, class, above.live_kind() != Some(FileKind::Directory));
        self[parent].children.insert(name.to_owned(), id);
        id
    }

    /// The node of an absolute path that has no links in it.
    pub fn at(&mut self, path: &Path) -> NodeId {
        path.iter().skip(1).fold(ROOT, |parent, name| self.child(parent, name))
    }

    /// `id` and the folders above it.
    pub fn lineage(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(id), |id| (*id != ROOT).then(|| self[*id].parent))
    }

    fn record(&mut self, path: PathBuf, parent: NodeId, class: Class, implied: bool) -> NodeId {
        let mut node = Node {
            input: Input { path, seen: Seen::Absent },
            parent,
            children: QuickMap::default(),
            class,
            implied,
            live_target: None,
            live_links: 0,
            guarded: false,
            touched: false,
            replaced: false,
            written: false,
            dated: false,
            rewritten: false,
            retimed: false,
            lock: None,
        };
        if !implied && let Err(cause) = look_at(&mut node) {
            self.hole.get_or_insert(format!("cannot look at {}: {cause}", node.path().display()));
        }
        self.nodes.push(node);
        NodeId(self.nodes.len() as u32 - 1)
    }

    /// The other names under which the run has used the same live file.
    pub fn other_links(&self, id: NodeId) -> impl Iterator<Item = &Node> {
        let identity = |node: &Node| node.live().map(|stamp| (stamp.device, stamp.inode));
        let others = self.ids().filter(move |other| *other != id && self[id].live_links > 1);
        others.map(|other| &self[other]).filter(move |other| identity(other) == identity(&self[id]))
    }

    /// Whether a change of the live path voids the run.
    pub fn is_input(&self, id: NodeId) -> bool {
        let node = &self[id];
        !node.implied
            && match node.class {
                // A run has shared memory of its own, so what it missed there must be missing live.
                Class::Volatile => {
                    node.live().is_none() && self[node.parent].path() == Path::new("/dev/shm")
                }
                Class::ContentAddressed => false,
                // Another program's temporary file, read and not written, is data like any other.
                Class::Scratch => {
                    node.is_opened()
                        && !node.touched
                        && node.live_kind() == Some(FileKind::File)
                        && self[node.parent].class == Class::Scratch
                }
                _ => true,
            }
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.ids().filter(|id| self.is_input(*id)).map(|id| &self[id].input)
    }

    /// Further inputs: the folders whose mtimes count. One that was listed counts by its entries,
    /// or each edit by rename in it would void the run.
    pub fn dated_folders(&self) -> impl Iterator<Item = Input> {
        self.nodes.iter().filter(|node| node.dated && !node.is_opened()).filter_map(|node| {
            Some(Input { path: node.path().to_owned(), seen: Seen::Dated(*node.live()?) })
        })
    }

    /// Looks at a live path again when the run does, since it may change and change back.
    pub fn look_again(&self, id: NodeId) -> Option<Miss> {
        let node = &self[id];
        if !self.is_input(id) {
            return None;
        }
        let same = match (node.live(), snapshot::lstat(node.path()).unwrap_or_default()) {
            (Some(then), Some(now)) => snapshot::same_identity(then, &now),
            (then, now) => then.is_none() && now.is_none(),
        };
        (!same).then(|| changed_meanwhile(node.path()))
    }

    /// Records that the run reads a file's content.
    pub fn note_opened(&mut self, id: NodeId) {
        let in_workspace = self[id].path().starts_with(&self.profile.places.workspace);
        let Node { input: Input { path, seen }, class, .. } = &mut self[id];
        let Seen::Present { stamp, opened: opened @ false, content, .. } = seen else { return };
        if stamp.kind != FileKind::File
            || matches!(class, Class::Volatile | Class::ContentAddressed | Class::Secret)
        {
            return;
        }
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let Ok(file) = OpenOptions::new().read(true).custom_flags(flags).open(&*path) else {
            return;
        };
        *opened = true;
        let small = stamp.size <= HASHED_BYTES;
        let doubtful = match may_change_unseen(&file, small) {
            Some(may) => may,
            None => small && in_workspace,
        };
        if doubtful || !snapshot::settle(stamp) {
            // A failure leaves a checksum that no claim will match.
            *content = Some(snapshot::checksum(&file, stamp.size).unwrap_or_default());
        }
    }

    /// Records that the run depends on the entries of a folder. `continuing` says whether the run
    /// is half way through reading them, when a change could show it a mix that never existed.
    pub fn note_listed(&mut self, id: NodeId, continuing: impl FnOnce() -> bool) -> Option<Miss> {
        let is_input = self.is_input(id);
        let Node { input: Input { path, seen }, class, .. } = &mut self[id];
        let Seen::Present { stamp, opened, listing, .. } = seen else { return None };
        if stamp.kind != FileKind::Directory || *class == Class::Volatile {
            return None;
        }
        let ctime = snapshot::lstat(path).ok().flatten().map(|now| now.ctime);
        let known = listing.as_ref().map(|known| known.ctime);
        if known.is_some_and(|known| !is_input || (known.is_some() && known == ctime)) {
            return None;
        }
        if let Some(ctime) = ctime {
            snapshot::settle(&Stamp { ctime, ..*stamp });
        }
        let now = match snapshot::list(path) {
            Ok(now) => now,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return None,
            Err(_) => return is_input.then(|| changed_meanwhile(path)),
        };
        if let Some(then) = listing
            && (then.entries != now.entries || (then.ctime.is_some() && continuing()))
        {
            return Some(changed_meanwhile(path));
        }
        let reported = listing.as_ref().is_some_and(|then| then.reported);
        (*opened, *listing) = (true, Some(Box::new(Listing { reported, ..now })));
        None
    }
}

fn changed_meanwhile(path: &Path) -> Miss {
    Miss::InputChanged(format!("{} changed during the run", path.display()))
}

fn look_at(node: &mut Node) -> io::Result<()> {
    let metadata = match fs::symlink_metadata(node.path()) {
        Ok(metadata) => metadata,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(_) => return snapshot::observe(node.path()).map(|seen| node.input.seen = seen),
    };
    let stamp = snapshot::stamp_of(&metadata);
    if matches!(stamp.kind, FileKind::File | FileKind::Link) && node.class != Class::Volatile {
        snapshot::settle(&stamp);
    }
    if stamp.kind == FileKind::Link {
        node.live_target = fs::read_link(node.path()).ok();
    }
    node.live_links = metadata.nlink();
    node.guarded = is_guarded(&metadata);
    node.input.seen = Seen::Present { stamp, opened: false, content: None, listing: None };
    Ok(())
}

/// Whether its mode keeps uid 0 from reading, searching or executing it.
pub fn is_guarded(metadata: &Metadata) -> bool {
    let rights = metadata.mode() >> if metadata.uid() == 0 { 6 } else { 0 };
    let needed = if metadata.is_dir() || metadata.mode() & 0o111 != 0 { 0o5 } else { 0o4 };
    rights & needed != needed
}

/// Whether a store through a shared mapping could change the file and not its stamp, if that is known.
///
/// A disk's file system moves the stamp at the first store to a clean page, so only dirty pages are a doubt.
#[cfg(target_os = "linux")]
fn may_change_unseen(file: &File, small: bool) -> Option<bool> {
    use std::os::fd::AsRawFd;

    use nix::sys::statfs::{BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, fstatfs};

    let kind = fstatfs(file).ok()?.filesystem_type();
    if ![EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC].contains(&kind) {
        return None;
    }
    let whole_file = [0u64; 2];
    let mut pages = [0u64; 5];
    let cachestat = libc::c_long::from(syscalls::Sysno::cachestat.id());
    // SAFETY: the arrays have the layouts of `cachestat_range` and `cachestat`, and outlive the call.
    let known =
        unsafe { libc::syscall(cachestat, file.as_raw_fd(), &whole_file, &mut pages, 0) } == 0;
    let [_, dirty, ..] = pages;
    if !small && (dirty > 0 || !known) {
        // Too large to hash at each claim. Starting its write-back makes the pages clean.
        // SAFETY: the call takes no pointer and changes no content.
        unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
    }
    known.then_some(small && dirty > 0)
}

#[cfg(not(target_os = "linux"))]
fn may_change_unseen(_file: &File, _small: bool) -> Option<bool> {
    None
}
