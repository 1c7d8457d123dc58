//! Walking a path as the kernel is about to, so that each folder and link on the way is an input.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use toolahead_model::{FileKind, Stamp, Taint};
use toolahead_profiles::Class;
use toolahead_record::{NodeId, ROOT};

use super::scene::former_path;
use super::stop::{Decision, Pending, Stop, Target, Walk};
use crate::trace::{Answer, Follow, Look, Operation, PathArgument};

const MOST_LINKS: usize = 40;
/// No file system refuses a name of this length, which the record would take for absence.
const SHORT_NAME: usize = 128;

impl Stop<'_> {
    /// `None` is a file with no path, or one of the kernel's own.
    pub fn resolve(&mut self, at: PathArgument) -> nix::Result<Option<Target>> {
        let known = self.record.count();
        let target = self.resolve_unchecked(at)?;
        if let Some(target) = target.filter(|_| self.record.count() == known) {
            self.look_again(target);
        }
        Ok(target)
    }

    /// For a call that the kernel is to answer, from a live path that may have changed meanwhile.
    pub(super) fn look_again(&mut self, target: Target) {
        if self.failed_look(target).is_none() {
            self.record.look_again(target.id);
        }
    }

    /// The error with which the record can answer the call. Searches of paths ask that over and over.
    fn failed_look(&self, target: Target) -> Option<Errno> {
        // The others can fail for a reason that comes first, as `open` does with EMFILE.
        let only_looks = match self.call.operation {
            Operation::Status(..) => true,
            Operation::Look(at, Look::ReadLink) => self.int(at.next() as u8 + 1) > 0,
            Operation::Access { at, mode } => at.follow == Follow::Yes && self.int(mode) & !7 == 0,
            _ => false,
        };
        self.recorded_error(target).filter(|_| only_looks)
    }

    fn recorded_error(&self, target: Target) -> Option<Errno> {
        let node = &self.record[target.id];
        let is_short = || node.path().file_name().is_some_and(|name| name.len() <= SHORT_NAME);
        let is_named = self.walks.first().is_some_and(|walk| !walk.written.is_empty());
        match target.kind {
            _ if !is_named || !self.is_as_recorded(target) => None,
            Some(FileKind::File) if !target.complete => Some(Errno::ENOTDIR),
            _ => (node.is_absent() && is_short()).then_some(Errno::ENOENT),
        }
    }

    /// Whether the claim will check that the live path is what the record says that the run sees.
    pub(super) fn is_as_recorded(&self, target: Target) -> bool {
        !target.touched
            && !matches!(self.record[target.id].class(), Class::Secret | Class::Volatile)
            && self.record.is_input(target.id)
    }

    /// The same for a caller that answers from the record, or looks at the live file itself.
    pub(super) fn resolve_unchecked(&mut self, at: PathArgument) -> nix::Result<Option<Target>> {
        let descriptor = self.descriptor(at);
        let path = match at.path.map(|index| self.word(index)) {
            // `utimensat` and `statx` take no path to mean the descriptor itself.
            Some(0) if descriptor.is_some() => Vec::new(),
            Some(address) => self.call.tracee.read_path(address)?,
            None => Vec::new(),
        };
        let follow = match at.follow {
            _ if path.is_empty() => false,
            Follow::Yes => true,
            Follow::No => false,
            Follow::Unless(flags) => self.int(flags) & libc::AT_SYMLINK_NOFOLLOW == 0,
            Follow::If(flags) => self.int(flags) & libc::AT_SYMLINK_FOLLOW != 0,
        };
        self.resolve_from(descriptor, path, follow)
    }

    /// `None` stands for the working directory.
    pub fn descriptor(&self, at: PathArgument) -> Option<i32> {
        at.descriptor.map(|index| self.int(index)).filter(|number| *number != libc::AT_FDCWD)
    }

    pub fn resolve_from(
        &mut self,
        descriptor: Option<i32>,
        written: Vec<u8>,
        follow: bool,
    ) -> nix::Result<Option<Target>> {
        if self.call.name == "chdir"
            && let Some(old) = self.scene.stage.job.call.env.get("OLDPWD")
            && old.as_bytes() == written
        {
            self.record.asked.old_folder = Some(old.clone());
        }
        // A program that finds itself in /proc/self/maps goes on to open the view's own path.
        let unmapped = self.scene.sight.unmapped(Path::new(OsStr::from_bytes(&written)));
        self.crossed = unmapped.is_some();
        let path = unmapped.as_ref().map_or(&written[..], |path| path.as_os_str().as_bytes());
        let target = match path.starts_with(b"/") {
            true => self.walk(path, 0, follow)?,
            false => self.walk_below(descriptor, path, follow)?,
        };
        self.walks.push(Walk { written, target, crossed: self.crossed });
        Ok(target)
    }

    fn walk_below(
        &mut self,
        descriptor: Option<i32>,
        path: &[u8],
        follow: bool,
    ) -> nix::Result<Option<Target>> {
        let link = descriptor.map_or("cwd".to_owned(), |number| format!("fd/{number}"));
        let link = self.scene.link_of(self.call.tracee, &link)?;
        if let Some(start) = self.file_behind(link.clone()) {
            let settled = start.as_os_str().len();
            return self.walk(&joined(start, path), settled, follow);
        }
        self.use_output_by_descriptor(&link);
        self.nameless = Some(link);
        let uses_folder = !path.is_empty() || matches!(self.call.operation, Operation::List { .. });
        if path.starts_with(b"..") || (uses_folder && self.scene.sight.has_replaced_folders()) {
            self.taint(Taint::Hole("it used a folder that has no path any more".to_owned()));
        }
        Ok(None)
    }

    /// The path in the target of one of /proc's links, if it still leads to the file.
    pub(super) fn file_behind(&mut self, target: PathBuf) -> Option<PathBuf> {
        let removed = former_path(&target).map(Path::to_owned);
        let named = self.scene.named_file(target);
        // An overlay cannot copy up a file that has lost its name.
        if let (None, Some(path), Operation::Open(..) | Operation::Modify(..)) =
            (&named, removed, self.call.operation)
            && let id = self.record.at(&path)
            && self.record[id].live_kind() == Some(FileKind::File)
        {
            self.taint(used_after_removal(&path));
        }
        named
    }

    /// The first `settled` bytes are a descriptor's, which can be on a link itself.
    fn walk(
        &mut self,
        path: &[u8],
        settled: usize,
        mut follow: bool,
    ) -> nix::Result<Option<Target>> {
        let mut path = Cow::Borrowed(path);
        let root = Target {
            id: ROOT,
            kind: Some(FileKind::Directory),
            complete: true,
            guarded: false,
            touched: false,
        };
        let (mut here, mut position, mut links) = (root, 0, 0);
        loop {
            let rest = &path[position..];
            let Some(start) = rest.iter().position(|byte| *byte != b'/') else {
                // The target of a link may end in a slash, and so ask for a folder.
                let wants_folder = links > 0 && !rest.is_empty();
                let is_other = here.kind.is_some_and(|it| it != FileKind::Directory);
                return Ok(Some(Target { complete: !(wants_folder && is_other), ..here }));
            };
            if here.kind != Some(FileKind::Directory) {
                return Ok(Some(Target { complete: false, ..here }));
            }
            let length =
                rest[start..].iter().position(|byte| *byte == b'/').unwrap_or(rest.len() - start);
            let (name, after) = rest[start..].split_at(length);
            position += start + length;
            let leads_to = match name {
                b"." | b".." if !self.may_search(here) => return Err(Errno::EACCES),
                b"." => continue,
                b".." => {
                    here.id = self.record[here.id].parent();
                    continue;
                }
                _ if here.id == self.scene.proc => {
                    let Some((file, used)) =
                        self.through_proc(&rest[start..], follow || ends_in_folder(rest))?
                    else {
                        return Ok(None);
                    };
                    let onward = after_names(rest, used);
                    // A descriptor can be on a link itself, and the kernel stops there.
                    follow &= !onward.is_empty();
                    [file.as_os_str().as_bytes(), onward].concat()
                }
                _ => {
                    let id = self.record.child(here.id, OsStr::from_bytes(name));
                    self.pass(id);
                    self.passed.push(id);
                    let (next, link) = self.step_to(id, here);
                    self.crossed |=
                        next.touched && self.scene.sight.is_redirected(self.record[id].path());
                    let is_settled = links == 0 && position <= settled;
                    match link.filter(|_| !is_settled && (follow || !after.is_empty())) {
                        Some(link) => [link.as_os_str().as_bytes(), after].concat(),
                        None => {
                            here = next;
                            continue;
                        }
                    }
                }
            };
            links += 1;
            if links > MOST_LINKS {
                return Ok(Some(Target { complete: false, ..here }));
            }
            if leads_to.starts_with(b"/") {
                here = Target { guarded: here.guarded, ..root };
            }
            (path, position) = (Cow::Owned(leads_to), 0);
        }
    }

    /// For a name in it, the record finds that out.
    fn may_search(&self, folder: Target) -> bool {
        let node = &self.record[folder.id];
        self.scene.is_root
            || (!folder.touched && node.live().is_some_and(|it| it.mode & 0o111 == 0o111))
            || access(&self.scene.sight.locate(node.path()), AccessFlags::X_OK)
                != Err(Errno::EACCES)
    }

    /// What the run sees at a name in the folder `from`, and where it leads if it is a link.
    fn step_to(&self, id: NodeId, from: Target) -> (Target, Option<PathBuf>) {
        let node = &self.record[id];
        let touched = from.touched || node.is_touched();
        let (stamp, link) = if touched && node.class() != Class::Secret {
            self.scene.touched.borrow_mut().look(&self.passed, self.record, self.scene.sight)
        } else {
            (node.live().copied(), node.live_target().map(Path::to_owned))
        };
        let guarded = from.guarded || stamp.as_ref().is_some_and(is_guarded);
        (Target { id, kind: stamp.map(|it| it.kind), complete: true, guarded, touched }, link)
    }

    /// Whether the descriptor in the first argument is still on the live file, of which the run
    /// now sees a copy.
    pub(super) fn is_left_behind(&self, id: NodeId) -> nix::Result<bool> {
        let (sight, link) = (self.scene.sight, format!("fd/{}", self.int(0)));
        Ok(sight.is_redirected(self.record[id].path())
            && sight.unmapped(&self.scene.link_of(self.call.tracee, &link)?).is_none())
    }

    /// What to do about a path that the view hides, if it is one.
    pub(super) fn hidden(&self, target: Target) -> Option<Decision> {
        let node = &self.record[target.id];
        let shown = || node.path().display().to_string();
        let is_masked =
            || self.scene.stage.secrets.hidden.iter().any(|it| node.path().starts_with(it));
        if node.class() == Class::Secret && (node.live().is_some() || is_masked()) {
            return Some(match (target.found(), target.kind) {
                (Some(_), _) => self.deny(Taint::ReadSecret(shown()), Errno::EACCES),
                (None, Some(_)) => Decision::Return(Err(Errno::ENOTDIR)),
                (None, None) => Decision::Return(Err(Errno::ENOENT)),
            });
        }
        if self.open_flags & libc::O_CREAT == 0
            && let Some(errno) = self.dead_address(target, FileKind::File)
        {
            return Some(Decision::Return(Err(errno)));
        }
        if node.class() == Class::Volatile && self.is_of_the_machine(target) {
            self.taint(Taint::Differs(shown()));
        }
        None
    }

    /// Whether it is a live device that the view lacks or has opened up, or lies in another process's shared memory.
    fn is_of_the_machine(&self, target: Target) -> bool {
        let path = |id: NodeId| self.record[id].path();
        let is_shared = |id: NodeId| {
            path(id).parent() == Some(Path::new("/dev/shm"))
                && self.record.is_in_place(id)
                && !self.record.profile.leads_to_writable(path(id))
        };
        let is_lacking = target.kind.is_none()
            && self.record.is_in_place(target.id)
            && path(target.id).starts_with("/dev");
        // Ours is open to all.
        let is_closed = path(target.id) == Path::new("/dev/pts/ptmx")
            && self.record[target.id].live().is_some_and(|it| it.mode & 0o666 != 0o666)
            && !matches!(self.call.operation, Operation::Status(..));
        is_lacking || is_closed || self.record.lineage(target.id).any(is_shared)
    }

    /// The decision on a call that only reads.
    pub(super) fn reading(&self, target: Target) -> Decision {
        const WRITING: i32 = libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC | libc::O_TMPFILE;
        if let Some(refusal) = self.hidden(target) {
            return refusal;
        }
        // The stub finds out for itself whether a descriptor is left.
        let opens_to_read = matches!(self.call.operation, Operation::Open(..))
            && self.open_flags & WRITING & !libc::O_DIRECTORY == 0;
        let failed = self.failed_look(target);
        if let Some(errno) = if opens_to_read { self.recorded_error(target) } else { failed } {
            self.repeat_for_path(target.id, Answer::Fails(errno));
        }
        match failed {
            Some(errno) => Decision::Return(Err(errno)),
            None if self.scene.is_root && target.guarded => {
                Decision::Await(Pending::Guarded(target.id))
            }
            None => Decision::Allow,
        }
    }
}

/// Whether its mode keeps uid 0 from reading, searching or executing it, which root then may only
/// by a capability that a run does not have.
fn is_guarded(stamp: &Stamp) -> bool {
    let rights = stamp.mode >> if stamp.owner == 0 { 6 } else { 0 };
    let needed = if stamp.is_folder() || stamp.mode & 0o111 != 0 { 0o5 } else { 0o4 };
    rights & needed != needed
}

pub(super) fn used_after_removal(path: &Path) -> Taint {
    Taint::Hole(format!("it used {} after removing it", path.display()))
}

fn ends_in_folder(path: &[u8]) -> bool {
    path.ends_with(b"/") || path.ends_with(b"/.")
}

/// What follows the first `count` names of `path`, other than `.`.
fn after_names(path: &[u8], mut count: usize) -> &[u8] {
    let mut length = 0;
    for name in path.split(|byte| *byte == b'/') {
        length += name.len() + 1;
        count -= usize::from(!matches!(name, b"" | b"."));
        if count == 0 {
            break;
        }
    }
    &path[length - 1..]
}

fn joined(start: PathBuf, rest: &[u8]) -> Vec<u8> {
    let mut path = start.into_os_string().into_vec();
    if !rest.is_empty() {
        path.push(b'/');
        path.extend_from_slice(rest);
    }
    path
}
