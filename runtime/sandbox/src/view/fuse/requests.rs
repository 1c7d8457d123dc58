//! The kernel's requests. It keeps locks, FIFOs, sockets and mappings to itself.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt, chown, symlink};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::{
    BsdFileFlags, Errno, FileAttr, FileHandle, Filesystem, FopenFlags, Generation, INodeNo,
    InitFlags, KernelConfig, LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate,
    ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyLseek, ReplyOpen, ReplyStatfs,
    ReplyWrite, ReplyXattr, Request, TimeOrNow, WriteFlags,
};
use nix::fcntl::{AT_FDCWD, FallocateFlags, fallocate};
use nix::sys::stat::{Mode, SFlag, UtimensatFlags, mknod, utimensat};
use nix::sys::statvfs::statvfs;
use nix::sys::time::TimeSpec;
use nix::unistd::{Whence, lseek, truncate};

use super::tree::Tree;
use crate::view::layer::{Removal, Renaming};

/// The kernel may cache for good: a live edit to anything that the run has looked at voids the run.
const CACHE: Duration = Duration::from_secs(24 * 60 * 60);
const OPENED: FopenFlags = FopenFlags::FOPEN_KEEP_CACHE;

#[derive(Clone, Debug)]
pub struct Requests(pub Arc<Mutex<Tree>>);

impl Requests {
    pub fn tree(&self) -> MutexGuard<'_, Tree> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with<T>(&self, act: impl FnOnce(&mut Tree) -> io::Result<T>) -> io::Result<T> {
        act(&mut self.tree())
    }

    fn make(
        &self,
        (parent, name): (INodeNo, &OsStr),
        mode: Option<u32>,
        reply: ReplyEntry,
        make: impl FnOnce(&Path) -> io::Result<()>,
    ) {
        entry(reply, self.with(|tree| Ok(tree.make(&tree.child(parent, name)?, mode, make)?.0)));
    }
}

impl Filesystem for Requests {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // `cp -a` sets a mode through an ACL. A kernel without them refuses that live too.
        let _ = config.add_capabilities(InitFlags::FUSE_POSIX_ACL);
        // Unlike `truncate`, `O_TRUNC` moves the mtime of an empty file on every file system.
        let _ = config.add_capabilities(InitFlags::FUSE_ATOMIC_O_TRUNC);
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found = self.with(|tree| match tree.lookup(&tree.child(parent, name)?) {
            // Number zero lets the kernel remember that the name is absent.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                Ok(FileAttr { ino: INodeNo(0), ..tree.attributes(parent)? })
            }
            other => other,
        });
        entry(reply, found);
    }

    fn getattr(&self, _: &Request, number: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        attributes(reply, self.tree().attributes(number));
    }

    fn setattr(
        &self,
        _: &Request,
        number: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        accessed: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _: Option<SystemTime>,
        handle: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let changed = self.with(|tree| {
            tree.change(number, |copy| {
                if uid.is_some() || gid.is_some() {
                    chown(copy, uid, gid)?;
                }
                if let Some(mode) = mode {
                    fs::set_permissions(copy, Permissions::from_mode(mode & 0o7777))?;
                }
                if let (Some(size), None) = (size, handle) {
                    truncate(copy, size.cast_signed())?;
                }
                Ok(())
            })?;
            if let (Some(size), Some(handle)) = (size, handle) {
                tree.file(handle)?.set_len(size)?;
            }
            tree.change(number, |copy| {
                let (accessed, modified) = (time(accessed), time(modified));
                Ok(utimensat(AT_FDCWD, copy, &accessed, &modified, UtimensatFlags::FollowSymlink)?)
            })?;
            tree.attributes(number)
        });
        attributes(reply, changed);
    }

    fn readlink(&self, _: &Request, number: INodeNo, reply: ReplyData) {
        match self.with(|tree| fs::read_link(tree.readable(number)?)) {
            Ok(target) => reply.data(target.as_os_str().as_bytes()),
            Err(cause) => reply.error(cause.into()),
        }
    }

    fn mknod(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make((parent, name), Some(mode), reply, |target| {
            match SFlag::from_bits_truncate(mode) & SFlag::S_IFMT {
                SFlag::S_IFCHR | SFlag::S_IFBLK => Err(nix::Error::EPERM.into()),
                kind => Ok(mknod(target, kind, Mode::S_IRWXU, 0)?),
            }
        });
    }

    fn mkdir(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make((parent, name), Some(mode), reply, |target| fs::create_dir(target));
    }

    fn symlink(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        text: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make((parent, name), None, reply, |target| symlink(text, target));
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        done(reply, self.with(|tree| tree.remove(&tree.child(parent, name)?, Removal::File)));
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        done(reply, self.with(|tree| tree.remove(&tree.child(parent, name)?, Removal::Directory)));
    }

    fn rename(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let renamed = self.with(|tree| {
            let (from, to) = (tree.child(parent, name)?, tree.child(new_parent, new_name)?);
            tree.rename(&from, &to, Renaming::from_flags(flags.bits())?)
        });
        done(reply, renamed);
    }

    fn link(&self, _: &Request, number: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        entry(reply, self.with(|tree| tree.link(number, &tree.child(parent, name)?)));
    }

    fn open(&self, _: &Request, number: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        match self.tree().open(number, flags.0) {
            Ok(handle) => reply.opened(handle, OPENED),
            Err(cause) => reply.error(cause.into()),
        }
    }

    fn create(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        match self.with(|tree| tree.create(&tree.child(parent, name)?, mode)) {
            Ok((made, handle)) => reply.created(&CACHE, &made, Generation(0), handle, OPENED),
            Err(cause) => reply.error(cause.into()),
        }
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut buffer = vec![0; size as usize];
        match self.with(|tree| tree.file(handle)?.read_at(&mut buffer, offset)) {
            Ok(length) => reply.data(&buffer[..length]),
            Err(cause) => reply.error(cause.into()),
        }
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        match self.with(|tree| tree.file(handle)?.write_all_at(data, offset)) {
            Ok(()) => reply.written(data.len() as u32),
            Err(cause) => reply.error(cause.into()),
        }
    }

    fn fallocate(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let mode = FallocateFlags::from_bits_retain(mode);
        let (offset, length) = (offset.cast_signed(), length.cast_signed());
        done(reply, self.with(|tree| Ok(fallocate(tree.file(handle)?, mode, offset, length)?)));
    }

    /// The kernel asks only where the next hole or data is.
    fn lseek(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        from: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        let whence = if whence == libc::SEEK_HOLE { Whence::SeekHole } else { Whence::SeekData };
        match self.with(|tree| Ok(lseek(tree.file(handle)?, from, whence)?)) {
            Ok(offset) => reply.offset(offset),
            Err(cause) => reply.error(cause.into()),
        }
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.tree().close(handle);
        reply.ok();
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.opened(self.tree().new_handle(), FopenFlags::empty());
    }

    fn readdir(
        &self,
        _: &Request,
        number: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        match self.tree().listing(number, handle, offset) {
            Ok(listing) => {
                for (next, (number, kind, name)) in (1..).zip(listing).skip(offset as usize) {
                    if reply.add(*number, next, *kind, name) {
                        break;
                    }
                }
                reply.ok();
            }
            Err(cause) => reply.error(cause.into()),
        }
    }

    fn releasedir(&self, _: &Request, _: INodeNo, at: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.tree().close(at);
        reply.ok();
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        match self.with(|tree| Ok(statvfs(tree.layer.live())?)) {
            Ok(live) => reply.statfs(
                live.blocks(),
                live.blocks_free(),
                live.blocks_available(),
                live.files(),
                live.files_free(),
                live.block_size() as u32,
                live.name_max() as u32,
                live.fragment_size() as u32,
            ),
            Err(cause) => reply.error(cause.into()),
        }
    }

    fn getxattr(&self, _: &Request, number: INodeNo, name: &OsStr, size: u32, reply: ReplyXattr) {
        let value = self.with(|tree| xattr::get(tree.readable(number)?, name));
        sized(reply, size, value.and_then(|value| Ok(value.ok_or(nix::Error::ENODATA)?)));
    }

    fn listxattr(&self, _: &Request, number: INodeNo, size: u32, reply: ReplyXattr) {
        let names = self.with(|tree| xattr::list(tree.readable(number)?));
        let joined =
            names.map(|names| names.flat_map(|n| [n.as_bytes(), b"\0"].concat()).collect());
        sized(reply, size, joined);
    }

    fn setxattr(
        &self,
        _: &Request,
        number: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        let set = |copy: &Path| crate::view::layer::set_attribute(copy, name, value, flags);
        done(reply, self.tree().change(number, set));
    }

    fn removexattr(&self, _: &Request, number: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        done(reply, self.tree().change(number, |copy| xattr::remove_deref(copy, name)));
    }
}

fn done(reply: ReplyEmpty, result: io::Result<()>) {
    match result {
        Ok(()) => reply.ok(),
        Err(cause) => reply.error(cause.into()),
    }
}

fn entry(reply: ReplyEntry, result: io::Result<FileAttr>) {
    match result {
        Ok(found) => reply.entry(&CACHE, &found, Generation(0)),
        Err(cause) => reply.error(cause.into()),
    }
}

fn attributes(reply: ReplyAttr, result: io::Result<FileAttr>) {
    match result {
        Ok(found) => reply.attr(&CACHE, &found),
        Err(cause) => reply.error(cause.into()),
    }
}

fn sized(reply: ReplyXattr, room: u32, result: io::Result<Vec<u8>>) {
    match result {
        Ok(bytes) if room == 0 => reply.size(bytes.len() as u32),
        Ok(bytes) if bytes.len() > room as usize => reply.error(Errno::ERANGE),
        Ok(bytes) => reply.data(&bytes),
        Err(cause) => reply.error(cause.into()),
    }
}

fn time(time: Option<TimeOrNow>) -> TimeSpec {
    match time {
        None => TimeSpec::UTIME_OMIT,
        Some(TimeOrNow::Now) => TimeSpec::UTIME_NOW,
        Some(TimeOrNow::SpecificTime(time)) => match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.into(),
            Err(before) => -TimeSpec::from(before.duration()),
        },
    }
}
