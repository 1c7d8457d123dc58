//! What the daemon and the supervisor of one run say to each other.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use thiserror::Error;
use toolahead_model::{
    Call, Digest, Evidence, Isolation, Location, Miss, Status, Taint, Usage, ViewKind,
};
use toolahead_profiles::PathRules;
use toolahead_store::{SettingError, number_setting, time_setting};

/// The first argument that makes this binary a supervisor.
pub const SUPERVISOR_ARGUMENT: &str = "__supervise";

/// What a probe found to work on this host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub isolation: Isolation,
    pub view: ViewKind,
    pub evidence: Evidence,
    /// 0 where there is no Landlock.
    pub landlock_abi: i32,
}

/// A run that goes over one of these is ended and tainted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub time: Duration,
    pub memory_bytes: u64,
    /// Threads count too, where the run is traced.
    pub processes: usize,
    pub output_bytes: u64,
    pub disk_bytes: u64,
}

impl Limits {
    /// The defaults, less what the user has set.
    pub fn from_env() -> Result<Self, SettingError> {
        let usual = Self::default();
        let bytes = |name| {
            Ok(number_setting(name)?.map(|megabytes| (megabytes * f64::from(1 << 20)) as u64))
        };
        Ok(Self {
            time: time_setting("PREFETCH_COMMAND_TIMEOUT", Duration::from_secs(1))?
                .unwrap_or(usual.time),
            memory_bytes: bytes("TOOLAHEAD_MAX_MEMORY_MB")?.unwrap_or(usual.memory_bytes),
            processes: number_setting("TOOLAHEAD_MAX_PROCESSES")?
                .map_or(usual.processes, |count| count as usize),
            output_bytes: bytes("TOOLAHEAD_MAX_OUTPUT_MB")?.unwrap_or(usual.output_bytes),
            disk_bytes: bytes("TOOLAHEAD_MAX_DISK_MB")?.unwrap_or(usual.disk_bytes),
        })
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            time: Duration::from_secs(120),
            memory_bytes: crate::process::physical_memory() / 2,
            processes: 4096,
            output_bytes: 64 << 20,
            disk_bytes: 8 << 30,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RunKind {
    /// It stands in for a later run, and ends as soon as its result is of no use.
    Ahead,
    /// It is the real run. What it reads may change under it, but not what it overwrites.
    Confined,
    /// It stands in for no call. What it reads may change under it, and it may fail or be interrupted.
    WarmUp,
    /// It tries whether its view works here, so no other may stand in.
    Probe,
    /// Someone wants to see all that the command does.
    Trial,
}

/// One command to run in the sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub call: Call,
    pub workspace: PathBuf,
    pub host: Host,
    pub limits: Limits,
    /// Rules besides the built-in ones.
    pub paths: PathRules,
    pub kind: RunKind,
    /// It is set up at once, and begins at `Order::Start`.
    pub is_spare: bool,
    /// The folder of the run on whose effects it is to run.
    pub after: Option<PathBuf>,
    /// The daemon's own home; its secrets are hidden whatever the call's `HOME` is.
    pub home: Option<PathBuf>,
    /// ToolAhead's state, which a run may not read.
    pub state: PathBuf,
    /// The run's folder goes below this one.
    pub runtime_dir: PathBuf,
}

impl Job {
    /// Whether a run like it can be set up beforehand. The other views take more from the live
    /// files while they are set up than a footing holds.
    pub(crate) fn may_have_spare(&self) -> bool {
        (self.kind, self.host.view) == (RunKind::Ahead, ViewKind::Overlay)
    }
}

/// From the daemon. Closing the pipe ends the run and removes all that it left.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// A spare is wanted, under these limits.
    Start(Limits),
    /// Something changed: report if it was an input.
    Recheck,
    /// A caller is waiting, for whom the time limit is at least this.
    Allow(Duration),
    /// The effects on which it ran have been committed.
    Rebase,
    /// Send the command a SIGTERM, and keep what it has done.
    Interrupt,
}

/// From the supervisor: `Ended` once, and after a finished run at most one `Stale`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    Ended {
        ending: Ending,
        usage: Usage,
    },
    Stale(Miss),
    /// Comes first from a later step of a chain, which then waits for `Rebase`.
    Waiting(Usage),
}

/// "The command failed", "the sandbox interfered" and "the sandbox failed" are three things, and
/// only the first is a result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ending {
    Finished(Summary),
    /// With a summary if the run went on to its end.
    Tainted(Vec<Taint>, Option<Summary>),
    /// An input changed after the run had read it.
    Stale(Miss),
    Failed(Failure),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    /// The file that holds the [`toolahead_model::Prepared`].
    pub manifest: PathBuf,
    pub output: PathBuf,
    pub status: Status,
    pub snapshot_hash: Digest,
    /// It serves no call whose output goes to others.
    pub needs_its_outlets: bool,
    /// The first of the paths in the workspace that a replay changes.
    pub written: Vec<Location>,
}

/// A step of the sandbox's own that did not work.
#[derive(Clone, Debug, Error, Serialize, Deserialize)]
#[error("cannot {step}: {cause}")]
pub struct Failure {
    pub step: String,
    pub cause: String,
}

/// Names the step that an error belongs to.
pub(crate) trait Step<T> {
    fn step(self, step: impl Display) -> Result<T, Failure>;
}

impl<T, E: Display> Step<T> for Result<T, E> {
    fn step(self, step: impl Display) -> Result<T, Failure> {
        self.map_err(|cause| Failure { step: step.to_string(), cause: cause.to_string() })
    }
}
