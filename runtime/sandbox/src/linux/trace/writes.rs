//! Calls that create, change, remove, rename or link a file, and what their results say.

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use toolahead_model::{FileKind, Taint};
use toolahead_profiles::Class;

use super::resolve::Target;
use super::table::Place;
use super::{Decision, Pending, Stop};
use crate::effects::forbidden_write;
use crate::tree::NodeId;
use crate::watchdog::full_disk;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Act {
    CreateFolder,
    Create,
    /// The content or metadata of what is there.
    Change,
    /// A file with no name in this folder.
    WriteIn,
    /// Removing what is there, or putting something else in its place.
    Replace,
}

/// What a call will have done to one or two paths if it succeeds.
pub struct Write {
    acts: Vec<(NodeId, Act)>,
    /// The other end of a rename or link.
    source: Option<NodeId>,
    /// It is a plain rename of a regular file, which we can do for it between two overlays.
    moves_file: bool,
}

impl Stop<'_> {
    pub(super) fn make(&mut self, place: Place, folder: bool) -> nix::Result<Decision> {
        Ok(match self.resolve(place)? {
            Some(target) if target.complete && target.kind.is_none() => {
                self.creating(target, folder)
            }
            Some(target) => self.reading(target),
            None => Decision::Allow,
        })
    }

    pub(super) fn modify(&mut self, place: Place) -> nix::Result<Decision> {
        Ok(match self.resolve(place)? {
            Some(target) if target.found().is_some() => {
                if target.kind == Some(FileKind::Directory) && self.sets_lasting_attribute()? {
                    let path = self.tree[target.id].path().display();
                    self.findings.taint(Taint::Denied(format!(
                        "an extended attribute on the folder {path}"
                    )));
                }
                self.changing(target)
            }
            Some(target) => self.reading(target),
            None => Decision::Allow,
        })
    }

    /// A replay gives a folder only its mode and mtime. `cp -a` sets a list of rights that says no more than the mode.
    fn sets_lasting_attribute(&self) -> nix::Result<bool> {
        const PLAIN_LIST_BYTES: u64 = 28;
        if !self.name.ends_with("xattr") {
            return Ok(false);
        }
        let (name, sets) = (self.tracee.read_path(self.arguments[1])?, self.name.contains("set"));
        Ok(match &name[..] {
            b"system.posix_acl_access" => sets && self.arguments[3] > PLAIN_LIST_BYTES,
            b"system.posix_acl_default" => sets && self.arguments[3] > 4,
            name => name.starts_with(b"user."),
        })
    }

    pub(super) fn remove(&mut self, place: Place) -> nix::Result<Decision> {
        let Some(target) = self.resolve(place)? else { return Ok(Decision::Allow) };
        // Tools remove what they could not finish, and the disk then looks as if it was never full.
        if target.touched
            && let Some(limit) = full_disk(self.view.folder)
        {
            self.findings.taint(Taint::Limit(limit));
        }
        self.depend_on_emptiness(target);
        Ok(if target.complete {
            self.writing(&[(target, Act::Replace)], None)
        } else {
            self.reading(target)
        })
    }

    pub(super) fn rename(&mut self, from: Place, to: Place) -> nix::Result<Decision> {
        let (Some(from), Some(to)) = (self.resolve(from)?, self.resolve(to)?) else {
            return Ok(Decision::Allow);
        };
        if let Some(short) = [from, to].into_iter().find(|target| !target.complete) {
            return Ok(self.reading(short));
        }
        self.depend_on_emptiness(to);
        let exchanges = self.name == "renameat2" && self.int(4) as u32 & libc::RENAME_EXCHANGE != 0;
        for moved in [from].into_iter().chain(exchanges.then_some(to)) {
            match moved.kind {
                Some(FileKind::Directory) if from.id != to.id => self.make_movable(moved.id),
                _ => self.moving(moved.id),
            }
        }
        let mut decision = self.writing(&[(to, Act::Replace), (from, Act::Replace)], Some(from.id));
        if let Decision::Await(Pending::Write(write)) = &mut decision {
            let replaces =
                to.kind == Some(FileKind::File) && (self.name != "renameat2" || self.int(4) == 0);
            write.moves_file =
                from.kind == Some(FileKind::File) && !exchanges && (to.kind.is_none() || replaces);
        }
        Ok(decision)
    }

    /// A live file is about to be copied into the view, away from any other links to it.
    pub(super) fn moving(&mut self, id: NodeId) {
        self.tree.note_opened(id);
        let node = &self.tree[id];
        if node.live_links > 1
            && node.live_kind() == Some(FileKind::File)
            && !node.replaced
            && node.class == Class::Exact
        {
            self.findings.taint(Taint::Differs(format!(
                "the hard links of {}, which it moved",
                node.path().display()
            )));
        }
    }

    pub(super) fn link(&mut self, from: Place, to: Place) -> nix::Result<Decision> {
        let from = self.resolve(from)?;
        let Some(to) = self.resolve(to)? else { return Ok(Decision::Allow) };
        if let Some(from) = from {
            if let Some(decision) = self.hidden(from) {
                return Ok(decision);
            }
            self.tree.note_opened(from.id);
            self.tree[from.id].touched |= from.found() == Some(FileKind::File);
        }
        if !to.complete || to.kind.is_some() {
            return Ok(self.reading(to));
        }
        Ok(self.writing(&[(to, Act::Create)], from.map(|from| from.id)))
    }

    pub(super) fn creating(&mut self, target: Target, folder: bool) -> Decision {
        self.writing(&[(target, if folder { Act::CreateFolder } else { Act::Create })], None)
    }

    pub(super) fn changing(&mut self, target: Target) -> Decision {
        self.writing(&[(target, Act::Change)], None)
    }

    pub(super) fn writing_in(&mut self, folder: Target) -> Decision {
        self.writing(&[(folder, Act::WriteIn)], None)
    }

    fn writing(&mut self, acts: &[(Target, Act)], source: Option<NodeId>) -> Decision {
        for (target, act) in acts {
            let node = &self.tree[target.id];
            if node.class == Class::Secret {
                return self
                    .deny(Taint::WroteProtected(node.path().display().to_string()), Errno::EACCES);
            }
            self.hidden(*target);
            self.tree[target.id].touched |= *act != Act::WriteIn;
        }
        let acts = acts.iter().map(|(target, act)| (target.id, *act)).collect();
        Decision::Await(Pending::Write(Write { acts, source, moves_file: false }))
    }

    /// Only an empty folder can be removed or replaced.
    fn depend_on_emptiness(&mut self, target: Target) {
        if target.found() == Some(FileKind::Directory)
            && let Some(why) = self.tree.note_listed(target.id, || false)
        {
            self.findings.void(why);
        }
    }

    pub(super) fn wrote(&mut self, write: &Write, result: Result<i64, Errno>) -> nix::Result<()> {
        let Err(errno) = result else {
            write.acts.iter().for_each(|(id, act)| self.succeeded(*id, *act));
            return Ok(());
        };
        let (id, act) = write.acts[0];
        if let (Errno::EXDEV, true, Some(source)) = (errno, write.moves_file, write.source)
            && self.live_device(source) == self.live_device(id)
            && self.move_between_overlays(source, id).is_ok()
        {
            self.tracee.set_result(Ok(0))?;
            return self.wrote(write, Ok(0));
        }
        let node = &self.tree[id];
        let interfered = match errno {
            Errno::EROFS => return self.refused_outside(write),
            // pytest renames its old folders to remove them, and does not mind if it cannot.
            Errno::EXDEV if node.class == Class::Scratch => false,
            Errno::EXDEV => {
                write.source.is_none_or(|source| self.live_device(source) == self.live_device(id))
            }
            // An overlay mirrors a user's rights. Root's are lost with its capabilities.
            Errno::EACCES | Errno::EPERM => {
                self.is_root || !self.view.mounts.is_below_root(node.path())
            }
            // An owner that the namespace does not map.
            Errno::EINVAL => act == Act::Change && self.name.contains("chown"),
            Errno::EOVERFLOW
            | Errno::ENOSPC
            | Errno::EDQUOT
            | Errno::EBUSY
            | Errno::ESTALE
            | Errno::EIO
            | Errno::EOPNOTSUPP => true,
            _ => false,
        };
        if interfered {
            self.refused_on(id, errno);
        }
        Ok(())
    }

    fn succeeded(&mut self, id: NodeId, act: Act) {
        let holder =
            if matches!(act, Act::Change | Act::WriteIn) { id } else { self.tree[id].parent };
        let class = self.tree[id].class;
        // A caller that may not write a tool's scratch files runs it all the same.
        self.tree[holder].written |= class != Class::Scratch
            && (act != Act::Change || self.name.contains("open") || self.name == "creat");
        let node = &mut self.tree[id];
        node.rewritten |= act == Act::Change && !node.replaced;
        node.replaced |= act == Act::Replace;
        // The view has lost the change, which a real run leaves under the file's other names.
        if node.rewritten
            && node.replaced
            && node.live_links > 1
            && node.live_kind() == Some(FileKind::File)
        {
            let path = node.path().display();
            self.findings
                .taint(Taint::Differs(format!("it changed and removed {path}, a hard link")));
        }
        self.tree[id].retimed |= self.name.contains("utime");
        let path = self.tree[id].path();
        if let Some(taint) = forbidden_write(self.tree, path, class, act == Act::CreateFolder) {
            self.findings.taint(taint);
        }
        if self.is_late && class == Class::Exact && act != Act::Replace {
            self.findings.taint(Taint::Survivor(format!(
                "it wrote {} after the command had ended",
                path.display()
            )));
        }
    }

    /// A write met a read-only mount. If the user may not write there either, the run gets the
    /// error that a real one would: Python tries to cache the system's modules on each start.
    fn refused_outside(&mut self, write: &Write) -> nix::Result<()> {
        let (id, act) = write.acts[0];
        let node = &self.tree[id];
        let holder =
            if matches!(act, Act::Change | Act::WriteIn) { node } else { &self.tree[node.parent] };
        let changes_content = self.name.contains("open") || self.name.contains("truncate");
        let live = match access(holder.path(), AccessFlags::W_OK) {
            Err(Errno::EROFS) => Err(Errno::EROFS),
            _ if act == Act::Replace && write.source.is_none() && node.live().is_none() => {
                Err(Errno::ENOENT)
            }
            // Its owner may change the metadata of a file that is read-only.
            Err(Errno::EACCES) if act != Act::Change || changes_content => Err(Errno::EACCES),
            _ => Ok(0),
        };
        if live.is_err() {
            return self.tracee.set_result(live);
        }
        let class = if node.class.is_writable() || node.class == Class::Volatile {
            Class::ReadOnly
        } else {
            node.class
        };
        if let Some(taint) = forbidden_write(self.tree, node.path(), class, false) {
            self.findings.taint(taint);
        }
        Ok(())
    }

    fn live_device(&self, id: NodeId) -> Option<u64> {
        let mut above = self.tree.lineage(self.tree[id].parent);
        above.find_map(|folder| self.tree[folder].live()).map(|stamp| stamp.device)
    }
}
