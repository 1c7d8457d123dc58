//! Putting a thread back as it was after a rewritten call, with the result that it should see.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use toolahead_model::Taint;

use super::kept::{Kept, Then};
use crate::observe::{Sight, Stop};
use crate::trace::Tracee;

impl Kept<'_> {
    /// Handles the exit stop of a rewritten call, and returns the result as the thread will see it.
    pub(super) fn returned(
        &mut self,
        stop: &mut Stop,
        result: Result<i64, Errno>,
    ) -> nix::Result<Result<i64, Errno>> {
        let tracee = stop.call.tracee;
        let Some((saved, then)) = self.running.remove(&tracee) else { return Ok(result) };
        let hole = |what: &str| stop.taint(Taint::Hole(format!("cannot {what}")));
        let result = match (then, result) {
            (Then::Repeat, Ok(address)) => {
                self.scratch.insert(tracee, address as u64);
                return tracee.repeat(saved).map(|()| result);
            }
            (Then::Repeat, Err(_)) => {
                hole("get memory in a process");
                result
            }
            (Then::MapLink { buffer, room }, Ok(length)) => {
                self.map_link(tracee, buffer, length as usize, room)
            }
            (Then::CheckPrivilege, Err(Errno::EPERM | Errno::EACCES)) => {
                let what = "a change of priority, which root may make outside";
                stop.taint(Taint::Denied(what.to_owned()));
                result
            }
            (Then::NoteInert, Ok(descriptor)) => {
                self.endpoints.note_inert(tracee, descriptor as i32);
                result
            }
            (Then::NameSocket { id, alias }, Ok(_)) => {
                self.name_socket(stop.record[id].path(), alias).and(result)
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
