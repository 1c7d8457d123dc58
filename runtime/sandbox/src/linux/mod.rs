//! A run on Linux.

mod confine;
mod filter;
mod handover;
mod init;
mod mounts;
mod namespaces;
mod roots;
mod served;
mod shadow;
mod trace;
mod upper;

use std::io::{self, PipeReader, Write};
use std::os::unix::net::UnixStream;
use std::thread;

use toolahead_model::{Evidence, Sockets, Taint, ViewKind, wire};
use toolahead_snapshot::mentions;

pub use self::confine::landlock_abi;
use self::init::{Init, Message};
use self::mounts::Mounts;
use self::namespaces::Cell;
use self::shadow::Shadow;
use self::trace::{Table, Tracer};
use crate::findings::Family;
use crate::job::{Failure, Step};
use crate::supervisor::{Executed, Stage};
use crate::watchdog::{OutputPipes, Watchdog};

pub fn execute(stage: &Stage) -> Result<Option<Executed>, Failure> {
    let Stage { job, folder, findings, orders } = *stage;

    let mounts = Mounts::plan(job, folder, &mut findings.tree())?;
    let shadow = match job.host.view {
        ViewKind::Overlay | ViewKind::Fuse => None,
        ViewKind::Shadow => Some(Shadow::create(stage, &mounts)?),
    };
    let shadow = shadow.as_ref();
    let table = Table::new(&job.host);
    let pipe = || io::pipe().step("make a pipe");
    let ((go, mut start), (mut messages, tell)) = (pipe()?, pipe()?);
    let OutputPipes { streams, stdout, stderr } = OutputPipes::new(job.call.streams)?;
    let pair = || UnixStream::pair().step("make a socket pair");
    let ((devices, from_init), (tracer, from_command)) = (pair()?, pair()?);
    let (mounts, table) = (&mounts, &table);
    let init = Init { job, mounts, shadow, devices, tracer, table, go, tell, stdout, stderr };
    let cell = Cell::create(job.host.view, || init.run())?;
    let mut tracer = match job.host.evidence {
        Evidence::Traced => {
            Some(Tracer::attach(stage, &cell, table, mounts, shadow, from_command)?)
        }
        Evidence::WholeWorkspace => None,
    };
    start.write_all(&[0]).step("start the run")?;
    let served = served::serve(mounts, &from_init).step("serve the FUSE overlay")?;

    let (alive, living) = pipe()?;
    let watchdog =
        Watchdog { limits: job.limits, folder, findings, family: &cell, orders, streams, alive };
    let watched = thread::scope(|scope| {
        let watching = scope.spawn(|| watchdog.run());
        match &mut tracer {
            Some(tracer) => tracer.follow(),
            None => cell.wait(),
        }
        cell.kill();
        drop(living);
        watching.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    let watched = watched.step("capture the output")?;
    let ended = last_message(&mut messages);
    if findings.verdicts().cut_short {
        return Ok(None);
    }
    let Some((status, taints)) = ended? else { return Ok(None) };
    taints.into_iter().for_each(|taint| findings.taint(taint));
    let sockets = tracer.map_or_else(Sockets::default, Tracer::finish);
    // Every owner but the user shows as this one.
    let names_stranger =
        |name: &&str| mentions(&watched.output.file, name.as_bytes()).unwrap_or(true);
    if !cell.maps_everyone()
        && ["65534", "nogroup", "nobody nobody", "nobody:nobody", "nobody\n"]
            .iter()
            .any(names_stranger)
    {
        findings.taint(Taint::Differs(
            "it shows the owner of a file that is not the user's".to_owned(),
        ));
    }
    let mut changes = vec![upper::changes(&mounts.roots)];
    changes.extend(
        served.iter().map(|it| it.with_layer(|layer| upper::layer_changes(layer, findings))),
    );
    changes.extend(shadow.map(|shadow| shadow.changes(stage, &watched.output.file)));
    let changes: Vec<_> =
        changes.into_iter().collect::<io::Result<_>>().step("read what the run changed")?;
    let changes = changes.into_iter().flatten().collect();
    Ok(Some(Executed { status, watched, changes, sockets }))
}

/// A failure to execute the command comes before init's word that it has ended.
fn last_message(
    messages: &mut PipeReader,
) -> Result<Option<(toolahead_model::Status, Vec<Taint>)>, Failure> {
    match wire::receive(messages) {
        Ok(Message::Failed(failure)) => Err(failure),
        Ok(Message::Ended { status, taints }) => Ok(Some((status, taints))),
        Err(_) => Ok(None),
    }
}
