//! Changes through shared mappings, which a stamp can miss.

#![allow(unsafe_code)]

use std::fs::File;

/// Whether a store through a shared mapping could change the file and not its stamp, if that is known.
///
/// A disk's file system moves the stamp at the first store to a clean page, so only dirty pages are a doubt.
/// In memory no page is ever clean.
#[cfg(target_os = "linux")]
pub fn may_change_unseen(file: &File, small: bool) -> Option<bool> {
    use std::os::fd::AsRawFd;

    use nix::sys::statfs::{
        BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, TMPFS_MAGIC, XFS_SUPER_MAGIC, fstatfs,
    };

    /// Its number on every architecture.
    const CACHESTAT: libc::c_long = 451;

    let kind = fstatfs(file).ok()?.filesystem_type();
    if ![EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC].contains(&kind) {
        return (kind == TMPFS_MAGIC || is_recent(file)).then_some(true);
    }
    let whole_file = [0u64; 2];
    let mut pages = [0u64; 5];
    // SAFETY: the arrays have the layouts of `cachestat_range` and `cachestat`, and outlive the call.
    let known =
        unsafe { libc::syscall(CACHESTAT, file.as_raw_fd(), &whole_file, &mut pages, 0) } == 0;
    let [_, dirty, ..] = pages;
    if !small && (dirty > 0 || !known) {
        // Too large to hash at each claim. Starting its write-back makes the pages clean.
        // SAFETY: the call takes no pointer and changes no content.
        unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
    }
    known.then_some(small && dirty > 0).or_else(|| (small && is_recent(file)).then_some(true))
}

/// Elsewhere nothing tells, so a small file is doubted for as long as its writer may still be at work.
#[cfg(not(target_os = "linux"))]
pub fn may_change_unseen(file: &File, small: bool) -> Option<bool> {
    Some(small && is_recent(file))
}

/// Whether a page may still be dirty from the last change. The kernel writes one back after 30 s.
fn is_recent(file: &File) -> bool {
    const RECENT: i128 = 120 * toolahead_model::Timestamp::SECOND;
    crate::stamp_of(file).is_ok_and(|stamp| crate::now().0 - stamp.ctime.0 < RECENT)
}
