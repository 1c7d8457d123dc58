//! What a run learns of a file, and so depends on.

use std::io;

use toolahead_fs as fs;
use toolahead_model::{FileKind, Input, Location, Seen, Stamp, Taint, Timestamp};
use toolahead_profiles::{Class, Mark};

use crate::inodes::Aspect;
use crate::node::{Node, NodeId};
use crate::operation::{Operation, Read};
use crate::record::Record;

/// Files up to this size are hashed where their stamp may not follow their content.
const HASHED_BYTES: u64 = 1 << 20;
/// So are larger ones where nothing else tells, up to this size.
const MOST_HASHED: u64 = 1 << 30;

impl Record {
    pub fn read(&mut self, id: NodeId, read: Read) {
        self.note(Operation::Read(id, read));
        match (read, self[id].origin) {
            (Read::SharedLock | Read::ExclusiveLock, origin) => {
                let lock = &mut self.node(origin.unwrap_or(id)).lock;
                *lock.get_or_insert(false) |= matches!(read, Read::ExclusiveLock);
            }
            (_, None) => {}
            (Read::Status, Some(origin)) => {
                self.check_parted(origin);
                self.date(origin);
            }
            (Read::Xattrs, Some(origin)) => self.check_parted(origin),
            (Read::Content, Some(origin)) => {
                self.check_parted(origin);
                self.open(origin);
            }
            (Read::Program, Some(origin)) if self[origin].class == Class::Exact => {
                let path = Location(self[origin].path().to_owned());
                self.asked.leases.entry(path).or_insert(false);
            }
            (Read::Program, Some(_)) => {}
            (Read::Entries, Some(origin)) => self.list(origin, false),
            (Read::FurtherEntries, Some(origin)) => self.list(origin, true),
        }
    }

    /// Looks at a live path again when the run does, since it may change and change back.
    pub fn look_again(&mut self, id: NodeId) {
        if self.is_input(id) && !self[id].is_foreseen() {
            self.compare(id, fs::stamp(self[id].path()).unwrap_or_default());
        }
    }

    /// The same with a stamp that has just been taken.
    pub fn compare(&mut self, id: NodeId, now: Option<Stamp>) {
        if self[id].live().map(|then| then.lasting()) != now.map(Stamp::lasting)
            && self.is_input(id)
        {
            self.void(id);
        }
    }

    /// Takes the times of the live folders again. Says whether those that the run has been shown still hold.
    pub fn renew_folders(&mut self) -> bool {
        self.ids().all(|id| {
            let Node { input: Input { path, seen }, shown, .. } = self.node(id);
            let Seen::Present { stamp, folder: Some(_), .. } = seen else { return true };
            match fs::stamp(path) {
                Ok(Some(now)) if !*shown && now.lasting() == stamp.lasting() => {
                    *stamp = now;
                    true
                }
                now => now.is_ok_and(|now| now == Some(*stamp)),
            }
        })
    }

    /// Whether the run has begun to list the folder before.
    pub fn is_listed(&self, id: NodeId) -> bool {
        self[id].origin.is_some_and(|origin| self[origin].input.seen.listing().is_some())
    }

    /// Whether the live folder's entries are as they were when the run last listed it.
    pub fn is_listed_as_it_is(&self, id: NodeId) -> bool {
        let Seen::Present { folder: Some(folder), .. } = &self[id].input.seen else { return true };
        folder.listing.is_some()
            && (!self.is_input(id)
                || folder.as_of.is_some_and(|it| Some(it) == self.live_ctime(id)))
    }

    /// As it is now.
    pub fn live_ctime(&self, id: NodeId) -> Option<Timestamp> {
        Some(fs::stamp(self[id].path()).ok()??.ctime)
    }

    /// The run has listed it, and may have seen whatever has come or gone since `ctime`.
    pub fn confirm_listing(&mut self, id: NodeId, ctime: Timestamp) {
        if self.live_ctime(id) != Some(ctime) {
            self.void(id);
        }
    }

    /// What a real run would be told of the live file of `origin`, which the view stamps `shown`.
    pub fn as_live(&self, origin: NodeId, shown: Stamp) -> Stamp {
        self[origin].live().map_or(shown, |live| self.inodes.as_live(live, shown))
    }

    /// Whether the run has changed this `aspect` of the live file of `origin`, or else any.
    pub fn has_changed(&self, origin: NodeId, aspect: Option<Aspect>) -> bool {
        let inode = self[origin].live().and_then(|live| self.inodes.get(live));
        inode.is_some_and(|it| aspect.map_or(it.changed_as.is_some(), |aspect| it.has(aspect)))
    }

    /// As `as_live`, for an open file that the run has removed or replaced, if that is a live one.
    pub fn lost_name(&self, shown: &Stamp) -> Option<Stamp> {
        let is_it = |live: &&Stamp| (live.inode, live.ctime) == (shown.inode, shown.ctime);
        let candidates = self.ids().take_while(|_| shown.kind == FileKind::File && shown.links > 0);
        let live = candidates
            .filter(|id| self[*id].touched)
            .filter_map(|id| self[id].live())
            .find(is_it)?;
        Some(self.inodes.as_live(live, *live))
    }

    /// The view does not show a change under a file's other live names.
    pub(crate) fn check_parted(&mut self, origin: NodeId) {
        let live = self[origin].live().filter(|live| live.links > 1 && !live.is_folder());
        let changed = live.and_then(|live| self.inodes.get(live)?.changed_as);
        if let Some(changed) = changed.filter(|changed| *changed != origin) {
            self.taint_parted(changed);
        }
    }

    pub(crate) fn taint_parted(&mut self, changed: NodeId) {
        let path = self[changed].path().display();
        self.taint(Taint::Differs(format!("it changed {path} and used another link to it")));
    }

    fn date(&mut self, id: NodeId) {
        if self[id].shown || self[id].live_kind() != Some(FileKind::Directory) {
            return;
        }
        let is_dated = !self.is_undated(id);
        let node = self.node(id);
        node.shown = true;
        if let Seen::Present { folder: Some(folder), .. } = &mut node.input.seen {
            folder.dated = is_dated;
        }
    }

    /// Whether the folder's mtime is just the time of day.
    pub fn is_undated(&self, id: NodeId) -> bool {
        let (path, places) = (self[id].path(), &self.profile.places);
        let mut anchors = [&places.workspace].into_iter().chain(&places.homes).chain(&places.temps);
        // Only the workspace's own entries hold inside it, wherever it lies.
        let is_inside = path.starts_with(&places.workspace) && self[id].class == Class::Exact;
        let is_git_dir = places.git_dir.as_deref() == Some(path);
        anchors.any(|anchor| anchor.starts_with(path))
            || ((!is_inside || is_git_dir) && self.classes.has(Mark::Undated, path))
    }

    pub(crate) fn open(&mut self, id: NodeId) {
        if let Some(live) = self[id].live().copied().filter(|it| it.links > 1 && !it.is_folder()) {
            let openers = &mut self.inodes.entry(&live).opened_as;
            if openers.len() < 2 && !openers.contains(&id) {
                openers.push(id);
            }
        }
        let node = &self[id];
        if node.is_opened()
            || node.live_kind() != Some(FileKind::File)
            || matches!(node.class, Class::Volatile | Class::ContentAddressed | Class::Secret)
        {
            return;
        }
        let in_workspace = node.path().starts_with(&self.profile.places.workspace);
        let Ok(file) = fs::open_to_read(node.path()) else { return };
        let Seen::Present { stamp, opened, content, .. } = &mut self.node(id).input.seen else {
            return;
        };
        *opened = true;
        let small = stamp.size <= HASHED_BYTES;
        let doubtful = fs::may_change_unseen(&file, small).unwrap_or(small && in_workspace);
        if !doubtful && fs::settle(stamp.ctime) {
            return;
        } else if stamp.size > MOST_HASHED {
            let path = self[id].path().display();
            return self
                .taint(Taint::Limit(format!("1 GiB for a file that must be hashed: {path}")));
        }
        // A failure leaves a checksum that no claim will match.
        *content = Some(fs::checksum(&file, stamp.size).unwrap_or_default());
    }

    pub(crate) fn list(&mut self, id: NodeId, is_continued: bool) {
        if self[id].class == Class::Volatile || self.is_listed_as_it_is(id) {
            return;
        }
        let path = self[id].path();
        let now = fs::stamp(path).and_then(|stamp| {
            let stamp = stamp.ok_or(io::ErrorKind::NotFound)?;
            fs::settle(stamp.ctime);
            toolahead_snapshot::look_into(path, &stamp, &self.foreseen)
        });
        let is_input = self.is_input(id);
        let Seen::Present { opened, folder: Some(then), .. } = &mut self.node(id).input.seen else {
            return;
        };
        match now {
            Ok(now) => {
                let is_same = then.xattrs == now.xattrs
                    && (then.listing.is_none()
                        || (then.listing == now.listing
                            && !(is_continued && then.as_of.is_some())));
                (*opened, then.as_of, then.listing) = (true, now.as_of, now.listing);
                if is_input && !is_same {
                    self.void(id);
                }
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied || !is_input => {}
            Err(_) => self.void(id),
        }
    }

    /// The nodes of all that the live folder holds. `None` if it may not be listed.
    pub(crate) fn live_children(&mut self, id: NodeId) -> Option<Vec<NodeId>> {
        if self[id].live_kind() != Some(FileKind::Directory) {
            return Some(Vec::new());
        }
        self.list(id, false);
        let listing = self[id].input.seen.listing()?.clone();
        Some(listing.entries().map(|(name, _)| self.child(id, name)).collect())
    }
}
