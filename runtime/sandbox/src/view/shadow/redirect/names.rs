//! Removing, renaming and linking, which the supervisor performs.

use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use toolahead_model::FileKind;
use toolahead_record::NodeId;

use super::call::{Call, Mapped, Outcome};
use crate::observe::{Target, Walk};
use crate::trace::{PathArgument, Removes};
use crate::view::layer::{self, Removal, Renaming, link_pinned};
use crate::view::shadow::moves::Move;

impl Call<'_, '_, '_> {
    /// The entry that a path names. Here a trailing slash does not lead through a link.
    pub(super) fn name(&mut self, index: usize, at: PathArgument) -> Mapped<(Walk, Target)> {
        let mut walk = self.walk(index)?;
        if let Some(end) = walk.written.iter().rposition(|byte| *byte != b'/')
            && end + 1 < walk.written.len()
        {
            let descriptor = self.stop.descriptor(at);
            walk.target = self.stop.resolve_from(descriptor, walk.written[..=end].into(), false)?;
        }
        match walk.target {
            Some(target) if !walk.written.is_empty() => Ok((walk, self.reached(target)?)),
            None if walk.written.starts_with(b"/") => {
                Err(self.denied(format_args!("{} below /proc", self.stop.call.name)))
            }
            _ => Err(Errno::ENOENT.into()),
        }
    }

    pub(super) fn remove(&mut self, at: PathArgument, removes: Removes) -> Mapped {
        let (walk, Target { id, kind, .. }) = self.name(0, at)?;
        let removal = match removes {
            Removes::File => Removal::File,
            Removes::Folder => Removal::Directory,
            Removes::ByFlags(flags) => match self.stop.int(flags) {
                0 => Removal::File,
                libc::AT_REMOVEDIR => Removal::Directory,
                _ => return Err(Errno::EINVAL.into()),
            },
        };
        match (removal, last_name(&walk)) {
            (Removal::Directory, b".") => return Err(Errno::EINVAL.into()),
            (Removal::Directory, b"..") => return Err(Errno::ENOTEMPTY.into()),
            _ => self.metadata(id)?,
        };
        if walk.written.ends_with(b"/") && kind != Some(FileKind::Directory) {
            return Err(Errno::ENOTDIR.into());
        }
        self.may_take_away(id)?;
        let was_live = self.may_be_held_live(id);
        self.shadow.layer.borrow_mut().remove(self.stop.record[id].path(), removal)?;
        self.shadow.moves.borrow_mut().extend(was_live.then(|| Move::Remove(self.path(id))));
        Ok(Outcome::Answer(0))
    }

    pub(super) fn rename(
        &mut self,
        from: PathArgument,
        to: PathArgument,
        flags: Option<u8>,
    ) -> Mapped {
        let flags = flags.map_or(0, |index| self.stop.int(index));
        let renaming = Renaming::from_flags(flags as u32)?;
        let ((from_walk, from), (to_walk, to)) = (self.name(0, from)?, self.name(1, to)?);
        self.check_same_device(from.id, to.id)?;
        let walks = [from_walk, to_walk];
        if walks.iter().any(|walk| matches!(last_name(walk), b"" | b"." | b"..")) {
            return Err(Errno::EBUSY.into());
        }
        if !self.metadata(from.id)?.is_dir() && walks.iter().any(|it| it.written.ends_with(b"/")) {
            return Err(Errno::ENOTDIR.into());
        }
        self.may_take_away(from.id)?;
        self.may_take_away(to.id)?;
        let was_live = self.may_be_held_live(from.id) || self.may_be_held_live(to.id);
        let (from_path, to_path) = (self.path(from.id), self.path(to.id));
        self.shadow.layer.borrow_mut().rename(&from_path, &to_path, renaming)?;
        if was_live && renaming == Renaming::Exchange {
            self.state.lent.extend([from.id, to.id]);
            self.shadow.moves.borrow_mut().push(Move::Exchange(from_path, to_path));
        } else if was_live && self.metadata(from.id).is_err() {
            self.state.lent.insert(to.id);
            self.shadow.moves.borrow_mut().push(Move::Rename(from_path, to_path));
        }
        Ok(Outcome::Answer(0))
    }

    pub(super) fn link(&mut self, from: PathArgument, to: PathArgument) -> Mapped {
        let from_walk = self.walk(0)?;
        let (to_walk, to) = self.name(1, to)?;
        let source = from_walk.target.map(|target| self.reached(target)).transpose()?;
        if let Some(source) = source
            && !self.metadata(source.id)?.is_dir()
            && from_walk.written.ends_with(b"/")
        {
            return Err(Errno::ENOTDIR.into());
        } else if to.kind.is_some() {
            return Err(Errno::EEXIST.into());
        } else if to_walk.written.ends_with(b"/") {
            return Err(Errno::ENOENT.into());
        }
        let file = match source {
            Some(Target { kind: Some(FileKind::Directory), .. }) => return Err(Errno::EPERM.into()),
            Some(source) => {
                self.check_same_device(source.id, to.id)?;
                self.copy_up(source.id)?;
                self.shadow.layer.borrow().pin(self.stop.record[source.id].path())?
            }
            // A file that was made with O_TMPFILE gets its name.
            None => self.pin_nameless(from, &from_walk)?,
        };
        self.make_room(to.id)?;
        let path = self.path(to.id);
        self.shadow.layer.borrow_mut().create(&path, |target| link_pinned(&file, target))?;
        Ok(Outcome::Answer(0))
    }

    /// Whether a process could have a descriptor on a live file that it sees at or below `id`.
    fn may_be_held_live(&self, id: NodeId) -> bool {
        let record = &self.stop.record;
        record[id].live().is_some()
            || record.lineage(id).any(|above| self.state.lent.contains(&above))
    }

    fn may_take_away(&self, id: NodeId) -> Mapped<()> {
        let (node, parent) = (&self.stop.record[id], self.stop.record[id].parent());
        self.may_write(parent)?;
        let folder = self.stop.record[parent].live();
        if let Some((live, folder)) = node.live().zip(folder)
            && self.place(id) != layer::Place::Upper
        {
            if folder.mode & libc::S_ISVTX != 0 && !self.is_own(id) && !self.is_own(parent) {
                return Err(Errno::EPERM.into());
            }
            if live.kind == FileKind::Directory && live.device != folder.device {
                return Err(Errno::EBUSY.into());
            }
        }
        self.about_to_change(id)
    }

    /// In the upper everything is on one file system; live it may not be.
    fn check_same_device(&self, one: NodeId, other: NodeId) -> Mapped<()> {
        let device = |id: NodeId| {
            let mut above = self.stop.record.lineage(self.stop.record[id].parent());
            let folder = above.find(|folder| self.place(*folder) != layer::Place::Upper)?;
            self.stop.record[folder].path().metadata().ok().map(|found| found.dev())
        };
        let same_folder = self.stop.record[one].parent() == self.stop.record[other].parent();
        if same_folder || device(one) == device(other) { Ok(()) } else { Err(Errno::EXDEV.into()) }
    }
}

fn last_name(walk: &Walk) -> &[u8] {
    walk.written.rsplit(|byte| *byte == b'/').find(|name| !name.is_empty()).unwrap_or_default()
}
