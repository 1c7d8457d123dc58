//! Calls that look at, list, read, execute or lock a file.

use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access, getegid, geteuid};
use toolahead_model::{FileKind, Taint};
use toolahead_profiles::Class;

use super::interpreter::interpreter_of;
use super::resolve::Target;
use super::table::{DESCRIPTOR, Follow, Place};
use super::{Decision, Pending, Stop};
use crate::tree::NodeId;

/// As deep as the kernel follows scripts whose interpreters are scripts, and then the ELF loader.
const MOST_INTERPRETERS: usize = 6;
/// The programs that read `.npmrc` for its settings. Any other would show that lines are missing.
const PACKAGE_MANAGERS: [&str; 6] = ["node", "nodejs", "bun", "deno", "pnpm", "yarn"];

/// The programs whose result depends on the mtime of a folder that they stat.
const GO_BY_TIMES: [&str; 5] = ["make", "gmake", "ninja", "stat", "ls"];

impl Stop<'_> {
    pub(super) fn look(&mut self, place: Place) -> nix::Result<Decision> {
        let Some(target) = self.resolve(place)? else { return Ok(Decision::Allow) };
        if self.reads_no_link {
            return Ok(Decision::Refuse(Errno::EINVAL));
        }
        let node = &self.tree[target.id];
        let workspace = &self.tree.profile.places.workspace;
        if target.found() == Some(FileKind::Directory)
            && !node.dated
            && self.name.contains("stat")
            && node.path().parent().is_some_and(|parent| parent.starts_with(workspace))
        {
            self.tree[target.id].dated = self.is_one_of(&GO_BY_TIMES);
        }
        let node = &self.tree[target.id];
        if node.live_links > 1
            && target.found() == Some(FileKind::File)
            && self.is_one_of(&["stat", "ls", "find"])
            && self.tree.other_links(target.id).any(|other| other.touched)
        {
            self.findings
                .taint(Taint::Differs(format!("the link count of {}", node.path().display())));
        }
        Ok(self.reading(target))
    }

    fn is_one_of(&self, programs: &[&str]) -> bool {
        let program = self.view.behind(self.tracee, "exe").ok().flatten().unwrap_or_default();
        programs.iter().any(|name| program.file_stem().is_some_and(|stem| stem == *name))
    }

    pub(super) fn access(&mut self, place: Place, mode: i32) -> nix::Result<Decision> {
        let Some(target) = self.resolve(place)? else { return Ok(Decision::Allow) };
        if mode & libc::W_OK == 0 || target.found().is_none() {
            return Ok(self.reading(target));
        }
        Ok(self.hidden(target).unwrap_or(Decision::Await(Pending::Access(target.id, mode))))
    }

    /// The view refused a right to write. Asking is harmless, so the run gets the live answer.
    pub(super) fn accessed(&mut self, id: NodeId, mode: i32, errno: Errno) -> nix::Result<()> {
        if self.tree.lineage(id).any(|above| self.tree[above].touched) {
            if self.is_root && self.tree[id].class != Class::Volatile {
                self.refused_on(id, errno);
            }
            return Ok(());
        }
        let live = access(self.tree[id].path(), AccessFlags::from_bits_truncate(mode));
        self.tracee.set_result(live.map(|()| 0))
    }

    pub(super) fn open(&mut self, place: Place, flags: i32) -> nix::Result<Decision> {
        let exclusive = libc::O_CREAT | libc::O_EXCL;
        let follows = flags & libc::O_NOFOLLOW == 0 && flags & exclusive != exclusive;
        let place = Place { follow: if follows { Follow::Yes } else { Follow::No }, ..place };
        let writes = flags & libc::O_PATH == 0
            && (flags & libc::O_ACCMODE != libc::O_RDONLY || flags & libc::O_TRUNC != 0);
        let Some(target) = self.resolve(place)? else { return Ok(Decision::Allow) };
        if flags & libc::O_PATH != 0 {
            return Ok(self.reading(target));
        }
        Ok(match target.found() {
            None if target.complete && flags & libc::O_CREAT != 0 => self.creating(target, false),
            Some(FileKind::Directory) if flags & libc::O_TMPFILE == libc::O_TMPFILE => {
                self.writing_in(target)
            }
            Some(FileKind::File) if flags & exclusive != exclusive => {
                self.opened(target);
                if writes { self.changing(target) } else { self.reading(target) }
            }
            Some(FileKind::Special) => {
                // bash opens it in this way at each start, and closes it again.
                let is_probe = flags & (libc::O_ACCMODE | libc::O_NONBLOCK)
                    == libc::O_RDWR | libc::O_NONBLOCK
                    && self.is_one_of(&["bash"]);
                self.tree.wanted_terminal |=
                    self.tree[target.id].path().as_os_str() == "/dev/tty" && !is_probe;
                self.may_block =
                    flags & libc::O_NONBLOCK == 0 && self.tree[target.id].class != Class::Volatile;
                self.opening_special(target)
            }
            _ => self.reading(target),
        })
    }

    pub(super) fn open_how(&mut self, place: Place) -> nix::Result<Decision> {
        let (mut flags, mut resolve) = ([0; 8], [0; 8]);
        self.tracee.read(self.arguments[2], &mut flags)?;
        self.tracee.read(self.arguments[2] + 16, &mut resolve)?;
        // These depend on where the root and the mounts are.
        if u64::from_ne_bytes(resolve) & (libc::RESOLVE_IN_ROOT | libc::RESOLVE_NO_XDEV) != 0 {
            self.findings.taint(Taint::Hole("it resolves a path by rules of its own".to_owned()));
        }
        // From here on it reads as an `openat`.
        (self.name, self.arguments[2]) = ("openat", u64::from_ne_bytes(flags));
        self.open(place, self.int(2))
    }

    fn opened(&mut self, target: Target) {
        self.tree.note_opened(target.id);
        let node = &self.tree[target.id];
        if node.class == Class::Redacted
            && self.view.mounts.redacted.iter().any(|(path, _)| path == node.path())
            && !self.is_one_of(&PACKAGE_MANAGERS)
        {
            self.findings.taint(Taint::ReadSecret(node.path().display().to_string()));
        }
    }

    /// At the other end of a live FIFO or device there may be anyone.
    fn opening_special(&self, target: Target) -> Decision {
        let node = &self.tree[target.id];
        if node.class == Class::Volatile || node.replaced || node.live().is_none() {
            return self.reading(target);
        }
        self.deny(
            Taint::Denied(format!("opening {}, which is no regular file", node.path().display())),
            Errno::EACCES,
        )
    }

    pub(super) fn execute(&mut self, place: Place) -> nix::Result<Decision> {
        let Some(mut target) = self.resolve(place)? else { return Ok(Decision::Allow) };
        // The kernel opens interpreters and the loader with no system call that names them.
        for _ in 0..MOST_INTERPRETERS {
            if target.found() != Some(FileKind::File) || self.tree[target.id].class == Class::Secret
            {
                break;
            }
            self.opened(target);
            let path = self.tree[target.id].path();
            let located = if target.touched { self.view.locate(path) } else { path.to_owned() };
            if fs::metadata(&located).is_ok_and(|program| changes_identity(&program)) {
                self.findings.taint(Taint::Denied(format!("{} its set-id rights", path.display())));
            }
            let Some(interpreter) = interpreter_of(&located) else { break };
            let Some(next) = self.resolve_from(None, interpreter.into_vec(), true)? else { break };
            target = Target { guarded: next.guarded || target.guarded, ..next };
        }
        Ok(self.reading(target))
    }

    pub(super) fn list(&mut self, place: Place) -> nix::Result<Decision> {
        let Some(target) = self.resolve(place)? else { return Ok(Decision::Allow) };
        let path = self.tree[target.id].path();
        if target.id == self.view.proc
            || target.id == self.view.dev
            || path.as_os_str() == "/dev/shm"
        {
            self.findings.taint(Taint::Differs(format!("the listing of {}", path.display())));
        }
        let position = format!("/proc/{}/fdinfo/{}", self.tracee.0, self.int(0));
        let continuing =
            || !fs::read_to_string(position).is_ok_and(|info| info.starts_with("pos:\t0\n"));
        if let Some(why) = self.tree.note_listed(target.id, continuing) {
            self.findings.void(why);
        }
        if self.tree[target.id].path().starts_with(&self.tree.profile.places.workspace)
            && !self.tree[target.id].is_reported()
            && self.is_one_of(&["git"])
        {
            self.tree[target.id].mark_reported();
        }
        Ok(Decision::Allow)
    }

    pub(super) fn lock(&mut self, exclusive: bool) -> nix::Result<Decision> {
        if let Some(target) = self.resolve(DESCRIPTOR)? {
            if self.tree[target.id].class == Class::Secret {
                self.findings
                    .taint(Taint::Differs("a lock on a descriptor that it inherits".to_owned()));
            }
            let node = &self.tree[target.id];
            // A lock on a live file would hold up the user's own commands, and wait for theirs.
            if self.view.shadow.is_none()
                && node.class != Class::Volatile
                && !self.view.mounts.is_below_root(node.path())
            {
                return Ok(self.deny(
                    Taint::Denied(format!("a lock on {}", node.path().display())),
                    Errno::ENOLCK,
                ));
            }
            *self.tree[target.id].lock.get_or_insert(exclusive) |= exclusive;
        }
        Ok(Decision::Allow)
    }
}

fn changes_identity(program: &fs::Metadata) -> bool {
    (program.mode() & libc::S_ISUID != 0 && program.uid() != geteuid().as_raw())
        || (program.mode() & libc::S_ISGID != 0
            && program.gid() != getegid().as_raw()
            && !geteuid().is_root())
}
