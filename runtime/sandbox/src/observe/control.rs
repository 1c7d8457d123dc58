//! Calls about processes, credentials, limits and devices.

use std::path::Path;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, getpgid};
use toolahead_model::{Attribute, ResourceLimit, Taint};

use super::stop::{Decision, Pending, Stop};
use crate::trace::{DESCRIPTOR, ProcessCall, Tracee};

impl Stop<'_> {
    pub(super) fn on_process(&self, call: ProcessCall) -> Decision {
        let leads_own_group = || {
            self.int(0) == 0
                && getpgid(Some(self.call.tracee.0)).is_ok_and(|it| it != self.scene.init)
        };
        match self.int(0) {
            // Its parent, its caller's group or everyone: outside, those are other processes.
            -1..=1 if call == ProcessCall::Kill && self.int(1) != 0 && !leads_own_group() => self
                .deny(
                    Taint::Denied("a signal to processes outside the run".to_owned()),
                    Errno::EPERM,
                ),
            pid => Decision::Await(Pending::Signal(pid)),
        }
    }

    /// The command's real parent is outside the run, as we are. With process 1 for a parent it
    /// would take itself for an orphan.
    pub(super) fn parent(&self) -> Decision {
        let is_own = |command: Tracee| {
            Path::new(&format!("/proc/{}/task/{}", command.0, self.call.tracee.0)).exists()
        };
        match self.call.command.is_some_and(is_own) {
            true => Decision::Return(Ok(std::process::id().into())),
            false => Decision::Allow,
        }
    }

    /// The run did not find a process; a real run might have.
    pub(super) fn missed_process(&self, pid: i32) {
        if kill(Pid::from_raw(pid), None) != Err(Errno::ESRCH) {
            self.saw_other_processes(format!("process {}", pid.abs()));
        }
    }

    /// A user namespace shows the groups that it does not map as `nogroup`.
    pub(super) fn groups(&self) -> nix::Result<Decision> {
        let Some((_, groups)) = self.scene.stage.job.call.surroundings.groups.split_first() else {
            return Ok(Decision::Allow);
        };
        match usize::try_from(self.int(0)) {
            Ok(0) => {}
            Ok(room) if room >= groups.len() => {
                let bytes: Vec<u8> = groups.iter().flat_map(|group| group.to_ne_bytes()).collect();
                self.call.tracee.write(self.word(1), &bytes)?;
            }
            _ => return Ok(Decision::Return(Err(Errno::EINVAL))),
        }
        Ok(Decision::Return(Ok(groups.len() as i64)))
    }

    /// The same for those of a socket's peer.
    pub(super) fn peer_groups(&self) -> Decision {
        let maps_one_user = self.scene.stage.job.call.surroundings.maps_one_user;
        let is_unmapped = self.scene.has_namespaces && !self.scene.is_root && !maps_one_user;
        if is_unmapped && (self.int(1), self.int(2)) == (libc::SOL_SOCKET, libc::SO_PEERGROUPS) {
            self.taint(Taint::Namespaces("the groups of a socket's peer".to_owned()));
        }
        Decision::Allow
    }

    /// The run has inherited ours, and a claim must have the same.
    pub(super) fn ask_for(&mut self, attribute: Attribute) {
        let ours = || toolahead_process::attribute(attribute);
        self.record.asked.attributes.entry(attribute).or_insert_with(ours);
    }

    /// The run is told of its caller's, whatever it has. Needing one that it lacks is taint.
    pub(super) fn ask_for_privileges(&mut self) -> &str {
        let callers = &self.scene.stage.job.call.surroundings.privileges;
        self.record.asked.attributes.insert(Attribute::Privileges, callers.clone());
        callers
    }

    fn privilege(&mut self, name: &str) -> nix::Result<u64> {
        let value = self.ask_for_privileges().lines().find_map(|line| line.strip_prefix(name));
        value.and_then(|it| u64::from_str_radix(it.trim(), 16).ok()).ok_or(Errno::EIO)
    }

    pub(super) fn capabilities(&mut self) -> nix::Result<Decision> {
        const VERSION_3: u64 = 0x2008_0522;
        let version = self.call.tracee.read_word(self.word(0))? & u64::from(u32::MAX);
        if !self.scene.is_root || version != VERSION_3 || self.word(1) == 0 {
            return Ok(Decision::Allow);
        }
        let sets =
            [self.privilege("CapEff:")?, self.privilege("CapPrm:")?, self.privilege("CapInh:")?];
        let halves = [0, 32].map(|shift| sets.map(|set| ((set >> shift) as u32).to_ne_bytes()));
        self.call.tracee.write(self.word(1), halves.as_flattened().as_flattened())?;
        Ok(Decision::Return(Ok(0)))
    }

    /// The stub's table would count against the limit on locked memory.
    pub(super) fn lock_memory(&self) -> Decision {
        self.notice_stub();
        if self.scene.is_root { Decision::Await(Pending::Privileged) } else { Decision::Allow }
    }

    /// A filter of the run's own may refuse a call that the stub would answer.
    pub(super) fn confine(&self) -> Decision {
        self.notice_stub();
        Decision::Allow
    }

    pub(super) fn prctl(&mut self) -> nix::Result<Decision> {
        let answer = match (self.int(0), self.word(1)) {
            (libc::PR_SET_SECCOMP, _) => return Ok(self.confine()),
            (libc::PR_GET_SECCOMP, _) => self.privilege("Seccomp:")?,
            (libc::PR_GET_NO_NEW_PRIVS, _) => self.privilege("NoNewPrivs:")?,
            (libc::PR_CAPBSET_READ, bit) if is_capability(bit) => {
                self.privilege("CapBnd:")? >> bit & 1
            }
            (libc::PR_CAPBSET_READ, _) => return Ok(Decision::Allow),
            (option, _) => {
                return Ok(
                    self.deny(Taint::Denied(format!("prctl option {option}")), Errno::EINVAL)
                );
            }
        };
        Ok(Decision::Return(Ok(answer as i64)))
    }

    /// The real limit on cores stays as the sandbox set it.
    pub(super) fn limit(
        &mut self,
        resource: u8,
        new: Option<u8>,
        old: Option<u8>,
    ) -> nix::Result<Decision> {
        if self.int(resource) == libc::RLIMIT_FSIZE as i32
            && new.is_some_and(|it| self.word(it) != 0)
        {
            self.depend_on_size_of_output();
        }
        let (tracee, pointer) =
            (self.call.tracee, |index: Option<u8>| Some(self.word(index?)).filter(|it| *it != 0));
        if self.int(resource) == libc::RLIMIT_AS as i32 && pointer(new).is_some() {
            self.notice_stub();
        }
        let believed = self.scene.core_limit.get().filter(|it| it.resource == self.int(resource));
        let Some(believed) = believed else { return Ok(Decision::Allow) };
        if let Some(address) = pointer(new) {
            let (soft, hard) = (tracee.read_word(address)?, tracee.read_word(address + 8)?);
            if soft > believed.soft || hard > believed.hard || soft > hard {
                return Ok(
                    self.deny(Taint::Denied("a higher limit on cores".to_owned()), Errno::EPERM)
                );
            }
            self.scene.core_limit.set(Some(ResourceLimit { soft, hard, ..believed }));
        }
        if let Some(address) = pointer(old) {
            tracee.write(
                address,
                [believed.soft, believed.hard].map(u64::to_ne_bytes).as_flattened(),
            )?;
        }
        Ok(Decision::Return(Ok(0)))
    }

    pub(super) fn ioctl(&mut self) -> nix::Result<Decision> {
        // FS_IOC_GETFLAGS, FS_IOC_GETVERSION, FS_IOC_FSGETXATTR and FS_IOC_FIEMAP.
        const FILE_QUERIES: [u32; 4] = [0x8008_6601, 0x8008_7601, 0x801c_581f, 0xc020_660b];
        let request = self.int(1) as u32;
        Ok(match ((request >> 8) as u8, request as u8) {
            // Terminals, of which the run has only its own; and the state of one socket.
            (b'T', _) | (0x89, 0x03..=0x07 | 0x4b) => Decision::Allow,
            (0x89, 0x08..) => self.about_interfaces(request.into())?,
            // SQLite asks each file system for the features of F2FS, and all others refuse.
            (0xf5, 0x0c) => Decision::Allow,
            _ if FILE_QUERIES.contains(&request) => {
                let node = self.resolve(DESCRIPTOR)?.map(|target| &self.record[target.id]);
                let copy =
                    node.filter(|it| it.origin().is_some() && (it.is_touched() || it.is_busy()));
                if let Some(path) = copy.map(|it| it.path().display()) {
                    self.taint(Taint::Differs(format!("the flags of {path}, which it changed")));
                }
                Decision::Allow
            }
            _ => self.deny(Taint::Denied(format!("ioctl {request:#x}")), Errno::EPERM),
        })
    }

    /// Makes the interfaces an input. Returns whether the run's own are not those of its caller.
    pub(super) fn ask_for_interfaces(&mut self) -> bool {
        let has_own = self.scene.has_namespaces && self.scene.stage.job.call.surroundings.offline;
        let shown = || {
            if has_own {
                Some(toolahead_snapshot::OFFLINE)
            } else {
                toolahead_snapshot::interfaces()
            }
        };
        self.record.asked.interfaces = self.record.asked.interfaces.or_else(shown);
        self.scene.has_namespaces && !has_own
    }
}

/// Programs count the kernel's capabilities by asking for one after another.
fn is_capability(number: u64) -> bool {
    // SAFETY: this option takes no pointer and changes nothing.
    unsafe { libc::prctl(libc::PR_CAPBSET_READ, number) >= 0 }
}
