//! Every system call: what it means, or why the filter lets it pass.

use syscalls::Sysno;
use toolahead_model::{IpcKind, ViewKind};
use toolahead_profiles::{Question, SyscallRules};

use super::operation::{
    Address, DESCRIPTOR, Debugging, Follow, IpcCall, Layout, Look, Modification, OpenFlags,
    Operation, OutputCall, PathArgument, ProcessCall, Removes, SocketCall, TimeLayout,
};
use super::tracee::Tracee;
use crate::job::Host;

/// Which calls of a number the filter stops. The others are the same as outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Always,
    OneOf(u8, &'static [i32]),
    NoneOf(u8, &'static [i32]),
    AnyBit(u8, u32),
    NoBit(u8, i32),
    Pointer(u8),
    Either(&'static When, &'static When),
    Both(&'static When, &'static When),
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub name: &'static str,
    pub operation: Operation,
    pub when: When,
}

impl Entry {
    pub const UNKNOWN: Self =
        Self { name: "a system call", operation: Operation::Unknown, when: When::Always };

    /// What a call of this number does, given its arguments.
    pub fn decode(&self, arguments: [u64; 6]) -> Operation {
        let asks = |question| Operation::OnOutput(OutputCall::Ask(question, 0));
        match (self.operation, arguments[1] as i32) {
            (Operation::Fcntl, libc::F_DUPFD | libc::F_DUPFD_CLOEXEC) => asks(Question::Save),
            (Operation::Fcntl, libc::F_GET_SEALS | libc::F_ADD_SEALS) => {
                Operation::OnOutput(OutputCall::Rewrite)
            }
            (Operation::Fcntl, command) if OUTPUT_FCNTLS.contains(&command) => {
                asks(Question::Flags)
            }
            (operation, _) => operation,
        }
    }

    /// Which calls of this number change no file, and so can come as notifications.
    pub fn only_reads(&self) -> Option<When> {
        match self.operation {
            Operation::Status(..)
            | Operation::FileSystem(_)
            | Operation::Look(..)
            | Operation::List { .. }
            | Operation::OnOutput(OutputCall::Sync)
            | Operation::Scheduling
            | Operation::Parent
            | Operation::ThreadPointer => Some(self.when),
            Operation::Access { mode, .. } => Some(When::NoBit(mode, libc::W_OK)),
            Operation::Open(_, OpenFlags::Argument(flags)) => {
                Some(When::NoBit(flags, WRITING_FLAGS))
            }
            // SQLite takes several for each statement.
            Operation::Fcntl => Some(When::OneOf(1, &PROMPT_LOCKS)),
            Operation::Socket => Some(When::OneOf(0, &[libc::AF_NETLINK])),
            _ => None,
        }
    }

    /// Which calls of this number are denied, whatever else they hold.
    pub fn denied(&self) -> Option<When> {
        match self.operation {
            Operation::Denied => Some(self.when),
            // A listener's answer would outrank our filter's.
            Operation::Confine => {
                Some(When::AnyBit(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32))
            }
            Operation::Debug(Debugging::Clone) => Some(When::AnyBit(0, NEW_NAMESPACES as u32)),
            _ => None,
        }
    }

    /// Whether it can wait for the reply to a notification. A shadow turns `openat2` into `openat`.
    pub fn may_await_reply(&self) -> bool {
        self.only_reads().is_some() || matches!(self.operation, Operation::Open(_, OpenFlags::How))
    }
}

type Row = (&'static [&'static str], Operation, When);

const fn path(index: u8, follow: Follow) -> PathArgument {
    PathArgument { descriptor: None, path: Some(index), follow }
}

const fn at(index: u8, follow: Follow) -> PathArgument {
    PathArgument { descriptor: Some(index), path: Some(index + 1), follow }
}

/// An open with none of these only reads.
pub const WRITING_FLAGS: i32 = libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC;

pub const NEW_NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

#[rustfmt::skip]
pub const RECORD_LOCKS: [i32; 6] = [
    libc::F_GETLK, libc::F_SETLK, libc::F_SETLKW, libc::F_OFD_GETLK, libc::F_OFD_SETLK, libc::F_OFD_SETLKW,
];

/// Those that never wait.
pub const PROMPT_LOCKS: [i32; 4] =
    [libc::F_GETLK, libc::F_SETLK, libc::F_OFD_GETLK, libc::F_OFD_SETLK];

/// The record locks, and the commands that send signals or hold up a file's other users.
#[rustfmt::skip]
const SHARED_FCNTLS: [i32; 9] = [
    libc::F_GETLK, libc::F_SETLK, libc::F_SETLKW, libc::F_OFD_GETLK, libc::F_OFD_SETLK, libc::F_OFD_SETLKW,
    libc::F_SETOWN, F_SETOWN_EX, libc::F_SETLEASE,
];
const F_SETOWN_EX: i32 = 15;

/// They copy a descriptor, or tell what it is.
#[rustfmt::skip]
const OUTPUT_FCNTLS: [i32; 8] = [
    libc::F_DUPFD, libc::F_DUPFD_CLOEXEC, libc::F_GETFL, libc::F_SETFL, libc::F_GETPIPE_SZ, libc::F_SETPIPE_SZ,
    libc::F_GET_SEALS, libc::F_ADD_SEALS,
];

/// The commonest requests that change no file, or only one that is open for writing.
#[rustfmt::skip]
const PLAIN_IOCTLS: [i32; 9] = [
    libc::TCGETS as i32, libc::TCGETS2 as i32, libc::TIOCGWINSZ as i32, libc::FIONREAD as i32,
    libc::FIONBIO as i32, libc::FIOCLEX as i32, libc::FIONCLEX as i32, libc::FICLONE as i32,
    libc::FICLONERANGE as i32,
];

/// They concern only the process itself: its name, its parent's death, dumps, timers, memory,
/// privileges, and the processor's features.
#[rustfmt::skip]
const PLAIN_PRCTLS: [i32; 33] = [
    libc::PR_SET_PDEATHSIG, libc::PR_GET_PDEATHSIG, libc::PR_GET_DUMPABLE, libc::PR_SET_DUMPABLE,
    libc::PR_GET_KEEPCAPS, libc::PR_SET_KEEPCAPS, libc::PR_SET_NAME, libc::PR_GET_NAME,
    libc::PR_GET_TSC, libc::PR_GET_SECUREBITS, libc::PR_SET_TIMERSLACK, libc::PR_GET_TIMERSLACK,
    libc::PR_SET_CHILD_SUBREAPER, libc::PR_GET_CHILD_SUBREAPER, libc::PR_SET_NO_NEW_PRIVS,
    libc::PR_GET_TID_ADDRESS, libc::PR_SET_THP_DISABLE, libc::PR_GET_THP_DISABLE, libc::PR_SET_PTRACER,
    libc::PR_SET_VMA, libc::PR_CAP_AMBIENT, libc::PR_SET_MM,
    // SVE, speculation, tagged addresses, SME, no write with execute, futex hashes, and the auxiliary vector.
    50, 51, 52, 53, 55, 56, 64, 65, 66, 78, 0x4155_5856,
];

const UNUSUAL_CLONE: When = When::AnyBit(0, (NEW_NAMESPACES | libc::CLONE_UNTRACED) as u32);
const OUTPUTS: When = When::OneOf(0, &[1, 2]);
const FCNTL_ON_OUTPUT: When = When::Both(&OUTPUTS, &When::OneOf(1, &OUTPUT_FCNTLS));
const LIMITS: &[i32] =
    &[libc::RLIMIT_CORE as i32, libc::RLIMIT_AS as i32, libc::RLIMIT_FSIZE as i32];
const ARCH_SET_FS: i32 = 0x1002;
const PRLIMIT: Operation =
    Operation::Limit { names_process: true, resource: 1, new: Some(2), old: Some(3) };

#[rustfmt::skip]
const CALLS: &[Row] = {
    use Follow::{If, No, Unless, Yes};
    use Modification::{Mode, Owner, RemoveXattr, SetXattr, Size, Times};
    use Operation::*;
    use OutputCall::Ask;
    use When::*;
    &[
        (&["stat"], Status(path(0, Yes), Layout::Stat), Always),
        (&["lstat"], Status(path(0, No), Layout::Stat), Always),
        (&["fstat"], Status(DESCRIPTOR, Layout::Stat), Always),
        (&["newfstatat", "fstatat"], Status(at(0, Unless(3)), Layout::Stat), Always),
        (&["statx"], Status(at(0, Unless(2)), Layout::Statx), Always),
        (&["statfs"], FileSystem(path(0, Yes)), Always),
        (&["fstatfs"], FileSystem(DESCRIPTOR), Always),
        (&["chdir"], Look(path(0, Yes), self::Look::Enter), Always),
        (&["getxattr", "listxattr"], Look(path(0, Yes), self::Look::Xattrs), Always),
        (&["lgetxattr", "llistxattr"], Look(path(0, No), self::Look::Xattrs), Always),
        (&["fgetxattr", "flistxattr"], Look(DESCRIPTOR, self::Look::Xattrs), Always),
        (&["readlink"], Look(path(0, No), self::Look::ReadLink), Always),
        (&["readlinkat"], Look(at(0, No), self::Look::ReadLink), Always),
        (&["inotify_add_watch"], Look(path(1, Yes), self::Look::Watch), Always),
        (&["access"], Access { at: path(0, Yes), mode: 1 }, Always),
        (&["faccessat"], Access { at: at(0, Yes), mode: 2 }, Always),
        (&["faccessat2"], Access { at: at(0, Unless(3)), mode: 2 }, Always),
        (&["open"], Open(path(0, Yes), OpenFlags::Argument(1)), Always),
        (&["creat"], Open(path(0, Yes), OpenFlags::Creat), Always),
        (&["openat"], Open(at(0, Yes), OpenFlags::Argument(2)), Always),
        (&["openat2"], Open(at(0, Yes), OpenFlags::How), Always),
        (&["execve"], Execute(path(0, Yes)), Always),
        (&["execveat"], Execute(at(0, Unless(4))), Always),
        (&["getdents"], List { is_old: true }, Always),
        (&["getdents64"], List { is_old: false }, Always),
        (&["mkdir"], MakeFolder(path(0, No)), Always),
        (&["mkdirat"], MakeFolder(at(0, No)), Always),
        (&["mknod"], Make(path(0, No)), Always),
        (&["mknodat"], Make(at(0, No)), Always),
        (&["symlink"], Make(path(1, No)), Always),
        (&["symlinkat"], Make(at(1, No)), Always),
        (&["unlink"], Remove(path(0, No), Removes::File), Always),
        (&["rmdir"], Remove(path(0, No), Removes::Folder), Always),
        (&["unlinkat"], Remove(at(0, No), Removes::ByFlags(2)), Always),
        (&["rename"], Rename { from: path(0, No), to: path(1, No), flags: None }, Always),
        (&["renameat"], Rename { from: at(0, No), to: at(2, No), flags: None }, Always),
        (&["renameat2"], Rename { from: at(0, No), to: at(2, No), flags: Some(4) }, Always),
        (&["link"], Link { from: path(0, No), to: path(1, No) }, Always),
        (&["linkat"], Link { from: at(0, If(4)), to: at(2, No) }, Always),
        (&["chmod"], Modify(path(0, Yes), Mode), Always),
        (&["fchmod"], Modify(DESCRIPTOR, Mode), Always),
        (&["fchmodat"], Modify(at(0, Yes), Mode), Always),
        (&["fchmodat2"], Modify(at(0, Unless(3)), Mode), Always),
        (&["chown"], Modify(path(0, Yes), Owner), Always),
        (&["lchown"], Modify(path(0, No), Owner), Always),
        (&["fchown"], Modify(DESCRIPTOR, Owner), Always),
        (&["fchownat"], Modify(at(0, Unless(4)), Owner), Always),
        (&["truncate"], Modify(path(0, Yes), Size), Always),
        (&["utime"], Modify(path(0, Yes), Times(TimeLayout::Seconds)), Always),
        (&["utimes"], Modify(path(0, Yes), Times(TimeLayout::Microseconds)), Always),
        (&["futimesat"], Modify(at(0, Yes), Times(TimeLayout::Microseconds)), Always),
        (&["utimensat"], Modify(at(0, Unless(3)), Times(TimeLayout::Nanoseconds)), Always),
        (&["setxattr"], Modify(path(0, Yes), SetXattr), Always),
        (&["lsetxattr"], Modify(path(0, No), SetXattr), Always),
        (&["fsetxattr"], Modify(DESCRIPTOR, SetXattr), Always),
        (&["removexattr"], Modify(path(0, Yes), RemoveXattr), Always),
        (&["lremovexattr"], Modify(path(0, No), RemoveXattr), Always),
        (&["fremovexattr"], Modify(DESCRIPTOR, RemoveXattr), Always),
        (&["fallocate"], Reserve, Always),
        (&["fsync", "fdatasync"], OnOutput(OutputCall::Sync), Always),
        (&["epoll_ctl"], OnOutput(OutputCall::Poll), OneOf(2, &[1, 2])),
        (&["lseek"], OnOutput(OutputCall::Seek), OUTPUTS),
        (&["ftruncate", "pwrite64", "pwritev", "pwritev2"], OnOutput(OutputCall::Rewrite), OUTPUTS),
        (&["dup"], OnOutput(Ask(Question::Copy, 0)), OUTPUTS),
        (&["dup2", "dup3"], OnOutput(Ask(Question::Copy, 0)), Both(&OUTPUTS, &NoneOf(1, &[1, 2]))),
        (&["sendfile", "vmsplice", "fadvise64", "sync_file_range"], OnOutput(Ask(Question::Transfer, 0)), OUTPUTS),
        (&["pread64", "preadv", "preadv2"], OnOutput(Ask(Question::Transfer, 0)), OUTPUTS),
        (&["tee"], OnOutput(Ask(Question::Transfer, 1)), OneOf(1, &[1, 2])),
        (&["splice", "copy_file_range"], OnOutput(Ask(Question::Transfer, 2)), OneOf(2, &[1, 2])),
        (&["flock"], Flock, Always),
        (&["fcntl"], Fcntl, Either(&OneOf(1, &RECORD_LOCKS), &FCNTL_ON_OUTPUT)),
        // Some change a file's flags through a descriptor that is open only to read.
        (&["ioctl"], Ioctl, NoneOf(1, &PLAIN_IOCTLS)),
        (&["socket"], Socket, Always),
        (&["bind"], Bind, Always),
        (&["connect"], Reach(Address::Connect), Always),
        (&["sendto"], Reach(Address::SendTo), Pointer(4)),
        (&["sendmsg"], Reach(Address::Message), Always),
        (&["sendmmsg"], Reach(Address::Messages), Always),
        (&["getsockopt"], OnSocket(SocketCall::Option), Either(&OneOf(2, &[libc::SO_PEERGROUPS]), &OUTPUTS)),
        (&["getsockname"], OnSocket(SocketCall::OwnName), OUTPUTS),
        (&["getpeername"], OnSocket(SocketCall::PeerName), OUTPUTS),
        (&["kill"], OnProcess(ProcessCall::Kill), Always),
        (&["pidfd_open"], OnProcess(ProcessCall::Open), Always),
        // A run may leave no core, and is told of its caller's limit. The stub takes address space.
        // A limit on files is one on its output too, if that is a file.
        (&["getrlimit"], Limit { names_process: false, resource: 0, new: None, old: Some(1) }, OneOf(0, LIMITS)),
        (&["setrlimit"], Limit { names_process: false, resource: 0, new: Some(1), old: None }, OneOf(0, LIMITS)),
        (&["prlimit64"], PRLIMIT, OneOf(1, LIMITS)),
        (&["mlockall"], LockMemory, Always),
        (&["getpriority", "ioprio_get", "sched_getattr", "sched_getparam", "sched_getscheduler"], Scheduling, Always),
        (&["getppid"], Parent, Always),
        (&["getgroups"], Groups, Always),
        (&["capget"], Capabilities, Always),
        (&["prctl"], Prctl, NoneOf(0, &PLAIN_PRCTLS)),
        (&["clone"], Debug(Debugging::Clone), UNUSUAL_CLONE),
        (&["ptrace"], Debug(Debugging::Ptrace), Always),
        (&["wait4"], Debug(Debugging::Wait), AnyBit(2, (libc::__WALL | libc::WNOHANG) as u32)),
        (&["waitid"], Debug(Debugging::WaitById), AnyBit(3, libc::WNOHANG as u32)),
        (&["seccomp"], Confine, Always),
        (&["arch_prctl"], ThreadPointer, OneOf(0, &[ARCH_SET_FS])),
        (&["shmget"], Ipc(IpcKind::Memory, IpcCall::Get), Always),
        (&["shmctl"], Ipc(IpcKind::Memory, IpcCall::Control { command: 1 }), Always),
        (&["shmat"], Ipc(IpcKind::Memory, IpcCall::Use), Always),
        (&["semget"], Ipc(IpcKind::Semaphores, IpcCall::Get), Always),
        (&["semctl"], Ipc(IpcKind::Semaphores, IpcCall::Control { command: 2 }), Always),
        (&["semop", "semtimedop"], Ipc(IpcKind::Semaphores, IpcCall::Use), Always),
        (&["msgget"], Ipc(IpcKind::Queue, IpcCall::Get), Always),
        (&["msgctl"], Ipc(IpcKind::Queue, IpcCall::Control { command: 1 }), Always),
        (&["msgsnd", "msgrcv"], Ipc(IpcKind::Queue, IpcCall::Use), Always),
    ]
};

/// What must be stopped as well where no namespace stands between a run and the machine.
#[rustfmt::skip]
const WITHOUT_NAMESPACES: &[Row] = {
    use Operation::{Absent, Fcntl, OnProcess, OnSocket, WorkingDirectory};
    use ProcessCall::{Prioritise, Schedule, Signal};
    use When::{Always, Either, NoneOf, OneOf};
    &[
        (&["getcwd"], WorkingDirectory, Always),
        (&["fcntl"], Fcntl, Either(&OneOf(1, &SHARED_FCNTLS), &FCNTL_ON_OUTPUT)),
        (&["listen"], OnSocket(SocketCall::Listen), Always),
        (&["getsockname"], OnSocket(SocketCall::OwnName), Always),
        (&["getpeername"], OnSocket(SocketCall::PeerName), Always),
        (&["getsockopt", "setsockopt"], OnSocket(SocketCall::Option), Always),
        (&["rt_sigqueueinfo", "rt_tgsigqueueinfo"], OnProcess(Signal), Always),
        (&["setpriority"], OnProcess(Prioritise { process: libc::PRIO_PROCESS as i32 }), Always),
        (&["ioprio_set"], OnProcess(Prioritise { process: 1 }), Always),
        (&["sched_setaffinity", "sched_setparam"], OnProcess(Schedule), NoneOf(0, &[0])),
        (&["sched_setscheduler", "sched_setattr"], OnProcess(Schedule), Always),
        (&["prlimit64"], PRLIMIT, Always),
        // A descriptor's process cannot be told without a race. Programs fall back to `kill`.
        (&["pidfd_send_signal", "process_mrelease"], Absent, Always),
    ]
};

/// From ABI 6 Landlock keeps signals in, which spares Go a stop at each preemption.
const THREAD_SIGNALS: Row =
    (&["tkill", "tgkill"], Operation::OnProcess(ProcessCall::Signal), When::Always);

/// One of a pair of datagram sockets can send to any path.
const DATAGRAM_PAIR: Row = (
    &["socketpair"],
    Operation::Denied,
    When::NoneOf(1, &with_flags([libc::SOCK_STREAM, libc::SOCK_SEQPACKET])),
);

const fn with_flags([one, other]: [i32; 2]) -> [i32; 8] {
    let (a, b) = (libc::SOCK_CLOEXEC, libc::SOCK_NONBLOCK);
    [one, one | a, one | b, one | a | b, other, other | a, other | b, other | a | b]
}

/// By this architecture's numbers, the calls that do not simply pass.
pub struct Table {
    entries: Vec<Option<Entry>>,
}

impl Table {
    pub fn new(host: &Host) -> Self {
        let mut table = Self { entries: vec![None; Self::first_unknown() as usize] };
        for call in Sysno::iter() {
            table.entries[call.id() as usize] = Some(Entry { name: call.name(), ..Entry::UNKNOWN });
        }
        let SyscallRules { same, varying, absent, denied, privileged } = SyscallRules::built_in();
        let is_root = nix::unistd::geteuid().is_root();
        for (names, operation) in [
            (same, None),
            (varying, None),
            (absent, Some(Operation::Absent)),
            (denied, Some(Operation::Denied)),
            (privileged, is_root.then_some(Operation::Privileged)),
        ] {
            names.iter().for_each(|name| table.set(name, operation, When::Always));
        }
        let mut rows = CALLS.to_vec();
        rows.push((Tracee::AFTER_THREAD_POINTER, Operation::ThreadPointer, When::Always));
        rows.extend(host.closes_unix_sockets().then_some(DATAGRAM_PAIR));
        if host.view == ViewKind::Shadow {
            rows.extend(WITHOUT_NAMESPACES);
            rows.extend((host.landlock_abi < 6).then_some(THREAD_SIGNALS));
        }
        for (names, operation, when) in rows {
            names.iter().for_each(|name| table.set(name, Some(operation), when));
        }
        table
    }

    /// Calls from this number on are newer than the table. So are all of x32's.
    pub fn first_unknown() -> u32 {
        Sysno::last().id() as u32 + 1
    }

    fn set(&mut self, name: &str, operation: Option<Operation>, when: When) {
        if let Ok(call) = name.parse::<Sysno>() {
            self.entries[call.id() as usize] =
                operation.map(|operation| Entry { name: call.name(), operation, when });
        }
    }

    pub fn get(&self, number: u64) -> Option<Entry> {
        *self.entries.get(number as usize)?
    }

    pub fn entries(&self) -> impl Iterator<Item = (u32, Entry)> {
        (0..).zip(&self.entries).filter_map(|(number, entry)| Some((number, (*entry)?)))
    }
}

#[cfg(test)]
#[path = "table_tests.rs"]
mod tests;
