//! Stamps, and when one can be trusted.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::sys::stat::{SFlag, fstatat};
use nix::time::{ClockId, clock_gettime};
use toolahead_model::{FileKind, Seen, Stamp, Timestamp};

const SECOND: i128 = 1_000_000_000;
/// The longest tick of the clock that kernels stamp files with (100 Hz), twice.
const LONGEST_WAIT: i128 = 20_000_000;

pub fn stamp_of(metadata: &Metadata) -> Stamp {
    let kind = match metadata.file_type() {
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_dir() => FileKind::Directory,
        kind if kind.is_symlink() => FileKind::Link,
        _ => FileKind::Special,
    };
    Stamp {
        kind,
        device: metadata.dev(),
        inode: metadata.ino(),
        mode: metadata.mode() & 0o7777,
        size: metadata.size(),
        mtime: timestamp(metadata.mtime(), metadata.mtime_nsec()),
        ctime: timestamp(metadata.ctime(), metadata.ctime_nsec()),
    }
}

/// The stamp of an entry of an open folder.
pub(crate) fn stamp_in(folder: &File, name: &OsStr) -> io::Result<Stamp> {
    let found = fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
    let kind = match SFlag::from_bits_truncate(found.st_mode) & SFlag::S_IFMT {
        SFlag::S_IFREG => FileKind::File,
        SFlag::S_IFDIR => FileKind::Directory,
        SFlag::S_IFLNK => FileKind::Link,
        _ => FileKind::Special,
    };
    Ok(Stamp {
        kind,
        device: found.st_dev as _,
        inode: found.st_ino,
        mode: (found.st_mode & 0o7777) as _,
        size: found.st_size as u64,
        mtime: timestamp(found.st_mtime, found.st_mtime_nsec),
        ctime: timestamp(found.st_ctime, found.st_ctime_nsec),
    })
}

fn timestamp(seconds: i64, nanoseconds: i64) -> Timestamp {
    Timestamp(i128::from(seconds) * SECOND + i128::from(nanoseconds))
}

/// The stamp of `path` itself, or `None` if nothing is there.
pub fn lstat(path: &Path) -> io::Result<Option<Stamp>> {
    match fs::symlink_metadata(path) {
        Ok(metadata) => Ok(Some(stamp_of(&metadata))),
        Err(error) => match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::ENOENT | Errno::ENOTDIR | Errno::ENAMETOOLONG) => Ok(None),
            _ => Err(error),
        },
    }
}

/// The clock that the kernel stamps files with. No later change gets an earlier time.
pub fn coarse_now() -> Timestamp {
    #[cfg(target_os = "linux")]
    let clock = ClockId::CLOCK_REALTIME_COARSE;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::CLOCK_REALTIME;
    clock_gettime(clock).map_or(Timestamp(0), |now| timestamp(now.tv_sec(), now.tv_nsec()))
}

/// Whether a further change could leave `ctime` as it is.
pub(crate) fn is_racy(ctime: Timestamp) -> bool {
    // A whole second is the mark of a file system that keeps no more; FAT keeps even ones only.
    let granularity = if ctime.0 % SECOND == 0 { 2 * SECOND } else { 0 };
    ctime.0 + granularity >= coarse_now().0
}

/// Waits out the tick in which a file last changed, so that any further change shows in its stamp.
/// Returns false where that would take too long, and only the content can tell.
pub fn settle(stamp: &Stamp) -> bool {
    while is_racy(stamp.ctime) {
        if stamp.ctime.0 % SECOND == 0 || stamp.ctime.0 - coarse_now().0 > LONGEST_WAIT {
            return false;
        }
        sleep(Duration::from_micros(500));
    }
    true
}

/// The live state of `path`, as a run that only looks at it sees it.
pub fn observe(path: &Path) -> io::Result<Seen> {
    match lstat(path) {
        Ok(Some(stamp)) => Ok(Seen::Present { stamp, opened: false, content: None, listing: None }),
        Ok(None) => Ok(Seen::Absent),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(Seen::Unreachable),
        Err(error) => Err(error),
    }
}

/// Whether two stamps show the same thing. A directory counts by type, mode and identity only,
/// since every tool stats temp and home, whose times never rest.
pub fn same_identity(then: &Stamp, now: &Stamp) -> bool {
    match then.kind {
        FileKind::Directory | FileKind::Special => {
            (then.kind, then.device, then.inode, then.mode)
                == (now.kind, now.device, now.inode, now.mode)
        }
        FileKind::File | FileKind::Link => then == now,
    }
}
