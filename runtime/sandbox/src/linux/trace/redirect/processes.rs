//! Calls that could reach a process or a file outside the run. Each is decided by its registers.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, getpgid};
use toolahead_model::Taint;

use super::{Call, Mapped, Outcome, Then};

const IOPRIO_WHO_PROCESS: i32 = 1;

/// Whose process a number stands for.
#[derive(PartialEq, Eq)]
pub enum Owner {
    Run,
    /// It has ended, and only waits to be reaped.
    Zombie,
    Outside,
    Nobody,
}

pub fn owner_of(pid: i32) -> Owner {
    let Ok(status) = fs::read(format!("/proc/{pid}/status")) else {
        let hidden = pid > 0 && kill(Pid::from_raw(pid), None) != Err(Errno::ESRCH);
        return if hidden { Owner::Outside } else { Owner::Nobody };
    };
    let status = String::from_utf8_lossy(&status);
    let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    if field("TracerPid:") == Some(&std::process::id().to_string()) {
        Owner::Run
    } else if field("State:").is_some_and(|state| state.starts_with(['Z', 'X']))
        && field("Threads:").is_some_and(|count| count == "0" || count == "1")
    {
        Owner::Zombie
    } else {
        Owner::Outside
    }
}

impl Call<'_, '_, '_> {
    pub(super) fn unshared(&mut self) -> Mapped {
        let (first, second) = (self.stop.int(0), self.stop.int(1));
        match self.stop.name {
            "getcwd" => self.working_directory(),
            "ioctl" => self.control_device(second as u32),
            "listen" | "getsockname" | "getpeername" | "getsockopt" | "setsockopt" => {
                self.handle_socket()
            }
            "kill" if first <= 0 => self.signal_group(first),
            "setpriority" if first == libc::PRIO_PROCESS as i32 => self.act_on(second),
            "ioprio_set" if first == IOPRIO_WHO_PROCESS => self.act_on(second),
            "setpriority" | "ioprio_set" => Err(self.reaches_outside()),
            _ => self.act_on(first),
        }
    }

    fn act_on(&self, pid: i32) -> Mapped {
        let name = self.stop.name;
        match if pid == 0 { Owner::Run } else { owner_of(pid) } {
            Owner::Run if pid == self.stop.view.init.as_raw() => Err(self.reaches_outside()),
            Owner::Run
                if self.stop.is_root && (name == "setpriority" || name.starts_with("sched")) =>
            {
                Ok(Outcome::Rewrite(None, Then::CheckPrivilege))
            }
            Owner::Run => Ok(Outcome::Pass),
            Owner::Zombie if name == "pidfd_open" => Ok(Outcome::Pass),
            Owner::Zombie => Ok(Outcome::Answer(0)),
            Owner::Nobody => Err(Errno::ESRCH.into()),
            Owner::Outside => Err(self.reaches_outside()),
        }
    }

    /// The run has sessions of its own, so a group with one of its processes has no other's.
    fn signal_group(&self, argument: i32) -> Mapped {
        let group = match argument {
            0 => getpgid(Some(self.stop.tracee.0))?,
            -1 => return Err(self.reaches_outside()),
            _ => Pid::from_raw(argument.wrapping_neg()),
        };
        let is_member = |process: &Pid| getpgid(Some(*process)) == Ok(group);
        if group == self.stop.view.init && self.stop.int(1) != 0 {
            Err(self.reaches_outside())
        } else if self.state.cell.processes().iter().any(is_member) {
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

    fn control_device(&self, request: u32) -> Mapped {
        const SET_SOCKET_OWNER: [u32; 2] = [0x8901, 0x8902];
        // FS_IOC_GETFLAGS, FS_IOC_GETVERSION, FS_IOC_FSGETXATTR and FS_IOC_FIEMAP.
        const FILE_QUERIES: [u32; 4] = [0x8008_6601, 0x8008_7601, 0x801c_581f, 0xc020_660b];
        let allowed = match (request >> 8) as u8 {
            // Terminals: the run has none, so these only fail as they would outside.
            b'T' => true,
            // Sockets: whatever would change the machine's network needs a capability.
            0x89 => !SET_SOCKET_OWNER.contains(&request),
            _ => FILE_QUERIES.contains(&request),
        };
        if allowed {
            Ok(Outcome::Pass)
        } else {
            Err(self.denied(format_args!("ioctl {request:#x}")))
        }
    }

    fn working_directory(&self) -> Mapped {
        let real = fs::read_link(format!("/proc/{}/cwd", self.stop.tracee.0))?;
        let seen = self.stop.view.named_file(real.clone()).ok_or(Errno::ENOENT)?;
        if seen == real {
            return Ok(Outcome::Pass);
        }
        let text = [seen.as_os_str().as_bytes(), b"\0"].concat();
        if text.len() as u64 > self.arguments[1] {
            return Err(Errno::ERANGE.into());
        }
        self.stop.tracee.write(self.arguments[0], &text)?;
        Ok(Outcome::Answer(text.len() as i64))
    }

    fn reaches_outside(&self) -> super::Halt {
        let what = format!("{} on a process outside the run", self.stop.name);
        self.give_up(Taint::Denied(what), Errno::EPERM)
    }
}
