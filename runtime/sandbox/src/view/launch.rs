//! Starting a run on Linux and following it to its end, whichever view it has.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::rc::Rc;
use std::thread;

use toolahead_model::{Sockets, wire};

use crate::confine::{Entrance, Init, Message};
use crate::findings::Family;
use crate::folder::lookups_in;
use crate::job::{Failure, Step};
use crate::observe::{Observer, Scene, Sight};
use crate::output::{Outputs, Source};
use crate::processes::Processes;
use crate::spare::Footing;
use crate::stage::{Executed, Stage};
use crate::trace::{Handler, Stub, Table, Tracer};
use crate::watchdog::Watchdog;

/// A run whose init waits for the word to go on.
pub struct Launch {
    table: Table,
    stub: Option<Rc<Stub>>,
    start: PipeWriter,
    messages: PipeReader,
    sources: Vec<Source>,
    /// How /proc names the run's ends of them.
    outputs: Vec<PathBuf>,
    from_init: UnixStream,
    from_command: UnixStream,
}

impl Launch {
    pub fn new(stage: &Stage, entrance: &dyn Entrance) -> Result<(Self, Processes), Failure> {
        let (job, table) = (stage.job, Table::new(&stage.job.host));
        let has_stub = stage.may_have_stub && Stub::suits(&job.call);
        let ((go, start), (messages, tell)) = (pipe()?, pipe()?);
        let Outputs { sources, ends } =
            Outputs::new(job.call.streams, job.call.surroundings.outlets)?;
        let link = |end: &OwnedFd| format!("/proc/self/fd/{}", end.as_raw_fd());
        let outputs = ends.iter().flatten().map(link).flat_map(std::fs::read_link).collect();
        let pair = || UnixStream::pair().step("make a socket pair");
        let ((devices, from_init), (tracer, from_command)) = (pair()?, pair()?);
        let init = Init {
            job,
            entrance,
            devices,
            tracer,
            table: &table,
            has_stub,
            is_held: stage.footing.is_some(),
            go,
            tell,
            outputs: ends,
        };
        let processes = Processes::create(job.host.view, || init.run())?;
        let stub = has_stub.then(|| Stub::create(&table).ok()).flatten().map(Rc::new);
        Ok((
            Self { table, stub, start, messages, sources, outputs, from_init, from_command },
            processes,
        ))
    }

    pub fn observer<'a>(
        &self,
        stage: &'a Stage,
        sight: &'a dyn Sight,
        processes: &Processes,
    ) -> Observer<'a> {
        Observer::new(Scene::new(
            stage,
            sight,
            processes.init,
            self.outputs.clone(),
            self.sources.iter().filter_map(Source::as_file).collect(),
            self.stub.clone(),
        ))
    }

    /// `assist` does the supervisor's part while init builds the view, and `refresh` when a spare's is wanted.
    pub fn follow(
        mut self,
        stage: &Stage,
        processes: &Processes,
        handler: &mut dyn Handler,
        assist: impl FnOnce(&UnixStream) -> Result<(), Failure>,
        refresh: impl FnOnce(),
    ) -> Result<Option<Executed>, Failure> {
        let Stage { findings, orders, .. } = *stage;
        let stub = self.stub.as_deref();
        let mut tracer =
            Tracer::attach(stage, processes, &self.table, stub, handler, self.from_command)?;
        self.start.write_all(&[0]).step("start the run")?;
        assist(&self.from_init)?;
        if let Some(footing) = stage.footing {
            tracer.prepare();
            // The command's `execve` waits for the tracer, and so for the verdict.
            let meanwhile = || {
                let _ = self.start.write_all(&[0]);
                refresh();
            };
            if !begins_when_wanted(stage, footing, meanwhile, || tracer.begin()) {
                tracer.abandon();
                return Ok(None);
            }
        }

        let (alive, living) = pipe()?;
        let (folder, sources) = (stage.run_folder(), self.sources);
        let watchdog = Watchdog {
            limits: stage.gate.limits(),
            folder,
            findings,
            family: processes,
            orders,
            sources,
            alive,
        };
        let (slowed, watched) = thread::scope(|scope| {
            let watching = scope.spawn(|| watchdog.run());
            let slowed = tracer.follow();
            processes.kill();
            drop(living);
            (slowed, watching.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let watched = watched.step("capture the output")?;
        // A failure to execute the command comes before init's word that it has ended.
        match wire::receive(&mut self.messages) {
            _ if findings.verdicts().cut_short => Ok(None),
            Ok(Message::Failed(failure)) => Err(failure),
            Ok(Message::Ended { status, taints }) => {
                taints.into_iter().for_each(|taint| findings.taint(taint));
                Ok(Some(Executed { status, watched, sockets: Sockets::default(), slowed }))
            }
            Err(_) => Ok(None),
        }
    }
}

/// For a spare: waits at the gate, and says whether the run has begun. `meanwhile` is called as soon
/// as that is likely, and `at_last` just before.
fn begins_when_wanted(
    stage: &Stage,
    footing: &Footing,
    meanwhile: impl FnOnce(),
    at_last: impl FnOnce(),
) -> bool {
    if !stage.gate.opens_before_a_change_of(&footing.mounts) {
        return false;
    }
    meanwhile();
    let are_renewed = stage.findings.record().renew_folders();
    if !are_renewed || stage.findings.changed_input().is_some() {
        // What changes once may do so again, though no run reads it any more.
        let _ = std::fs::remove_file(lookups_in(&stage.job.runtime_dir));
        return false;
    }
    if !footing.holds(stage.job) {
        return false;
    }
    at_last();
    !stage.findings.verdicts().cut_short && stage.clock.set(toolahead_fs::now()).is_ok()
}

fn pipe() -> Result<(PipeReader, PipeWriter), Failure> {
    io::pipe().step("make a pipe")
}
