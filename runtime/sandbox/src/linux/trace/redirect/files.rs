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

use super::{Call, Mapped, Outcome, Then, Walk};
use crate::layer::Place::{Ancestor, Live, Merged, Upper};
use crate::linux::shadow::SHARED_MEMORY;
use crate::linux::trace::Lane;
use crate::linux::trace::resolve::Target;
use crate::linux::trace::table::Place;
use crate::tree::NodeId;

impl Call<'_, '_, '_> {
    /// The call's one path, unless the kernel will do the right thing with it as it is.
    pub(super) fn subject(&self) -> Mapped<Option<(Walk, Target)>> {
        let walk = self.walk(0)?;
        match walk.target {
            Some(target) if !walk.written.is_empty() && (target.complete || walk.crossed) => {
                let target = self.reached(target)?;
                // A noticed call creates nothing, so it fails as our own look does.
                if self.stop.lane == Lane::Noticed && target.kind.is_none() && walk.crossed {
                    self.metadata(target.id)?;
                }
                Ok(Some((walk, target)))
            }
            _ => Ok(None),
        }
    }

    pub(super) fn look(&mut self, place: Place) -> Mapped {
        let name = self.stop.name;
        if matches!(name, "stat" | "lstat" | "newfstatat" | "fstatat" | "statx") {
            return self.status();
        }
        let Some((walk, Target { id, kind, .. })) = self.subject()? else {
            if name.starts_with("readlink") && self.walk(0)?.target.is_none() {
                let at = usize::from(place.path.unwrap_or(0));
                let (buffer, room) = (self.arguments[at + 1], self.arguments[at + 2] as u32);
                return Ok(Outcome::Rewrite(None, Then::MapLink { buffer, room: room as usize }));
            }
            return Ok(Outcome::Pass);
        };
        match (name, self.place(id)) {
            ("inotify_add_watch", Live | Ancestor | Merged) => drop(self.state.watched.insert(id)),
            ("statfs", Upper) if kind.is_some() => {
                let mut above = self.stop.tree.lineage(id).filter(|id| self.place(*id) != Upper);
                let live = self.path(above.next().unwrap_or(id));
                drop(above);
                return self.point_at(place, &walk, &live);
            }
            (_, Merged) if name.ends_with("xattr") => {
                return self.point_at(place, &walk, &self.in_upper(id));
            }
            _ => {}
        }
        self.point(place, &walk, id)
    }

    pub(super) fn access(&mut self, place: Place) -> Mapped {
        match self.subject()? {
            Some((walk, Target { id, .. })) if self.place(id) == Merged && self.is_own(id) => {
                self.point_at(place, &walk, &self.in_upper(id))
            }
            Some((walk, target)) => self.point(place, &walk, target.id),
            None => Ok(Outcome::Pass),
        }
    }

    /// Before ABI 3 Landlock lets `O_TRUNC` empty a file that is opened only to read.
    pub(super) fn check_truncation(&self, flags: u8) -> Mapped<()> {
        let flags = self.stop.int(flags);
        let writes = matches!(flags & libc::O_ACCMODE, libc::O_WRONLY | libc::O_RDWR);
        if self.state.host.landlock_abi < 3 && flags & libc::O_TRUNC != 0 && !writes {
            return Err(self.denied("truncating a file that is opened only to read"));
        }
        Ok(())
    }

    pub(super) fn open(&mut self, place: Place, flags: Option<u8>) -> Mapped {
        let Some((walk, Target { id, kind, .. })) = self.subject()? else {
            return Ok(Outcome::Pass);
        };
        let flags = flags.map_or(libc::O_CREAT | libc::O_WRONLY, |index| self.stop.int(index));
        let has = |wanted: i32| flags & wanted == wanted;
        let writes = flags & libc::O_ACCMODE != libc::O_RDONLY || has(libc::O_TRUNC);
        let wants_folder = has(libc::O_DIRECTORY) || walk.written.ends_with(b"/");
        match kind {
            _ if has(libc::O_PATH) => {}
            None if has(libc::O_CREAT) && !wants_folder => self.make_room(id)?,
            Some(FileKind::Directory) if has(libc::O_TMPFILE) => {
                self.copy_up_to_write(id)?;
                return self.point_at(place, &walk, &self.in_upper(id));
            }
            Some(FileKind::File) if wants_folder || has(libc::O_CREAT | libc::O_EXCL) => {}
            Some(FileKind::File) if writes => self.copy_up_to_write(id)?,
            // That is how lock files are opened, and a lock needs a file of the run's own.
            Some(FileKind::File) if has(libc::O_CREAT) && self.may_write(id).is_ok() => {
                self.copy_up_to_write(id)?;
            }
            Some(FileKind::File) if self.stop.lane == Lane::Noticed && self.place(id) == Upper => {
                if let Some(handed) = self.hand(id, flags) {
                    return Ok(handed);
                }
            }
            Some(FileKind::File | FileKind::Special) => {
                let redacted = &self.stop.view.mounts.redacted;
                let path = self.stop.tree[id].path();
                if let Some(index) = redacted.iter().position(|(file, _)| file == path) {
                    return self.point_at(place, &walk, &self.shadow.redacted(index));
                }
                self.lend(id)?;
            }
            _ => {}
        }
        self.point(place, &walk, id)
    }

    /// Opens a file of the run's own for it, which spares three stops. Unusual flags, and failures,
    /// are left to the kernel.
    fn hand(&self, id: NodeId, flags: i32) -> Option<Outcome> {
        let usual = OFlag::O_CLOEXEC | OFlag::O_NOCTTY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
        let flags = OFlag::from_bits(flags).filter(|flags| usual.contains(*flags))?;
        let file = self.shadow.layer.borrow().open_as_asked(
            self.stop.tree[id].path(),
            flags,
            Mode::empty(),
        );
        Some(Outcome::Hand(file.ok()?, flags))
    }

    /// An absolute path into the upper would break the caller's rules for resolving, so the call
    /// becomes an `openat`. That is the same only if the path could not have broken them itself.
    pub(super) fn open_how(&mut self, place: Place) -> Mapped {
        self.check_truncation(2)?;
        let then = match self.open(place, Some(2))? {
            Outcome::Rewrite(_, then) => then,
            // Its flags are in memory, where `O_TRUNC` could appear after we had looked.
            _ if self.state.host.landlock_abi < 3 => Then::Nothing,
            _ => return Ok(Outcome::Pass),
        };
        let (walk, how) = (self.walk(0)?, self.arguments[2]);
        let written = Path::new(OsStr::from_bytes(&walk.written));
        let written = written.strip_prefix(".").unwrap_or(written);
        let is_plain =
            |it: Target| written.is_relative() && self.stop.tree[it.id].path().ends_with(written);
        if self.stop.tracee.read_word(how + 16)? != 0 && !walk.target.is_some_and(is_plain) {
            self.stop
                .findings
                .taint(Taint::Hole("it resolves a path by rules of its own".to_owned()));
        }
        (self.arguments[2], self.arguments[3]) =
            (self.stop.arguments[2], self.stop.tracee.read_word(how + 8)?);
        Ok(Outcome::Rewrite(Some(Sysno::openat), then))
    }

    pub(super) fn make(&mut self, place: Place) -> Mapped {
        let (walk, target) = self.name(0, place)?;
        if target.kind.is_some() {
            return Err(Errno::EEXIST.into());
        }
        self.make_room(target.id)?;
        self.point(place, &walk, target.id)
    }

    /// Notes that the run is about to read a file, and foresees a denial by Landlock.
    pub(super) fn lend(&mut self, id: NodeId) -> Mapped<()> {
        if self.place(id) == Upper {
            return Ok(());
        }
        let tree = &self.stop.tree;
        let is_granted = |above: NodeId| {
            let node = &tree[above];
            node.live().is_some_and(|live| self.shadow.grants.covers(node.path(), live.inode))
        };
        if !tree.lineage(id).any(is_granted) {
            access(tree[id].path(), AccessFlags::R_OK)?;
            let what = format!("opening {}", tree[id].path().display());
            return Err(self.give_up(Taint::Denied(what), Errno::EACCES));
        }
        if tree[id].class.is_writable() {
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
        self.may_write(self.stop.tree[id].parent)?;
        self.about_to_change(id)?;
        Ok(self.shadow.layer.borrow_mut().make_room(self.stop.tree[id].path())?)
    }

    pub(super) fn copy_up_to_write(&mut self, id: NodeId) -> Mapped<()> {
        self.may_write(id)?;
        self.check_readers(id);
        self.copy_up(id)
    }

    pub(super) fn copy_up(&mut self, id: NodeId) -> Mapped<()> {
        self.about_to_change(id)?;
        self.shadow.layer.borrow_mut().copy_up(self.stop.tree[id].path())?;
        self.stop.tree[id].touched |= self.place(id) == Upper;
        Ok(())
    }

    /// Copies belong to the user, so the live file must say whether the user may write.
    pub(super) fn may_write(&self, id: NodeId) -> Mapped<()> {
        match self.place(id) {
            Upper => Ok(()),
            Merged if self.is_own(id) => Ok(()),
            _ => Ok(access(self.stop.tree[id].path(), AccessFlags::W_OK)?),
        }
    }

    /// Whether the user owns a file, or is root.
    pub(super) fn is_own(&self, id: NodeId) -> bool {
        let owned = |live: fs::Metadata| live.uid() == geteuid().as_raw();
        self.stop.is_root
            || self.place(id) == Upper
            || fs::symlink_metadata(self.stop.tree[id].path()).is_ok_and(owned)
    }

    pub(super) fn about_to_change(&self, id: NodeId) -> Mapped<()> {
        let node = &self.stop.tree[id];
        let shown = || node.path().display().to_string();
        let is_shared =
            node.path().starts_with(SHARED_MEMORY) && node.live_kind() != Some(FileKind::File);
        if node.class == Class::Volatile && !is_shared {
            return Err(self.give_up(Taint::WroteOutside(shown()), Errno::EACCES));
        }
        if self.state.watched.contains(&id) || self.state.watched.contains(&node.parent) {
            self.stop.findings.taint(Taint::Differs(format!("it watched {} change", shown())));
        }
        Ok(())
    }

    /// Whoever still has the live file open would miss what is written to its copy.
    fn check_readers(&mut self, id: NodeId) {
        let lent = self.stop.tree.lineage(id).any(|above| self.state.lent.contains(&above));
        if lent && self.holders(self.stop.tree[id].path()) > 0 {
            let path = self.stop.tree[id].path().display();
            let what = format!("it wrote {path} while it had it open to read");
            self.stop.findings.taint(Taint::Differs(what));
        }
        if self.stop.tree[id].live_kind() != Some(FileKind::Directory) {
            self.state.lent.remove(&id);
        }
    }

    /// How many descriptors and mappings of the run are on the live file that it sees at `path`.
    pub(super) fn holders(&self, path: &Path) -> usize {
        use crate::findings::Family;
        let mut held = Vec::new();
        for process in self.state.cell.members() {
            let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
            held.extend(descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()));
            let mappings = fs::read(process.join("maps")).unwrap_or_default();
            let mappings = String::from_utf8_lossy(&mappings);
            held.extend(mappings.lines().filter_map(|line| Some(line[line.find('/')?..].into())));
        }
        held.retain(|real| real.is_absolute() && self.shadow.unmapped(real).is_none());
        held.into_iter()
            .filter_map(|real| self.shadow.seen_as(real))
            .filter(|it| it == path)
            .count()
    }
}
