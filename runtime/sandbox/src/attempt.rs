//! One run in one view, from the call to its prepared result.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use toolahead_model::{
    Attribute, Effect, Evidence, Foreseen, Input, Location, Outlet, Prepared, Streams, Taint,
    Timestamp, Usage,
};
use toolahead_process::attribute;
use toolahead_record::{self as record, Record};
use toolahead_replay::manifest;
use toolahead_snapshot::{changed_input, snapshot_hash};

use crate::findings::Findings;
use crate::gate::Gate;
use crate::inherited::StandIn;
use crate::job::{Ending, Failure, Job, RunKind, Step, Summary};
use crate::spare::{Blueprint, Footing};
use crate::stage::{Executed, Stage};
use crate::surroundings::check_groups;
use crate::watchdog::{Watched, over_disk_limit};
use crate::{chain, view};

/// In a run's folder: what one attempt leaves. Short, since the paths of sockets go through it.
pub const VIEW: &str = "v";

pub struct Attempt<'a> {
    pub job: &'a Job,
    pub folder: &'a Path,
    pub gate: &'a Gate<'a>,
    pub stand_in: Option<&'a StandIn>,
    pub may_have_stub: bool,
}

/// What is needed to tell when a result has gone stale.
pub struct Kept {
    pub inputs: Vec<Input>,
    pub foreseen: Vec<Foreseen>,
}

impl Attempt<'_> {
    pub fn run(&self) -> Result<(Ending, Option<Kept>), Failure> {
        check_groups(&self.job.call)?;
        if !self.gate.is_open() && self.job.may_have_spare() {
            let blueprint = Blueprint::of(self.job);
            if let Ok(footing) = Footing::take(self.job, &blueprint) {
                let clock = OnceLock::new();
                let ended = self.run_in(blueprint, Some(&footing), &clock);
                if clock.get().is_some() {
                    return ended;
                }
                toolahead_fs::remove_tree(&self.folder.join(VIEW));
            }
        }
        self.gate.wait()?;
        let clock = toolahead_fs::now().into();
        self.run_in(Blueprint::of(self.job), None, &clock)
    }

    fn run_in(
        &self,
        Blueprint { profile, secrets, foreseen }: Blueprint,
        footing: Option<&Footing>,
        clock: &OnceLock<Timestamp>,
    ) -> Result<(Ending, Option<Kept>), Failure> {
        let (job, folder) = (self.job, &self.folder.join(VIEW));
        fs::create_dir(folder).step(format_args!("create {}", folder.display()))?;
        let mut record = Record::new(profile, foreseen);
        record.at(&job.call.cwd);
        job.after.iter().for_each(|folder| record.follow(folder));
        let findings = &Findings::new(record, job.kind);
        let Self { gate, may_have_stub, .. } = *self;
        let stage = Stage {
            job,
            folder,
            findings,
            secrets: &secrets,
            orders: gate.orders,
            gate,
            footing,
            clock,
            may_have_stub,
        };
        let mut view = view::create(&stage)?;
        let Some(mut executed) = view.execute(&stage)? else {
            return Ok((
                spoiled(findings, None).unwrap_or_else(|| Ending::Failed(vanished())),
                None,
            ));
        };
        let started = *clock.get().ok_or_else(vanished)?;
        self.judge(&executed, findings);
        let mut changes =
            view.changes(&stage, &mut executed.watched.output).step("read what the run changed")?;
        let ran = usage(self.gate.started());
        if job.after.is_some()
            && let Some(ending) = spoiled(findings, None)
                .or_else(|| chain::rebase(findings, gate.orders, ran, &mut changes))
        {
            return Ok((ending, None));
        }
        let (evidence, mut output) = (job.host.evidence, executed.watched.output);
        let mut record = findings.record();
        let outcome = record.conclude(record::Ending {
            changes,
            evidence,
            started,
            output: &output.file,
            folder,
        });
        let (mut inputs, foreseen, mut asked) =
            (record.inputs(), record.foreseen().to_vec(), record.asked.clone());
        drop(record);
        // `uname` is too common to stop.
        asked.attributes.insert(Attribute::HostName, attribute(Attribute::HostName));
        let outlets = job.call.surroundings.outlets;
        // What went there is lost to any other caller.
        if outlets.contains(&Outlet::Null) && job.host.evidence == Evidence::Traced {
            asked.outlets = Some(outlets);
        }
        output.must_stay_apart |= asked.streams && job.call.streams == Streams::Separate;
        let outcome = match outcome.step("collect the effects") {
            Ok(outcome) => outcome,
            Err(failure) => {
                return changed_input(&inputs, &foreseen)
                    .map(|why| (Ending::Stale(why), None))
                    .ok_or(failure);
            }
        };
        if job.kind == RunKind::Confined {
            let written = outcome.effects.iter().flat_map(Effect::paths).flat_map(Path::ancestors);
            let kept: HashSet<&Path> = written.chain(job.call.cwd.ancestors()).collect();
            inputs.retain(|input| kept.contains(input.path.as_path()));
        }
        if let Some(limit) = over_disk_limit(self.folder, &gate.limits(), 0) {
            findings.taint(Taint::Limit(limit));
        }
        let Usage { wall, cpu, .. } =
            if job.after.is_some() { ran } else { usage(self.gate.started()) };
        let prepared = Prepared {
            status: executed.status,
            output,
            snapshot_hash: snapshot_hash(
                inputs.iter().map(|input| (input.path.as_path(), &input.seen)),
            ),
            inputs,
            effects: outcome.effects,
            started,
            records_times: outcome.records_times,
            writes: outcome.writes,
            locks: outcome.locks,
            sockets: executed.sockets,
            asked,
            wall,
            cpu,
        };
        let summary = self.save(&prepared)?;
        let ending = spoiled(findings, Some(&summary)).unwrap_or(Ending::Finished(summary));
        Ok((ending, Some(Kept { inputs: prepared.inputs, foreseen })))
    }

    /// The taints that can be told only once the run has ended.
    fn judge(&self, executed: &Executed, findings: &Findings) {
        self.stand_in.and_then(StandIn::taint).into_iter().for_each(|taint| findings.taint(taint));
        if executed.status.success() || self.job.kind == RunKind::WarmUp {
            return;
        }
        let Watched { starved, paused, .. } = executed.watched;
        if paused || (starved && !had_the_machine(usage(self.gate.started()))) {
            findings.taint(Taint::Starved);
        }
        executed.slowed.iter().for_each(|taint| findings.taint(taint.clone()));
    }

    fn save(&self, prepared: &Prepared) -> Result<Summary, Failure> {
        let manifest = manifest::path_in(self.folder);
        manifest::save(&manifest, prepared).step(format_args!("write {}", manifest.display()))?;
        let paths = prepared.effects.iter().flat_map(|effect| effect.paths());
        let written = paths.filter(|path| path.starts_with(&self.job.workspace)).take(4096);
        Ok(Summary {
            manifest,
            output: prepared.output.file.clone(),
            status: prepared.status,
            snapshot_hash: prepared.snapshot_hash,
            needs_its_outlets: prepared.asked.outlets.is_some(),
            written: written.map(|path| Location(path.to_owned())).collect(),
        })
    }
}

fn spoiled(findings: &Findings, summary: Option<&Summary>) -> Option<Ending> {
    let verdicts = findings.verdicts();
    if verdicts.taints.is_empty() {
        verdicts.stale.clone().map(Ending::Stale)
    } else {
        Some(Ending::Tainted(verdicts.taints.clone(), summary.cloned()))
    }
}

fn vanished() -> Failure {
    Failure { step: "finish the run".to_owned(), cause: "it was ended from outside".to_owned() }
}

/// Whether the run had most of the CPU, so that its processes waited for each other, as a real run's would.
fn had_the_machine(Usage { wall, cpu, .. }: Usage) -> bool {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    cpu.as_secs_f64() > 0.6 * cores as f64 * wall.as_secs_f64()
}

pub fn usage(started: Instant) -> Usage {
    let [[own_user, own_system], [user, system]] =
        [UsageWho::RUSAGE_SELF, UsageWho::RUSAGE_CHILDREN].map(|whose| {
            let times = getrusage(whose).map(|used| [used.user_time(), used.system_time()]);
            times.map_or([Duration::ZERO; 2], |times| {
                times.map(|time| Duration::from_micros(time.num_microseconds().max(0) as u64))
            })
        });
    let own = own_user + own_system;
    // A run waits for our work and for being woken after it, and copies files up in the kernel.
    Usage { wall: started.elapsed(), cpu: own + user + system, most_overhead: 2 * own + system }
}
