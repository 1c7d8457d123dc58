//! The view for Linux without namespaces: copy-on-write done by the tracer.
//!
//! What a run has not changed it reads from the live tree, so nothing is copied ahead and nothing
//! can go stale. What it changes is copied into one layer over the whole file system, and the
//! tracer points its calls there. That mapping makes the run exact; Landlock and seccomp contain it.

mod grants;
mod moves;
mod redirect;
mod state;

use std::collections::HashSet;
use std::io;
use std::os::unix::ffi::OsStrExt;

use toolahead_fs::mentions;
use toolahead_model::{FileKind, Output, Taint};
use toolahead_profiles::Class;
use toolahead_record::Changed;

use self::redirect::Redirects;
use self::state::{SHARED_MEMORY, Shadow};
use super::interface::View;
use super::launch::Launch;
use crate::job::Failure;
use crate::stage::{Executed, Stage};

pub struct Shadowed(Shadow);

impl Shadowed {
    pub fn create(stage: &Stage) -> Result<Self, Failure> {
        Shadow::create(stage).map(Self)
    }
}

impl View for Shadowed {
    fn execute(&mut self, stage: &Stage) -> Result<Option<Executed>, Failure> {
        let (launch, processes) = Launch::new(stage, &self.0)?;
        let observer = launch.observer(stage, &self.0, &processes);
        let mut redirects = Redirects::new(observer, &self.0, &processes, &stage.job.host);
        let executed = launch.follow(stage, &processes, &mut redirects, |_| Ok(()), || ())?;
        Ok(executed.map(|executed| Executed { sockets: redirects.finish(), ..executed }))
    }

    fn changes(&mut self, stage: &Stage, output: &mut Output) -> io::Result<Vec<Changed>> {
        let layer = self.0.layer.borrow();
        let mut changes = layer.changes(stage.findings)?;
        let mut record = stage.findings.record();
        changes.retain(|Changed { path, found, copy_of }| {
            let id = path.starts_with(SHARED_MEMORY).then(|| record.at(path));
            let is_shared = id.is_some_and(|id| record[id].class() == Class::Volatile);
            if is_shared
                && !(copy_of.is_some() && found.as_ref().is_some_and(|it| it.stamp.is_folder()))
            {
                record.taint(Taint::WroteOutside(path.display().to_string()));
            }
            !is_shared
        });
        // The kernel gives a program its own real path in /proc/self/maps and its auxiliary vector.
        let needle = layer.upper().parent().unwrap_or(layer.upper()).as_os_str().as_bytes();
        let mut shows_shadow = |what: &dyn std::fmt::Display| {
            record.taint(Taint::Differs(format!("{what} names the shadow's own path")));
        };
        if mentions(&output.file, needle)? {
            shows_shadow(&"its output");
        }
        let mut searched = HashSet::new();
        for (path, found) in changes.iter().filter_map(|it| Some((&it.path, it.found.as_ref()?))) {
            if found.stamp.kind == FileKind::File
                && searched.insert(found.stamp.inode)
                && mentions(&found.staged, needle).unwrap_or(false)
            {
                shows_shadow(&path.display());
            }
        }
        Ok(changes)
    }
}
