//! Whether a real run has left what a replay would have, for verify mode.

use std::io;
use std::path::{Path, PathBuf};

use toolahead_fs::{self as fs, Pinned};
use toolahead_model::{Change, Checksum, Effect, FileKind, Prepared};

/// How the live file differs from a prepared effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Difference {
    /// It is missing, is there though the run removed it, or is another kind of file.
    Presence,
    Metadata,
    Content,
}

/// The effects that the live files do not show. Times and caches are left out.
pub fn differences(prepared: &Prepared) -> Vec<(PathBuf, Difference)> {
    let is_refilled = |path: &Path| {
        let arrives =
            |it: &&Effect| !matches!(it.change, Change::Removed { .. } | Change::Rewritten(_));
        let first = prepared.effects.partition_point(|it| it.path.as_path() < path);
        prepared.effects[first..].iter().take_while(|it| it.path == path).any(|it| arrives(&it))
    };
    let is_moved = |path: &Path| {
        let moves = |it: &Effect| matches!(&it.change, Change::Moved { from, .. } if path.starts_with(from));
        prepared.effects.iter().any(moves)
    };
    let differs = |Effect { path, change }: &Effect| match change {
        Change::Removed { .. } if is_refilled(path) => None,
        Change::Rewritten(_) if is_moved(path) => None,
        _ => Some((path.clone(), difference(path, change).unwrap_or(Some(Difference::Presence))?)),
    };
    prepared.effects.iter().filter_map(differs).collect()
}

fn difference(path: &Path, change: &Change) -> io::Result<Option<Difference>> {
    let presence = |holds: bool| Ok((!holds).then_some(Difference::Presence));
    let identity = |path| fs::stamp(path).map(|found| found.map(|it| it.identity()));
    let (meta, content) = match change {
        Change::Cached { .. } => return Ok(None),
        Change::Removed { .. } => return presence(identity(path)?.is_none()),
        Change::Moved { was, .. } => return presence(identity(path)? == Some(was.identity())),
        Change::Linked { to } => return presence(identity(path)? == identity(to)?),
        Change::NewFolder { meta, .. } => (Some(meta.clone()), None),
        Change::FolderChanged { meta, .. } => (meta.as_ref().map(|it| it.after.clone()), None),
        Change::Created { staged, .. } => (Some(Pinned::at(staged)?.meta()?), Some(staged)),
        Change::Rewritten(it) => {
            (it.meta.as_ref().map(|it| it.after.clone()), it.patch.as_ref().map(|it| &it.staged))
        }
    };
    let found = Pinned::at(path)?.meta()?;
    let has_content = |staged: &PathBuf| match found.kind {
        FileKind::Link => Ok(staged.read_link()? == path.read_link()?),
        FileKind::File => io::Result::Ok(bytes_of(staged)? == bytes_of(path)?),
        _ => Ok(true),
    };
    Ok(match meta {
        Some(meta) if meta.kind != found.kind => Some(Difference::Presence),
        Some(meta) if meta != found => Some(Difference::Metadata),
        _ => (!content.map_or(Ok(true), has_content)?).then_some(Difference::Content),
    })
}

/// Holes aside: where a linker writes through a mapping, the kernel leaves others in each real run.
fn bytes_of(path: &Path) -> io::Result<(u64, Checksum)> {
    let file = fs::open_to_read(path)?;
    let size = fs::stamp_of(&file)?.size;
    Ok((size, fs::checksum(&file, size)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hole_is_the_same_as_its_zeroes() {
        let folder = tempfile::tempdir().unwrap();
        let [sparse, full] = ["sparse", "full"].map(|name| folder.path().join(name));
        std::fs::File::create(&sparse).unwrap().set_len(1 << 16).unwrap();
        for (byte, is_same) in [(0, true), (1, false)] {
            std::fs::write(&full, vec![byte; 1 << 16]).unwrap();
            assert_eq!(bytes_of(&sparse).unwrap() == bytes_of(&full).unwrap(), is_same);
        }
    }
}
