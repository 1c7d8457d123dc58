//! The process that looks after one run, from set-up until its result is claimed or dropped.
//!
//! It stays outside the sandbox, with the user's own rights, and so can say what a real run would see.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;

use toolahead_model::wire;
use toolahead_snapshot::changed_input;

use crate::attempt::usage;
use crate::gate::Gate;
use crate::job::{Ending, Failure, Job, Report, Step};
use crate::rechecks::Rechecks;
use crate::{fallback, folder, inherited};

/// The whole life of a supervisor. Call it before any thread is started.
pub fn supervise() -> ExitCode {
    crate::process::close_inherited_descriptors();
    // Started as /proc/self/exe, it would show as "exe".
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_name(c"toolahead");
    match serve_job() {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

fn serve_job() -> io::Result<()> {
    // Unbuffered, since the orders are polled.
    let stdin = || io::stdin().as_fd().try_clone_to_owned().map(File::from);
    let job: Job = wire::receive(&mut stdin()?)?;
    inherited::reserve(&job.call.descriptors)?;
    let orders = stdin()?;
    let mut reports = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let gate = Gate::new(&job, &orders);
    let folder = folder::run_folder(&job.runtime_dir, std::process::id());
    let held =
        folder::create(&folder, &job.workspace).step(format_args!("create {}", folder.display()));
    let concluded =
        held.as_ref().map_err(Failure::clone).and_then(|_| fallback::run(&job, &folder, &gate));
    let (ending, kept) = concluded.unwrap_or_else(|failure| (Ending::Failed(failure), None));
    let _ = wire::send(&mut reports, &Report::Ended { ending, usage: usage(gate.started()) });
    if let Some(kept) = kept {
        Rechecks::until_ordered(&orders, &mut reports, || {
            changed_input(&kept.inputs, &kept.foreseen)
        });
    }
    folder::remove(&folder);
    Ok(())
}
