//! Calls that change files or their names, and where that leaves each live file.

use std::ffi::OsString;

use toolahead_model::{FileKind, Taint};
use toolahead_profiles::Class;

use crate::inodes::Aspect;
use crate::node::NodeId;
use crate::operation::{Operation, Write};
use crate::record::Record;

/// A view has to copy a folder that is moved, and copying more would cost more than the miss.
const MOST_MOVED: usize = 20_000;

/// The origins at and below a path, on their way to another.
struct Carried {
    origin: Option<NodeId>,
    below: Vec<(OsString, Carried)>,
}

impl Record {
    /// The call is about to be made. [`Record::end`] must follow.
    pub fn begin(&mut self, write: Write) {
        self.note(Operation::Begin(write));
        for id in write.paths() {
            self.check_race(id, write);
            let parent = self[id].parent;
            self.node(parent).busy |= write.renames();
            if self[id].is_foreseen() || self[parent].is_foreseen() {
                let path = self[id].path().display();
                self.taint(Taint::Denied(format!("changing {path}, which is its caller's")));
            }
            let node = self.node(id);
            node.in_flight += if write.renames() { 1 << 16 } else { 1 };
            node.touched |= !matches!(write, Write::CreateIn(_));
        }
        // Only an empty folder can be removed or replaced.
        if let Write::Remove(id) | Write::Rename { to: id, .. } = write
            && let Some(origin) = self[id].origin
        {
            self.list(origin, false);
        }
        // A view copies the file now, whatever the call changes of it.
        if let Write::Link { from: Some(id), .. } | Write::Change(id, _) = write
            && let Some(origin) = self[id].origin
        {
            self.check_parted(origin);
            self.open(origin);
        }
        // pytest moves its old folders to remove them, and those can be large.
        if write.paths().any(|id| self[id].class != Class::Scratch) {
            write.moved().for_each(|id| self.depend_on_tree(id));
        }
    }

    pub fn end(&mut self, write: Write, succeeded: bool) {
        self.note(Operation::End(write, succeeded));
        for id in write.paths() {
            self.node(id).in_flight -= if write.renames() { 1 << 16 } else { 1 };
        }
        if !succeeded {
            return;
        }
        let changed =
            write.paths().filter(|id| !matches!(write, Write::Link { to, .. } if to != *id));
        for id in changed {
            // Programs open a file to write, only to lock it or to learn whether they may. If it
            // does change, that shows among the effects.
            if write != Write::Change(id, Aspect::Content) || self[id].class != Class::ReadOnly {
                self.check_class(id, matches!(write, Write::CreateFolder(_)));
            }
            let holder = match write {
                Write::Change(_, Aspect::Content) | Write::CreateIn(_) => Some(id),
                Write::Change(..) => None,
                _ => Some(self[id].parent),
            };
            // A caller that may not write a tool's scratch files runs it all the same.
            if let Some(origin) = holder.and_then(|holder| self[holder].origin) {
                self.node(origin).written |= self[id].class != Class::Scratch;
            }
        }
        match write {
            Write::Create(_) | Write::CreateFolder(_) | Write::CreateIn(_) => {}
            Write::Change(id, aspect) => self.changed(id, aspect),
            Write::Remove(id) => self.unlink(id),
            Write::Link { from, to } => {
                self.node(to).origin = from.and_then(|from| self[from].origin);
                self.count_names(to, 1);
            }
            Write::Rename { from, to } | Write::Exchange(from, to) if from == to => {}
            Write::Rename { from, to } => {
                self.check_distinct(from, to);
                self.unlink(to);
                let carried = self.take(from);
                self.put(to, carried);
                self.count_names(to, 0);
            }
            Write::Exchange(one, other) => {
                self.check_distinct(one, other);
                let (first, second) = (self.take(one), self.take(other));
                self.put(other, first);
                self.put(one, second);
                self.count_names(one, 0);
                self.count_names(other, 0);
            }
        }
    }

    /// Blocks are about to be reserved for a file that is open to write.
    pub fn reserve(&mut self, id: NodeId) {
        self.note(Operation::Reserve(id));
        if let Some(live) = self[id].origin.and_then(|origin| self[origin].live()).copied() {
            self.inodes.entry(&live).add(Aspect::Space);
        }
    }

    /// A folder's link count follows the number of its subfolders.
    pub fn count_subfolders(&mut self, folder: NodeId, gained: i64) {
        self.note(Operation::CountSubfolders(folder, gained));
        self.count_names(folder, gained);
    }

    /// The taint of writing at this path, if any.
    pub fn forbids(&self, id: NodeId, is_new_folder: bool) -> Option<Taint> {
        let path = self[id].path();
        let shown = || path.display().to_string();
        match self[id].class {
            Class::Exact | Class::Scratch | Class::ContentAddressed | Class::Volatile => None,
            Class::ReadOnly if is_new_folder && self.profile.leads_to_writable(path) => None,
            Class::ReadOnly => Some(Taint::WroteOutside(shown())),
            Class::Protected | Class::Secret | Class::Redacted => {
                Some(Taint::WroteProtected(shown()))
            }
        }
    }

    pub(crate) fn check_class(&mut self, id: NodeId, is_new_folder: bool) {
        if let Some(taint) = self.forbids(id, is_new_folder) {
            self.taint(taint);
        }
    }

    /// Calls return in another order than they took effect in, which matters where one of them
    /// moves or removes a live file that the other names.
    fn check_race(&mut self, id: NodeId, write: Write) {
        let node = &self[id];
        let is_being_renamed =
            |id: NodeId| self[id].in_flight >= 1 << 16 && self[id].origin.is_some();
        let is_raced = (write.renames() && node.in_flight > 0 && node.origin.is_some())
            || self.lineage(id).any(is_being_renamed);
        if is_raced && node.class == Class::Exact {
            self.taint(Taint::Hole(format!("its processes raced for {}", node.path().display())));
        }
    }

    /// Renaming one name of a file over another does nothing, unless the view has parted them.
    fn check_distinct(&mut self, one: NodeId, other: NodeId) {
        let inode = |id: NodeId| Some(self[self[id].origin?].live()?.identity());
        if inode(one).is_some() && inode(one) == inode(other) {
            let path = self[one].path().display();
            self.taint(Taint::Differs(format!("it renamed {path} over another link to it")));
        }
    }

    /// The view will copy all that is moved, and from then on not follow the live files.
    fn depend_on_tree(&mut self, top: NodeId) {
        let (mut pending, mut count) = (vec![top], 0);
        while let Some(id) = pending.pop() {
            count += 1;
            let is_live = self.is_in_place(id);
            let is_known = !is_live || self.live_children(id).is_some();
            let obstacle = match self[id].class.is_writable() || self[id].origin.is_none() {
                _ if count > MOST_MOVED => "it holds too many files",
                _ if self[id].is_foreseen() => "its caller has a file in there",
                false => "it holds a protected path",
                true if !is_known => "it may not be listed",
                true => "",
            };
            if !obstacle.is_empty() {
                let path = self[top].path().display();
                return self.taint(Taint::Denied(format!("moving {path} ({obstacle})")));
            }
            if is_live {
                self.node(id).touched = true;
                if self[id].live_kind() == Some(FileKind::File) {
                    self.open(id);
                }
            }
            pending.extend(self[id].children.values());
        }
    }

    fn changed(&mut self, id: NodeId, aspect: Aspect) {
        self.sets_times |= aspect == Aspect::Times;
        let Some(origin) = self[id].origin else { return };
        let Some(live) = self[origin].live().copied() else { return };
        self.check_parted(origin);
        let inode = self.inodes.entry(&live);
        inode.add(aspect);
        inode.changed_as.get_or_insert(origin);
        if aspect != Aspect::Content {
            inode.ctime = Some(toolahead_fs::coarse_now());
        }
        // Whoever opened it under another name may go on reading the live file.
        if inode.opened_as.iter().any(|other| *other != origin) {
            self.taint_parted(origin);
        }
    }

    fn unlink(&mut self, id: NodeId) {
        self.count_names(id, -1);
        self.node(id).origin = None;
    }

    fn count_names(&mut self, id: NodeId, gained: i64) {
        if let Some(live) = self[id].origin.and_then(|origin| self[origin].live()).copied() {
            let inode = self.inodes.entry(&live);
            inode.gained += gained;
            inode.ctime = Some(toolahead_fs::coarse_now());
        }
    }

    fn take(&mut self, id: NodeId) -> Carried {
        let children: Vec<_> =
            self[id].children.iter().map(|(name, id)| (name.clone(), *id)).collect();
        let below = children.into_iter().map(|(name, child)| (name, self.take(child)));
        let below = below.filter(|(_, it)| it.origin.is_some() || !it.below.is_empty()).collect();
        Carried { origin: self.node(id).origin.take(), below }
    }

    fn put(&mut self, id: NodeId, carried: Carried) {
        let node = self.node(id);
        (node.origin, node.touched) = (carried.origin, true);
        self.check_class(id, false);
        for (name, below) in carried.below {
            let child = self.child(id, &name);
            self.put(child, below);
        }
    }
}
