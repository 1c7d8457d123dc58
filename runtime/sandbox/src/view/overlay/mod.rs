//! The views at the workspace's own path, in namespaces: the kernel's overlayfs, or ours on FUSE.

mod loopback;
mod mounts;
mod rename;
mod roots;
mod served;
mod sight;
mod upper;

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};

use toolahead_model::{Output, ViewKind};
use toolahead_record::Changed;

use self::mounts::Mounts;
use self::roots::Root;
use self::sight::Inside;
use super::fuse::Served;
use super::interface::View;
use super::launch::Launch;
use crate::job::{Failure, Step};
use crate::stage::{Executed, Stage};

pub struct Overlay {
    mounts: Mounts,
    served: Vec<Served>,
    /// Lets go of the namespaces. That waits for the kernel, so it goes on while the changes are read.
    leaving: Option<JoinHandle<()>>,
}

impl Overlay {
    pub fn plan(stage: &Stage) -> Self {
        Self { mounts: Mounts::plan(stage), served: Vec::new(), leaving: None }
    }
}

impl Drop for Overlay {
    /// Another run may follow, whose supervisor must have one thread.
    fn drop(&mut self) {
        self.leaving.take().map(JoinHandle::join);
    }
}

impl View for Overlay {
    fn execute(&mut self, stage: &Stage) -> Result<Option<Executed>, Failure> {
        let (launch, processes) = Launch::new(stage, &self.mounts)?;
        let inside = Inside::open(&processes, &self.mounts).step("look into the view")?;
        // Our own overlay has all of a run's writes only once it is unmounted.
        let namespaces = (stage.job.host.view == ViewKind::Overlay)
            .then(|| ["ns/mnt", "ns/ipc"].map(|name| File::open(processes.file(name))));
        let mut observer = launch.observer(stage, &inside, &processes);
        let assist = |init: &UnixStream| {
            self.served = served::serve(&self.mounts.roots, stage.secrets, init)
                .step("serve the FUSE overlay")?;
            inside.note_fuse(
                self.served.iter().map(|it| it.with_layer(|layer| layer.live().to_owned())),
            );
            Ok(())
        };
        let refresh = || self.mounts.roots.iter().for_each(Root::take_on_times);
        let executed = launch.follow(stage, &processes, &mut observer, assist, refresh)?;
        self.leaving = thread::Builder::new().spawn(|| drop(namespaces)).ok();
        Ok(executed.map(|executed| Executed { sockets: observer.finish(), ..executed }))
    }

    fn changes(&mut self, stage: &Stage, _: &mut Output) -> io::Result<Vec<Changed>> {
        let mut changes = upper::changes(&self.mounts.roots)?;
        for served in &self.served {
            changes.extend(served.with_layer(|layer| layer.changes(stage.findings))?);
        }
        Ok(changes)
    }
}
