//! What a system call means, and which of its arguments say what. Each `u8` is an argument's index.

use serde::{Deserialize, Serialize};
use toolahead_model::IpcKind;
use toolahead_profiles::Question;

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

/// The arguments that name a file: a path, below a descriptor or the cwd; or a descriptor alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathArgument {
    pub descriptor: Option<u8>,
    pub path: Option<u8>,
    pub follow: Follow,
}

pub const DESCRIPTOR: PathArgument =
    PathArgument { descriptor: Some(0), path: None, follow: Follow::Yes };

impl PathArgument {
    /// The index of the argument that comes next.
    pub fn next(self) -> usize {
        usize::from(self.path.or(self.descriptor).unwrap_or(0)) + 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Status(PathArgument, Layout),
    /// `statfs`.
    FileSystem(PathArgument),
    Look(PathArgument, Look),
    Access {
        at: PathArgument,
        mode: u8,
    },
    Open(PathArgument, OpenFlags),
    Execute(PathArgument),
    /// With entries in the form of `getdents64`, unless `is_old`.
    List {
        is_old: bool,
    },
    MakeFolder(PathArgument),
    Make(PathArgument),
    Remove(PathArgument, Removes),
    Rename {
        from: PathArgument,
        to: PathArgument,
        flags: Option<u8>,
    },
    Link {
        from: PathArgument,
        to: PathArgument,
    },
    Modify(PathArgument, Modification),
    /// `fallocate`.
    Reserve,
    OnOutput(OutputCall),
    Flock,
    Fcntl,
    Ioctl,
    Socket,
    Bind,
    /// Connecting or sending.
    Reach(Address),
    OnSocket(SocketCall),
    OnProcess(ProcessCall),
    /// Gets or sets a resource limit, of the process in the first argument if `names_process`.
    Limit {
        names_process: bool,
        resource: u8,
        new: Option<u8>,
        old: Option<u8>,
    },
    Ipc(IpcKind, IpcCall),
    Debug(Debugging),
    /// `getppid`.
    Parent,
    WorkingDirectory,
    Groups,
    Capabilities,
    Prctl,
    /// `mlockall`.
    LockMemory,
    /// Asks for a priority or a scheduling class.
    Scheduling,
    /// `seccomp`.
    Confine,
    /// `arch_prctl`, by which a loader sets the first thread's pointer, or else its next call.
    ThreadPointer,
    Privileged,
    Denied,
    Absent,
    /// The table does not name it.
    Unknown,
}

/// What a `stat` fills in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    Stat,
    Statx,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    ReadLink,
    Enter,
    Xattrs,
    Watch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenFlags {
    Argument(u8),
    /// Those that `creat` stands for.
    Creat,
    /// In the structure that `openat2` points at.
    How,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removes {
    File,
    Folder,
    /// As `AT_REMOVEDIR` says.
    ByFlags(u8),
}

/// The arguments after the path give the values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Modification {
    Mode,
    Owner,
    Size,
    Times(TimeLayout),
    SetXattr,
    RemoveXattr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeLayout {
    Seconds,
    Microseconds,
    Nanoseconds,
}

/// Where a call has the address of its peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    Connect,
    SendTo,
    /// In one `msghdr`.
    Message,
    Messages,
}

impl Address {
    /// The arguments that hold the address and its length, if any do.
    pub fn arguments(self) -> Option<(u8, u8)> {
        match self {
            Self::Connect => Some((1, 2)),
            Self::SendTo => Some((4, 5)),
            Self::Message | Self::Messages => None,
        }
    }
}

/// A call on a socket that names no peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SocketCall {
    Listen,
    OwnName,
    PeerName,
    Option,
}

/// A call on a System V object, whose key or number is its first argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpcCall {
    Get,
    Control { command: u8 },
    Use,
}

/// A call by which a program may trace itself. What the tracer does not answer itself is denied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Debugging {
    Clone,
    Ptrace,
    Wait,
    WaitById,
}

/// A call that names a process in its first argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessCall {
    /// Names a group, or everyone, by a number below one.
    Kill,
    Signal,
    /// `pidfd_open`.
    Open,
    Schedule,
    /// The first argument says what the second names, and this value of it stands for a process.
    Prioritise {
        process: i32,
    },
}

/// A call on stdout or stderr that tells one outlet from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputCall {
    Sync,
    Seek,
    Rewrite,
    /// `epoll_ctl`, whose third argument is the descriptor.
    Poll,
    /// With the index of the descriptor.
    Ask(Question, u8),
}
