//! Seccomp notifications: the lane for calls that only read, which are nine in ten.
//!
//! The kernel hands a notification over on the caller's own core, at less than half the cost of a ptrace
//! stop. It shows no result and cannot be rewritten, so a call that needs either is interrupted for
//! ptrace. Where a listener cannot be had, every call stops.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use seccompiler::BpfProgram;

use super::handover;
use super::tracee::{SystemCall, Tracee};

/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`, from Linux 6.6.
const SAME_CORE: libc::c_ulong = 1;

/// Puts `filter` on this thread, and returns the number of the listener if `flags` ask for one.
///
/// Before Linux 5.16 a filter would also turn on defences against speculation. A real run does not
/// have those, and they slow it.
pub fn install_filter(filter: &BpfProgram, flags: libc::c_ulong) -> nix::Result<RawFd> {
    let program =
        libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut().cast() };
    let (mode, flags) =
        (libc::SECCOMP_SET_MODE_FILTER, flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW);
    // SAFETY: seccompiler's instructions have the kernel's layout, and the call only copies them.
    let number = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) };
    Errno::result(number as RawFd)
}

/// In the command's process: installs `filter`, and hands its listener to the tracer.
pub fn listen(filter: &BpfProgram, tracer: &UnixStream) -> io::Result<()> {
    match install_filter(filter, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER) {
        // A container's manager may hold the one listener that a process can have.
        Err(_) => Ok(()),
        // SAFETY: the kernel has just made this descriptor for us, so nothing else owns it.
        Ok(number) => handover::send(tracer, 0, &unsafe { OwnedFd::from_raw_fd(number) }),
    }
}

/// A call that waits for a reply.
pub struct Notification {
    id: u64,
    pub tracee: Tracee,
    pub call: SystemCall,
}

enum Source {
    /// The listener has yet to come over this socket.
    Awaited(UnixStream),
    Listener(OwnedFd),
    Closed,
}

/// Where the tracer waits for notifications and stops.
pub struct Inbox {
    stops: SignalFd,
    notifications: Source,
}

impl Inbox {
    /// Threads must start after this, or they would take the signals that announce stops.
    pub fn open(command: UnixStream) -> nix::Result<Self> {
        // SAFETY: the default action installs no code. If it were ignored, it would not be sent.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        let announcing = SigSet::from(Signal::SIGCHLD);
        announcing.thread_block()?;
        Ok(Self { stops: SignalFd::new(&announcing)?, notifications: Source::Awaited(command) })
    }

    /// The next notification, and whether a thread has stopped or ended.
    pub fn receive(&mut self, patience: Option<Duration>) -> (Option<Notification>, bool) {
        let notifications = match &self.notifications {
            Source::Awaited(socket) => socket.as_fd(),
            Source::Listener(listener) => listener.as_fd(),
            Source::Closed => self.stops.as_fd(),
        };
        let mut sources =
            [self.stops.as_fd(), notifications].map(|it| PollFd::new(it, PollFlags::POLLIN));
        let _ = ppoll(&mut sources, patience.map(Into::into), None);
        let [stops, notifications] = sources.map(|it| it.revents().unwrap_or(PollFlags::empty()));
        let has_stops = !stops.is_empty() && self.stops.read_signal().is_ok();
        match &self.notifications {
            _ if notifications.is_empty() => {}
            Source::Listener(listener) if notifications.contains(PollFlags::POLLIN) => {
                return (next_notification(listener), has_stops);
            }
            // An error alone means that a signal cut the poll short.
            Source::Listener(_) if !notifications.contains(PollFlags::POLLHUP) => {}
            Source::Awaited(_) => self.take_listener(),
            _ => self.notifications = Source::Closed,
        }
        (None, has_stops)
    }

    /// Ask once the command has started, by when it has sent a listener if it has one.
    pub fn has_listener(&mut self) -> bool {
        self.take_listener();
        matches!(self.notifications, Source::Listener(_))
    }

    fn take_listener(&mut self) {
        let Source::Awaited(socket) = &self.notifications else { return };
        let received = socket.set_nonblocking(true).and_then(|()| handover::receive(socket));
        self.notifications = received.ok().flatten().map_or(Source::Closed, |(_, listener)| {
            let request = libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS;
            // SAFETY: this request takes its flags by value. Older kernels are slower without.
            unsafe { libc::ioctl(listener.as_raw_fd(), request, SAME_CORE) };
            Source::Listener(listener)
        });
    }

    /// Lets the call run, or makes it return `answer`. One that a signal has ended is made again.
    pub fn reply(&self, notification: &Notification, answer: Option<Result<i64, Errno>>) {
        let Source::Listener(listener) = &self.notifications else { return };
        let (val, error, flags) = match answer {
            None => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Some(Ok(value)) => (value, 0, 0),
            Some(Err(errno)) => (0, -(errno as i32), 0),
        };
        let reply = libc::seccomp_notif_resp { id: notification.id, val, error, flags };
        // SAFETY: `reply` has the layout that this request reads, and outlives the call.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &reply) };
    }

    /// Makes the call return a copy of `file`. After an error, such as EMFILE, it still awaits a reply.
    pub fn hand(
        &self,
        notification: &Notification,
        file: &OwnedFd,
        closes_on_exec: bool,
    ) -> nix::Result<()> {
        let Source::Listener(listener) = &self.notifications else { return Ok(()) };
        let gift = libc::seccomp_notif_addfd {
            id: notification.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        let request = libc::SECCOMP_IOCTL_NOTIF_ADDFD;
        // SAFETY: `gift` has the layout that this request reads, and outlives the call.
        Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), request, &gift) }).map(drop)
    }
}

impl Drop for Inbox {
    /// Another run may follow, whose processes would inherit the mask.
    fn drop(&mut self) {
        let _ = SigSet::from(Signal::SIGCHLD).thread_unblock();
    }
}

/// `None` if a signal has ended the call since it was announced.
fn next_notification(listener: &OwnedFd) -> Option<Notification> {
    // SAFETY: the structure is plain numbers, and has the layout that this request fills in.
    let (received, notification) = unsafe {
        let mut notification: libc::seccomp_notif = std::mem::zeroed();
        (
            libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification),
            notification,
        )
    };
    (received == 0).then(|| Notification {
        id: notification.id,
        tracee: Tracee(Pid::from_raw(notification.pid as i32)),
        call: SystemCall { number: notification.data.nr as u64, arguments: notification.data.args },
    })
}
