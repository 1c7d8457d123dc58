//! Whether the caller may write where a run wrote. Only trying tells: `access` knows nothing of
//! Landlock or Seatbelt, and a refusal half way through the effects would be too late.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::OFlag;
use toolahead_model::{Change, Miss, Prepared};

pub fn check_rights(prepared: &Prepared, trial_name: &str) -> Result<(), Miss> {
    let entries =
        prepared.effects.iter().filter(|effect| !matches!(effect.change, Change::Rewritten { .. }));
    let holders = entries.filter_map(|effect| effect.path.parent());
    let written: BTreeSet<&Path> = prepared.writes.iter().map(|path| path.0.as_path()).collect();
    for path in holders.chain(written.iter().copied()).collect::<BTreeSet<_>>() {
        let tried = match path.symlink_metadata() {
            Ok(found) if found.is_dir() => try_creating(&path.join(trial_name)),
            Ok(found) if found.is_file() && written.contains(path) => {
                open_for_writing(path).map(drop)
            }
            _ => Ok(()),
        };
        tried.map_err(|cause| Miss::NoRight(format!("write {} ({cause})", path.display())))?;
    }
    Ok(())
}

pub fn try_creating(path: &Path) -> io::Result<()> {
    File::create_new(path).and_then(|_| fs::remove_file(path))
}

/// Takes the space that a file will need, so that a full disk cannot leave it half rewritten.
pub fn reserve(path: &Path, size: u64) -> io::Result<()> {
    let _file = open_for_writing(path)?;
    #[cfg(target_os = "linux")]
    if let Err(full @ (nix::Error::ENOSPC | nix::Error::EDQUOT)) = nix::fcntl::fallocate(
        &_file,
        nix::fcntl::FallocateFlags::FALLOC_FL_KEEP_SIZE,
        0,
        size as i64,
    ) {
        return Err(full.into());
    }
    #[cfg(not(target_os = "linux"))]
    let _ = size;
    Ok(())
}

fn open_for_writing(path: &Path) -> io::Result<File> {
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
    OpenOptions::new().write(true).custom_flags(flags.bits()).open(path)
}
