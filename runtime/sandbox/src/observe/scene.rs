//! What stays the same from one call of a run to the next.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::errno::Errno;
use nix::unistd::{Pid, geteuid};
use rustix::fs::{Statx, StatxFlags};
use toolahead_model::{ResourceLimit, Stamp, Stream, ViewKind};
use toolahead_profiles::{CommandLine, Question};
use toolahead_record::{NodeId, QuickMap};

use super::sight::Sight;
use super::state::{Helpers, Listings, Objects, Settings, Sweeps, Touched, Unconfirmed};
use crate::stage::Stage;
use crate::trace::{Layout, Stub, Tracee};

type Status = (Stamp, Statx);
/// By its number, the latest of each call that has taken the status of an open input.
pub type Fstats = BTreeMap<u64, (Layout, [u64; 6])>;

pub struct Scene<'a> {
    pub stage: &'a Stage<'a>,
    pub sight: &'a dyn Sight,
    pub init: Pid,
    pub is_root: bool,
    pub has_namespaces: bool,
    pub proc: NodeId,
    pub dev: NodeId,
    /// How /proc names what takes the run's output.
    pub outputs: Vec<PathBuf>,
    /// Those of them that are files.
    pub output_files: Vec<(Stream, File)>,
    /// What each thread has asked about the files that take the output, and by which descriptor.
    pub output_looks: RefCell<QuickMap<Tracee, Vec<(i32, Question)>>>,
    pub stub: Option<Rc<Stub>>,
    pub fstats: RefCell<Fstats>,
    /// The device that holds the run's new files.
    pub upper_device: u64,
    /// The live device that each of the view's stands for.
    pub devices: RefCell<QuickMap<u64, u64>>,
    /// What `statx` has said of inputs, by what it was asked for.
    pub statuses: RefCell<QuickMap<(NodeId, StatxFlags), Box<Status>>>,
    pub touched: RefCell<Touched>,
    /// Of the threads that have had to do with a helper.
    pub commands: RefCell<QuickMap<Tracee, CommandLine>>,
    pub helpers: RefCell<Helpers>,
    pub settings: RefCell<Settings>,
    pub sweeps: RefCell<Sweeps>,
    /// The limit on cores that the run believes it has.
    pub core_limit: Cell<Option<ResourceLimit>>,
    pub listings: RefCell<Listings>,
    pub unconfirmed: RefCell<Unconfirmed>,
    pub ipc: RefCell<Objects>,
}

impl<'a> Scene<'a> {
    pub fn new(
        stage: &'a Stage,
        sight: &'a dyn Sight,
        init: Pid,
        outputs: Vec<PathBuf>,
        output_files: Vec<(Stream, File)>,
        stub: Option<Rc<Stub>>,
    ) -> Self {
        let mut record = stage.findings.record();
        let (proc, dev) = (record.at(Path::new("/proc")), record.at(Path::new("/dev")));
        let has_namespaces = stage.job.host.view != ViewKind::Shadow;
        // It is private, so the live one says nothing of it.
        if has_namespaces {
            record.touch(dev);
        }
        Self {
            stage,
            sight,
            init,
            is_root: geteuid().is_root(),
            has_namespaces,
            proc,
            dev,
            outputs,
            output_files,
            output_looks: RefCell::default(),
            stub,
            fstats: RefCell::default(),
            upper_device: toolahead_fs::stamp(stage.folder)
                .ok()
                .flatten()
                .map_or(0, |it| it.device),
            devices: RefCell::default(),
            statuses: RefCell::default(),
            touched: RefCell::default(),
            commands: RefCell::default(),
            helpers: RefCell::default(),
            settings: RefCell::default(),
            sweeps: RefCell::default(),
            core_limit: stage.job.call.core_limit().into(),
            listings: RefCell::default(),
            unconfirmed: RefCell::default(),
            ipc: Objects::new(has_namespaces).into(),
        }
    }

    /// The target of a thread's `cwd`, `root`, `exe` or `fd/N`.
    pub fn link_of(&self, tracee: Tracee, link: &str) -> nix::Result<PathBuf> {
        fs::read_link(format!("/proc/{}/{link}", tracee.0)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Errno::EBADF,
            _ => Errno::EIO,
        })
    }

    /// The path behind such a link; `None` for a pipe, a socket or a removed file.
    pub fn behind(&self, tracee: Tracee, link: &str) -> nix::Result<Option<PathBuf>> {
        Ok(self.named_file(self.link_of(tracee, link)?))
    }

    /// The path in the target of one of /proc's links, if it still leads to the file.
    pub fn named_file(&self, target: PathBuf) -> Option<PathBuf> {
        let removed = former_path(&target).is_some()
            && self.sight.locate(&target).symlink_metadata().is_err();
        self.sight.seen_as((target.is_absolute() && !removed).then_some(target)?)
    }
}

/// The path in the target of one of /proc's links, if it says that the file has lost it.
pub(super) fn former_path(target: &Path) -> Option<&Path> {
    target.as_os_str().as_bytes().strip_suffix(b" (deleted)").map(OsStr::from_bytes).map(Path::new)
}
