//! A folder's entries one by one, and the order in which its file system gives them.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, FileType};
use std::io::{self, Seek};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::Path;

use nix::sys::statfs::{EXT4_SUPER_MAGIC, fstatfs};
use rustix::fs::RawDir;

/// One name in a folder.
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: OsString,
    pub inode: u64,
    pub kind: FileType,
}

/// In the folder's own order, less `.` and `..`.
pub fn entries(folder: &Path) -> io::Result<Vec<Entry>> {
    let entry = |entry: fs::DirEntry| {
        Ok(Entry { name: entry.file_name(), inode: entry.ino(), kind: entry.file_type()? })
    };
    fs::read_dir(folder)?.map(|it| entry(it?)).collect()
}

/// Puts `entries` in the order that the folder `live` would give them, if it also held the names in `added`.
///
/// ext4 lists by a hash of the name, which is the same in all folders of one file system. The
/// others mostly list a new name last, which is where it stays.
pub fn sort_as_listed(entries: &mut [Entry], live: &Path, added: Option<&Path>) -> io::Result<()> {
    let live = File::open(live)?;
    if fstatfs(&live)?.filesystem_type() != EXT4_SUPER_MAGIC {
        return Ok(());
    }
    let device = live.metadata()?.dev();
    let added = added.and_then(|path| File::open(path).ok());
    let added = added.filter(|it| it.metadata().is_ok_and(|found| found.dev() == device));
    let mut known = HashMap::new();
    for folder in added.into_iter().chain([live]) {
        note_offsets(folder, &mut known)?;
    }
    entries.sort_by_cached_key(|entry| known.get(&entry.name).copied().unwrap_or(u64::MAX));
    Ok(())
}

/// An entry comes with the offset of the next. That of the first shows when there is no room for it.
fn note_offsets(mut folder: File, known: &mut HashMap<OsString, u64>) -> io::Result<()> {
    RawDir::new(&folder, &mut [MaybeUninit::uninit(); 16]).next();
    let mut offset = folder.stream_position()?;
    folder.rewind()?;
    let mut buffer = vec![MaybeUninit::uninit(); 1 << 15];
    let mut raw = RawDir::new(&folder, &mut buffer);
    while let Some(entry) = raw.next().transpose()? {
        known.insert(OsStr::from_bytes(entry.file_name().to_bytes()).to_owned(), offset);
        offset = entry.next_entry_cookie();
    }
    Ok(())
}
