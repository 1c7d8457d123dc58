//! The calls that name a file, as the accesses that Seatbelt would be asked about.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use toolahead_model::{FileKind, Stamp, Taint};
use toolahead_profiles::ProcFile;
use toolahead_profiles::fence::{Access, Verdict};
use toolahead_record::Read;

use super::caller::{Caller, is_outsider};
use super::listener::Reply;
use super::monitor::Monitor;
use crate::observe::interpreter_of;
use crate::trace::{DESCRIPTOR, Follow, Modification, OpenFlags, Operation, PathArgument};

const MOST_LINKS: usize = 40;
/// As deep as the kernel follows scripts whose interpreters are scripts, and then the ELF loader.
const MOST_INTERPRETERS: usize = 6;

/// Where the walk along a path ended.
struct Target {
    path: PathBuf,
    stamp: Option<Stamp>,
    /// False if the walk stopped short, at something that is missing or no folder.
    is_complete: bool,
}

impl Target {
    fn kind(&self) -> Option<FileKind> {
        self.stamp.filter(|_| self.is_complete).map(|stamp| stamp.kind)
    }

    fn is_vacant(&self) -> bool {
        self.is_complete && self.stamp.is_none()
    }
}

/// Who refuses what the rules deny.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Guard {
    Landlock,
    /// Landlock does not guard the call.
    Ourselves,
}

impl Monitor<'_> {
    /// `None` for a call of another kind.
    pub(super) fn on_files(
        &self,
        caller: &Caller,
        operation: Operation,
    ) -> nix::Result<Option<Reply>> {
        let resolve = |at| self.resolve(caller, at, true);
        let with = |target: Option<Target>, decide: &dyn Fn(&Target) -> Reply| {
            target.map_or(Reply::Continue, |target| decide(&target))
        };
        Ok(Some(match operation {
            Operation::Status(at, _)
            | Operation::FileSystem(at)
            | Operation::Look(at, _)
            | Operation::Access { at, .. } => {
                // What it has open, it may look at.
                with(self.resolve(caller, at, false)?, &|it| {
                    self.judge(it, Access::Look, Guard::Ourselves)
                })
            }
            Operation::List { .. } => {
                with(resolve(DESCRIPTOR)?, &|it| self.judge(it, Access::Read, Guard::Ourselves))
            }
            Operation::Open(at, flags) => self.open(caller, at, flags)?,
            Operation::Execute(at) => self.execute(caller, resolve(at)?)?,
            Operation::MakeFolder(at) | Operation::Make(at) => {
                with(resolve(at)?, &|it| self.change_name(it, it.is_vacant()))
            }
            Operation::Remove(at, _) => {
                with(resolve(at)?, &|it| self.change_name(it, it.kind().is_some()))
            }
            Operation::Rename { from, to, .. } | Operation::Link { from, to } => {
                let (from, to) = (resolve(from)?, resolve(to)?);
                let is_possible = from.as_ref().is_none_or(|it| it.kind().is_some())
                    && to.as_ref().is_none_or(|it| it.is_complete);
                with(from, &|it| self.change_name(it, is_possible));
                with(to, &|it| self.change_name(it, is_possible))
            }
            Operation::Modify(at, modification) => {
                let ids = || (0..2).map(|index| caller.int((at.next() + index) as u8));
                let is_given_away = modification == Modification::Owner && ids().any(|id| id > 0);
                with(resolve(at)?, &|it| match it.stamp.filter(|_| it.is_complete) {
                    None => self.judge(it, Access::Look, Guard::Ourselves),
                    Some(stamp) if self.is_root && (is_given_away || stamp.owner != 0) => self
                        .deny(Taint::Denied(format!("root's rights over {}", it.path.display()))),
                    Some(_) => self.judge(it, Access::Write, Guard::Ourselves),
                })
            }
            _ => return Ok(None),
        }))
    }

    /// A lock on a live file would hold up the user's own commands, and wait for theirs.
    pub(super) fn lock(&self, caller: &Caller, is_exclusive: bool) -> nix::Result<Reply> {
        let Some(Target { path, .. }) = self.resolve(caller, DESCRIPTOR, true)? else {
            return Ok(Reply::Continue);
        };
        if !path.ancestors().any(|it| self.rules.verdict(it, Access::Write) == Verdict::Allowed) {
            if self.listener.can_do_without(&path) {
                return Ok(Reply::Fail(nix::Error::ENOLCK));
            }
            return Ok(self.deny(Taint::Denied(format!("a lock on {}", path.display()))));
        }
        self.listener
            .used(&path, if is_exclusive { Read::ExclusiveLock } else { Read::SharedLock });
        Ok(Reply::Continue)
    }

    fn open(&self, caller: &Caller, at: PathArgument, flags: OpenFlags) -> nix::Result<Reply> {
        let flags = match flags {
            OpenFlags::Argument(index) => caller.int(index),
            OpenFlags::Creat => libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC,
            OpenFlags::How
                if caller.read_word(caller.word(2) + 16)? & libc::RESOLVE_IN_ROOT != 0 =>
            {
                return Ok(
                    self.deny(Taint::Hole("it resolves a path by rules of its own".to_owned()))
                );
            }
            OpenFlags::How => caller.read_word(caller.word(2))? as i32,
        };
        let has = |wanted: i32| flags & wanted == wanted;
        let is_exclusive = has(libc::O_CREAT | libc::O_EXCL);
        let follow = if has(libc::O_NOFOLLOW) || is_exclusive { Follow::No } else { Follow::Yes };
        let Some(target) = self.resolve(caller, PathArgument { follow, ..at }, true)? else {
            return Ok(Reply::Continue);
        };
        let writes = flags & libc::O_ACCMODE != libc::O_RDONLY || has(libc::O_TRUNC);
        Ok(match target.kind() {
            _ if has(libc::O_PATH) => self.judge(&target, Access::Look, Guard::Ourselves),
            None => self.change_name(&target, target.is_vacant() && has(libc::O_CREAT)),
            Some(FileKind::Directory) if has(libc::O_TMPFILE) => {
                self.write_in(&target, &target.path)
            }
            Some(kind) if is_exclusive || matches!(kind, FileKind::Directory | FileKind::Link) => {
                self.judge(&target, Access::Look, Guard::Ourselves)
            }
            Some(FileKind::File) if writes => self.write_in(&target, &target.path),
            Some(FileKind::File) => self.judge(&target, Access::Read, Guard::Landlock),
            // At the other end of a FIFO there may be anyone.
            Some(_) => self.judge(
                &target,
                if writes { Access::Write } else { Access::Read },
                Guard::Ourselves,
            ),
        })
    }

    /// The kernel opens interpreters and the loader with no system call that names them.
    fn execute(&self, caller: &Caller, mut next: Option<Target>) -> nix::Result<Reply> {
        for _ in 0..MOST_INTERPRETERS {
            let Some(target) = next else { break };
            let Some(stamp) = target.stamp.filter(|_| target.kind() == Some(FileKind::File)) else {
                return Ok(self.judge(&target, Access::Look, Guard::Ourselves));
            };
            if stamp.mode & (libc::S_ISUID | libc::S_ISGID) != 0
                && !(self.is_root && stamp.owner == 0)
            {
                return Ok(self
                    .deny(Taint::Denied(format!("{} its set-id rights", target.path.display()))));
            }
            self.judge(&target, Access::Read, Guard::Landlock);
            self.listener.used(&target.path, Read::Program);
            let Some(interpreter) = interpreter_of(&target.path) else { break };
            next = self.walk(caller, &caller.link("cwd")?.join(interpreter), true)?;
        }
        Ok(Reply::Continue)
    }

    /// A call that is not `possible` only finds out why.
    fn change_name(&self, target: &Target, is_possible: bool) -> Reply {
        match target.path.parent().filter(|_| is_possible) {
            Some(folder) => self.write_in(target, folder),
            None => self.judge(target, Access::Look, Guard::Landlock),
        }
    }

    /// Where the user may not write to `holder` either, Landlock's refusal is what a real run gets.
    fn write_in(&self, target: &Target, holder: &Path) -> Reply {
        let is_denied = self.rules.verdict(&target.path, Access::Write) == Verdict::Denied;
        if is_denied
            && matches!(access(holder, AccessFlags::W_OK), Err(Errno::EACCES | Errno::EROFS))
        {
            return self.judge(target, Access::Look, Guard::Landlock);
        }
        self.judge(target, Access::Write, Guard::Landlock)
    }

    fn judge(&self, target: &Target, access: Access, guard: Guard) -> Reply {
        if let Ok(rest) = target.path.strip_prefix("/proc") {
            return self.in_proc(rest, access, target.stamp.is_some());
        }
        match self.report(&target.path, access) {
            Verdict::Denied if guard == Guard::Ourselves => Reply::Fail(Errno::EACCES),
            _ => Reply::Continue,
        }
    }

    fn report(&self, path: &Path, access: Access) -> Verdict {
        let verdict = self.rules.verdict(path, access);
        if verdict != Verdict::Allowed {
            self.listener.crossed(path, access);
        }
        verdict
    }

    /// By the rules of `proc.toml`.
    fn in_proc(&self, rest: &Path, access: Access, exists: bool) -> Reply {
        let text = rest.to_string_lossy();
        let names: Vec<&str> = text.split('/').collect();
        let name = match (names[0].parse::<i32>(), &names[1..]) {
            (Ok(pid), ["task", _, rest @ ..] | rest) if !is_outsider(pid) => {
                [&["self"], rest].concat().join("/")
            }
            _ => text.to_string(),
        };
        let is_as_outside = match (access, ProcFile::of(&name)) {
            (Access::Write, _) => ProcFile::may_be_refused(&name),
            (_, Some(ProcFile::AsItIs | ProcFile::Mirrored)) => true,
            (Access::Look, _) => !name.starts_with(|it: char| it.is_ascii_digit()),
            (Access::Read, _) => !exists,
        };
        if is_as_outside {
            Reply::Continue
        } else {
            self.deny(Taint::Differs(format!("/proc/{name}")))
        }
    }

    /// `None` is a file with no path. A descriptor alone counts only `with_descriptor`.
    fn resolve(
        &self,
        caller: &Caller,
        at: PathArgument,
        with_descriptor: bool,
    ) -> nix::Result<Option<Target>> {
        let descriptor =
            at.descriptor.map(|index| caller.int(index)).filter(|it| *it != libc::AT_FDCWD);
        let written = match at.path.map(|index| caller.word(index)) {
            Some(0) if descriptor.is_some() => Vec::new(),
            Some(address) => caller.read_path(address)?,
            None => Vec::new(),
        };
        if written.is_empty() && !(with_descriptor && at.descriptor.is_some()) {
            return Ok(None);
        }
        let follow = match at.follow {
            _ if written.is_empty() => false,
            _ if written.ends_with(b"/") || written.ends_with(b"/.") => true,
            Follow::Yes => true,
            Follow::No => false,
            Follow::Unless(flags) => caller.int(flags) & libc::AT_SYMLINK_NOFOLLOW == 0,
            Follow::If(flags) => caller.int(flags) & libc::AT_SYMLINK_FOLLOW != 0,
        };
        let written = PathBuf::from(OsString::from_vec(written));
        if written.is_absolute() {
            return self.walk(caller, &written, follow);
        }
        let start =
            caller.link(&descriptor.map_or("cwd".to_owned(), |number| format!("fd/{number}")))?;
        if !start.is_absolute() || start.as_os_str().as_bytes().ends_with(b" (deleted)") {
            if written.starts_with("..") {
                self.listener
                    .denied(Taint::Hole("it used a folder that has no path any more".to_owned()));
            }
            return Ok(None);
        }
        self.walk(caller, &start.join(written), follow)
    }

    /// Walks as the kernel is about to, and reports each link on the way.
    fn walk(&self, caller: &Caller, path: &Path, follow: bool) -> nix::Result<Option<Target>> {
        let flags = OFlags::PATH
            | OFlags::CLOEXEC
            | if follow { OFlags::empty() } else { OFlags::NOFOLLOW };
        if !path.components().any(|it| it == Component::ParentDir)
            && let Ok(file) = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
        {
            let stamp = toolahead_fs::stamp_of(file).ok();
            return Ok(Some(Target {
                path: path.components().collect(),
                stamp,
                is_complete: true,
            }));
        }
        let mut pending: Vec<OsString> = path.iter().rev().map(OsStr::to_owned).collect();
        let (mut here, mut links) = (PathBuf::new(), 0);
        while let Some(name) = pending.pop() {
            match name.as_bytes() {
                b"." => continue,
                b".." => {
                    // It needs the folder that it leaves to be there.
                    self.judge(
                        &Target { path: here.clone(), stamp: None, is_complete: true },
                        Access::Look,
                        Guard::Landlock,
                    );
                    here.pop();
                    continue;
                }
                b"self" | b"thread-self" if here == Path::new("/proc") => {
                    here.push(caller.thread.to_string())
                }
                _ => here.push(name),
            }
            let stamp = toolahead_fs::stamp(&here).ok().flatten();
            match stamp.map(|it| it.kind) {
                Some(FileKind::Directory) => {}
                Some(FileKind::Link) if (follow || !pending.is_empty()) && links < MOST_LINKS => {
                    links += 1;
                    self.judge(
                        &Target { path: here.clone(), stamp, is_complete: true },
                        Access::Look,
                        Guard::Landlock,
                    );
                    let target = fs::read_link(&here).unwrap_or_default();
                    if here.starts_with("/proc") && is_nameless(&target) {
                        if here.ends_with("fd/1") || here.ends_with("fd/2") {
                            self.stage.findings.record().asked.outlets = Some(Default::default());
                        }
                        return Ok(None);
                    }
                    here.pop();
                    pending.extend(target.iter().rev().map(OsStr::to_owned));
                }
                _ => {
                    return Ok(Some(Target { path: here, stamp, is_complete: pending.is_empty() }));
                }
            }
        }
        let stamp = toolahead_fs::stamp(&here).ok().flatten();
        Ok(Some(Target { path: here, stamp, is_complete: true }))
    }
}

/// Whether one of /proc's links leads to a pipe, a socket or a removed file.
fn is_nameless(target: &Path) -> bool {
    let bytes = target.as_os_str().as_bytes();
    bytes.ends_with(b" (deleted)") || (target.is_relative() && bytes.contains(&b':'))
}
