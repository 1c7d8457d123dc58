//! Looking at, opening and creating files.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::{AccessFlags, access, geteuid};
use syscalls::Sysno;
use toolahead_model::{FileKind, Taint};
use toolahead_profiles::Class;
use toolahead_record::NodeId;

use super::call::{Call, Mapped, Outcome};
use super::kept::Then;
use crate::observe::{Sight, Target, Walk, held_by};
use crate::trace::{Lane, Look, Operation, PathArgument};
use crate::view::layer::Place::{Ancestor, Live, Merged, Upper};
use crate::view::shadow::state::SHARED_MEMORY;

impl Call<'_, '_, '_> {
    /// The call's one path, unless the kernel will do the right thing with it as it is.
    pub(super) fn subject(&self) -> Mapped<Option<(Walk, Target)>> {
        let walk = self.walk(0)?;
        match walk.target {
            Some(target) if !walk.written.is_empty() && (target.complete || walk.crossed) => {
                let target = self.reached(target)?;
                // A notified call creates nothing, so it fails as our own look does.
                if self.stop.call.lane == Lane::Notification
                    && target.kind.is_none()
                    && walk.crossed
                {
                    self.metadata(target.id)?;
                }
                Ok(Some((walk, target)))
            }
            _ => Ok(None),
        }
    }

    /// A `stat` that has not been answered fails, and must do so as it would in the shadow.
    pub(super) fn unanswered(&self) -> Mapped {
        let Some((walk, target)) = self.subject()?.filter(|(walk, _)| walk.crossed) else {
            return Ok(Outcome::Pass);
        };
        match self.metadata(target.id)?.is_dir() || !walk.written.ends_with(b"/") {
            true => Ok(Outcome::Pass),
            false => Err(Errno::ENOTDIR.into()),
        }
    }

    pub(super) fn look(&mut self, at: PathArgument, look: Look) -> Mapped {
        let Some((walk, Target { id, .. })) = self.subject()? else {
            if look == Look::ReadLink && self.walk(0)?.target.is_none() {
                let (buffer, room) =
                    (self.arguments[at.next()], self.arguments[at.next() + 1] as u32);
                return Ok(Outcome::Rewrite(None, Then::MapLink { buffer, room: room as usize }));
            }
            return Ok(Outcome::Pass);
        };
        match (look, self.place(id)) {
            // A helper looks again at whatever it is told of, so the making of copies cannot mislead it.
            (Look::Watch, Live | Ancestor | Merged)
                if self.stop.is_helper()
                    && self.stop.record[id].live_kind() == Some(FileKind::Directory)
                    && self.is_own(id) =>
            {
                self.shadow.layer.borrow_mut().copy_up(self.stop.record[id].path())?;
                self.state.watched_copies.insert(id);
                return self.point_at(at, &walk, &self.in_upper(id));
            }
            (Look::Watch, Live | Ancestor | Merged) => drop(self.state.watched.insert(id)),
            (Look::Xattrs, Merged) => return self.point_at(at, &walk, &self.in_upper(id)),
            _ => {}
        }
        self.point(at, &walk, id)
    }

    /// Points an `open` at a file that holds `content`.
    pub(super) fn serve(&mut self, content: &[u8]) -> Mapped {
        let Operation::Open(at, _) = self.stop.call.operation else { return Ok(Outcome::Pass) };
        self.state.served += 1;
        let file = self.shadow.aliases.join(format!("proc-{}", self.state.served));
        std::io::Write::write_all(&mut fs::File::create_new(&file)?, content)?;
        self.point_at(at, &self.walk(0)?, &file)
    }

    pub(super) fn access(&mut self, at: PathArgument) -> Mapped {
        match self.subject()? {
            Some((walk, Target { id, .. })) if self.place(id) == Merged && self.is_own(id) => {
                self.point_at(at, &walk, &self.in_upper(id))
            }
            Some((walk, target)) => self.point(at, &walk, target.id),
            None => Ok(Outcome::Pass),
        }
    }

    /// Before ABI 3 Landlock lets `O_TRUNC` empty a file that is opened only to read.
    pub(super) fn check_truncation(&self, flags: i32) -> Mapped<()> {
        let writes = matches!(flags & libc::O_ACCMODE, libc::O_WRONLY | libc::O_RDWR);
        if self.state.host.landlock_abi < 3 && flags & libc::O_TRUNC != 0 && !writes {
            return Err(self.denied("truncating a file that is opened only to read"));
        }
        Ok(())
    }

    pub(super) fn open(&mut self, at: PathArgument) -> Mapped {
        let Some((walk, Target { id, kind, .. })) = self.subject()? else {
            return Ok(Outcome::Pass);
        };
        let flags = self.stop.open_flags;
        let has = |wanted: i32| flags & wanted == wanted;
        let writes = flags & libc::O_ACCMODE != libc::O_RDONLY || has(libc::O_TRUNC);
        let wants_folder = has(libc::O_DIRECTORY) || walk.written.ends_with(b"/");
        match kind {
            _ if has(libc::O_PATH) => {}
            None if has(libc::O_CREAT) && !wants_folder => self.make_room(id)?,
            Some(FileKind::Directory) if has(libc::O_TMPFILE) => {
                self.copy_up_to_write(id)?;
                return self.point_at(at, &walk, &self.in_upper(id));
            }
            Some(FileKind::File) if wants_folder || has(libc::O_CREAT | libc::O_EXCL) => {}
            Some(FileKind::File) if writes => self.copy_up_to_write(id)?,
            // That is how lock files are opened, and a lock needs a file of the run's own.
            Some(FileKind::File) if has(libc::O_CREAT) && self.may_write(id).is_ok() => {
                self.copy_up_to_write(id)?;
            }
            Some(FileKind::File)
                if self.stop.call.lane == Lane::Notification && self.place(id) == Upper =>
            {
                if let Some(handed) = self.hand(id, flags) {
                    return Ok(handed);
                }
            }
            Some(FileKind::File | FileKind::Fifo | FileKind::Socket | FileKind::Device) => {
                let redacted = &self.stop.scene.stage.secrets.redacted;
                let path = self.stop.record[id].path();
                if let Some(index) = redacted.iter().position(|(file, _)| file == path) {
                    return self.point_at(at, &walk, &self.shadow.redacted(index));
                }
                self.lend(id)?;
            }
            _ => {}
        }
        self.point(at, &walk, id)
    }

    /// Opens a file of the run's own for it, which spares three stops. Unusual flags, and failures,
    /// are left to the kernel.
    fn hand(&self, id: NodeId, flags: i32) -> Option<Outcome> {
        let usual = OFlag::O_CLOEXEC | OFlag::O_NOCTTY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
        let flags = OFlag::from_bits(flags).filter(|flags| usual.contains(*flags))?;
        let file = self.shadow.layer.borrow().open_as_asked(
            self.stop.record[id].path(),
            flags,
            Mode::empty(),
        );
        Some(Outcome::Hand { file: file.ok()?, closes_on_exec: flags.contains(OFlag::O_CLOEXEC) })
    }

    /// An absolute path into the upper would break the caller's rules for resolving, so the call
    /// becomes an `openat`. That is the same only if the path could not have broken them itself.
    pub(super) fn open_how(&mut self, at: PathArgument) -> Mapped {
        self.check_truncation(self.stop.open_flags)?;
        let then = match self.open(at)? {
            Outcome::Rewrite(_, then) => then,
            // Its flags are in memory, where `O_TRUNC` could appear after we had looked.
            _ if self.state.host.landlock_abi < 3 => Then::Nothing,
            _ => return Ok(Outcome::Pass),
        };
        let (walk, how) = (self.walk(0)?, self.arguments[2]);
        let written = Path::new(OsStr::from_bytes(&walk.written));
        let written = written.strip_prefix(".").unwrap_or(written);
        let is_plain =
            |it: Target| written.is_relative() && self.stop.record[it.id].path().ends_with(written);
        if self.stop.call.tracee.read_word(how + 16)? != 0 && !walk.target.is_some_and(is_plain) {
            self.stop.taint(Taint::Hole("it resolves a path by rules of its own".to_owned()));
        }
        (self.arguments[2], self.arguments[3]) =
            (self.stop.open_flags as u64, self.stop.call.tracee.read_word(how + 8)?);
        Ok(Outcome::Rewrite(Some(Sysno::openat), then))
    }

    pub(super) fn make(&mut self, at: PathArgument) -> Mapped {
        let (walk, target) = self.name(0, at)?;
        if target.kind.is_some() {
            return Err(Errno::EEXIST.into());
        }
        self.make_room(target.id)?;
        self.point(at, &walk, target.id)
    }

    /// Notes that the run is about to read a file, and foresees a denial by Landlock.
    pub(super) fn lend(&mut self, id: NodeId) -> Mapped<()> {
        if self.place(id) == Upper {
            return Ok(());
        }
        let record = &self.stop.record;
        let is_granted = |above: NodeId| {
            let node = &record[above];
            node.live().is_some_and(|live| self.shadow.grants.covers(node.path(), live.inode))
        };
        if !record.lineage(id).any(is_granted) {
            access(record[id].path(), AccessFlags::R_OK)?;
            let what = format!("opening {}", record[id].path().display());
            return Err(self.give_up(Taint::Denied(what), Errno::EACCES));
        }
        if record[id].class().is_writable() {
            self.state.lent.insert(id);
        }
        Ok(())
    }

    pub(super) fn make_room(&mut self, id: NodeId) -> Mapped<()> {
        if let Err(cause) = self.metadata(id)
            && cause.kind() != std::io::ErrorKind::NotFound
        {
            return Err(cause.into());
        }
        self.may_write(self.stop.record[id].parent())?;
        self.about_to_change(id)?;
        Ok(self.shadow.layer.borrow_mut().make_room(self.stop.record[id].path())?)
    }

    pub(super) fn copy_up_to_write(&mut self, id: NodeId) -> Mapped<()> {
        self.may_write(id)?;
        self.check_readers(id);
        self.copy_up(id)
    }

    pub(super) fn copy_up(&mut self, id: NodeId) -> Mapped<()> {
        self.about_to_change(id)?;
        self.shadow.layer.borrow_mut().copy_up(self.stop.record[id].path())?;
        if self.place(id) == Upper {
            self.stop.record.touch(id);
        }
        Ok(())
    }

    /// Copies belong to the user, so the live file must say whether the user may write.
    pub(super) fn may_write(&self, id: NodeId) -> Mapped<()> {
        match self.place(id) {
            Upper => Ok(()),
            Merged if self.is_own(id) => Ok(()),
            _ => Ok(access(self.stop.record[id].path(), AccessFlags::W_OK)?),
        }
    }

    /// Whether the user owns a file, or is root.
    pub(super) fn is_own(&self, id: NodeId) -> bool {
        let owned = |live: fs::Metadata| live.uid() == geteuid().as_raw();
        self.stop.scene.is_root
            || self.place(id) == Upper
            || fs::symlink_metadata(self.stop.record[id].path()).is_ok_and(owned)
    }

    pub(super) fn about_to_change(&self, id: NodeId) -> Mapped<()> {
        let node = &self.stop.record[id];
        let shown = || node.path().display().to_string();
        let is_shared =
            node.path().starts_with(SHARED_MEMORY) && node.live_kind() != Some(FileKind::File);
        if node.class() == Class::Volatile && !is_shared {
            return Err(self.give_up(Taint::WroteOutside(shown()), Errno::EACCES));
        }
        let leaves_unseen = matches!(self.stop.call.operation, Operation::Remove(..))
            && self.state.watched_copies.contains(&node.parent())
            && self.place(id) != Upper;
        let watched = &self.state.watched;
        if leaves_unseen || watched.contains(&id) || watched.contains(&node.parent()) {
            self.stop.taint(Taint::Differs(format!("it watched {} change", shown())));
        }
        Ok(())
    }

    /// Whoever still has the live file open would miss what is written to its copy.
    fn check_readers(&mut self, id: NodeId) {
        let lent = self.stop.record.lineage(id).any(|above| self.state.lent.contains(&above));
        if lent && self.holders(self.stop.record[id].path()) > 0 {
            let path = self.stop.record[id].path().display();
            let what = format!("it wrote {path} while it had it open to read");
            self.stop.taint(Taint::Differs(what));
        }
        if self.stop.record[id].live_kind() != Some(FileKind::Directory) {
            self.state.lent.remove(&id);
        }
    }

    /// How many descriptors and mappings of the run are on the live file that it sees at `path`.
    pub(super) fn holders(&self, path: &Path) -> usize {
        use crate::findings::Family;
        let mut held: Vec<_> =
            self.state.processes.members().iter().flat_map(|process| held_by(process)).collect();
        held.retain(|real| real.is_absolute() && self.shadow.unmapped(real).is_none());
        held.into_iter()
            .filter_map(|real| self.shadow.seen_as(real))
            .filter(|it| it == path)
            .count()
    }
}
