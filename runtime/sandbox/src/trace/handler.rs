//! What the tracer asks of whoever decides on a run's calls.

use std::os::fd::OwnedFd;
use std::time::Duration;

use nix::errno::Errno;

use super::operation::Operation;
use super::table::Table;
use super::tracee::{SystemCall, Tracee};

/// How a call came to us.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// The filter stopped it for ptrace.
    Ptrace,
    /// It only reads, and waits for the reply to a notification. Its registers are out of reach.
    Notification,
    /// We interrupted its notification, and it is stopped on its way to the next one.
    Interrupted,
}

/// A call that waits for a decision.
#[derive(Clone, Copy)]
pub struct Stopped {
    pub tracee: Tracee,
    pub lane: Lane,
    /// For messages only.
    pub name: &'static str,
    pub number: u64,
    pub operation: Operation,
    pub arguments: [u64; 6],
    /// The command's own process, until it has ended.
    pub command: Option<Tracee>,
    /// A signal has stopped some process of the run.
    pub has_job_control: bool,
}

impl Stopped {
    pub fn system_call(&self) -> SystemCall {
        SystemCall { number: self.number, arguments: self.arguments }
    }
}

pub enum Reply {
    Continue,
    /// The same for a call that can wait for long, so that a signal may end it as it would outside.
    ContinueToBlock,
    /// It returns this without running.
    Return(Result<i64, Errno>),
    /// A notified call returns a copy of this descriptor.
    Hand {
        file: OwnedFd,
        closes_on_exec: bool,
    },
    /// A notified call must be rewritten, or show its result, and so be met again under ptrace.
    Interrupt,
}

pub trait Handler {
    /// The run is a spare, whose view is ready and whose command has yet to be wanted.
    fn prepare(&mut self, _table: &Table) {}

    /// It is wanted now, and its command is about to start.
    fn begin(&mut self, _table: &Table) {}

    /// An error is a hole in the trace, and the call is refused.
    fn decide(&mut self, call: &Stopped) -> nix::Result<Reply>;

    /// Does what has become due with time. Returns how soon there is more of that.
    fn catch_up(&mut self) -> Option<Duration>;

    /// Whether the thread must stop again when its call returns.
    fn awaits(&self, tracee: Tracee) -> bool;

    fn returned(&mut self, tracee: Tracee, result: Result<i64, Errno>) -> nix::Result<()>;

    /// The thread that was `former` has executed a program. Both are forgotten next.
    fn executed(&mut self, _tracee: Tracee, _former: Tracee) -> nix::Result<()> {
        Ok(())
    }

    /// The thread has ended, or has a new address space.
    fn forget(&mut self, tracee: Tracee);
}
