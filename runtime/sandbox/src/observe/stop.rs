//! One call of the run, and the decision on it.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use nix::errno::Errno;
use toolahead_model::{FileKind, IpcKind, Taint};
use toolahead_record::{NodeId, Record, Write};

use super::scene::Scene;
use crate::trace::{Registers, Stopped};

/// What becomes of a stopped call.
pub enum Decision {
    Allow,
    /// The same for a call that can wait for long.
    AllowToBlock,
    /// It returns this without running.
    Return(Result<i64, Errno>),
    /// It opens something, and gets this instead.
    Hand {
        file: OwnedFd,
        closes_on_exec: bool,
    },
    /// It opens a file of /proc, which must hold this.
    Serve(Vec<u8>),
    /// Let it run, and look at its result.
    Await(Pending),
}

pub enum Pending {
    /// Its arguments have been changed.
    Rewritten,
    /// The same for a call that can wait for long.
    Blocking,
    /// Root may be refused what it could read with its capabilities.
    Guarded(NodeId),
    /// A question about rights, which the live file answers.
    Access(NodeId, i32),
    /// With what is at its source and its target.
    Write(Write, [Option<FileKind>; 2]),
    /// It is a seek in the place of a listing, which gave this many bytes.
    Listed {
        saved: Box<Registers>,
        length: i64,
        offset: u64,
    },
    /// The kernel lists a folder whose `.` or `..` it gets wrong.
    Dots {
        folder: NodeId,
        is_old: bool,
    },
    Ipc(Awaited),
    /// It opens a file in memory, in place of this one of /proc.
    Setting(Box<Registers>, String),
    Bind,
    Signal(i32),
    Privileged,
}

/// What is left to do when a System V call returns.
pub enum Awaited {
    Get { kind: IpcKind, key: i32, saved: Box<Registers> },
    Remove(IpcKind),
    Status { key: i32, buffer: u64 },
}

/// Where the walk along a path ended.
#[derive(Clone, Copy)]
pub struct Target {
    pub id: NodeId,
    /// What the run sees there.
    pub kind: Option<FileKind>,
    /// False if the walk stopped short, at something that is missing or no folder.
    pub complete: bool,
    /// Root needs a capability somewhere on the way.
    pub guarded: bool,
    /// Only the view knows what is there.
    pub touched: bool,
}

impl Target {
    /// What is at the path itself.
    pub fn found(&self) -> Option<FileKind> {
        self.kind.filter(|_| self.complete)
    }
}

/// One path of the stopped call.
#[derive(Clone)]
pub struct Walk {
    pub written: Vec<u8>,
    pub target: Option<Target>,
    /// It went through something that the view redirects, so the kernel would end up elsewhere.
    pub crossed: bool,
}

/// One stopped call, with the record that it adds to.
pub struct Stop<'a> {
    pub call: Stopped,
    pub record: &'a mut Record,
    pub scene: &'a Scene<'a>,
    /// The paths that have been resolved for it.
    pub walks: Vec<Walk>,
    /// The flags of an `open`, whichever way it has them.
    pub open_flags: i32,
    pub(super) crossed: bool,
    /// Each path that its walks have come by.
    pub(super) passed: Vec<NodeId>,
    /// How /proc names the file behind its descriptor, if that has no path.
    pub(super) nameless: Option<PathBuf>,
    /// The names below /proc at which the last walk ended.
    pub(super) in_proc: Vec<String>,
}

impl<'a> Stop<'a> {
    pub fn new(call: Stopped, record: &'a mut Record, scene: &'a Scene<'a>) -> Self {
        Self {
            call,
            record,
            scene,
            walks: Vec::new(),
            open_flags: 0,
            crossed: false,
            passed: Vec::new(),
            nameless: None,
            in_proc: Vec::new(),
        }
    }

    pub fn int(&self, index: u8) -> i32 {
        self.word(index) as i32
    }

    pub fn word(&self, index: u8) -> u64 {
        self.call.arguments[usize::from(index)]
    }

    pub fn taint(&self, taint: Taint) {
        self.scene.stage.findings.taint(taint);
    }

    pub fn deny(&self, taint: Taint, errno: Errno) -> Decision {
        self.taint(taint);
        Decision::Return(Err(errno))
    }

    /// The view has refused what a real run might be allowed. One without namespaces may not.
    pub fn refused_on(&self, id: NodeId, errno: Errno) {
        let what = format!(
            "{} on {} ({})",
            self.call.name,
            self.record[id].path().display(),
            errno.desc()
        );
        let is_for_namespaces = self.scene.has_namespaces
            && matches!(
                errno,
                Errno::EACCES
                    | Errno::EPERM
                    | Errno::EXDEV
                    | Errno::EOVERFLOW
                    | Errno::EINVAL
                    | Errno::EOPNOTSUPP
            );
        self.taint(if is_for_namespaces { Taint::Namespaces(what) } else { Taint::Denied(what) });
    }
}
