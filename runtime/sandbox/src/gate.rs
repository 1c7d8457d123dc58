//! Where a spare waits until it is wanted.
//!
//! A spare is a run that is set up before anyone asks for it. Nothing of its command runs until the
//! gate opens. The gate of any other run is open from the start.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use toolahead_model::wire;

use crate::job::{Failure, Job, Limits, Order, Step};

pub struct Gate<'a> {
    pub orders: &'a File,
    opened: OnceLock<Opening>,
    /// What counts until it opens.
    made: Opening,
}

#[derive(Clone, Copy)]
struct Opening {
    at: Instant,
    limits: Limits,
}

impl<'a> Gate<'a> {
    pub fn new(job: &Job, orders: &'a File) -> Self {
        let made = Opening { at: Instant::now(), limits: job.limits };
        Self { orders, opened: if job.is_spare { OnceLock::new() } else { made.into() }, made }
    }

    pub fn is_open(&self) -> bool {
        self.opened.get().is_some()
    }

    pub fn started(&self) -> Instant {
        self.opened.get().unwrap_or(&self.made).at
    }

    pub fn limits(&self) -> Limits {
        self.opened.get().unwrap_or(&self.made).limits
    }

    /// Fails if the daemon hangs up instead.
    pub fn wait(&self) -> Result<(), Failure> {
        while !self.is_open() {
            let order = wire::receive(&mut { self.orders }).step("wait for the daemon")?;
            if let Order::Start(limits) = order {
                self.opened.get_or_init(|| Opening { at: Instant::now(), limits });
            }
        }
        Ok(())
    }

    /// Says whether it opened before anything was mounted or unmounted. `mounts` is a `mountinfo`.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn opens_before_a_change_of(&self, mounts: &File) -> bool {
        let mut sources = [
            PollFd::new(mounts.as_fd(), PollFlags::POLLPRI),
            PollFd::new(self.orders.as_fd(), PollFlags::POLLIN),
        ];
        poll(&mut sources, PollTimeout::NONE).is_ok()
            && sources[0].any() == Some(false)
            && self.wait().is_ok()
    }
}
