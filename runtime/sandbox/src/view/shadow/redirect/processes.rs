//! Calls that could reach a process or a file outside the run. Each is decided by its registers.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, getpgid};
use toolahead_model::Taint;

use super::call::{Call, Halt, Mapped, Outcome};
use super::kept::Then;
use crate::observe::{Owner, owner_of};
use crate::trace::{Operation, ProcessCall};

impl Call<'_, '_, '_> {
    pub(super) fn on_process(&mut self, call: ProcessCall) -> Mapped {
        let (first, second) = (self.stop.int(0), self.stop.int(1));
        match call {
            ProcessCall::Kill if first <= 0 => self.signal_group(first),
            ProcessCall::Prioritise { process } if first == process => self.act_on(second),
            ProcessCall::Prioritise { .. } => Err(self.reaches_outside()),
            _ => self.act_on(first),
        }
    }

    pub(super) fn act_on(&self, pid: i32) -> Mapped {
        use ProcessCall::{Open, Prioritise, Schedule};
        let operation = self.stop.call.operation;
        match if pid == 0 { Owner::Run } else { owner_of(pid) } {
            Owner::Run if pid == self.stop.scene.init.as_raw() => Err(self.reaches_outside()),
            Owner::Run
                if self.stop.scene.is_root
                    && matches!(operation, Operation::OnProcess(Prioritise { .. } | Schedule)) =>
            {
                Ok(Outcome::Rewrite(None, Then::CheckPrivilege))
            }
            Owner::Run => Ok(Outcome::Pass),
            Owner::Zombie if operation == Operation::OnProcess(Open) => Ok(Outcome::Pass),
            Owner::Zombie => Ok(Outcome::Answer(0)),
            Owner::Nobody => Err(Errno::ESRCH.into()),
            // As in namespaces, it finds no live helper.
            Owner::Outside
                if operation == Operation::OnProcess(ProcessCall::Kill)
                    && self.stop.int(1) == 0
                    && self.stop.seeks_helper_in_proc() =>
            {
                Err(Errno::ESRCH.into())
            }
            Owner::Outside => Err(self.reaches_outside()),
        }
    }

    /// The run has sessions of its own, so a group with one of its processes has no other's.
    fn signal_group(&self, argument: i32) -> Mapped {
        let group = match argument {
            0 => getpgid(Some(self.stop.call.tracee.0))?,
            -1 => return Err(self.reaches_outside()),
            _ => Pid::from_raw(argument.wrapping_neg()),
        };
        let is_member = |process: &Pid| getpgid(Some(*process)) == Ok(group);
        if group == self.stop.scene.init && self.stop.int(1) != 0 {
            Err(self.reaches_outside())
        } else if self.state.processes.pids().iter().any(is_member) {
            Ok(Outcome::Pass)
        } else if kill(Pid::from_raw(argument), None) == Err(Errno::ESRCH) {
            Err(Errno::ESRCH.into())
        } else {
            match owner_of(group.as_raw()) {
                Owner::Run => Ok(Outcome::Pass),
                Owner::Zombie => Ok(Outcome::Answer(0)),
                Owner::Outside | Owner::Nobody => Err(self.reaches_outside()),
            }
        }
    }

    /// The `fcntl` commands that are no locks.
    pub(super) fn control_descriptor(&self) -> Mapped {
        match (self.stop.int(1), self.stop.int(2)) {
            (libc::F_SETOWN, owner) if owner >= 0 => self.act_on(owner),
            (command, _) => Err(self.denied(format_args!("fcntl command {command}"))),
        }
    }

    pub(super) fn working_directory(&self) -> Mapped {
        let real = fs::read_link(format!("/proc/{}/cwd", self.stop.call.tracee.0))?;
        let seen = self.stop.scene.named_file(real.clone()).ok_or(Errno::ENOENT)?;
        if seen == real {
            return Ok(Outcome::Pass);
        }
        let text = [seen.as_os_str().as_bytes(), b"\0"].concat();
        if text.len() as u64 > self.arguments[1] {
            return Err(Errno::ERANGE.into());
        }
        self.stop.call.tracee.write(self.arguments[0], &text)?;
        Ok(Outcome::Answer(text.len() as i64))
    }

    fn reaches_outside(&self) -> Halt {
        let what = format!("{} on a process outside the run", self.stop.call.name);
        self.give_up(Taint::Denied(what), Errno::EPERM)
    }
}
