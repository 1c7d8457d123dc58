//! What a run leaves: its status, its output, and the prepared result that holds them all.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Checksum, Digest, Effect, Foreseen, Input, Outlet, OutputFile, Timestamp, raw_path};

/// How the inputs of a run are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Evidence {
    Traced,
    /// All that lies inside a fence which the run is known not to have crossed.
    Fenced,
}

/// A path that need not be UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
    /// The stream and length of each burst in `file`: what came within a few milliseconds.
    pub chunks: Vec<(Stream, u64)>,
    /// The streams were separate, and cannot be merged as `2>&1` would have: both had output
    /// waiting at once, so its order is not known, or the run asked what they are.
    pub must_stay_apart: bool,
}

impl Output {
    /// Beside `file`: the chunks as they come, for a caller that leaves before the end.
    pub fn order_of(file: &Path) -> PathBuf {
        file.with_extension("order")
    }
}

/// What a run asked about its caller, besides files. A claim misses unless the answers hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Asked {
    /// It tried `/dev/tty` and found none.
    pub terminal: bool,
    /// It could tell what its stdout and stderr are, which were these.
    pub outlets: Option<[Outlet; 2]>,
    /// It could also tell whether the two are one.
    pub streams: bool,
    /// It asked how much a file of the two holds, which was empty at its start.
    pub output_position: bool,
    /// It was told this of its stdout and its stderr, which were files.
    pub output_files: [Option<OutputFile>; 2],
    /// It took a record lock on one of them.
    pub locks_output: bool,
    /// It was shown these files as holding its output.
    pub redirects: Vec<Foreseen>,
    /// It asked for these of its own, and was told so.
    pub attributes: BTreeMap<Attribute, String>,
    /// It was refused a socket, as its call would have been.
    pub refused_sockets: bool,
    /// It was shown these network interfaces.
    pub interfaces: Option<Checksum>,
    /// It went to this folder, which its `OLDPWD` named, as `cd -` does.
    pub old_folder: Option<String>,
    /// It was under this many of the host's seccomp filters, whose refusals only a tracer sees.
    pub filters: u32,
    /// It found no System V object but its own under these keys.
    pub ipc_keys: BTreeSet<(IpcKind, i32)>,
    /// It was allowed to stop its own threads with `ptrace`.
    pub ptrace: bool,
    /// Nobody had these live files open to write: it executed them. Or, if true, open at all: it
    /// wrote to them and removed them.
    pub leases: BTreeMap<Location, bool>,
}

/// What a process inherits, and a claim must share only if the run could ask for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Attribute {
    HostName,
    /// Its niceness, its policy and its class for I/O.
    Scheduling,
    OomScore,
    /// The lines of its `status` about capabilities, seccomp and speculation.
    Privileges,
}

impl Attribute {
    /// How a miss names it.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::HostName => "the host name",
            Self::Scheduling => "its niceness or scheduling class, which the command asks for",
            Self::OomScore => "its oom_score_adj, which the command asks for",
            Self::Privileges => "its capabilities or confinement, which the command asks for",
        }
    }
}

/// The kinds of System V objects, each with keys and numbers of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum IpcKind {
    Memory,
    Semaphores,
    Queue,
}

/// The output, status, inputs and effects of one run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prepared {
    pub status: Status,
    pub output: Output,
    /// Sorted by folder, then by name.
    pub inputs: Vec<Input>,
    pub snapshot_hash: Digest,
    /// Parents come before their children.
    pub effects: Vec<Effect>,
    /// Earlier than any time that the run gave a file.
    pub started: Timestamp,
    /// One of its files holds the mtimes of others, so the run's own times are worth keeping.
    pub records_times: bool,
    /// Live files and folders that the run wrote in, which the caller must be allowed to do too.
    pub writes: Vec<Location>,
    /// A claim misses while another process holds one of these.
    pub locks: Vec<Lock>,
    pub sockets: Sockets,
    pub asked: Asked,
    pub wall: Duration,
    pub cpu: Duration,
}
