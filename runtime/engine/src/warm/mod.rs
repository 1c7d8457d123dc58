//! Warm-ups: a build that runs in the sandbox while the agent still reads, and of whose effects only
//! the build products are kept. It stands in for no call, so the agent's own build judges them.

mod build;
mod cloned;
mod edits;
mod products;
mod shelf;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;

use toolahead_model::{Change, Environment, Evidence, Prepared};
use toolahead_policy::Policy;
use toolahead_replay::manifest;
use toolahead_sandbox::Ending;
use toolahead_store::{Fate, Project};

pub use self::build::Build;
use self::edits::Edits;
use self::products::Products;
use self::shelf::Shelf;
pub use self::shelf::clear_shelf;

/// What a warm-up left.
pub struct Kept {
    /// The build folders that it filled, below the workspace.
    pub folders: Vec<String>,
    /// How it failed, if it did and its tool resumes.
    pub failure: Option<String>,
}

/// Why nothing of a warm-up is kept.
#[derive(Debug, PartialEq, Eq)]
pub struct Spoiled {
    /// After `Superseded` or `Cancelled`, another try may do better.
    pub fate: Fate,
    pub why: String,
}

impl Spoiled {
    pub fn new(fate: Fate, why: impl ToString) -> Self {
        Self { fate, why: why.to_string() }
    }
}

/// Takes a run that has ended to the live files. It blocks, so it has a thread of its own.
pub struct Delivery {
    pub project: Project,
    pub policy: Arc<Policy>,
    pub build: Arc<Build>,
    pub evidence: Evidence,
    /// The daemon's own variables say where the caches are. The call's may come from inside the
    /// agent's sandbox, and must not open a folder to it.
    pub env: Environment,
    /// Whether no command of the agent's could meet the files as they arrive.
    pub is_quiet: Arc<AtomicBool>,
    /// Says that `is_quiet` was set. It is closed when the warm-up is no longer wanted.
    pub nudges: Receiver<()>,
}

impl Delivery {
    pub fn deliver(&self, ending: Ending) -> Result<Kept, Spoiled> {
        let (manifest, mut prepared) = load(ending)?;
        let failure = (!prepared.status.success())
            .then(|| format!("it failed with status {}", prepared.status.code()));
        if let Some(failure) = failure.as_ref().filter(|_| !self.build.resumes()) {
            return Err(Spoiled::new(Fate::Rejected, failure));
        }
        let workspace = self.project.workspace();
        let mut products = Products::new(workspace, &self.build, &self.policy, &self.env);
        let sifted = products.sift(&mut prepared.effects);
        let inputs = std::mem::take(&mut prepared.inputs);
        let edits = Edits { inputs: &inputs, workspace, build: &self.build, products: &products };
        // Another build would explain what looks like a stray write, so this comes first.
        let was_edited = !edits.find()?.is_empty();
        sifted?;
        if self.evidence != Evidence::Traced {
            let clones = self.project.runtime_dir();
            let clones = clones.canonicalize().unwrap_or(clones);
            cloned::leave_out_misplaced(&mut prepared.effects, &clones, workspace, &self.build)?;
        }
        if was_edited {
            edits::backdate(&mut prepared.effects, prepared.started, &self.build).map_err(
                |cause| Spoiled::new(Fate::Failed, format!("cannot date it back: {cause}")),
            )?;
            // An entry may be filed under the hash of one version, and be built from the other.
            prepared.effects.retain(|effect| !matches!(effect.change, Change::Cached { .. }));
        }
        let latest = edits::latest(&mut prepared.effects, prepared.started);
        edits.are_later_than(latest)?;
        let shelf = Shelf::fill(&self.project, manifest, prepared)?;
        loop {
            if self.is_quiet.load(Ordering::SeqCst) {
                edits.are_later_than(latest)?;
                if self.is_quiet.load(Ordering::SeqCst) {
                    return shelf.commit().map(|()| Kept { folders: products.filled(), failure });
                }
            }
            self.nudges.recv().map_err(|_| Spoiled::new(Fate::Cancelled, "it was cancelled"))?;
        }
    }
}

fn load(ending: Ending) -> Result<(PathBuf, Prepared), Spoiled> {
    match ending {
        Ending::Finished(summary) => match manifest::load(&summary.manifest) {
            Ok(prepared) => Ok((summary.manifest, prepared)),
            Err(cause) => {
                Err(Spoiled::new(Fate::Failed, format!("cannot read its result: {cause}")))
            }
        },
        Ending::Tainted(taints, _) => {
            let first = taints.first().map(ToString::to_string);
            Err(Spoiled::new(Fate::Tainted, first.unwrap_or_default()))
        }
        Ending::Stale(why) => Err(Spoiled::new(Fate::Superseded, why)),
        Ending::Failed(failure) => Err(Spoiled::new(Fate::Failed, failure)),
    }
}
