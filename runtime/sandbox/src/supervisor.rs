//! The process that looks after one run, from set-up until its result is claimed or dropped.
//!
//! It stays outside the sandbox, with the user's own rights, and so can say what a real run would see.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use toolahead_model::{
    Evidence, Input, Location, Lock, Prepared, Sockets, Status, Taint, Usage, wire,
};
use toolahead_profiles::Class;
use toolahead_snapshot::{self as snapshot, StatCache};

use crate::effects::{Changed, Collector};
use crate::findings::Findings;
use crate::inherited::{self, StandIn};
use crate::job::{Ending, Failure, Job, Order, Report, Step, Summary};
use crate::launcher::{manifest_in, remove_abandoned, remove_tree, run_folder};
use crate::places::profile_of;
use crate::rechecks::Rechecks;
use crate::tree::Tree;
use crate::watchdog::{Watched, over_disk_limit};

/// The first argument that makes this binary a supervisor.
pub const SUPERVISOR_ARGUMENT: &str = "__supervise";

/// What every view is given.
pub(crate) struct Stage<'a> {
    pub job: &'a Job,
    pub folder: &'a Path,
    pub findings: &'a Findings,
    pub orders: &'a File,
}

/// What every view yields.
pub(crate) struct Executed {
    pub status: Status,
    pub watched: Watched,
    pub changes: Vec<Changed>,
    pub sockets: Sockets,
}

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
    let mut orders = stdin()?;
    let mut reports = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let started = Instant::now();
    let folder = run_folder(&job.runtime_dir, std::process::id());
    let held = create_folder(&folder).step(format_args!("create {}", folder.display()));
    let concluded =
        held.as_ref().map_err(Failure::clone).and_then(|_| run(&job, &folder, &orders, started));
    let (ending, prepared) = concluded.unwrap_or_else(|failure| (Ending::Failed(failure), None));
    let _ = wire::send(&mut reports, &Report::Ended { ending, usage: usage(started) });
    if let Some(prepared) = prepared {
        let offered = keep_result(&prepared, &mut orders, &mut reports);
        // A client that is applying the effects finishes first; a later one finds no manifest.
        let _turn = File::open(&job.claim_lock).and_then(|lock| lock.lock().map(|()| lock));
        if offered {
            snapshot::sweep_leftovers(&prepared);
        }
        let _ = fs::remove_file(manifest_in(&folder));
    }
    remove_tree(&folder);
    Ok(())
}

fn create_folder(folder: &Path) -> io::Result<File> {
    remove_abandoned(folder);
    let mut builder = DirBuilder::new();
    builder.mode(0o700);
    // Only `runs`: if the rest is gone, so is whoever wanted this run.
    let _ = builder.create(folder.parent().unwrap_or(folder));
    builder.create(folder)?;
    let held = File::open(folder)?;
    held.try_lock()?;
    Ok(held)
}

/// Answers orders until the daemon hangs up, and says whether a client was still applying the result.
fn keep_result(prepared: &Prepared, orders: &mut File, reports: &mut File) -> bool {
    let (mut applying, mut stale, mut rechecks) = (false, false, Rechecks::default());
    loop {
        let wait =
            rechecks.due_in().map(|wait| u16::try_from(wait.as_millis() + 1).unwrap_or(u16::MAX));
        if poll(&mut [PollFd::new(orders.as_fd(), PollFlags::POLLIN)], wait) == Ok(1) {
            match wire::receive(orders) {
                Ok(Order::Applying(now)) => applying = now,
                Ok(Order::Recheck) if !stale => rechecks.ask(),
                Ok(Order::Recheck | Order::Allow(_)) => {}
                Err(_) => return applying,
            }
        }
        if let Some(why) = rechecks.run(false, || snapshot::changed_input(&prepared.inputs)) {
            stale = wire::send(reports, &Report::Stale(why)).is_ok();
        }
    }
}

fn run(
    job: &Job,
    folder: &Path,
    orders: &File,
    started: Instant,
) -> Result<(Ending, Option<Prepared>), Failure> {
    let clock = snapshot::coarse_now();
    let findings = Findings::new(Tree::new(profile_of(job)), job.on_taint);
    let whole = match job.host.evidence {
        Evidence::Traced => None,
        Evidence::WholeWorkspace => Some(scan_workspace(job, &mut findings.tree())?),
    };
    let stand_in = StandIn::install(folder, &job.call.descriptors)
        .step("stand in for the caller's descriptors")?;
    let stage = Stage { job, folder, findings: &findings, orders };
    let Some(executed) = execute(&stage, whole.as_ref())? else {
        return Ok((spoiled(&findings, None).unwrap_or_else(|| Ending::Failed(vanished())), None));
    };
    let Executed { status, watched: Watched { output, starved, paused }, changes, sockets } =
        executed;
    if let Some(taint) = stand_in.and_then(StandIn::taint) {
        findings.taint(taint);
    }
    if !status.success() && (paused || (starved && !had_the_machine(usage(started)))) {
        findings.taint(Taint::Starved);
    }
    if !status.success() && whole.is_some() {
        findings.taint(Taint::Hole(
            "an untraced run failed, and the sandbox may be the cause".to_owned(),
        ));
    }
    if let Some(limit) = over_disk_limit(folder, &job.limits, 0) {
        findings.taint(Taint::Limit(limit));
    }
    let mut tree = findings.tree();
    let evidence = job.host.evidence;
    let collector = Collector {
        tree: &mut tree,
        findings: &findings,
        evidence,
        started: clock,
        output: &output.file,
    };
    let effects = collector.collect(changes).step("collect the effects")?;
    if let Some(hole) = tree.hole.take() {
        findings.taint(Taint::Hole(hole));
    }
    let mut inputs: Vec<Input> = tree.inputs().cloned().chain(tree.dated_folders()).collect();
    let snapshot_hash =
        whole.as_ref().map_or_else(|| snapshot::snapshot_hash(&inputs), |whole| whole.hash);
    inputs.extend(whole.into_iter().flat_map(|whole| whole.inputs));
    let (writes, locks) = (writes_of(&tree), locks_of(&tree));
    let Usage { wall, cpu, .. } = usage(started);
    let prepared = Prepared {
        status,
        output,
        evidence,
        inputs,
        snapshot_hash,
        staged_bytes: snapshot::staged_bytes(&effects).step("measure the effects")?,
        effects,
        writes,
        locks,
        sockets,
        wanted_terminal: tree.wanted_terminal,
        wall,
        cpu,
    };
    let manifest = manifest_in(folder);
    snapshot::save(&manifest, &prepared).step(format_args!("write {}", manifest.display()))?;
    let in_workspace =
        prepared.effects.iter().filter(|effect| effect.path.starts_with(&job.workspace));
    let written = in_workspace.take(4096).map(|effect| Location(effect.path.clone())).collect();
    let summary =
        Summary { written, manifest, output: prepared.output.file.clone(), status, snapshot_hash };
    let ending = spoiled(&findings, Some(&summary)).unwrap_or(Ending::Finished(summary));
    Ok((ending, Some(prepared)))
}

/// Runs the command in the job's view. `None` means that we ended it.
#[cfg(target_os = "linux")]
fn execute(stage: &Stage, _: Option<&snapshot::Snapshot>) -> Result<Option<Executed>, Failure> {
    crate::linux::execute(stage)
}

#[cfg(target_os = "macos")]
fn execute(stage: &Stage, whole: Option<&snapshot::Snapshot>) -> Result<Option<Executed>, Failure> {
    let view = stage.job.host.view;
    let whole = whole.filter(|_| view == toolahead_model::ViewKind::Shadow);
    let whole =
        whole.ok_or("macOS has only the shadow").step(format_args!("use the {view} view"))?;
    crate::cloned::execute(stage, &whole.inputs, crate::cloned::Tools::SYSTEM)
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

/// Takes the workspace, and the programs on the call's PATH that it names, as the inputs.
fn scan_workspace(job: &Job, tree: &mut Tree) -> Result<snapshot::Snapshot, Failure> {
    let path = job.call.env.get("PATH").map_or("/usr/bin:/bin", String::as_str);
    let words =
        job.call.argv.iter().flat_map(|argument| argument.split([' ', ';', '|', '&', '\n']));
    for word in words.filter(|word| !word.is_empty() && !word.starts_with('-')).take(64) {
        for folder in std::env::split_paths(path) {
            let program = job.call.cwd.join(folder).join(word);
            let by_name = program
                .parent()
                .and_then(|folder| folder.canonicalize().ok())
                .zip(program.file_name());
            for real in by_name
                .map(|(folder, name)| folder.join(name))
                .into_iter()
                .chain(program.canonicalize())
            {
                tree.at(&real);
            }
        }
    }
    let cache_file = job.runtime_dir.join("stat-cache");
    let mut cache = StatCache::load(&cache_file);
    let skip = |path: &Path| path == job.state || path == job.workspace.join(".toolahead");
    let whole =
        cache.scan(&job.workspace, skip).step(format_args!("scan {}", job.workspace.display()))?;
    let _ = cache.save(&cache_file);
    Ok(whole)
}

fn writes_of(tree: &Tree) -> Vec<Location> {
    let written =
        tree.ids().map(|id| &tree[id]).filter(|node| node.written && node.live().is_some());
    let kept = written.filter(|node| !matches!(node.class, Class::Scratch | Class::Volatile));
    kept.map(|node| Location(node.path().to_owned())).collect()
}

fn locks_of(tree: &Tree) -> Vec<Lock> {
    let nodes = tree.ids().map(|id| &tree[id]).filter(|node| node.class != Class::Volatile);
    nodes
        .filter_map(|node| Some(Lock { exclusive: node.lock?, path: node.path().to_owned() }))
        .collect()
}

/// Whether the run had most of the CPU, so that its processes waited for each other, as a real run's would.
fn had_the_machine(Usage { wall, cpu, .. }: Usage) -> bool {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    cpu.as_secs_f64() > 0.6 * cores as f64 * wall.as_secs_f64()
}

fn usage(started: Instant) -> Usage {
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
