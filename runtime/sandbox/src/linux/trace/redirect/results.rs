//! Putting a thread back as it was after a rewritten call, with the result that it should see.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use toolahead_model::Taint;

use super::{Redirects, Stop};
use crate::linux::trace::tracee::Tracee;
use crate::tree::NodeId;

/// What is left to do when a call returns.
pub enum Then {
    Nothing,
    /// It was our `mmap`; the thread now makes its own call again.
    Repeat,
    Return(i64),
    /// One of /proc's links may have named the shadow.
    MapLink {
        buffer: u64,
        room: usize,
    },
    /// It was a stat of the live side of a merged folder.
    Merge {
        buffer: u64,
        merged: Box<Metadata>,
    },
    CheckPrivilege,
    /// The new socket stands in for one that the run may not have.
    NoteInert,
    /// A socket was bound to an alias, and now gets the name that the run asked for.
    NameSocket {
        id: NodeId,
        alias: usize,
    },
    /// An address that the call returned may be an alias.
    MapAddress {
        buffer: u64,
        length: u64,
        room: usize,
    },
}

impl Redirects<'_> {
    /// Handles the exit stop of a rewritten call, and returns the result as the thread will see it.
    pub(in crate::linux::trace) fn returned(
        &mut self,
        stop: &mut Stop,
        result: Result<i64, Errno>,
    ) -> nix::Result<Result<i64, Errno>> {
        let tracee = stop.tracee;
        let Some((saved, then)) = self.running.remove(&tracee) else { return Ok(result) };
        let hole = |what: &str| stop.findings.taint(Taint::Hole(format!("cannot {what}")));
        let result = match (then, result) {
            (Then::Repeat, Ok(address)) => {
                self.scratch.insert(tracee, address as u64);
                return tracee.repeat(saved).map(|()| result);
            }
            (Then::Repeat, Err(_)) => {
                hole("get memory in a process");
                result
            }
            (Then::Return(_), Err(_)) => {
                hole("seek in a folder");
                result
            }
            (Then::Return(value), Ok(_)) => Ok(value),
            (Then::MapLink { buffer, room }, Ok(length)) => {
                self.map_link(tracee, buffer, length as usize, room)
            }
            (Then::Merge { buffer, merged }, Ok(_)) => {
                merge(tracee, buffer, &merged, saved.is_call(syscalls::Sysno::statx)).and(result)
            }
            (Then::CheckPrivilege, Err(Errno::EPERM | Errno::EACCES)) => {
                let what = "a change of priority, which root may make outside";
                stop.findings.taint(Taint::Denied(what.to_owned()));
                result
            }
            (Then::NoteInert, Ok(descriptor)) => {
                self.endpoints.note_inert(tracee, descriptor as i32);
                result
            }
            (Then::NameSocket { id, alias }, Ok(_)) => {
                self.name_socket(stop.tree[id].path(), alias).and(result)
            }
            (Then::MapAddress { buffer, length, room }, Ok(_)) => {
                self.map_address(tracee, buffer, length, room).and(result)
            }
            _ => result,
        };
        match result {
            Err(Errno::UnknownErrno) => tracee.restore_arguments(saved)?,
            _ => tracee.restore(saved, result)?,
        }
        Ok(result)
    }

    fn map_link(
        &self,
        tracee: Tracee,
        buffer: u64,
        length: usize,
        room: usize,
    ) -> nix::Result<i64> {
        let mut text = vec![0; length];
        tracee.read(buffer, &mut text)?;
        // A full buffer tells the caller to ask again with a larger one.
        if length == room || !text.starts_with(b"/") {
            return Ok(length as i64);
        }
        let seen = match self.shadow.seen_as(OsStr::from_bytes(&text).into()) {
            Some(seen) => seen.as_os_str().as_bytes().to_vec(),
            None => [&text[..], b" (deleted)"].concat(),
        };
        let kept = seen.len().min(room);
        // Many callers count on the zeroes that they put after it.
        let mut written = seen[..kept].to_vec();
        written.resize(kept.max(length), 0);
        tracee.write(buffer, &written).map(|()| kept as i64)
    }
}

/// Writes the mode and times of the upper's folder over the live one's. One link tells `find`
/// not to count on the number of subfolders, as on overlayfs.
fn merge(tracee: Tracee, buffer: u64, merged: &Metadata, extended: bool) -> nix::Result<()> {
    use libc::{stat, statx};
    let put = |offset: usize, bytes: &[u8]| tracee.write(buffer + offset as u64, bytes);
    // Both architectures are little-endian, so `statx` reads its narrower nanoseconds here too.
    let time =
        |seconds: i64, nanoseconds: i64| [seconds, nanoseconds].map(i64::to_le_bytes).concat();
    let modified = time(merged.mtime(), merged.mtime_nsec());
    let changed = time(merged.ctime(), merged.ctime_nsec());
    let [mode, links, mtime, ctime] = match extended {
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
    put(mode, &(merged.mode() as u16).to_le_bytes())?;
    put(links, &1u32.to_le_bytes())?;
    put(mtime, &modified)?;
    put(ctime, &changed)
}
