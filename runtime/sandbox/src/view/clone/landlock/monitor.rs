//! Judging each call of a fenced run. One that is not named here is refused, and is taint.

use std::collections::HashSet;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::unistd::{Pid, geteuid, getpgid};
use syscalls::Sysno;
use toolahead_model::Taint;
use toolahead_profiles::fence::Rules;

use super::caller::{Caller, is_outsider};
use super::listener::{Notifications, Reply};
use super::signals::Signals;
use crate::stage::Stage;
use crate::trace::{Entry, Operation, ProcessCall, RECORD_LOCKS, Table};
use crate::view::clone::back_end::Listener;

pub struct Monitor<'a> {
    pub stage: &'a Stage<'a>,
    pub rules: &'a Rules,
    pub listener: &'a dyn Listener,
    pub is_root: bool,
    /// Those that have not turned out to be a probe whose maker does not mind a refusal, as /proc names them.
    pub sockets: HashSet<PathBuf>,
    signals: Signals,
    leader: Pid,
}

impl<'a> Monitor<'a> {
    pub fn new(
        stage: &'a Stage,
        rules: &'a Rules,
        listener: &'a dyn Listener,
        leader: Pid,
    ) -> Self {
        let (sockets, signals) = Default::default();
        Self { stage, rules, listener, is_root: geteuid().is_root(), sockets, signals, leader }
    }

    /// Returns when the run's last process is gone.
    pub fn follow(mut self, table: &Table, command: &UnixStream) {
        let Some(notifications) = Notifications::receive(command) else { return };
        while let Some(call) = notifications.next() {
            let caller =
                Caller { thread: Pid::from_raw(call.pid as i32), arguments: call.data.args };
            let number = Sysno::new(call.data.nr as usize);
            let entry =
                table.get(call.data.nr as u64).or(number.is_none().then_some(Entry::UNKNOWN));
            let noted = self.signals.note(call.id, number, &caller);
            let reply = match noted
                .and_then(|()| entry.map_or(Ok(Reply::Continue), |it| self.decide(&caller, it)))
            {
                Ok(reply) => reply,
                // Its own arguments are wrong, and the kernel would say the same.
                Err(errno @ (Errno::EFAULT | Errno::ENAMETOOLONG | Errno::EBADF)) => {
                    Reply::Fail(errno)
                }
                Err(errno) if !notifications.is_waiting(call.id) => Reply::Fail(errno),
                Err(_) => {
                    self.deny(Taint::Hole("the memory of a process cannot be read".to_owned()))
                }
            };
            notifications.reply(call.id, reply);
        }
        let socket = || Taint::Network("a socket, which a fenced run may not use".to_owned());
        [self.signals.taint(), (!self.sockets.is_empty()).then(socket)]
            .into_iter()
            .flatten()
            .for_each(|it| self.listener.denied(it));
    }

    pub fn deny(&self, taint: Taint) -> Reply {
        self.listener.denied(taint);
        Reply::Fail(Errno::EPERM)
    }

    fn decide(&mut self, caller: &Caller, entry: Entry) -> nix::Result<Reply> {
        let (name, operation) = (entry.name, entry.decode(caller.arguments));
        if let Some(reply) = self.on_files(caller, operation)? {
            return Ok(reply);
        }
        let is_allowed = match operation {
            Operation::Socket => return self.socket(caller),
            Operation::Bind | Operation::Reach(_) => return self.address(caller, operation),
            Operation::OnSocket(_) => name != "listen",
            Operation::Flock => return self.lock(caller, caller.int(1) & libc::LOCK_EX != 0),
            Operation::Fcntl if RECORD_LOCKS.contains(&caller.int(1)) => {
                let kind = caller.read_word(caller.word(2))? as i16;
                return self.lock(caller, i32::from(kind) == libc::F_WRLCK);
            }
            // Terminals, of which it has none; a socket's state; and a file's flags.
            Operation::Ioctl => {
                let request = caller.int(1) as u32;
                matches!(((request >> 8) as u8, request as u8), (b'T', _) | (0x89, 0x03..=0x07))
                    || request == libc::FS_IOC_GETFLAGS as u32
            }
            Operation::OnProcess(call) => self.is_about_its_own(caller, call),
            // Its limit on cores is not the caller's.
            Operation::Limit { names_process, resource, .. } => {
                caller.int(resource) != libc::RLIMIT_CORE as i32
                    && !(names_process && is_outsider(caller.int(0)))
            }
            // libcap asks both as it is loaded.
            Operation::Capabilities | Operation::OnOutput(_) => true,
            Operation::Confine => caller.word(1) & libc::SECCOMP_FILTER_FLAG_NEW_LISTENER == 0,
            Operation::ThreadPointer | Operation::Scheduling => true,
            Operation::LockMemory => !nix::unistd::geteuid().is_root(),
            Operation::Prctl => {
                matches!(caller.int(0), libc::PR_CAPBSET_READ | libc::PR_SET_SECCOMP)
            }
            // posix_spawn sets the ids that it has already.
            Operation::Privileged => {
                let count = if name.starts_with("setres") {
                    3
                } else {
                    1 + u8::from(name.starts_with("setre"))
                };
                name.ends_with("id") && (0..count).all(|index| matches!(caller.int(index), -1 | 0))
            }
            // Waiting for any kind of child comes here too.
            _ => name == "wait4",
        };
        Ok(if is_allowed { Reply::Continue } else { self.deny(Taint::Denied(name.to_owned())) })
    }

    fn is_about_its_own(&self, caller: &Caller, call: ProcessCall) -> bool {
        match (call, caller.int(0)) {
            (ProcessCall::Prioritise { process }, kind) => {
                kind == process && !is_outsider(caller.int(1))
            }
            // Outside, the command's group is its caller's.
            (ProcessCall::Kill, 0) => {
                getpgid(Some(caller.thread)).is_ok_and(|it| it != self.leader)
            }
            (ProcessCall::Kill, -1) => false,
            (ProcessCall::Kill, pid @ ..0) => self.is_its_own_group(pid.saturating_neg()),
            (_, pid) => !is_outsider(pid),
        }
    }

    /// A group can outlive its leader.
    fn is_its_own_group(&self, group: i32) -> bool {
        let all = procfs::process::all_processes().into_iter().flatten().flatten();
        let mut members = all.filter_map(|it| it.stat().ok()).filter(|it| it.pgrp == group);
        members.all(|it| !is_outsider(it.pid))
    }
}
