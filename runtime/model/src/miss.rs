//! Why a run is not replayed.

use serde::{Deserialize, Serialize};
use thiserror::Error;

/// A way in which the sandbox may have changed the outcome of a run.
#[derive(Clone, Debug, PartialEq, Eq, Error, Serialize, Deserialize)]
pub enum Taint {
    #[error("it wrote outside the workspace, temp and known caches: {0}")]
    WroteOutside(String),
    #[error("it wrote to a protected path: {0}")]
    WroteProtected(String),
    #[error("it read a secret: {0}")]
    ReadSecret(String),
    #[error("it tried the network: {0}")]
    Network(String),
    #[error("the sandbox denied {0}")]
    Denied(String),
    #[error("it would see something else outside the sandbox: {0}")]
    Differs(String),
    #[error("it went over the limit on {0}")]
    Limit(String),
    #[error("it left a process running: {0}")]
    Survivor(String),
    #[error("it depends on the helper daemon of {0}")]
    Helper(String),
    #[error("the trace has a hole: {0}")]
    Hole(String),
    #[error("it failed while starved of CPU")]
    Starved,
    #[error("tracing had delayed it by {0} ms, which a timeout of its own may have seen")]
    Slowed(u64),
    /// The shadow view, which has no namespaces, can do better.
    #[error("its namespaces show it something else: {0}")]
    Namespaces(String),
    /// A wider fence may let the next run through.
    #[error("it used {0}, which was outside its fence")]
    Fence(String),
    #[error("validating its inputs would take {0} ms, over a tenth of its run")]
    Costly(u64),
    /// It is then run again without one.
    #[error("it could tell that the tracer's stub is in its processes")]
    Stub,
}

/// Why a call runs normally.
#[derive(Clone, Debug, PartialEq, Eq, Error, Serialize, Deserialize)]
pub enum Miss {
    #[error("no daemon answered")]
    NoDaemon,
    #[error("the call cannot be replayed: {0}")]
    NoCandidate(String),
    #[error("it may not run ahead: {0}")]
    NotAdmitted(String),
    #[error("nothing runs ahead here: {0}")]
    NoIsolation(String),
    #[error("it was not run ahead, as it seemed unlikely to be called now")]
    NotPredicted,
    #[error("this was its first call here")]
    FirstSighting,
    #[error("it is too quick to be worth running ahead")]
    TooCheap,
    #[error("it had already run on these files, and a rerun is always a real one")]
    Rerun,
    #[error("its latest runs ahead were all tainted")]
    Demoted,
    #[error("no slot for guesses was free")]
    NoSlot,
    #[error("guesses gave way to other work on this machine")]
    GaveWay,
    #[error("its result was dropped to leave room on the disk")]
    NoRoom,
    #[error("the daemon had not seen the agent's environment yet")]
    NoSetting,
    #[error("verify mode once found that {0}")]
    Suspended(String),
    #[error("verify mode runs it for real")]
    Verifying,
    #[error("the run ahead did not end well within the call's timeout")]
    TimeoutTooShort,
    #[error("it joined a run ahead, but waited no less than a normal run takes")]
    NoGain,
    #[error("the day ended after the run ahead began")]
    DayEnded,
    #[error("the call differs from the one run ahead in {0}")]
    CallDiffers(String),
    #[error("the prepared result expired")]
    Expired,
    #[error("starting afresh was quicker than joining the run ahead")]
    NotWorthJoining,
    #[error("an input changed: {0}")]
    InputChanged(String),
    #[error("the run ahead was tainted: {0}")]
    Tainted(Taint),
    #[error("the sandbox failed: {0}")]
    SandboxFailed(String),
    #[error("the caller may not {0}")]
    NoRight(String),
    #[error("{0} is in use")]
    Busy(String),
    #[error("the effects could not be applied: {0}")]
    NotApplied(String),
}

impl Miss {
    /// A short, stable name for counting.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::NoDaemon => "no_daemon",
            Self::NoCandidate(_) => "no_candidate",
            Self::NotAdmitted(_) => "not_admitted",
            Self::NoIsolation(_) => "no_isolation",
            Self::NotPredicted => "not_predicted",
            Self::FirstSighting => "first_sighting",
            Self::TooCheap => "too_cheap",
            Self::Rerun => "rerun",
            Self::Demoted => "demoted",
            Self::NoSlot => "no_slot",
            Self::GaveWay => "gave_way",
            Self::NoRoom => "no_room",
            Self::NoSetting => "no_setting",
            Self::Suspended(_) => "suspended",
            Self::Verifying => "verifying",
            Self::TimeoutTooShort => "timeout_too_short",
            Self::NoGain => "no_gain",
            Self::DayEnded => "day_ended",
            Self::CallDiffers(_) => "call_differs",
            Self::Expired => "expired",
            Self::NotWorthJoining => "not_worth_joining",
            Self::InputChanged(_) => "input_changed",
            Self::Tainted(_) => "tainted",
            Self::SandboxFailed(_) => "sandbox_failed",
            Self::NoRight(_) => "no_right",
            Self::Busy(_) => "busy",
            Self::NotApplied(_) => "not_applied",
        }
    }
}
