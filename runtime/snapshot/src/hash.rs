//! Hashes of files and of a run's inputs.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use sha2::{Digest as _, Sha256};
use toolahead_model::{Checksum, Digest, FileKind, Input, Seen};
use xxhash_rust::xxh3::Xxh3Default;

pub fn hash_file(file: &File, size: u64) -> io::Result<Digest> {
    let mut hasher = Sha256::new();
    feed(file, size, |bytes| hasher.update(bytes))?;
    Ok(Digest(hasher.finalize().into()))
}

pub fn checksum(file: &File, size: u64) -> io::Result<Checksum> {
    let mut hasher = Xxh3Default::new();
    feed(file, size, |bytes| hasher.update(bytes))?;
    Ok(Checksum(hasher.digest128()))
}

/// Reads the first `size` bytes of `file`. Its stamp vouches for there being no more.
fn feed(file: &File, size: u64, mut take: impl FnMut(&[u8])) -> io::Result<()> {
    let mut buffer = vec![0; size.min(1 << 16) as usize];
    let mut offset = 0;
    while offset < size {
        let count = file.read_at(&mut buffer, offset)?;
        if count == 0 {
            break;
        }
        take(&buffer[..count]);
        offset += count as u64;
    }
    Ok(())
}

/// The name of the state that a run saw: equal hashes mean equal inputs.
pub fn snapshot_hash(inputs: &[Input]) -> Digest {
    let mut sorted: Vec<&Input> = inputs.iter().collect();
    sorted.sort_unstable_by_key(|input| input.path.as_os_str());
    let mut hasher = Sha256::new();
    for Input { path, seen } in sorted {
        hasher.update(path.as_os_str().as_bytes());
        match seen {
            Seen::Absent => hasher.update(b"\0a"),
            Seen::Unreachable => hasher.update(b"\0u"),
            Seen::Dated(stamp) => {
                hasher.update(b"\0t");
                hasher.update(stamp.mtime.0.to_le_bytes());
            }
            Seen::Present { stamp, listing, .. } => {
                hasher.update([0, stamp.kind as u8]);
                hasher.update(stamp.mode.to_le_bytes());
                hasher.update(stamp.inode.to_le_bytes());
                if stamp.kind != FileKind::Directory {
                    hasher.update(stamp.size.to_le_bytes());
                    hasher.update(stamp.mtime.0.to_le_bytes());
                    hasher.update(stamp.ctime.0.to_le_bytes());
                }
                let entries = listing.as_ref().map_or(&[][..], |listing| &listing.entries);
                hasher.update((entries.len() as u64).to_le_bytes());
                hasher.update(entries);
            }
        }
    }
    Digest(hasher.finalize().into())
}
