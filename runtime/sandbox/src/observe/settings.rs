//! The `settable` files of `proc.toml`, which no view lets a run write.
//!
//! The run gets a file in memory instead. At the end we try each value on our own process, to learn
//! whether the kernel would have taken it.

use std::fs::{self, File};
use std::io::Read;

use nix::errno::Errno;
use syscalls::Sysno;
use toolahead_model::Taint;

use super::stop::{Decision, Pending, Stop};
use crate::findings::Findings;
use crate::trace::{OpenFlags, Operation, Registers};

/// Each holds one of our descriptors.
const MOST: usize = 256;

/// The files that stand in, each with its name in `proc.toml`.
#[derive(Default)]
pub struct Settings(Vec<(String, File)>);

impl Settings {
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(written, _)| written == name)
    }

    pub fn finish(self, findings: &Findings) {
        for (name, file) in self.0 {
            let (ours, mut value) = (format!("/proc/{name}"), Vec::new());
            let before = fs::read(&ours);
            let tried = file.take(64).read_to_end(&mut value).and_then(|_| fs::write(&ours, value));
            if let Err(cause) = tried {
                findings.taint(Taint::Differs(format!("{ours}, which refuses its value: {cause}")));
            }
            let _ = before.and_then(|before| fs::write(&ours, before));
        }
    }
}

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
