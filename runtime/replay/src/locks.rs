//! File locks at claim time.

use std::fs::{File, TryLockError};
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use toolahead_model::{Location, Miss, Prepared};

/// .NET takes one on each file that it reads, and holding them all would use up our descriptors.
const MOST_SHARED: usize = 128;

/// The live locks of a run, held while its effects are applied as the tool itself would hold them.
pub struct HeldLocks {
    _files: Vec<File>,
}

impl HeldLocks {
    /// Misses if another process holds a lock that the run took, or a file that it had to itself.
    pub fn take(prepared: &Prepared) -> Result<Self, Miss> {
        for (Location(path), exclusive) in &prepared.asked.leases {
            if toolahead_fs::is_held_open(path, *exclusive) {
                return Err(Miss::Busy(path.display().to_string()));
            }
        }
        let mut files = Vec::new();
        for lock in &prepared.locks {
            let file = try_lock(&lock.path, lock.exclusive)?;
            files.extend(file.filter(|_| lock.exclusive || files.len() < MOST_SHARED));
        }
        Ok(Self { _files: files })
    }
}

fn try_lock(path: &Path, exclusive: bool) -> Result<Option<File>, Miss> {
    let Ok(file) = toolahead_fs::open_to_read(path) else { return Ok(None) };
    // Record locks and `flock` do not see each other, so both are asked for.
    let mut record = libc::flock {
        l_type: (if exclusive { libc::F_WRLCK } else { libc::F_RDLCK }) as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    let recorded = fcntl(&file, FcntlArg::F_GETLK(&mut record)).is_ok()
        && record.l_type != libc::F_UNLCK as libc::c_short;
    let taken = if exclusive { file.try_lock() } else { file.try_lock_shared() };
    if recorded || matches!(taken, Err(TryLockError::WouldBlock)) {
        return Err(Miss::Busy(format!("the lock on {}", path.display())));
    }
    Ok(Some(file))
}
