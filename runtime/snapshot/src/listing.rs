//! The names and types in a directory.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use toolahead_model::Listing;

use crate::stamp::{is_racy, stamp_of};

pub fn list(directory: &Path) -> io::Result<Listing> {
    // Taken first: a change made while listing then shows as another ctime.
    let ctime = stamp_of(&fs::metadata(directory)?).ctime;
    let ctime = (!is_racy(ctime)).then_some(ctime);
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let kind = match entry.file_type()? {
            kind if kind.is_file() => b'f',
            kind if kind.is_dir() => b'd',
            kind if kind.is_symlink() => b'l',
            _ => b's',
        };
        found.push((entry.file_name().into_vec(), kind));
    }
    found.sort_unstable();
    let mut entries = Vec::new();
    for (name, kind) in found {
        entries.push(kind);
        entries.extend(name);
        entries.push(0);
    }
    Ok(Listing { ctime, entries, reported: false })
}

/// Each entry's type byte (`f`, `d`, `l` or `s`) and name.
pub fn entries(listing: &Listing) -> impl Iterator<Item = (u8, &OsStr)> {
    let split = listing.entries.split(|byte| *byte == 0).filter_map(<[u8]>::split_first);
    split.map(|(kind, name)| (*kind, OsStr::from_bytes(name)))
}
