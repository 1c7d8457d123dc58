//! The sandbox of one project on this host.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use toolahead_model::{Call, Isolation, ViewKind};
use toolahead_policy::Policy;
use toolahead_profiles::PathRules;
use toolahead_store::Project;

use crate::folder::{lookups_in, run_folder};
use crate::job::{Failure, Host, Job, Limits, RunKind, Step};
use crate::launcher::{Reports, Run};
use crate::probe::{Unavailable, probe};
use crate::room::{self, Room};

#[derive(Clone, Debug)]
pub struct Sandbox {
    pub host: Host,
    pub limits: Limits,
    project: Project,
}

/// A run ahead that is set up, and waits to be wanted.
pub struct Spare {
    job: Job,
    run: Run,
    reports: Reports,
}

impl Spare {
    pub fn call(&self) -> &Call {
        &self.job.call
    }

    /// Ends it, and waits until it has left nothing.
    pub fn discard(self) {
        self.run.wake();
        drop(self.run);
    }
}

impl Sandbox {
    /// The strongest sandbox that works here and gives `isolation`, found by trying it.
    pub fn probe(
        project: &Project,
        isolation: Isolation,
        view: Option<ViewKind>,
        limits: Limits,
    ) -> Result<Self, Unavailable> {
        let folder = project.runtime_dir();
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(|cause| {
            Unavailable {
                cause: format!("cannot create {}: {cause}", folder.display()),
                remedy: "Make it writable, or set TOOLAHEAD_HOME",
            }
        })?;
        // The trials would fail, and blame the kernel or settle for a weaker view.
        if isolation != Isolation::Off && Self::lacks_room(project) {
            return Err(Unavailable {
                cause: format!("the disk that holds {} is full", folder.display()),
                remedy: "Free some of it, or set TOOLAHEAD_HOME",
            });
        }
        let sandbox = |host| Self { host, limits, project: project.clone() };
        probe(isolation, view, |host, call| {
            sandbox(host).job(call, PathRules::default(), RunKind::Probe)
        })
        .map(sandbox)
    }

    pub fn lacks_room(project: &Project) -> bool {
        room::is_full(&project.runtime_dir())
    }

    pub fn room(&self) -> Room {
        Room::around(&self.project.runtime_dir())
    }

    /// The bytes that a run or its result holds on disk, if they are worth counting.
    pub fn weight_of(&self, run: &Run) -> u64 {
        room::weight_of(&run_folder(&self.project.runtime_dir(), run.supervisor()))
    }

    /// Starts `call`, with the classes of path that `policy` adds.
    pub fn start(
        &self,
        call: Call,
        policy: &Policy,
        kind: RunKind,
    ) -> Result<(Run, Reports), Failure> {
        Run::start(&self.job_under(policy, call, kind))
    }

    /// Sets up a run ahead of `call`, in a view in which that saves time.
    pub fn spare(&self, call: Call, policy: &Policy) -> Option<Spare> {
        let job = Job { is_spare: true, ..self.job_under(policy, call, RunKind::Ahead) };
        let (run, reports) = job.may_have_spare().then(|| Run::start(&job))?.ok()?;
        Some(Spare { job, run, reports })
    }

    /// Takes `spare` and starts it, if it is what [`Self::start`] would set up for a run ahead.
    pub fn start_spare(
        &self,
        spare: &mut Option<Spare>,
        call: &Call,
        policy: &Policy,
    ) -> Option<(Run, Reports)> {
        let is_ready = |spare: &mut Spare| {
            let job = self.job_under(policy, call.clone(), RunKind::Ahead);
            spare.job == Job { is_spare: true, limits: spare.job.limits, ..job }
                && spare.run.begin(self.limits)
        };
        spare.take_if(is_ready).map(|spare| (spare.run, spare.reports))
    }

    /// Has later spares look up beforehand what `run` has looked up, or else nothing.
    pub fn keep_lookups(&self, run: Option<&Run>) {
        let folder = self.project.runtime_dir();
        let _ = fs::remove_file(lookups_in(&folder));
        if let Some(run) = run {
            let file = lookups_in(&run_folder(&folder, run.supervisor()));
            let _ = fs::rename(file, lookups_in(&folder));
        }
    }

    /// The same as [`Self::start`] for a run ahead on the effects of `earlier`, whose result is prepared.
    pub fn start_after(
        &self,
        earlier: &Run,
        call: Call,
        policy: &Policy,
    ) -> Result<(Run, Reports), Failure> {
        let folder = run_folder(&self.project.runtime_dir(), earlier.supervisor());
        let after = Some(folder.canonicalize().step("find the step before")?);
        Run::start(&Job { after, ..self.job_under(policy, call, RunKind::Ahead) })
    }

    fn job_under(&self, policy: &Policy, call: Call, kind: RunKind) -> Job {
        let paths = policy
            .paths()
            .resolve(self.project.workspace(), &std::env::home_dir().unwrap_or_default());
        let entries =
            |paths: Vec<PathBuf>| paths.iter().map(|path| path.display().to_string()).collect();
        let rules = PathRules {
            writable: entries(paths.cache),
            scratch: entries(paths.scratch),
            protected: entries(paths.read_only),
            secret: entries(paths.secret),
            helpers: policy.config().helpers.clone(),
            ..PathRules::default()
        };
        self.job(call, rules, kind)
    }

    fn job(&self, call: Call, paths: PathRules, kind: RunKind) -> Job {
        Job {
            call,
            workspace: self.project.workspace().to_owned(),
            host: self.host.clone(),
            limits: self.limits,
            paths,
            kind,
            is_spare: false,
            after: None,
            home: std::env::home_dir(),
            state: self.project.home().to_owned(),
            runtime_dir: self.project.runtime_dir(),
        }
    }
}
