//! The seccomp filter of a fenced run, and its notifications.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use seccompiler::BpfProgram;
use syscalls::Sysno;

use super::signals::WATCHED;
use crate::confine::{self, ARCHITECTURE, instruction, load};
use crate::job::Failure;
use crate::trace::{Table, handover, install_filter};

/// The tracer stops these only to answer as a live file would. A run's sockets reach nothing, and
/// the listener itself is handed over by `sendmsg`.
const PASSED: [Sysno; 11] = [
    Sysno::fstat,
    Sysno::fstatfs,
    Sysno::getcwd,
    Sysno::getppid,
    Sysno::getgroups,
    Sysno::fallocate,
    Sysno::fsync,
    Sysno::fdatasync,
    Sysno::sendmsg,
    Sysno::sendmmsg,
    Sysno::sendto,
];

/// The tracer's filter, with a notification in the place of each stop.
pub fn filter(table: &Table) -> Result<BpfProgram, Failure> {
    let stops = confine::notify_instead(confine::compile_filter(table)?);
    let is =
        |value, skipped: usize| instruction(libc::BPF_JMP | libc::BPF_JEQ, skipped as u8, value);
    let passed = PASSED.map(|call| (call, libc::SECCOMP_RET_ALLOW));
    let watched = WATCHED.iter().map(|call| (*call, libc::SECCOMP_RET_USER_NOTIF));
    let own = watched.chain(passed).flat_map(|(call, action)| {
        [is(call.id() as u32, 1), instruction(libc::BPF_RET, 0, action)]
    });
    let own: Vec<_> = own.collect();
    // Another architecture's numbers mean other calls. The rest of the filter kills those.
    let mut program = vec![load(4), is(ARCHITECTURE, own.len() + 1), load(0)];
    program.extend(own.into_iter().chain(stops));
    Ok(program)
}

/// In the command's process. Once we have taken a notification, only a fatal signal ends its call.
pub fn install(filter: &BpfProgram, supervisor: &UnixStream) -> io::Result<()> {
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let number = install_filter(filter, flags)?;
    // SAFETY: the kernel has just made this descriptor for us, so nothing else owns it.
    handover::send(supervisor, 0, &unsafe { OwnedFd::from_raw_fd(number) })
}

pub enum Reply {
    Continue,
    Fail(Errno),
    /// The call returns a copy of this, which closes on exec if the flag is set.
    Hand(OwnedFd, bool),
}

pub struct Notifications(OwnedFd);

impl Notifications {
    /// `None` if the command's process ended before it was confined.
    pub fn receive(command: &UnixStream) -> Option<Self> {
        /// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`, from Linux 6.6.
        const SAME_CORE: libc::c_ulong = 1;
        let (_, listener) = handover::receive(command).ok()??;
        // SAFETY: this request takes its flags by value.
        unsafe {
            libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SAME_CORE)
        };
        Some(Self(listener))
    }

    /// `None` once the run's last process is gone.
    pub fn next(&self) -> Option<libc::seccomp_notif> {
        loop {
            let mut polled = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
            let _ = poll(&mut polled, PollTimeout::NONE);
            let events = polled[0].revents().unwrap_or(PollFlags::empty());
            if events.contains(PollFlags::POLLIN) {
                // SAFETY: the structure is plain numbers, and has the layout that this request fills in.
                unsafe {
                    let mut call: libc::seccomp_notif = std::mem::zeroed();
                    if libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call)
                        == 0
                    {
                        return Some(call);
                    }
                }
            } else if events.contains(PollFlags::POLLHUP) {
                return None;
            }
        }
    }

    /// Whether the call still waits, so that its thread's number is no other's.
    pub fn is_waiting(&self, id: u64) -> bool {
        // SAFETY: `id` outlives the call, which only reads it.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &id) == 0 }
    }

    pub fn reply(&self, id: u64, reply: Reply) {
        let (error, flags) = match reply {
            Reply::Continue => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Reply::Fail(errno) => (-(errno as i32), 0),
            Reply::Hand(file, closes_on_exec) => {
                let gift = libc::seccomp_notif_addfd {
                    id,
                    flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
                    srcfd: file.as_raw_fd() as u32,
                    newfd: 0,
                    newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
                };
                // SAFETY: `gift` has the layout that this request reads, and outlives the call.
                match unsafe {
                    libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &gift)
                } {
                    0.. => return,
                    _ => (-Errno::last_raw(), 0),
                }
            }
        };
        let reply = libc::seccomp_notif_resp { id, val: 0, error, flags };
        // SAFETY: `reply` has the layout that this request reads, and outlives the call.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &reply) };
    }
}
