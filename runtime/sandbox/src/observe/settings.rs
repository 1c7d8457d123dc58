//! The `settable` files of `proc.toml`, which no view lets a run write.
//!
//! The run gets a file in memory instead. At the end we try each value on our own process, to learn
//! whether the kernel would have taken it.

use std::fs::File;

use nix::errno::Errno;
use syscalls::Sysno;
use toolahead_model::Taint;

use super::stop::{Decision, Pending, Stop};
use crate::trace::{OpenFlags, Operation, Registers};

/// Each holds one of our descriptors.
const MOST: usize = 256;

impl Stop<'_> {
    /// Turns the `open` into a `memfd_create`, if it is a plain one.
    pub(super) fn open_setting(&self, name: &str) -> nix::Result<Option<Decision>> {
        let Operation::Open(at, OpenFlags::Argument(_) | OpenFlags::Creat) = self.call.operation
        else {
            return Ok(None);
        };
        let is_plain = self.open_flags & (libc::O_ACCMODE | libc::O_EXCL) == libc::O_WRONLY;
        let Some(path) =
            at.path.filter(|_| is_plain && self.scene.settings.borrow().0.len() < MOST)
        else {
            return Ok(None);
        };
        let flags = if self.open_flags & libc::O_CLOEXEC != 0 { libc::MFD_CLOEXEC } else { 0 };
        let arguments = [self.word(path), flags.into(), 0, 0, 0, 0];
        let saved = self.call.tracee.rewrite(Some(Sysno::memfd_create), arguments)?;
        Ok(Some(Decision::Await(Pending::Setting(Box::new(saved), name.to_owned()))))
    }

    pub(super) fn opened_setting(
        &self,
        saved: Registers,
        name: String,
        result: Result<i64, Errno>,
    ) {
        let tracee = self.call.tracee;
        let kept = tracee.restore(saved, result).and(result).ok();
        match kept.and_then(|number| File::open(format!("/proc/{}/fd/{number}", tracee.0)).ok()) {
            Some(file) => self.scene.settings.borrow_mut().0.push((name, file)),
            None => self.taint(Taint::Hole(format!("cannot stand in for /proc/{name}"))),
        }
    }
}
