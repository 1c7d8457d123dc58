//! A prepared result on disk, where the client that claims it can read it.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use toolahead_model::{Change, Effect, Prepared, wire};

const LIMIT: usize = 1 << 30;

pub fn save(path: &Path, prepared: &Prepared) -> io::Result<()> {
    fs::write(path, wire::encode(prepared)?)
}

pub fn load(path: &Path) -> io::Result<Prepared> {
    wire::receive_up_to(&mut File::open(path)?, LIMIT)
}

/// The size of the files that `effects` have staged.
pub fn staged_bytes(effects: &[Effect]) -> io::Result<u64> {
    let size = |effect: &Effect| match &effect.change {
        Change::Replaced { staged, .. }
        | Change::Rewritten { staged, .. }
        | Change::Cached { staged } => Ok(fs::symlink_metadata(staged)?.len()),
        Change::Removed | Change::Directory { .. } | Change::Linked { .. } => Ok(0),
    };
    effects.iter().map(size).sum()
}
