//! What each system call means to the tracer, and where its arguments are.

use syscalls::Sysno;
use toolahead_model::{Evidence, ViewKind};
use toolahead_profiles::SyscallRules;

use crate::job::Host;

/// Whether a link at the end of a path is followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Follow {
    Yes,
    No,
    /// Unless this argument has `AT_SYMLINK_NOFOLLOW`.
    Unless(u8),
    /// If this argument has `AT_SYMLINK_FOLLOW`.
    If(u8),
}

/// The indexes of the arguments that name a file: a path, below a descriptor or the cwd; or a descriptor alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub descriptor: Option<u8>,
    pub path: Option<u8>,
    pub follow: Follow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Look(Place),
    Access {
        place: Place,
        mode: u8,
    },
    /// `creat` has no flags.
    Open {
        place: Place,
        flags: Option<u8>,
    },
    /// `openat2`, whose flags are in memory.
    OpenHow(Place),
    Execute(Place),
    List(Place),
    MakeFolder(Place),
    Make(Place),
    Remove(Place),
    Rename {
        from: Place,
        to: Place,
    },
    Link {
        from: Place,
        to: Place,
    },
    Modify(Place),
    Flock,
    RecordLock,
    Socket,
    Bind,
    /// Connecting or sending: the indexes of the address and its length.
    Reach(u8, u8),
    /// Sending, with the address in a `msghdr`.
    ReachByHeader,
    /// Names a process in its first argument.
    Signal,
    /// Harmless within namespaces, and stopped only where there are none.
    Unshared,
    Privileged,
    Denied,
    Absent,
}

/// Which calls of a number the filter stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Always,
    OneOf(u8, &'static [i32]),
    NoneOf(u8, &'static [i32]),
    AnyBit(u8, u32),
    NoBit(u8, i32),
    Pointer(u8),
    /// glibc and Rust do `fstat` as a stat with `AT_EMPTY_PATH` in this argument, which is four
    /// stops in ten and names no new path.
    NotFstat(u8),
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub name: &'static str,
    pub operation: Operation,
    pub when: When,
}

impl Entry {
    /// Which calls of this number only read, if any.
    pub fn only_reads(&self) -> Option<When> {
        match self.operation {
            Operation::Look(_) => Some(self.when),
            Operation::Access { mode, .. } => Some(When::NoBit(mode, libc::W_OK)),
            Operation::Open { flags, .. } => {
                Some(When::NoBit(flags?, libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC))
            }
            _ => None,
        }
    }

    /// Whether it can be noticed. A shadow turns `openat2` into `openat`.
    pub fn may_await_reply(&self) -> bool {
        self.only_reads().is_some() || matches!(self.operation, Operation::OpenHow(_))
    }
}

const fn path(index: u8, follow: Follow) -> Place {
    Place { descriptor: None, path: Some(index), follow }
}

const fn at(index: u8, follow: Follow) -> Place {
    Place { descriptor: Some(index), path: Some(index + 1), follow }
}

pub const DESCRIPTOR: Place = Place { descriptor: Some(0), path: None, follow: Follow::Yes };

const NEW_NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;
pub const RECORD_LOCKS: [i32; 6] = [
    libc::F_GETLK,
    libc::F_SETLK,
    libc::F_SETLKW,
    libc::F_OFD_GETLK,
    libc::F_OFD_SETLK,
    libc::F_OFD_SETLKW,
];

#[rustfmt::skip]
const CALLS: &[(&[&str], Operation, When)] = {
    use Follow::{If, No, Unless, Yes};
    use Operation::*;
    use When::*;
    &[
        (&["stat", "statfs", "chdir", "getxattr", "listxattr"], Look(path(0, Yes)), Always),
        (&["lstat", "readlink", "lgetxattr", "llistxattr"], Look(path(0, No)), Always),
        (&["newfstatat", "fstatat"], Look(at(0, Unless(3))), NotFstat(3)),
        (&["statx"], Look(at(0, Unless(2))), NotFstat(2)),
        (&["readlinkat"], Look(at(0, No)), Always),
        (&["name_to_handle_at"], Look(at(0, If(4))), Always),
        (&["inotify_add_watch"], Look(path(1, Yes)), Always),
        (&["access"], Access { place: path(0, Yes), mode: 1 }, Always),
        (&["faccessat"], Access { place: at(0, Yes), mode: 2 }, Always),
        (&["faccessat2"], Access { place: at(0, Unless(3)), mode: 2 }, Always),
        (&["open"], Open { place: path(0, Yes), flags: Some(1) }, Always),
        (&["creat"], Open { place: path(0, Yes), flags: None }, Always),
        (&["openat"], Open { place: at(0, Yes), flags: Some(2) }, Always),
        (&["openat2"], OpenHow(at(0, Yes)), Always),
        (&["execve"], Execute(path(0, Yes)), Always),
        (&["execveat"], Execute(at(0, Unless(4))), Always),
        (&["getdents", "getdents64"], List(DESCRIPTOR), Always),
        (&["mkdir"], MakeFolder(path(0, No)), Always),
        (&["mkdirat"], MakeFolder(at(0, No)), Always),
        (&["mknod"], Make(path(0, No)), Always),
        (&["mknodat"], Make(at(0, No)), Always),
        (&["symlink"], Make(path(1, No)), Always),
        (&["symlinkat"], Make(at(1, No)), Always),
        (&["unlink", "rmdir"], Remove(path(0, No)), Always),
        (&["unlinkat"], Remove(at(0, No)), Always),
        (&["rename"], Rename { from: path(0, No), to: path(1, No) }, Always),
        (&["renameat", "renameat2"], Rename { from: at(0, No), to: at(2, No) }, Always),
        (&["link"], Link { from: path(0, No), to: path(1, No) }, Always),
        (&["linkat"], Link { from: at(0, If(4)), to: at(2, No) }, Always),
        (&["chmod", "chown", "truncate", "utime", "utimes", "setxattr", "removexattr"], Modify(path(0, Yes)), Always),
        (&["lchown", "lsetxattr", "lremovexattr"], Modify(path(0, No)), Always),
        (&["fchmod", "fchown", "fsetxattr", "fremovexattr"], Modify(DESCRIPTOR), Always),
        (&["fchmodat", "futimesat"], Modify(at(0, Yes)), Always),
        (&["fchmodat2", "utimensat"], Modify(at(0, Unless(3))), Always),
        (&["fchownat"], Modify(at(0, Unless(4))), Always),
        (&["flock"], Flock, Always),
        (&["fcntl"], RecordLock, OneOf(1, &RECORD_LOCKS)),
        (&["socket"], Socket, Always),
        (&["bind"], Bind, Always),
        (&["connect"], Reach(1, 2), Always),
        (&["sendto"], Reach(4, 5), Pointer(4)),
        (&["sendmsg", "sendmmsg"], ReachByHeader, Always),
        (&["kill", "pidfd_open"], Signal, Always),
        (&["clone"], Denied, AnyBit(0, (NEW_NAMESPACES | libc::CLONE_UNTRACED) as u32)),
        // A listener's answer would outrank our filter's.
        (&["seccomp"], Denied, AnyBit(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32)),
        // With a key, the object may be an outside process's, and outlives the run.
        (&["shmget", "semget", "msgget"], Denied, NoneOf(0, &[libc::IPC_PRIVATE])),
    ]
};

/// One of a pair of datagram sockets can send to any path.
const DATAGRAM_PAIR: (&[&str], Operation, When) = (
    &["socketpair"],
    Operation::Denied,
    When::NoneOf(1, &with_flags([libc::SOCK_STREAM, libc::SOCK_SEQPACKET])),
);

/// With no tracer to tell harmless sockets from others, only the private loopback is open.
const UNTRACED_SOCKET: (&[&str], Operation, When) = (
    &["socket"],
    Operation::Denied,
    When::NoneOf(0, &[libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK, libc::AF_UNIX]),
);

const fn with_flags([one, other]: [i32; 2]) -> [i32; 8] {
    let (a, b) = (libc::SOCK_CLOEXEC, libc::SOCK_NONBLOCK);
    [one, one | a, one | b, one | a | b, other, other | a, other | b, other | a | b]
}

/// The entries by this architecture's numbers.
pub struct Table {
    entries: Vec<Option<Entry>>,
}

impl Table {
    pub fn new(host: &Host) -> Self {
        let mut table = Self { entries: vec![None; Sysno::last().id() as usize + 1] };
        let mut extra = Vec::new();
        if host.closes_unix_sockets() {
            extra.push(DATAGRAM_PAIR);
        }
        if host.evidence != Evidence::Traced {
            extra.push(UNTRACED_SOCKET);
            if host.closes_unix_sockets() {
                // Without a socket there is nothing to connect, and glibc then skips nscd.
                extra.push((
                    &["socket"],
                    Operation::Denied,
                    When::NoneOf(0, &[libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK]),
                ));
            }
        }
        for (names, operation, when) in CALLS.iter().chain(&extra) {
            names.iter().for_each(|name| table.add(name, *operation, *when));
        }
        let SyscallRules { absent, denied, privileged } = SyscallRules::built_in();
        for (names, operation) in [
            (absent, Operation::Absent),
            (denied, Operation::Denied),
            (privileged, Operation::Privileged),
        ] {
            if operation != Operation::Privileged || nix::unistd::geteuid().is_root() {
                names.iter().for_each(|name| table.add(name, operation, When::Always));
            }
        }
        if host.view == ViewKind::Shadow {
            for (names, operation, when) in super::redirect::calls(host) {
                names.iter().for_each(|name| table.add(name, operation, when));
            }
        }
        table
    }

    fn add(&mut self, name: &str, operation: Operation, when: When) {
        if let Ok(call) = name.parse::<Sysno>() {
            self.entries[call.id() as usize] = Some(Entry { name: call.name(), operation, when });
        }
    }

    pub fn get(&self, number: u64) -> Option<Entry> {
        *self.entries.get(number as usize)?
    }

    pub fn entries(&self) -> impl Iterator<Item = (u32, Entry)> {
        (0..).zip(&self.entries).filter_map(|(number, entry)| Some((number, (*entry)?)))
    }
}
