//! Calls that create, change, remove, rename or link a file, and what their results say.

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use toolahead_model::{FileKind, Taint};
use toolahead_profiles::Class;
use toolahead_record::{Aspect, NodeId, Write};

use super::stop::{Decision, Pending, Stop, Target};
use crate::trace::{DESCRIPTOR, Modification, Operation, PathArgument};
use crate::watchdog::full_disk;

impl Stop<'_> {
    pub(super) fn make(
        &mut self,
        at: PathArgument,
        write: fn(NodeId) -> Write,
    ) -> nix::Result<Decision> {
        Ok(match self.resolve(at)? {
            Some(target) if target.complete && target.kind.is_none() => {
                self.writing(write(target.id), [target])
            }
            Some(target) => self.reading(target),
            None => Decision::Allow,
        })
    }

    pub(super) fn modify(
        &mut self,
        at: PathArgument,
        modification: Modification,
    ) -> nix::Result<Decision> {
        let aspect = match modification {
            Modification::Mode => Aspect::Mode,
            Modification::Owner => Aspect::Owner,
            Modification::Size => Aspect::Content,
            Modification::Times(_) => Aspect::Times,
            Modification::SetXattr | Modification::RemoveXattr => {
                let name = self.call.tracee.read_path(self.call.arguments[at.next()])?;
                if !toolahead_fs::belongs_to_the_file(&name) {
                    self.taint(Taint::Denied(format!("the attribute {}", name.escape_ascii())));
                }
                Aspect::Xattrs
            }
        };
        Ok(match self.resolve(at)? {
            Some(target) if target.found().is_some() => {
                self.writing(Write::Change(target.id, aspect), [target])
            }
            Some(target) => self.reading(target),
            None => Decision::Allow,
        })
    }

    /// A replay punches holes and writes bytes, but reserves nothing.
    pub(super) fn reserve(&mut self) -> nix::Result<Decision> {
        let Some(Target { id, .. }) = self.resolve(DESCRIPTOR)? else { return Ok(Decision::Allow) };
        let punches = self.int(1) & libc::FALLOC_FL_PUNCH_HOLE != 0;
        if !punches {
            self.record.reserve(id);
        }
        let is_unseen = |origin: NodeId| match punches {
            true => toolahead_fs::open_to_read(self.record[origin].path())
                .and_then(|live| toolahead_fs::has_reserved_space(&live))
                .unwrap_or(true),
            false => self.int(1) & libc::FALLOC_FL_KEEP_SIZE != 0,
        };
        if self.record[id].origin().is_some_and(is_unseen) {
            let path = self.record[id].path().display();
            self.taint(Taint::Differs(format!("the space that is reserved in {path}")));
        }
        Ok(Decision::Allow)
    }

    pub(super) fn remove(&mut self, at: PathArgument) -> nix::Result<Decision> {
        let Some(target) = self.resolve(at)? else { return Ok(Decision::Allow) };
        // Tools remove what they could not finish, and the disk then looks as if it was never full.
        if target.touched
            && let Some(limit) = full_disk(self.scene.stage.folder)
        {
            self.taint(Taint::Limit(limit));
        }
        Ok(if target.complete {
            self.writing(Write::Remove(target.id), [target])
        } else {
            self.reading(target)
        })
    }

    pub(super) fn rename(
        &mut self,
        from: PathArgument,
        to: PathArgument,
        flags: u32,
    ) -> nix::Result<Decision> {
        let (Some(from), Some(to)) = (self.resolve(from)?, self.resolve(to)?) else {
            return Ok(Decision::Allow);
        };
        if let Some(short) = [from, to].into_iter().find(|target| !target.complete) {
            return Ok(self.reading(short));
        }
        // `mv` asks this first, to learn whether its target is a folder.
        if flags == libc::RENAME_NOREPLACE
            && from.kind.and(to.kind).is_some()
            && self.is_one_device(from.id, to.id)
        {
            return Ok(self
                .hidden(from)
                .or(self.hidden(to))
                .unwrap_or(Decision::Return(Err(Errno::EEXIST))));
        }
        let write = match flags & libc::RENAME_EXCHANGE {
            0 => Write::Rename { from: from.id, to: to.id },
            _ => Write::Exchange(from.id, to.id),
        };
        let decision = self.writing(write, [from, to]);
        for id in write
            .moved()
            .filter(|_| !self.record.is_tainted() && matches!(decision, Decision::Await(_)))
        {
            let node = &self.record[id];
            let is_live_folder =
                node.live_kind() == Some(FileKind::Directory) && self.record.is_in_place(id);
            if is_live_folder
                && write.paths().any(|id| self.record[id].class() != Class::Scratch)
                && let Err(cause) = self.scene.sight.make_movable(node.path())
            {
                self.taint(Taint::Namespaces(format!(
                    "renaming the folder {} ({cause})",
                    node.path().display()
                )));
            }
        }
        Ok(decision)
    }

    pub(super) fn link(&mut self, from: PathArgument, to: PathArgument) -> nix::Result<Decision> {
        let from = self.resolve(from)?;
        let Some(to) = self.resolve(to)? else { return Ok(Decision::Allow) };
        if let Some(refusal) = from.and_then(|from| self.hidden(from)) {
            return Ok(refusal);
        }
        if !to.complete || to.kind.is_some() {
            return Ok(self.reading(to));
        }
        let from = from.filter(|from| from.found().is_some()).map(|from| from.id);
        Ok(self.writing(Write::Link { from, to: to.id }, [to]))
    }

    /// `targets` are the source, if that counts, and the target.
    pub(super) fn writing<const N: usize>(
        &mut self,
        write: Write,
        targets: [Target; N],
    ) -> Decision {
        for target in targets {
            let node = &self.record[target.id];
            if node.class() == Class::Secret {
                return self
                    .deny(Taint::WroteProtected(node.path().display().to_string()), Errno::EACCES);
            }
            self.hidden(target);
        }
        self.forget_looks(write);
        self.scene.stage.clock.get().copied().map(toolahead_fs::wait_until_past);
        self.record.begin(write);
        let source = if N > 1 { targets[0].kind } else { None };
        Decision::Await(Pending::Write(write, [source, targets[N - 1].kind]))
    }

    /// Returns the result that the run is to see.
    pub(super) fn wrote(
        &mut self,
        write: Write,
        kinds: [Option<FileKind>; 2],
        mut result: Result<i64, Errno>,
    ) -> Result<i64, Errno> {
        if let (Err(Errno::EXDEV), Write::Rename { from, to }) = (result, write)
            && matches!(kinds, [Some(FileKind::File), None | Some(FileKind::File)])
            && self.is_one_device(from, to)
            && self.scene.sight.move_file(self.record[from].path(), self.record[to].path()).is_ok()
        {
            result = Ok(0);
        }
        if let (Write::Change(id, Aspect::Content), Ok(descriptor)) = (write, result) {
            self.keep_holes(id, descriptor);
        }
        self.forget_looks(write);
        self.record.end(write, result.is_ok());
        match result {
            Ok(_) => self.succeeded(write, kinds),
            Err(Errno::EROFS) => return self.refused_outside(write),
            Err(errno) if self.is_the_views_fault(write, errno) => {
                self.refused_on(write.target(), errno)
            }
            Err(_) => {}
        }
        result
    }

    /// Before the write is made, and again before it is recorded as done.
    fn forget_looks(&self, write: Write) {
        self.scene.touched.borrow_mut().forget(write);
        self.withdraw_answers(write);
    }

    fn succeeded(&mut self, write: Write, kinds: [Option<FileKind>; 2]) {
        let [source, target] = kinds.map(|kind| i64::from(kind == Some(FileKind::Directory)));
        let gained = match write {
            Write::CreateFolder(_) => [1, 0],
            Write::Remove(_) => [-target, 0],
            Write::Rename { .. } => [source - target, -source],
            Write::Exchange(..) => [source - target, target - source],
            _ => [0, 0],
        };
        for (id, gained) in write.paths().zip(gained).filter(|(_, gained)| *gained != 0) {
            self.record.count_subfolders(self.record[id].parent(), gained);
        }
        let node = &self.record[write.target()];
        if matches!(write, Write::Change(_, Aspect::Content)) && !self.only_opens(write) {
            self.record.forbids(write.target(), false).into_iter().for_each(|it| self.taint(it));
        }
        let takes_away = matches!(write, Write::Remove(_) | Write::Rename { .. });
        if self.call.command.is_none() && node.class() == Class::Exact && !takes_away {
            let path = node.path().display();
            self.taint(Taint::Survivor(format!("it wrote {path} after the command had ended")));
        }
    }

    /// Whether the call opens a file to write, and so far leaves it as it is.
    fn only_opens(&self, write: Write) -> bool {
        let Operation::Open(_, flags) = self.call.operation else { return false };
        matches!(write, Write::Change(..))
            && self.read_open_flags(flags).is_ok_and(|flags| flags & libc::O_TRUNC == 0)
    }

    fn is_the_views_fault(&self, write: Write, errno: Errno) -> bool {
        let (id, node) = (write.target(), &self.record[write.target()]);
        match errno {
            // pytest renames its old folders to remove them, and does not mind if it cannot.
            Errno::EXDEV if write.paths().all(|id| self.record[id].class() == Class::Scratch) => {
                false
            }
            Errno::EXDEV => write.source().is_none_or(|source| self.is_one_device(source, id)),
            // An overlay mirrors a user's rights. Root's are lost with its capabilities.
            Errno::EACCES | Errno::EPERM => {
                self.scene.is_root || !self.scene.sight.covers(node.path())
            }
            // An owner that the namespace does not map, given directly or in an ACL.
            Errno::EINVAL => matches!(write, Write::Change(_, Aspect::Owner | Aspect::Xattrs)),
            Errno::EOVERFLOW
            | Errno::ENOSPC
            | Errno::EDQUOT
            | Errno::EBUSY
            | Errno::ESTALE
            | Errno::EIO
            | Errno::EOPNOTSUPP => true,
            _ => false,
        }
    }

    /// A write met a read-only mount. If the user may not write there either, the run gets the
    /// error that a real one would: Python tries to cache the system's modules on each start.
    fn refused_outside(&mut self, write: Write) -> Result<i64, Errno> {
        let (id, node) = (write.target(), &self.record[write.target()]);
        let is_in_place = matches!(write, Write::Change(..) | Write::CreateIn(_));
        let holder = if is_in_place { node } else { &self.record[node.parent()] };
        match access(holder.path(), AccessFlags::W_OK) {
            Err(Errno::EROFS) => return Err(Errno::EROFS),
            _ if write == Write::Remove(id) && node.live().is_none() => return Err(Errno::ENOENT),
            // Its owner may change the metadata of a file that is read-only.
            Err(Errno::EACCES) if !matches!(write, Write::Change(_, it) if it != Aspect::Content) =>
            {
                return Err(Errno::EACCES);
            }
            _ => {}
        }
        let path = node.path().display();
        // It may yet leave the file as it was, which only a view that covers it can tell.
        if self.only_opens(write) && node.class() == Class::ReadOnly && self.scene.has_namespaces {
            self.taint(Taint::Namespaces(format!("{path}, which it opened to write")));
            return Err(Errno::EROFS);
        }
        let outside = || match self.scene.has_namespaces && node.class().is_writable() {
            true => Taint::Namespaces(format!("{path}, over which no overlay could be mounted")),
            false => Taint::WroteOutside(path.to_string()),
        };
        self.taint(self.record.forbids(id, false).unwrap_or_else(outside));
        Err(Errno::EROFS)
    }

    /// Whether the live folders of two paths are on one file system.
    fn is_one_device(&self, one: NodeId, other: NodeId) -> bool {
        let device = |id: NodeId| {
            Some(self.record[self.live_folder_above(self.record[id].parent())?].live()?.device)
        };
        device(one) == device(other)
    }
}
