//! The tree of paths, and which of them are inputs.

use std::ffi::OsStr;
use std::fs;
use std::ops::Index;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use toolahead_model::{Asked, FileKind, Foreseen, Input, Miss, Seen, Taint};
use toolahead_profiles::{Class, Classes, Profile};

use crate::QuickMap;
use crate::chain::Chain;
use crate::inodes::Inodes;
use crate::node::{Node, NodeId, ROOT};
use crate::operation::Operation;

/// Leaves room, within the kernel's 4096 bytes, for the path of a view in front of it.
const LONGEST_PATH: usize = 3072;

/// Parents come before their children.
pub struct Record {
    nodes: Vec<Node>,
    pub(crate) inodes: Inodes,
    pub(crate) foreseen: Vec<Foreseen>,
    /// The run has given some file a time of its choice.
    pub(crate) sets_times: bool,
    pub(crate) chain: Chain,
    pub profile: Profile,
    pub classes: Classes,
    pub asked: Asked,
    taints: Vec<Taint>,
    stale: Option<Miss>,
}

impl Index<NodeId> for Record {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}

impl Record {
    /// The view holds `foreseen`, whatever the live tree has there.
    pub fn new(profile: Profile, foreseen: Vec<Foreseen>) -> Self {
        let mut record = Self {
            nodes: Vec::new(),
            inodes: Inodes::default(),
            foreseen,
            sets_times: false,
            chain: Chain::None,
            classes: Classes::new(&profile),
            profile,
            asked: Asked::default(),
            taints: Vec::new(),
            stale: None,
        };
        record.add("/".into(), ROOT, Class::ReadOnly, false);
        record
    }

    pub fn foreseen(&self) -> &[Foreseen] {
        &self.foreseen
    }

    pub(crate) fn note(&mut self, operation: Operation) {
        if let Chain::Running { operations, .. } = &mut self.chain {
            operations.push(operation);
        }
    }

    /// How many paths are known.
    pub fn count(&self) -> usize {
        self.nodes.len()
    }

    /// The node of a name in a folder. The first call records its live state.
    pub fn child(&mut self, parent: NodeId, name: &OsStr) -> NodeId {
        let above = &self[parent];
        if let Some(known) = above.children.get(name) {
            return *known;
        }
        let path = above.path().join(name);
        let (class, apart) = (self.classes.below(above.class, &path), above.apart);
        let id = self.add(path, parent, class, above.live_kind() != Some(FileKind::Directory));
        self.node(parent).children.insert(name.to_owned(), id);
        if apart {
            self.set_apart(id);
        }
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

    /// `id` and the known paths below it, parents first.
    pub fn subtree(&self, id: NodeId) -> Vec<NodeId> {
        let mut found = vec![id];
        let mut next = 0;
        while let Some(folder) = found.get(next) {
            found.extend(self[*folder].children.values());
            next += 1;
        }
        found
    }

    /// Whether the run still sees there the live file of that path.
    pub fn is_in_place(&self, id: NodeId) -> bool {
        self[id].origin == Some(id)
    }

    /// Whether it is a live folder in which the view has names or copies of its own.
    pub fn has_changes_in(&self, id: NodeId) -> bool {
        let node = &self[id];
        self.is_in_place(id)
            && (node.busy
                || node.children.values().any(|child| self[*child].touched)
                || self.foreseen.iter().any(|it| it.path.parent() == Some(node.path())))
    }

    /// Says that the view has something of its own at this path, and below it.
    pub fn touch(&mut self, id: NodeId) {
        self.note(Operation::Touch(id));
        self.node(id).touched = true;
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

    /// Sorted by folder, then by name.
    pub fn inputs(&self) -> Vec<Input> {
        let inputs = self.ids().filter(|id| self.is_input(*id));
        let mut ids: Vec<NodeId> = inputs.collect();
        let bytes = |id: NodeId| self[id].path().as_os_str().as_bytes();
        ids.sort_unstable_by_key(|id| (bytes(self[*id].parent), bytes(*id)));
        ids.into_iter().map(|id| self[id].input.clone()).collect()
    }

    pub fn taint(&mut self, taint: Taint) {
        self.taints.push(taint);
    }

    /// Whether there is a taint that has not been taken yet.
    pub fn is_tainted(&self) -> bool {
        !self.taints.is_empty()
    }

    /// What has spoiled the run since the last call of this.
    pub fn take_findings(&mut self) -> (Vec<Taint>, Option<Miss>) {
        (std::mem::take(&mut self.taints), self.stale.take())
    }

    pub(crate) fn void(&mut self, id: NodeId) {
        let why = format!("{} changed during the run", self[id].path().display());
        self.stale.get_or_insert(Miss::InputChanged(why));
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    pub(crate) fn node(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0 as usize]
    }

    fn add(&mut self, path: PathBuf, parent: NodeId, class: Class, implied: bool) -> NodeId {
        let id = NodeId(self.nodes.len() as u32);
        let seen = if implied { Seen::Absent } else { self.look_at(&path, class) };
        if path.as_os_str().len() > LONGEST_PATH {
            self.taint(Taint::Limit(format!("the length of a path ({LONGEST_PATH} bytes)")));
        }
        self.nodes.push(Node {
            live_target: target_of(&path, &seen),
            origin: seen.stamp().map(|_| id),
            touched: matches!(seen, Seen::Foreseen { .. }),
            helper_path: self.classes.helper_path(&path),
            apart: false,
            input: Input { path, seen },
            parent,
            children: QuickMap::default(),
            class,
            implied,
            busy: false,
            written: false,
            shown: false,
            lock: None,
            in_flight: 0,
        });
        id
    }

    /// Takes the live state of its path once more, as if for the first time.
    pub(crate) fn observe_anew(&mut self, id: NodeId) {
        let (path, class) = (self[id].path().to_owned(), self[id].class);
        let implied = id != ROOT && self[self[id].parent].live_kind() != Some(FileKind::Directory);
        let seen = if implied { Seen::Absent } else { self.look_at(&path, class) };
        let node = self.node(id);
        (node.implied, node.live_target, node.shown) = (implied, target_of(&path, &seen), false);
        node.input.seen = seen;
    }

    fn look_at(&mut self, path: &Path, class: Class) -> Seen {
        let mut foreseen = self.foreseen.iter();
        if let Some(&Foreseen { kind, mode, .. }) =
            foreseen.find(|entry| entry.path.as_os_str() == path.as_os_str())
        {
            return Seen::Foreseen { kind, mode };
        }
        match toolahead_snapshot::observe(path) {
            Ok(seen) => {
                if let Some(stamp) = seen.stamp()
                    && matches!(stamp.kind, FileKind::File | FileKind::Link)
                    && class != Class::Volatile
                {
                    toolahead_fs::settle(stamp.ctime);
                }
                seen
            }
            // It was there a moment ago, so the claim will find out what counts.
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Seen::Absent,
            Err(cause) => {
                self.taint(Taint::Hole(format!("cannot look at {}: {cause}", path.display())));
                Seen::Absent
            }
        }
    }
}

fn target_of(path: &Path, seen: &Seen) -> Option<PathBuf> {
    seen.stamp().filter(|stamp| stamp.kind == FileKind::Link).and_then(|_| fs::read_link(path).ok())
}
