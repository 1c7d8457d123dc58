//! What a run leaves: inputs, effects, output and status.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::raw_path;

/// A SHA-256.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// An XXH3 of a file's content, which is taken at every run and claim and so must be quick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum(pub u128);

/// Nanoseconds since the epoch, as file systems keep them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub i128);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    File,
    Directory,
    Link,
    /// A FIFO, socket or device.
    Special,
}

/// What `lstat` says of a path. An unchanged stamp stands for unchanged content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub kind: FileKind,
    pub device: u64,
    pub inode: u64,
    /// The permission bits.
    pub mode: u32,
    pub size: u64,
    pub mtime: Timestamp,
    pub ctime: Timestamp,
}

/// The names and types in a directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// The directory's ctime when it was listed: while that holds, so does the listing.
    pub ctime: Option<Timestamp>,
    /// Sorted entries, each a type byte, the name and a NUL.
    pub entries: Vec<u8>,
    /// It was listed by a program that reports any new entry, as git does.
    pub reported: bool,
}

/// The live state of a path when a run first used it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Seen {
    Absent,
    /// The user may not search the directory that would hold it.
    Unreachable,
    Present {
        stamp: Stamp,
        /// Whether the run opened it, which the caller must then be allowed to do too.
        opened: bool,
        /// Kept where the content could change behind the stamp.
        content: Option<Checksum>,
        listing: Option<Box<Listing>>,
    },
    /// A directory that counts with its mtime, as a prerequisite of make does.
    Dated(Stamp),
}

/// A path that a run read, listed, executed, stat'ed, replaced or failed to find.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    /// Absolute; no ancestor is a link.
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    pub seen: Seen,
}

/// How the inputs of a run are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Evidence {
    Traced,
    /// The whole workspace, and the programs that the call names.
    WholeWorkspace,
}

/// The modification time that an effect gives its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mtime {
    /// The one that the run gave it.
    Kept,
    /// The time of the claim, less a few nanoseconds that keep the run's files in their order.
    Claim { less: u32 },
}

/// What a run did to one path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// Removed. What was below a directory has effects of its own.
    Removed,
    /// A new directory, or a new mode for one. It has an mtime if the run chose one.
    Directory { mode: u32, mtime: Option<Timestamp> },
    /// A file, link or FIFO that takes the place of whatever was there.
    Replaced {
        #[serde(with = "raw_path")]
        staged: PathBuf,
        mtime: Mtime,
    },
    /// New content or metadata for an inode that others may hold, so the inode stays.
    Rewritten {
        #[serde(with = "raw_path")]
        staged: PathBuf,
        mtime: Mtime,
        /// How many bytes at the start are as they were.
        kept: u64,
    },
    /// A new hard link to a live file that the run left as it was.
    Linked {
        #[serde(with = "raw_path")]
        to: PathBuf,
    },
    /// An entry of a content-addressed cache, added unless it is there already.
    Cached {
        #[serde(with = "raw_path")]
        staged: PathBuf,
    },
}

/// One change that a replay applies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effect {
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    pub change: Change,
}

/// A path that need not be UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location(#[serde(with = "raw_path")] pub PathBuf);

/// A file lock that a run took. Locks do not cross the view, so the run neither waited nor blocked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lock {
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    pub exclusive: bool,
}

/// What a run did with sockets, all of it among its own processes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sockets {
    pub internet: bool,
    pub unix: bool,
    /// Fixed ports that it bound; a claim misses while one is busy.
    pub ports: Vec<u16>,
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Exited(i32),
    Signalled(i32),
}

impl Status {
    pub fn success(self) -> bool {
        self == Self::Exited(0)
    }

    /// The number that a shell would report.
    pub fn code(self) -> i32 {
        match self {
            Self::Exited(code) => code,
            Self::Signalled(signal) => 128 + signal,
        }
    }
}

impl From<ExitStatus> for Status {
    fn from(status: ExitStatus) -> Self {
        match status.signal() {
            Some(signal) => Self::Signalled(signal),
            None => Self::Exited(status.code().unwrap_or(1)),
        }
    }
}

/// The time that a run took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub wall: Duration,
    pub cpu: Duration,
    /// The most of `wall` that the sandbox can have added.
    pub most_overhead: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// The captured output of a run. Merged streams are all stdout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    /// The bytes of both streams, in order of arrival.
    pub file: PathBuf,
    /// The stream and length of each stretch of `file`.
    pub chunks: Vec<(Stream, u64)>,
}

/// The output, status, inputs and effects of one run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prepared {
    pub status: Status,
    pub output: Output,
    pub evidence: Evidence,
    /// Parents come before their children.
    pub inputs: Vec<Input>,
    pub snapshot_hash: Digest,
    /// In the order to apply them.
    pub effects: Vec<Effect>,
    /// The size of all staged files, by which a claim knows that none was cut short since.
    pub staged_bytes: u64,
    /// Live files and folders that the run wrote in, which the caller must be allowed to do too.
    pub writes: Vec<Location>,
    /// A claim misses while another process holds one of these.
    pub locks: Vec<Lock>,
    pub sockets: Sockets,
    /// It tried `/dev/tty` and found none, so a claim misses if the caller has one.
    pub wanted_terminal: bool,
    pub wall: Duration,
    pub cpu: Duration,
}
