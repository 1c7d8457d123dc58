//! Making a run again where a second one can be exact: in the shadow if namespaces spoiled the first,
//! without the tracer's stub if it could tell that it had one, and inside a wider fence if it
//! crossed its own.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use toolahead_model::{Evidence, Isolation, Taint, ViewKind};

use crate::attempt::{Attempt, Kept};
use crate::gate::Gate;
use crate::inherited::StandIn;
use crate::job::{Ending, Failure, Host, Job, RunKind, Step};

/// A check that crosses its fence this often in a row reads other paths each time.
const MOST_WIDENINGS: usize = 8;

pub fn run(job: &Job, folder: &Path, gate: &Gate) -> Result<(Ending, Option<Kept>), Failure> {
    let stand_in = StandIn::install(folder, &job.call.descriptors)
        .step("stand in for the caller's descriptors")?;
    let stand_in = stand_in.as_ref();
    let attempt = |job: &Job| {
        without_stub_if_noticed(Attempt { job, folder, gate, stand_in, may_have_stub: true })
    };
    let Some(in_shadow) = in_shadow(job) else {
        for _ in 0..MOST_WIDENINGS {
            match attempt(job)? {
                (Ending::Tainted(taints, _), _) if matches!(taints[0], Taint::Fence(_)) => {}
                ended => return Ok(ended),
            }
            toolahead_fs::remove_tree(&folder.join(crate::attempt::VIEW));
        }
        return attempt(job);
    };
    let mark = mark_of(job, "shadowed");
    let mut first = None;
    if !mark.exists() {
        match attempt(job)? {
            ended @ (Ending::Tainted(..), _) if is_for_namespaces(&ended.0) => {
                first = Some(ended.0)
            }
            ended => return Ok(ended),
        }
        toolahead_fs::remove_tree(&folder.join(crate::attempt::VIEW));
    }
    let ended = attempt(&in_shadow);
    let _ = match ended {
        Ok((Ending::Finished(_), _)) => set(&mark),
        Ok((Ending::Stale(_), _)) => Ok(()),
        Ok((Ending::Tainted(..) | Ending::Failed(_), _)) | Err(_) => fs::remove_file(&mark),
    };
    match (ended, first) {
        // The first reason is the one that the user can do something about.
        (Ok((Ending::Tainted(later, summary), kept)), Some(Ending::Tainted(taints, _))) => {
            Ok((Ending::Tainted([taints, later].concat(), summary), kept))
        }
        (Err(_), Some(Ending::Tainted(taints, _))) => Ok((Ending::Tainted(taints, None), None)),
        (ended, _) => ended,
    }
}

fn without_stub_if_noticed(attempt: Attempt) -> Result<(Ending, Option<Kept>), Failure> {
    let mark = mark_of(attempt.job, "without-stub");
    if !mark.exists() {
        match attempt.run()? {
            (Ending::Tainted(taints, _), _) if taints.contains(&Taint::Stub) => {}
            ended => return Ok(ended),
        }
        let _ = set(&mark);
        toolahead_fs::remove_tree(&attempt.folder.join(crate::attempt::VIEW));
    }
    Attempt { may_have_stub: false, ..attempt }.run()
}

fn is_for_namespaces(ending: &Ending) -> bool {
    matches!(ending, Ending::Tainted(taints, _) if matches!(taints[0], Taint::Namespaces(_)))
}

/// Strict, since under `auto` a shadow guarantees less than the namespaces that the user was told of.
fn in_shadow(job: &Job) -> Option<Job> {
    let host = &job.host;
    let is_possible = job.kind != RunKind::Probe
        && host.view != ViewKind::Shadow
        && host.evidence == Evidence::Traced
        && host.landlock_abi >= 2;
    let host = Host { view: ViewKind::Shadow, isolation: Isolation::Strict, ..host.clone() };
    is_possible.then(|| Job { host, ..job.clone() })
}

/// An empty file that says, by its `folder`, how the check is to be run.
fn mark_of(job: &Job, folder: &str) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    (&job.call.cwd, &job.call.argv).hash(&mut hasher);
    job.runtime_dir.join(folder).join(format!("{:016x}", hasher.finish()))
}

fn set(mark: &Path) -> std::io::Result<()> {
    mark.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(mark, ""))
}
