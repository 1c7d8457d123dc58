//! Calls that look at, list, read, execute or lock a file.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access, getegid, geteuid};
use toolahead_model::{FileKind, Stamp, Taint, ViewKind};
use toolahead_profiles::Class;
use toolahead_record::{Aspect, NodeId, Read, Write};

use super::interpreter::interpreter_of;
use super::owner::held_by;
use super::stop::{Decision, Pending, Stop, Target};
use crate::trace::{Answer, DESCRIPTOR, Follow, Look, OpenFlags, Operation, PathArgument};

/// As deep as the kernel follows scripts whose interpreters are scripts, and then the ELF loader.
const MOST_INTERPRETERS: usize = 6;
const OPENDIR: i32 = libc::O_DIRECTORY | libc::O_NONBLOCK;

impl Stop<'_> {
    pub(super) fn look(&mut self, at: PathArgument, look: Look) -> nix::Result<Decision> {
        let Some(target) = self.resolve_unchecked(at)? else { return Ok(Decision::Allow) };
        if look == Look::ReadLink && self.is_no_link(target) {
            self.repeat_for_path(target.id, Answer::Fails(Errno::EINVAL));
            return Ok(Decision::Return(Err(Errno::EINVAL)));
        }
        self.look_again(target);
        if look == Look::Xattrs {
            if at == DESCRIPTOR && self.is_left_behind(target.id)? {
                let path = self.record[target.id].path().display();
                self.taint(Taint::Differs(format!("the attributes of {path}, which it changed")));
            }
            self.record.read(target.id, Read::Xattrs);
            self.check_acl(target);
        }
        let decision = self.reading(target);
        if let (Look::ReadLink, Decision::Allow) = (look, &decision) {
            self.repeat_link(target, self.int(at.next() as u8 + 1));
        }
        Ok(decision)
    }

    /// A toolchain that lies behind a link has each `realpath` read it.
    fn repeat_link(&self, target: Target, room: i32) {
        let link = self.record[target.id].live_target().map(|it| it.as_os_str().as_bytes());
        if let (Some(link), Ok(room @ 1..)) = (link, usize::try_from(room))
            && target.complete
            && self.is_as_recorded(target)
        {
            self.repeat_for_path(target.id, Answer::Reads(&link[..room.min(link.len())]));
        }
    }

    /// An ordinary user's namespace does not map the other users that an ACL names.
    fn check_acl(&self, target: Target) {
        let Some(origin) = self.record[target.id].origin() else { return };
        let (path, call) = (self.record[origin].path(), &self.scene.stage.job.call);
        let is_acl = |name: OsString| name.as_bytes().starts_with(b"system.posix_acl_");
        if self.scene.has_namespaces
            && !self.scene.is_root
            && !call.surroundings.maps_one_user
            && xattr::list(path).is_ok_and(|mut names| names.any(is_acl))
        {
            self.taint(Taint::Namespaces(format!("the ACL of {}", path.display())));
        }
    }

    /// `realpath` asks this of every folder on its way, which is half of all that a linker does.
    /// We can answer from the record, which then needs no second look.
    fn is_no_link(&self, target: Target) -> bool {
        let node = &self.record[target.id];
        matches!(target.found(), Some(FileKind::Directory | FileKind::File))
            && match target.touched {
                true => !matches!(node.class(), Class::Secret | Class::Volatile),
                false => self.is_as_recorded(target),
            }
            && self.walks.first().is_some_and(|it| it.written == node.path().as_os_str().as_bytes())
    }

    pub(super) fn access(&mut self, at: PathArgument, mode: i32) -> nix::Result<Decision> {
        let Some(target) = self.resolve(at)? else {
            let live = self.machines_file_in_proc().filter(|_| mode & libc::W_OK != 0);
            let asked =
                live.map(|it| access(&it, AccessFlags::from_bits_truncate(mode)).map(|()| 0));
            return Ok(asked.map_or(Decision::Allow, Decision::Return));
        };
        self.record.read(target.id, Read::Xattrs);
        if self.is_granted_live(target, at, mode) {
            self.repeat_for_path(target.id, Answer::Status(&[]));
            return Ok(Decision::Return(Ok(0)));
        }
        if mode & libc::W_OK == 0 || target.found().is_none() {
            return Ok(self.reading(target));
        }
        Ok(self.hidden(target).unwrap_or(Decision::Await(Pending::Access(target.id, mode))))
    }

    /// Whether a real run would be told that it may read or execute the input. Compilers ask that of
    /// each of their parts, over and over.
    fn is_granted_live(&self, target: Target, at: PathArgument, mode: i32) -> bool {
        let node = &self.record[target.id];
        at.follow == Follow::Yes
            && mode & !(libc::R_OK | libc::X_OK) == 0
            && matches!(target.found(), Some(FileKind::File | FileKind::Directory))
            && !target.guarded
            && self.is_as_recorded(target)
            && matches!(node.class(), Class::ReadOnly | Class::Exact)
            && !node.is_apart()
            && node.helper_path().is_none()
            && !node.is_foreseen()
            && self.walks.first().is_some_and(|it| {
                it.written.starts_with(b"/")
                    && (!it.written.ends_with(b"/") || target.kind == Some(FileKind::Directory))
            })
            && access(node.path(), AccessFlags::from_bits_truncate(mode)).is_ok()
    }

    /// The view refused a right to write. Asking is harmless, so the run gets the live answer.
    pub(super) fn accessed(&mut self, id: NodeId, mode: i32, errno: Errno) -> Result<i64, Errno> {
        let is_the_machines =
            self.record[id].class() == Class::Volatile && self.record[id].live().is_some();
        if is_the_machines || !self.record.lineage(id).any(|above| self.record[above].is_touched())
        {
            return access(self.record[id].path(), AccessFlags::from_bits_truncate(mode))
                .map(|()| 0);
        }
        if self.scene.is_root && self.record[id].class() != Class::Volatile {
            self.refused_on(id, errno);
        }
        Err(errno)
    }

    pub(super) fn open(&mut self, at: PathArgument, flags: OpenFlags) -> nix::Result<Decision> {
        let flags = self.read_open_flags(flags)?;
        self.open_flags = flags;
        let exclusive = libc::O_CREAT | libc::O_EXCL;
        let follows = flags & libc::O_NOFOLLOW == 0 && flags & exclusive != exclusive;
        let at = PathArgument { follow: if follows { Follow::Yes } else { Follow::No }, ..at };
        let writes = flags & libc::O_ACCMODE != libc::O_RDONLY || flags & libc::O_TRUNC != 0;
        let target = match (self.resolve(at)?, flags & libc::O_PATH != 0) {
            (None, true) => return Ok(Decision::Allow),
            (None, false) => return self.open_in_proc(writes),
            (Some(target), true) => return Ok(self.reading(target)),
            (Some(target), false) => target,
        };
        let id = target.id;
        self.check_reading_redirect(id);
        Ok(match target.found() {
            None if target.complete && flags & libc::O_CREAT != 0 => {
                self.writing(Write::Create(id), [target])
            }
            Some(FileKind::Directory) if flags & libc::O_TMPFILE == libc::O_TMPFILE => {
                self.writing(Write::CreateIn(id), [target])
            }
            Some(FileKind::File) if flags & exclusive != exclusive => {
                if writes {
                    self.check_earlier_readers(target);
                } else if self.record[id].is_apart()
                    && let Some(refusal) = self.hidden(target)
                {
                    return Ok(refusal);
                }
                let is_first = !self.record[id].is_opened();
                self.opened(target);
                if writes {
                    self.writing(Write::Change(id, Aspect::Content), [target])
                } else {
                    if target.touched {
                        self.check_holes(id);
                    } else if is_first || self.may_repeat_open() {
                        self.answer_open_ahead(target);
                    }
                    self.reading(target)
                }
            }
            // As `opendir` does, which goes on to take its status.
            Some(FileKind::Directory) if !writes && flags & OPENDIR == OPENDIR => {
                if self.may_repeat_open() && !self.record[id].is_apart() {
                    self.answer_open_ahead(target);
                }
                self.reading(target)
            }
            Some(FileKind::Fifo | FileKind::Socket | FileKind::Device) => self.open_special(target),
            _ => self.reading(target),
        })
    }

    pub(super) fn read_open_flags(&self, flags: OpenFlags) -> nix::Result<i32> {
        Ok(match flags {
            OpenFlags::Argument(index) => self.int(index),
            OpenFlags::Creat => libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC,
            OpenFlags::How => {
                // These depend on where the root and the mounts are.
                let rules = self.call.tracee.read_word(self.word(2) + 16)?;
                if rules & (libc::RESOLVE_IN_ROOT | libc::RESOLVE_NO_XDEV) != 0 {
                    self.taint(Taint::Hole("it resolves a path by rules of its own".to_owned()));
                }
                self.call.tracee.read_word(self.word(2))? as i32
            }
        })
    }

    /// In the kernel's overlay, a mapping through a descriptor from before the first write goes on
    /// showing the live file.
    fn check_earlier_readers(&self, target: Target) {
        let node = &self.record[target.id];
        if self.scene.stage.job.host.view != ViewKind::Overlay
            || target.touched
            || node.class() != Class::Exact
            || !node.is_opened()
        {
            return;
        }
        let processes = fs::read_dir(self.scene.sight.locate(Path::new("/proc")));
        let processes = processes.into_iter().flatten().flatten().map(|entry| entry.path());
        if processes.flat_map(|process| held_by(&process)).any(|path| path == node.path()) {
            let path = node.path().display();
            self.taint(Taint::Differs(format!("it wrote {path} while it had it open to read")));
        }
    }

    fn opened(&mut self, target: Target) {
        self.record.read(target.id, Read::Content);
        let path = self.record[target.id].path();
        let is_meant_for_it = || {
            let program =
                self.scene.behind(self.call.tracee, "exe").ok().flatten().unwrap_or_default();
            self.record
                .profile
                .redacted_for
                .iter()
                .any(|name| program.file_stem().is_some_and(|it| it == name.as_str()))
        };
        if self.scene.stage.secrets.redacted.iter().any(|(file, _)| file == path)
            && !is_meant_for_it()
        {
            self.taint(Taint::ReadSecret(path.display().to_string()));
        }
    }

    /// At the other end of a live FIFO or device there may be anyone.
    fn open_special(&mut self, target: Target) -> Decision {
        self.record.asked.terminal |= self.record[target.id].path().as_os_str() == "/dev/tty";
        let node = &self.record[target.id];
        if node.class() == Class::Volatile {
            return self.reading(target);
        }
        if node.origin().is_some() {
            let what = format!("opening {}, which is no regular file", node.path().display());
            return self.deny(Taint::Denied(what), Errno::EACCES);
        }
        match self.reading(target) {
            Decision::Allow if self.open_flags & libc::O_NONBLOCK == 0 => Decision::AllowToBlock,
            decision => decision,
        }
    }

    pub(super) fn execute(&mut self, at: PathArgument) -> nix::Result<Decision> {
        self.record.start_command(|path| self.scene.sight.locate(path)).map_err(|_| Errno::EIO)?;
        let Some(mut target) = self.resolve(at)? else { return Ok(Decision::Allow) };
        // The kernel opens interpreters and the loader with no system call that names them.
        for _ in 0..MOST_INTERPRETERS {
            if target.found() != Some(FileKind::File)
                || self.record[target.id].class() == Class::Secret
            {
                break;
            }
            self.opened(target);
            self.record.read(target.id, Read::Program);
            let path = self.record[target.id].path();
            let located =
                if target.touched { self.scene.sight.locate(path) } else { path.to_owned() };
            if toolahead_fs::stamp(&located).ok().flatten().is_some_and(changes_identity) {
                self.taint(Taint::Denied(format!("{} its set-id rights", path.display())));
            }
            let Some(interpreter) = interpreter_of(&located) else { break };
            let Some(next) = self.resolve_from(None, interpreter.into_vec(), true)? else { break };
            self.record.look_again(next.id);
            target = Target { guarded: next.guarded || target.guarded, ..next };
        }
        Ok(self.reading(target))
    }

    /// Of the record lock that an `fcntl` names.
    pub fn lock_kind(&self) -> nix::Result<i32> {
        let mut kind = [0; 2];
        self.call.tracee.read(self.word(2), &mut kind).map(|()| i16::from_ne_bytes(kind).into())
    }

    /// `shares` says that the call takes a shared lock, or gives one up.
    pub(super) fn lock(&mut self, exclusive: bool, shares: bool) -> nix::Result<Decision> {
        let Some(Target { id, .. }) = self.resolve(DESCRIPTOR)? else { return Ok(Decision::Allow) };
        let node = &self.record[id];
        if node.class() == Class::Secret {
            self.taint(Taint::Differs("a lock on a descriptor that it inherits".to_owned()));
        }
        // A lock on a live file would hold up the user's own commands, and wait for theirs.
        let is_live = node.class() != Class::Volatile && !self.scene.sight.covers(node.path());
        if is_live && !shares {
            let what = format!("a lock on {}", node.path().display());
            return Ok(self.deny(Taint::Namespaces(what), Errno::ENOLCK));
        }
        self.record.read(id, if exclusive { Read::ExclusiveLock } else { Read::SharedLock });
        // After an exclusive lock, no other has anything to add to the record.
        if self.scene.has_namespaces
            && !is_live
            && (self.call.operation, self.int(1)) == (Operation::Fcntl, libc::F_SETLK)
            && self.record[self.record[id].origin().unwrap_or(id)].is_locked_exclusively()
        {
            // A lock counts under the name by which it was taken.
            if let Some(shown) = self.shown_to_stub(id).filter(|it| it.stx_nlink == 1) {
                self.repeat_for_file(self.call.system_call(), &shown, Answer::Passes, Some(id));
            }
        }
        // Nothing in the run can contend for it, and the claim looks for those outside that do.
        Ok(if is_live { Decision::Return(Ok(0)) } else { Decision::Allow })
    }
}

fn changes_identity(program: Stamp) -> bool {
    (program.mode & libc::S_ISUID != 0 && program.owner != geteuid().as_raw())
        || (program.mode & libc::S_ISGID != 0
            && program.group != getegid().as_raw()
            && !geteuid().is_root())
}
