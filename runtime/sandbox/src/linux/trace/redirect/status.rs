//! The `stat` calls that must see the shadow. We make them ourselves, which spares three stops.

use std::ffi::{CStr, CString};
use std::fs::Metadata;
use std::mem::offset_of;
use std::os::unix::fs::MetadataExt;

use libc::{stat, statx};
use nix::errno::Errno;

use super::{Call, Mapped, Outcome};
use crate::layer::Place::Merged;
use crate::linux::trace::resolve::Target;

/// Room for either structure.
type Status = [u8; size_of::<statx>()];

const _: () = assert!(size_of::<stat>() <= size_of::<Status>());

impl Call<'_, '_, '_> {
    pub(super) fn status(&self) -> Mapped {
        let mut status: Status = [0; _];
        // The kernel judges the flags before the path.
        let subject = self.subject().or_else(|halt| self.stat(c"/", &mut status).and(Err(halt)))?;
        let Some((walk, Target { id, .. })) = subject else { return Ok(Outcome::Pass) };
        let is_merged = self.place(id) == Merged;
        let Some(real) = self.redirection(&walk, id).or_else(|| is_merged.then(|| self.path(id)))
        else {
            return Ok(Outcome::Pass);
        };
        let path = CString::new(self.spelled(&walk, &real)?).map_err(|_| Errno::EINVAL)?;
        let (buffer, size) = self.stat(&path, &mut status)?;
        if is_merged {
            merge(&mut status, &self.metadata(id)?, self.stop.name == "statx");
        }
        self.stop.tracee.write(buffer, &status[..size])?;
        Ok(Outcome::Answer(0))
    }

    /// Makes the run's call on `path`. Returns where the run wants the result, and its size.
    fn stat(&self, path: &CStr, status: &mut Status) -> Mapped<(u64, usize)> {
        let [_, second, third, fourth, fifth, _] = self.arguments;
        let (buffer, flags) = match self.stop.name {
            "stat" => (second, 0),
            "lstat" => (second, libc::AT_SYMLINK_NOFOLLOW),
            "statx" => (fifth, third as i32),
            _ => (third, fourth as i32),
        };
        let (from, path, into) = (libc::AT_FDCWD, path.as_ptr(), status.as_mut_ptr());
        // SAFETY: `path` ends in a NUL, and `status` has room for what either call writes.
        let (result, size) = unsafe {
            match self.stop.name {
                "statx" => (
                    libc::syscall(libc::SYS_statx, from, path, flags, fourth, into),
                    size_of::<statx>(),
                ),
                _ => (
                    libc::syscall(libc::SYS_newfstatat, from, path, into, flags),
                    size_of::<stat>(),
                ),
            }
        };
        Errno::result(result)?;
        Ok((buffer, size))
    }
}

/// Writes the mode and times of the upper's folder over the live one's. One link tells `find`
/// not to count on the number of subfolders, as on overlayfs.
fn merge(status: &mut Status, merged: &Metadata, is_extended: bool) {
    let mut put =
        |offset: usize, bytes: &[u8]| status[offset..][..bytes.len()].copy_from_slice(bytes);
    // Both architectures are little-endian, so `statx` reads its narrower nanoseconds here too.
    let time =
        |seconds: i64, nanoseconds: i64| [seconds, nanoseconds].map(i64::to_le_bytes).concat();
    let modified = time(merged.mtime(), merged.mtime_nsec());
    let changed = time(merged.ctime(), merged.ctime_nsec());
    let [mode, links, mtime, ctime] = match is_extended {
        true => [
            offset_of!(statx, stx_mode),
            offset_of!(statx, stx_nlink),
            offset_of!(statx, stx_mtime),
            offset_of!(statx, stx_ctime),
        ],
        false => [
            offset_of!(stat, st_mode),
            offset_of!(stat, st_nlink),
            offset_of!(stat, st_mtime),
            offset_of!(stat, st_ctime),
        ],
    };
    put(mode, &(merged.mode() as u16).to_le_bytes());
    put(links, &1u32.to_le_bytes());
    put(mtime, &modified);
    put(ctime, &changed);
}
