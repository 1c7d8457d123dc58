//! The sandbox of one project on this host.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use toolahead_model::{Call, Isolation, ViewKind};
use toolahead_policy::Policy;
use toolahead_profiles::PathRules;
use toolahead_store::Project;

use crate::folder::run_folder;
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

    /// The same for a run ahead on the effects of `earlier`, whose result is prepared.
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
            after: None,
            home: std::env::home_dir(),
            state: self.project.home().to_owned(),
            runtime_dir: self.project.runtime_dir(),
        }
    }
}
