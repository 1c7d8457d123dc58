//! The whole workspace as the input of a run, for hosts where nothing can trace one.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};
use toolahead_model::{Digest, FileKind, Input, Seen, Stamp, wire};

use crate::hash::{checksum, hash_file};
use crate::listing::{entries, list};
use crate::stamp::{coarse_now, observe, settle};

/// A file changed this recently may still be written through a mapping, which moves no stamp.
const RECENT_NANOSECONDS: i128 = 120_000_000_000;
const SMALL_BYTES: u64 = 1 << 20;

/// Every path below a root, git-ignored ones included.
pub struct Snapshot {
    pub inputs: Vec<Input>,
    /// Of names, content, modes, link targets and folders; not of times or inodes.
    pub hash: Digest,
}

/// The digests of files whose stamps have not changed since the last scan.
#[derive(Default)]
pub struct StatCache {
    known: HashMap<Vec<u8>, (Stamp, Digest)>,
}

impl StatCache {
    /// The cache saved at `path`; empty if there is none that can be read.
    pub fn load(path: &Path) -> Self {
        let known = File::open(path).and_then(|mut file| wire::receive_up_to(&mut file, 1 << 30));
        Self { known: known.unwrap_or_default() }
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        let temporary = path.with_extension(std::process::id().to_string());
        fs::write(&temporary, wire::encode(&self.known)?)?;
        fs::rename(temporary, path)
    }

    /// Scans `root`, less the paths that `skip` names.
    pub fn scan(&mut self, root: &Path, skip: impl Fn(&Path) -> bool) -> io::Result<Snapshot> {
        let mut previous = Self { known: std::mem::take(&mut self.known) };
        let mut inputs = Vec::new();
        let mut hasher = Sha256::new();
        let mut pending: Vec<PathBuf> = vec![root.to_owned()];
        while let Some(path) = pending.pop() {
            let mut seen = observe(&path)?;
            if let Seen::Present { stamp, content, listing, .. } = &mut seen {
                hasher.update(path.strip_prefix(root).unwrap_or(&path).as_os_str().as_bytes());
                hasher.update([0, stamp.kind as u8]);
                hasher.update(stamp.mode.to_le_bytes());
                match stamp.kind {
                    FileKind::Directory => {
                        let found = list(&path)?;
                        let inside = entries(&found).map(|(_, name)| path.join(name));
                        pending.extend(inside.filter(|path| !skip(path)));
                        *listing = Some(Box::new(found));
                    }
                    FileKind::File => {
                        let (digest, doubtful) = self.digest(&mut previous, &path, stamp)?;
                        hasher.update(digest.0);
                        if doubtful {
                            *content = Some(checksum(&File::open(&path)?, stamp.size)?);
                        }
                    }
                    FileKind::Link => {
                        hasher.update(Sha256::digest(fs::read_link(&path)?.as_os_str().as_bytes()));
                    }
                    FileKind::Special => {}
                }
            }
            inputs.push(Input { path, seen });
        }
        Ok(Snapshot { inputs, hash: Digest(hasher.finalize().into()) })
    }

    /// The file's digest, and whether its stamp is too weak to stand for it.
    fn digest(
        &mut self,
        previous: &mut Self,
        path: &Path,
        stamp: &Stamp,
    ) -> io::Result<(Digest, bool)> {
        let key = path.as_os_str().as_bytes().to_vec();
        let recent = coarse_now().0 - stamp.ctime.0 < RECENT_NANOSECONDS;
        let doubtful = !settle(stamp) || (recent && stamp.size <= SMALL_BYTES);
        let digest = match previous.known.remove(&key) {
            Some((known, digest)) if known == *stamp => digest,
            _ => hash_file(&File::open(path)?, stamp.size)?,
        };
        if !doubtful {
            self.known.insert(key, (*stamp, digest));
        }
        Ok((digest, doubtful))
    }
}

#[cfg(test)]
#[path = "whole_tests.rs"]
mod tests;
