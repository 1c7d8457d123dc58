//! What every view is given, and what it yields.

use std::fs::File;
use std::path::Path;
use std::sync::OnceLock;

use toolahead_model::{Sockets, Status, Taint, Timestamp};

use crate::findings::Findings;
use crate::gate::Gate;
use crate::job::Job;
use crate::secrets::Secrets;
use crate::spare::Footing;
use crate::watchdog::Watched;

#[derive(Clone, Copy)]
pub struct Stage<'a> {
    pub job: &'a Job,
    /// Holds all that the view leaves on disk.
    pub folder: &'a Path,
    pub findings: &'a Findings,
    pub secrets: &'a Secrets,
    pub orders: &'a File,
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub gate: &'a Gate<'a>,
    /// Only if the view is set up before the gate opens.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub footing: Option<&'a Footing>,
    /// When the run began. Every time that it gives a file must be later.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub clock: &'a OnceLock<Timestamp>,
    /// Whether the tracer may put its stub into the run's processes.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub may_have_stub: bool,
}

impl<'a> Stage<'a> {
    /// The run's own folder, which holds that of the view.
    pub fn run_folder(&self) -> &'a Path {
        self.folder.parent().unwrap_or(self.folder)
    }
}

pub struct Executed {
    pub status: Status,
    pub watched: Watched,
    pub sockets: Sockets,
    /// The taint that it has if it failed.
    pub slowed: Option<Taint>,
}
