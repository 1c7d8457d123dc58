//! Walking a path as the kernel is about to, so that each folder and link on the way is an input.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use toolahead_model::{FileKind, Taint};
use toolahead_profiles::Class;
use toolahead_snapshot::stamp_of;

use super::redirect::{Owner, Walk, owner_of};
use super::table::{Follow, Place};
use super::{Decision, Pending, Stop};
use crate::tree::{NodeId, ROOT, is_guarded};

const MOST_LINKS: usize = 40;

/// Where a walk ended.
#[derive(Clone, Copy)]
pub struct Target {
    pub id: NodeId,
    /// What the run sees there.
    pub kind: Option<FileKind>,
    /// False if the walk stopped short, at something that is missing or no folder.
    pub complete: bool,
    /// Root needs a capability somewhere on the way.
    pub guarded: bool,
    /// Only the view knows what is there.
    pub touched: bool,
}

impl Target {
    /// What is at the path itself.
    pub fn found(&self) -> Option<FileKind> {
        self.kind.filter(|_| self.complete)
    }
}

impl Stop<'_> {
    /// `None` is a file with no path, or one of the kernel's own.
    pub(super) fn resolve(&mut self, place: Place) -> nix::Result<Option<Target>> {
        let address = place.path.map(|index| self.arguments[usize::from(index)]);
        let descriptor = place
            .descriptor
            .map(|index| self.int(index))
            .filter(|number| *number != libc::AT_FDCWD);
        let path = match address {
            // `utimensat` and `statx` take no path to mean the descriptor itself.
            Some(0) if descriptor.is_some() => Vec::new(),
            Some(address) => self.tracee.read_path(address)?,
            None => Vec::new(),
        };
        let follow = match place.follow {
            _ if path.is_empty() => false,
            Follow::Yes => true,
            Follow::No => false,
            Follow::Unless(flags) => self.int(flags) & libc::AT_SYMLINK_NOFOLLOW == 0,
            Follow::If(flags) => self.int(flags) & libc::AT_SYMLINK_FOLLOW != 0,
        };
        self.resolve_from(descriptor, path, follow)
    }

    pub(super) fn resolve_from(
        &mut self,
        descriptor: Option<i32>,
        written: Vec<u8>,
        follow: bool,
    ) -> nix::Result<Option<Target>> {
        let Some(shadow) = self.view.shadow else {
            return self.locate(descriptor, written, follow);
        };
        // A program that finds itself in /proc/self/maps goes on to open the shadow's path.
        let unmapped = shadow.unmapped(Path::new(OsStr::from_bytes(&written)));
        self.crossed = unmapped.is_some();
        let path =
            unmapped.map_or_else(|| written.clone(), |path| path.into_os_string().into_vec());
        let target = self.locate(descriptor, path, follow)?;
        self.walks.push(Walk { written, target, crossed: self.crossed });
        Ok(target)
    }

    fn locate(
        &mut self,
        descriptor: Option<i32>,
        mut path: Vec<u8>,
        follow: bool,
    ) -> nix::Result<Option<Target>> {
        let names_no_path = path.is_empty();
        if !path.starts_with(b"/") {
            let link = descriptor.map_or("cwd".to_owned(), |number| format!("fd/{number}"));
            let Some(start) = self.view.behind(self.tracee, &link)? else {
                if path.starts_with(b"..")
                    || (self.view.moved_folders.get()
                        && (!path.is_empty() || self.name.starts_with("getdents")))
                {
                    self.findings.taint(Taint::Hole(
                        "it used a folder that has no path any more".to_owned(),
                    ));
                }
                return Ok(None);
            };
            path = joined(start, &path);
        }
        let known = self.tree.len();
        let target = self.walk(&path, follow)?;
        self.reads_no_link = self.name.starts_with("readlink")
            && !names_no_path
            && target.is_some_and(|target| self.is_no_link(target, &path));
        if let Some(target) = target
            && self.tree.len() == known
            && !self.reads_no_link
            && let Some(why) = self.tree.look_again(target.id)
        {
            self.findings.void(why);
        }
        Ok(target)
    }

    /// `realpath` asks this of every folder on its way, which is half of all that a linker does.
    /// We can answer from the record, which then needs no second look.
    fn is_no_link(&self, target: Target, path: &[u8]) -> bool {
        let node = &self.tree[target.id];
        matches!(target.found(), Some(FileKind::Directory | FileKind::File))
            && !matches!(node.class, Class::Secret | Class::Volatile)
            && (target.touched || self.tree.is_input(target.id))
            && node.path().as_os_str().as_bytes() == path
    }

    fn walk(&mut self, path: &[u8], follow: bool) -> nix::Result<Option<Target>> {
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
                return Ok(Some(here));
            };
            if here.kind != Some(FileKind::Directory) {
                return Ok(Some(Target { complete: false, ..here }));
            }
            let length =
                rest[start..].iter().position(|byte| *byte == b'/').unwrap_or(rest.len() - start);
            let (name, after) = rest[start..].split_at(length);
            position += start + length;
            let leads_to = match name {
                b"." => continue,
                b".." => {
                    here.id = self.tree[here.id].parent;
                    continue;
                }
                _ if here.id == self.view.proc => {
                    match self.through_proc(&rest[start..], follow)? {
                        Some(onward) => onward,
                        None => return Ok(None),
                    }
                }
                _ => {
                    let id = self.tree.child(here.id, OsStr::from_bytes(name));
                    let (next, link) = self.step_to(id, here);
                    self.crossed |= next.touched && self.view.is_redirected(self.tree[id].path());
                    match link.filter(|_| follow || !after.is_empty()) {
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

    /// What the run sees at a name in the folder `from`, and where it leads if it is a link.
    fn step_to(&self, id: NodeId, from: Target) -> (Target, Option<PathBuf>) {
        let node = &self.tree[id];
        let touched = from.touched || node.touched;
        let (kind, guarded, link) = if touched && node.class != Class::Secret {
            let located = self.view.locate(node.path());
            let metadata = fs::symlink_metadata(&located).ok();
            let link = metadata
                .as_ref()
                .filter(|found| found.is_symlink())
                .and_then(|_| fs::read_link(&located).ok());
            (
                metadata.as_ref().map(|found| stamp_of(found).kind),
                metadata.as_ref().is_some_and(is_guarded),
                link,
            )
        } else {
            (node.live_kind(), node.guarded, node.live_target.clone())
        };
        (Target { id, kind, complete: true, guarded: from.guarded || guarded, touched }, link)
    }

    /// The path that `rest`, below /proc, leads on to by one of the kernel's links.
    fn through_proc(&self, rest: &[u8], follow: bool) -> nix::Result<Option<Vec<u8>>> {
        let text = String::from_utf8_lossy(rest);
        let names: Vec<&str> = text.split('/').filter(|name| !["", "."].contains(name)).collect();
        let number = names[0].parse::<i32>().ok();
        if let Some(pid) = number
            && !self.view.locate(&Path::new("/proc").join(names[0])).exists()
        {
            self.missed_process(pid);
        }
        // Without a process namespace the user's other processes show, and nothing validates them.
        if let Some(pid @ 2..) = number.filter(|_| self.view.shadow.is_some())
            && owner_of(pid) == Owner::Outside
        {
            self.findings.taint(Taint::Differs(format!("process {pid}")));
        }
        let within = if names.get(1) == Some(&"task") { 3 } else { 1 };
        let is_table =
            |name: &&str| ["tcp", "udp", "unix"].iter().any(|table| name.starts_with(table));
        if names[0] == "sysvipc"
            || (names.contains(&"net") && names[0] != "sys" && names.last().is_some_and(is_table))
        {
            self.findings.taint(Taint::Differs(format!("/proc/{}", names.join("/"))));
        }
        // Runtimes name their threads this way, and do not mind a refusal.
        if self.opens_for_writing()
            && names.last() != Some(&"comm")
            && !names.iter().any(|name| ["fd", "cwd", "root"].contains(name))
        {
            self.findings.taint(Taint::WroteOutside(format!("/proc/{}", names.join("/"))));
        }
        let end = match names.get(within..) {
            Some(["cwd" | "root" | "exe", ..]) => within + 1,
            Some(["fd", _, ..]) => within + 2,
            _ if names.contains(&"..") => return Err(Errno::ENOTSUP),
            _ => return Ok(None),
        };
        if end == names.len() && !follow {
            return Ok(None);
        }
        let target = match number {
            Some(_) => {
                let link = self.view.locate(&Path::new("/proc").join(names[..end].join("/")));
                fs::read_link(link).ok().and_then(|target| self.view.named_file(target))
            }
            None => match self.view.behind(self.tracee, &names[within..end].join("/")) {
                Err(Errno::EBADF) => None,
                found => found?,
            },
        };
        let onward =
            rest.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b".")).skip(end);
        Ok(target.map(|target| joined(target, &onward.collect::<Vec<_>>().join(&b'/'))))
    }

    fn opens_for_writing(&self) -> bool {
        let flags = match self.name {
            "open" => self.int(1),
            "openat" => self.int(2),
            name => return name == "creat",
        };
        flags & libc::O_ACCMODE != libc::O_RDONLY
    }

    /// What to do about a path that the view hides, if it is one.
    pub(super) fn hidden(&self, target: Target) -> Option<Decision> {
        let node = &self.tree[target.id];
        if node.class == Class::Secret
            && self.view.mounts.secrets.iter().any(|secret| node.path().starts_with(secret))
        {
            return Some(match (target.found(), target.kind) {
                (Some(_), _) => {
                    self.deny(Taint::ReadSecret(node.path().display().to_string()), Errno::EACCES)
                }
                (None, Some(_)) => Decision::Refuse(Errno::ENOTDIR),
                (None, None) => Decision::Refuse(Errno::ENOENT),
            });
        }
        if node.class == Class::Secret && node.live().is_some() {
            return Some(
                self.deny(Taint::ReadSecret(node.path().display().to_string()), Errno::EACCES),
            );
        }
        if target.kind.is_none()
            && node.live().is_some()
            && node.class == Class::Volatile
            && !node.replaced
            && self.tree.lineage(target.id).any(|above| above == self.view.dev)
            && !node.path().starts_with("/dev/pts")
        {
            self.findings.taint(Taint::Differs(node.path().display().to_string()));
        }
        None
    }

    /// The decision on a call that only reads.
    pub(super) fn reading(&self, target: Target) -> Decision {
        self.hidden(target).unwrap_or(match self.is_root && target.guarded {
            true => Decision::Await(Pending::Guarded(target.id)),
            false => Decision::Allow,
        })
    }
}

fn joined(start: PathBuf, rest: &[u8]) -> Vec<u8> {
    let mut path = start.into_os_string().into_vec();
    if !rest.is_empty() {
        path.push(b'/');
        path.extend_from_slice(rest);
    }
    path
}
