//! The calls that must be stopped as well where no namespace stands between a run and the machine.

use crate::job::Host;
use crate::linux::trace::table::{Operation, When};

type Row = (&'static [&'static str], Operation, When);

/// The record locks, and the commands that send signals or hold up a file's other users.
const DESCRIPTOR_CONTROLS: [i32; 9] = [
    libc::F_GETLK,
    libc::F_SETLK,
    libc::F_SETLKW,
    libc::F_OFD_GETLK,
    libc::F_OFD_SETLK,
    libc::F_OFD_SETLKW,
    libc::F_SETOWN,
    F_SETOWN_EX,
    libc::F_SETLEASE,
];
const F_SETOWN_EX: i32 = 15;

/// The commonest requests that change no file, or only one that is open for writing.
const PLAIN_REQUESTS: [i32; 9] = [
    libc::TCGETS as i32,
    libc::TCGETS2 as i32,
    libc::TIOCGWINSZ as i32,
    libc::FIONREAD as i32,
    libc::FIONBIO as i32,
    libc::FIOCLEX as i32,
    libc::FIONCLEX as i32,
    libc::FICLONE as i32,
    libc::FICLONERANGE as i32,
];

#[rustfmt::skip]
const ALWAYS: &[Row] = {
    use Operation::{Absent, Denied, RecordLock, Unshared};
    use When::{Always, NoneOf, OneOf};
    &[
        (&["getcwd"], Unshared, Always),
        (&["fcntl"], RecordLock, OneOf(1, &DESCRIPTOR_CONTROLS)),
        // Some change a file's flags through a read-only descriptor, which Landlock allows.
        (&["ioctl"], Unshared, NoneOf(1, &PLAIN_REQUESTS)),
        (&["listen", "getsockname", "getpeername", "getsockopt", "setsockopt"], Unshared, Always),
        (&["rt_sigqueueinfo", "rt_tgsigqueueinfo", "setpriority", "ioprio_set"], Unshared, Always),
        (&["prlimit64", "sched_setaffinity", "sched_setparam"], Unshared, NoneOf(0, &[0])),
        (&["sched_setscheduler", "sched_setattr"], Unshared, Always),
        // A descriptor's process cannot be told without a race. Programs fall back to `kill`.
        (&["pidfd_send_signal", "process_mrelease"], Absent, Always),
        // System V objects are the machine's, and outlive their makers.
        (&["shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl"], Denied, Always),
        (&["msgget", "msgsnd", "msgrcv", "msgctl"], Denied, Always),
    ]
};

/// From ABI 6 Landlock keeps signals in, which spares Go a stop at each preemption.
const THREAD_SIGNALS: Row = (&["tkill", "tgkill"], Operation::Unshared, When::Always);

pub fn calls(host: &Host) -> impl Iterator<Item = Row> {
    ALWAYS.iter().copied().chain((host.landlock_abi < 6).then_some(THREAD_SIGNALS))
}
