//! `stat` and `statfs`, which we answer ourselves.
//!
//! A view has devices of its own, a copy has another inode, ctime and link count than its original,
//! and a user namespace shows other users as `nobody`. The run is told what a real run would be.

use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};

use nix::NixPath;
use nix::errno::Errno;
use nix::unistd::{getegid, geteuid};
use rustix::fs::{AtFlags, Statx, StatxFlags, major, makedev, minor};
use toolahead_model::{FileKind, Stamp, Taint};
use toolahead_profiles::Class;
use toolahead_record::{Aspect, NodeId, ROOT, Read};

use super::devices::with_terminals_owner;
use super::resolve::used_after_removal;
use super::scene::former_path;
use super::stop::{Decision, Stop, Target};
use crate::trace::{Answer, Follow, Layout, PathArgument};

const KNOWN_FLAGS: i32 = libc::AT_SYMLINK_NOFOLLOW
    | libc::AT_EMPTY_PATH
    | libc::AT_NO_AUTOMOUNT
    | libc::AT_STATX_SYNC_TYPE;
/// Keeps the inodes of new files apart from the live ones, and within a double's precision.
const FOREIGN_INODE: u64 = 1 << 44;

/// How a call names its file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Naming {
    Path,
    Descriptor(i32),
    /// In a way that the kernel refuses.
    Wrongly,
}

impl Naming {
    fn descriptor(self) -> Option<i32> {
        if let Self::Descriptor(number) = self { Some(number) } else { None }
    }
}

impl Stop<'_> {
    pub(super) fn status(&mut self, at: PathArgument, layout: Layout) -> nix::Result<Decision> {
        let flags = self.status_flags(at);
        let is_refused_by_statx = self.int(3) & libc::STATX__RESERVED != 0
            || flags & libc::AT_STATX_SYNC_TYPE == libc::AT_STATX_SYNC_TYPE;
        if flags & !KNOWN_FLAGS != 0 || layout == Layout::Statx && is_refused_by_statx {
            return Ok(Decision::Return(Err(Errno::EINVAL)));
        }
        let target = self.resolve_unchecked(at)?;
        let (call, mask) = (self.call.system_call(), mask_of(layout, self.call.arguments));
        let buffer = call.arguments[if layout == Layout::Stat { at.next() } else { 4 }];
        let naming = self.naming(at, target);
        let mut shown = None;
        let status = match (target, naming) {
            (_, Naming::Wrongly) => None,
            (None, _)
                if let Some(output) =
                    self.nameless.take_if(|it| self.scene.outputs.contains(it)) =>
            {
                self.status_of_output(
                    &output,
                    naming.descriptor().filter(|_| layout == Layout::Stat),
                    mask,
                )
            }
            (None, Naming::Path) => self.status_in_proc(at, mask),
            (None, Naming::Descriptor(number)) => self.nameless_status(number, layout, mask),
            // A stand-in of ours for an inherited descriptor or a redacted file.
            (Some(it), Naming::Descriptor(_)) if self.record[it.id].class() == Class::Secret => {
                None
            }
            (Some(target), _) if let Some(refusal) = self.hidden(target) => return Ok(refusal),
            (Some(target), naming) => {
                let Some((status, basis)) = self.named_status(target, naming, mask) else {
                    self.look_again(target);
                    return Ok(self.reading(target));
                };
                shown = basis;
                Some(status)
            }
        };
        let Some(status) = status.map(|it| self.with_callers_ids(it)) else {
            return Ok(Decision::Allow);
        };
        let bytes = &in_layout(status, layout);
        self.call.tracee.write(buffer, bytes)?;
        let lasting = target.filter(|it| self.is_lasting(*it));
        let answer = Answer::Status(bytes);
        match (lasting, target, naming) {
            (Some(it), _, Naming::Path) => self.repeat_for_path(it.id, answer),
            (Some(it), ..) if it.kind == Some(FileKind::File) => {
                self.scene.fstats.borrow_mut().insert(call.number, (layout, call.arguments));
                if let Some(shown) = self.shown_to_stub(it.id) {
                    self.repeat_for_file(call, &shown, answer, Some(it.id));
                }
            }
            (None, Some(it), Naming::Descriptor(_)) if let Some(shown) = shown => {
                self.repeat_for_state(&shown, answer, it.id);
            }
            _ => {}
        }
        Ok(Decision::Return(Ok(0)))
    }

    pub(super) fn with_callers_ids(&self, mut status: Statx) -> Statx {
        if self.scene.stage.job.call.surroundings.maps_one_user {
            (status.stx_uid, status.stx_gid) =
                toolahead_fs::seen_by_one_user(status.stx_uid, status.stx_gid);
        }
        status
    }

    fn status_flags(&self, at: PathArgument) -> i32 {
        if let Follow::Unless(index) = at.follow { self.int(index) } else { 0 }
    }

    fn naming(&self, at: PathArgument, target: Option<Target>) -> Naming {
        let flags = self.status_flags(at);
        let written = self.walks.first().map_or(&[][..], |walk| &walk.written);
        let is_folder = target.is_none_or(|it| it.kind.is_none_or(|it| it == FileKind::Directory));
        match written {
            [] if at.path.is_some() && flags & libc::AT_EMPTY_PATH == 0 => Naming::Wrongly,
            [] => self.descriptor(at).map_or(Naming::Path, Naming::Descriptor),
            [.., b'/'] if !is_folder => Naming::Wrongly,
            _ => Naming::Path,
        }
    }

    /// With the view's own status, if the answer follows from that.
    pub(super) fn named_status(
        &mut self,
        target: Target,
        naming: Naming,
        mask: StatxFlags,
    ) -> Option<(Statx, Option<Statx>)> {
        target.found()?;
        let id = target.id;
        self.record.read(id, Read::Status);
        let take = |path: &Path| toolahead_fs::status(path, AtFlags::SYMLINK_NOFOLLOW, mask).ok();
        let node = &self.record[id];
        let is_as_shown =
            matches!(node.class(), Class::Volatile | Class::Redacted) || node.is_foreseen();
        if !is_as_shown && !target.touched && !node.is_busy() {
            let (now, mut status) = self.live_status(target, mask)?;
            if now.links > 1 && !now.is_folder() {
                // The run may have added or removed another name of it.
                tell(&mut status, self.record.as_live(id, now));
            }
            return Some((status, None));
        }
        let origin = node.origin().filter(|_| !is_as_shown);
        let (shown, mut status) = match naming {
            Naming::Descriptor(number) if origin.is_none() => self.behind(number, mask)?,
            _ => take(&self.scene.sight.locate(node.path()))?,
        };
        if is_as_shown {
            // A private /dev belongs to whoever mounted it, and a user's namespace does not map root.
            let is_the_same = |live: &&Stamp| {
                live.is_folder() && shown.is_folder() || live.identity() == shown.identity()
            };
            if let Some(live) = node.live().filter(is_the_same) {
                (status.stx_uid, status.stx_gid) = (live.owner, live.group);
            }
            return Some((self.as_redirect(id, self.as_in_live_dev(id, status)), None));
        }
        let basis = Some(status);
        // A shadow has a second name for each of the run's sockets.
        if shown.kind == FileKind::Socket && origin.is_none() && !self.scene.has_namespaces {
            status.stx_nlink = status.stx_nlink.saturating_sub(1).max(1);
        }
        let device = self.live_folder_above(id).and_then(|it| self.record[it].live())?.device;
        self.scene.devices.borrow_mut().insert(shown.device, device);
        let Some(origin) = origin else { return Some((self.on_device(status, device), basis)) };
        let (now, live) = take(self.record[origin].path())?;
        self.record.compare(origin, Some(now));
        tell(&mut status, self.record.as_live(origin, shown));
        (status.stx_dev_major, status.stx_dev_minor) = (live.stx_dev_major, live.stx_dev_minor);
        (status.stx_ino, status.stx_btime, status.stx_mnt_id) =
            (live.stx_ino, live.stx_btime, live.stx_mnt_id);
        (status.stx_attributes, status.stx_mask) = (live.stx_attributes, live.stx_mask);
        // A copy may have holes and reserved space of its own.
        if shown.is_folder() || !self.record.has_changed(origin, Some(Aspect::Content)) {
            status.stx_blocks = live.stx_blocks;
        }
        Some((status, basis))
    }

    /// The view's own, with the live owner.
    fn status_in_proc(&self, at: PathArgument, mask: StatxFlags) -> Option<Statx> {
        let path = self.machines_file_in_proc().filter(|_| !self.scene.is_root)?;
        let follows =
            at.follow != Follow::No && self.status_flags(at) & libc::AT_SYMLINK_NOFOLLOW == 0;
        let take = |path: &Path| toolahead_fs::status(path, AtFlags::SYMLINK_NOFOLLOW, mask).ok();
        let ((live, _), (_, mut status)) =
            take(&path).zip(take(&self.scene.sight.locate(&path)))?;
        (status.stx_uid, status.stx_gid) = (live.owner, live.group);
        (live.kind != FileKind::Link || !follows).then_some(status)
    }

    /// Taken once for an input, since the claim checks that it still holds.
    fn live_status(&mut self, target: Target, mask: StatxFlags) -> Option<(Stamp, Statx)> {
        let (id, mut known) = (target.id, self.scene.statuses.borrow_mut());
        if let Some(found) = known.get(&(id, mask)) {
            return Some(**found);
        }
        let path = self.record[id].path();
        let found = toolahead_fs::status(path, AtFlags::SYMLINK_NOFOLLOW, mask).ok()?;
        self.record.compare(id, Some(found.0));
        if self.is_as_recorded(target) {
            known.insert((id, mask), Box::new(found));
        }
        Some(found)
    }

    /// A file that has been removed stays on the device that the run was told of.
    fn nameless_status(&mut self, number: i32, layout: Layout, mask: StatxFlags) -> Option<Statx> {
        let (shown, mut status) = self.behind(number, mask)?;
        // A live folder that the run has removed is still whole, and one that we have replaced is not.
        let is_wrong = shown.links > 0 || self.scene.sight.has_replaced_folders();
        if shown.is_folder() && self.nameless.is_some() && is_wrong {
            self.taint(Taint::Hole("it used a folder that has no path any more".to_owned()));
        }
        let lost = self.record.lost_name(&shown);
        self.check_removed(shown, lost.is_some());
        if let Some(live) = lost {
            // The view has left the live file as it was.
            tell(&mut status, live);
            (status.stx_dev_major, status.stx_dev_minor) = (major(live.device), minor(live.device));
            return Some(status);
        }
        let device = self.scene.devices.borrow().get(&shown.device).copied();
        let told = device.map(|device| self.on_device(status, device));
        // A terminal loses its name when its master is closed.
        if let Some(path) = self
            .nameless
            .as_deref()
            .and_then(former_path)
            .filter(|_| shown.kind == FileKind::Device)
        {
            return Some(with_terminals_owner(path, told.unwrap_or(status)));
        }
        // Of a file that is the user's own, the view gets only the first two fields wrong.
        let user = (geteuid().as_raw(), getegid().as_raw());
        if layout == Layout::Stat
            && (shown.kind, shown.links) == (FileKind::File, 0)
            && (shown.owner, shown.group) == user
        {
            let stat = to_stat(&told.unwrap_or(status));
            let identity = &bytes_of(&stat)[..std::mem::offset_of!(libc::stat, st_ino) + 8];
            self.repeat_for_file(self.call.system_call(), &status, Answer::Status(identity), None);
        }
        told
    }

    /// Once a live file has been both copied and removed, nothing ties the copy to it any more.
    fn check_removed(&self, shown: Stamp, is_live: bool) {
        let Some(link) = &self.nameless else { return };
        let path = former_path(link).unwrap_or(link);
        let path = self.scene.sight.unmapped(path).unwrap_or_else(|| path.to_owned());
        let id = path.iter().skip(1).try_fold(ROOT, |id, name| self.record[id].child(name));
        let Some(id) = id.filter(|id| self.record[*id].class() == Class::Exact) else { return };
        let is_parted = |live: &Stamp| match is_live {
            true => self.record.has_changed(id, None),
            false => live.kind == FileKind::File && live.inode != shown.inode,
        };
        if self.record[id].live().is_some_and(is_parted) {
            self.taint(used_after_removal(&path));
        }
    }

    fn behind(&self, descriptor: i32, mask: StatxFlags) -> Option<(Stamp, Statx)> {
        let link = PathBuf::from(format!("/proc/{}/fd/{descriptor}", self.call.tracee.0));
        toolahead_fs::status(&link, AtFlags::empty(), mask).ok()
    }

    /// The same for a file that lies on no disk, so that its own inode may be a live file's.
    pub(super) fn with_new_inode(&self, status: Statx, device: u64) -> Statx {
        let mut status = self.on_device(status, device);
        status.stx_ino |= 2 * FOREIGN_INODE;
        status
    }

    pub(super) fn on_device(&self, mut status: Statx, device: u64) -> Statx {
        (status.stx_dev_major, status.stx_dev_minor) = (major(device), minor(device));
        status.stx_mask &= !StatxFlags::MNT_ID.bits();
        status.stx_ino |= if device == self.scene.upper_device { 0 } else { FOREIGN_INODE };
        status
    }

    /// The innermost live folder at or above `id` that is still where it was.
    pub fn live_folder_above(&self, id: NodeId) -> Option<NodeId> {
        let is_live_folder =
            |id: &NodeId| self.record[*id].live_kind() == Some(FileKind::Directory);
        self.record.lineage(id).filter(is_live_folder).find(|id| self.record.is_in_place(*id))
    }

    pub(super) fn file_system(&mut self, at: PathArgument) -> nix::Result<Decision> {
        let Some(target) = self.resolve(at)? else { return Ok(Decision::Allow) };
        let class = self.record[target.id].class();
        let folder = self.live_folder_above(target.id);
        let folder = folder.filter(|_| target.found().is_some() && class != Class::Secret);
        let (Some(folder), Naming::Path | Naming::Descriptor(_)) =
            (folder, self.naming(at, Some(target)))
        else {
            return Ok(self.reading(target));
        };
        let mut found = MaybeUninit::<libc::statfs>::zeroed();
        // SAFETY: the path ends in a NUL, and `found` has room for what the call writes.
        let asked = self.record[folder]
            .path()
            .with_nix_path(|path| unsafe { libc::statfs(path.as_ptr(), found.as_mut_ptr()) });
        asked.and_then(Errno::result).map_err(|_| Errno::EIO)?;
        self.call.tracee.write(self.call.arguments[at.next()], bytes_of(&found))?;
        Ok(Decision::Return(Ok(0)))
    }
}

pub(super) fn mask_of(layout: Layout, arguments: [u64; 6]) -> StatxFlags {
    match layout {
        Layout::Stat => StatxFlags::empty(),
        Layout::Statx => StatxFlags::from_bits_truncate(arguments[3] as u32),
    }
}

pub(super) fn in_layout(status: Statx, layout: Layout) -> Vec<u8> {
    match layout {
        Layout::Stat => bytes_of(&to_stat(&status)).to_vec(),
        Layout::Statx => bytes_of(&MaybeUninit::new(status)).to_vec(),
    }
}

/// Puts in what a view gets wrong of a file.
fn tell(status: &mut Statx, Stamp { owner, group, links, size, ctime, .. }: Stamp) {
    (status.stx_uid, status.stx_gid, status.stx_nlink, status.stx_size) =
        (owner, group, links as u32, size);
    (status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec) = (ctime.split().0, ctime.split().1 as u32);
}

pub(super) fn to_stat(status: &Statx) -> MaybeUninit<libc::stat> {
    let mut zeroed = MaybeUninit::<libc::stat>::zeroed();
    // SAFETY: the structure is plain numbers, for which zeroes are valid.
    let stat = unsafe { zeroed.assume_init_mut() };
    stat.st_dev = makedev(status.stx_dev_major, status.stx_dev_minor);
    stat.st_rdev = makedev(status.stx_rdev_major, status.stx_rdev_minor);
    (stat.st_ino, stat.st_nlink) = (status.stx_ino, status.stx_nlink as _);
    (stat.st_mode, stat.st_uid, stat.st_gid) =
        (status.stx_mode.into(), status.stx_uid, status.stx_gid);
    (stat.st_size, stat.st_blocks) = (status.stx_size as _, status.stx_blocks as _);
    stat.st_blksize = status.stx_blksize as _;
    (stat.st_atime, stat.st_atime_nsec) =
        (status.stx_atime.tv_sec, status.stx_atime.tv_nsec.into());
    (stat.st_mtime, stat.st_mtime_nsec) =
        (status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec.into());
    (stat.st_ctime, stat.st_ctime_nsec) =
        (status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec.into());
    zeroed
}

pub(super) fn bytes_of<T>(value: &MaybeUninit<T>) -> &[u8] {
    // SAFETY: each caller passes a structure of the kernel's that names all its padding as fields,
    // and that was zeroed or filled in by the kernel.
    unsafe { std::slice::from_raw_parts(value.as_ptr().cast(), size_of::<T>()) }
}
