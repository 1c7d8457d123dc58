//! The files and folders that a read's result came from, as they were before it used them.

use std::cmp::Reverse;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use toolahead_model::{FileKind, Stamp};
use toolahead_snapshot::{same_identity, settle};
use toolahead_tools::Source;

use super::mapped::{GiveWay, Mappings};

/// A read with more inputs than this is left to the real call, which bounds our memory.
const INPUT_LIMIT: usize = 200_000;

struct Input {
    path: PathBuf,
    source: Source,
    /// `None` if nothing was there.
    stamp: Option<Stamp>,
}

#[derive(Default)]
pub(super) struct Inputs {
    seen: Vec<Input>,
    stamping: Duration,
}

impl Inputs {
    /// Stamps `path`. Breaks if a later change to it might not show in its stamp.
    pub fn add(
        &mut self,
        path: &Path,
        source: Source,
        mappings: &Mappings,
        give_way: &mut GiveWay<'_>,
    ) -> ControlFlow<()> {
        let began = Instant::now();
        let Ok(stamp) = fresh_stamp(path, source) else { return ControlFlow::Break(()) };
        self.stamping += began.elapsed();
        let trusted = stamp.as_ref().is_none_or(|stamp| match source {
            Source::Lookup => stamp.kind == FileKind::Directory || settle(stamp),
            Source::Folder => settle(stamp),
            Source::File => settle(stamp) && mappings.exclude(stamp, give_way).is_continue(),
        });
        if !trusted || self.seen.len() == INPUT_LIMIT {
            return ControlFlow::Break(());
        }
        self.seen.push(Input { path: path.to_owned(), source, stamp });
        ControlFlow::Continue(())
    }

    /// How long [`Self::unchanged`] is expected to take.
    pub fn cost(&self) -> Duration {
        self.stamping
    }

    pub fn unchanged(mut self) -> bool {
        // What changed last is likeliest to have changed again, and a miss should come quickly.
        let recent = self.seen.len().min(32);
        if recent < self.seen.len() {
            self.seen
                .select_nth_unstable_by_key(recent, |input| Reverse(input.stamp.map(|s| s.ctime)));
        }
        self.seen.iter().all(|input| match (input.stamp, fresh_stamp(&input.path, input.source)) {
            (Some(then), Ok(Some(now))) if input.source == Source::Lookup => {
                same_identity(&then, &now)
            }
            (then, now) => now.is_ok_and(|now| now == then),
        })
    }
}

fn fresh_stamp(path: &Path, source: Source) -> io::Result<Option<Stamp>> {
    match stat(path, source) {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(None)
        }
        stamp => stamp.map(Some),
    }
}

/// A plain `stat` on NFS or FUSE may answer from a cache that opening the file would have renewed.
#[cfg(target_os = "linux")]
fn stat(path: &Path, source: Source) -> io::Result<Stamp> {
    use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, StatxTimestamp, makedev, statx};
    use toolahead_model::Timestamp;

    let mut flags = AtFlags::STATX_FORCE_SYNC;
    flags.set(AtFlags::SYMLINK_NOFOLLOW, source != Source::File);
    let found = statx(CWD, path, flags, StatxFlags::BASIC_STATS)?;
    let time = |at: StatxTimestamp| {
        Timestamp(i128::from(at.tv_sec) * 1_000_000_000 + i128::from(at.tv_nsec))
    };
    Ok(Stamp {
        kind: match FileType::from_raw_mode(found.stx_mode.into()) {
            FileType::RegularFile => FileKind::File,
            FileType::Directory => FileKind::Directory,
            FileType::Symlink => FileKind::Link,
            _ => FileKind::Special,
        },
        device: makedev(found.stx_dev_major, found.stx_dev_minor),
        inode: found.stx_ino,
        mode: u32::from(found.stx_mode) & 0o7777,
        size: found.stx_size,
        mtime: time(found.stx_mtime),
        ctime: time(found.stx_ctime),
    })
}

#[cfg(not(target_os = "linux"))]
fn stat(path: &Path, source: Source) -> io::Result<Stamp> {
    let metadata = if source == Source::File { path.metadata() } else { path.symlink_metadata() };
    Ok(toolahead_snapshot::stamp_of(&metadata?))
}
