//! The services of one project, kept in step with its toolahead.toml and the user's trust.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use toolahead_model::services::{Readiness, Reply, Request, Required, State};
use toolahead_model::{Event, EventKind, Isolation, ToolClass};
use toolahead_policy::Admission;
use toolahead_policy::config::{Prewarm, Service};
use toolahead_store::{LoadedPolicy, Project};

use crate::supervisor::Supervisor;
use crate::warmer::{RECENT_FILES, Warmer};
use crate::{fetched, lock, log};

/// How soon an idle daemon notices that trust was given or withdrawn.
const REFRESH: Duration = Duration::from_millis(500);

/// Only [`Services::handle`] and [`Services::shutdown`] block. Dropping it shuts it down.
pub struct Services(Arc<Mutex<Inner>>);

struct Inner {
    workspace: PathBuf,
    binary: PathBuf,
    loaded: LoadedPolicy,
    /// Empty unless the config is trusted.
    active: Vec<Active>,
    /// Closed, but perhaps not ended.
    retiring: Vec<Arc<Supervisor>>,
    /// The latest first.
    recent_files: Vec<PathBuf>,
    last_edit: Option<Instant>,
    closed: bool,
}

struct Active {
    supervisor: Arc<Supervisor>,
    warmer: Option<Warmer>,
}

impl Services {
    /// Starts the services with `prewarm = "start"`. `binary` is `toolahead`, which keeps them.
    pub fn start(project: &Project, binary: PathBuf) -> Self {
        let mut inner = Inner {
            workspace: project.workspace().to_owned(),
            binary,
            loaded: LoadedPolicy::load(project),
            active: Vec::new(),
            retiring: Vec::new(),
            recent_files: Vec::new(),
            last_edit: None,
            closed: false,
        };
        inner.reconcile();
        let inner = Arc::new(Mutex::new(inner));
        let followed = Arc::downgrade(&inner);
        thread::spawn(move || follow(&followed));
        Self(inner)
    }

    /// Takes note of what the agent did.
    pub fn observe(&self, event: &Event) {
        match &event.kind {
            EventKind::ToolStart { class: ToolClass::Shell { command, .. }, .. } => {
                let inner = self.current();
                inner.start(&inner.required_by(command));
            }
            EventKind::ToolEnd { ok: Some(false), .. } => {}
            EventKind::ToolEnd { class: ToolClass::Edit { paths }, .. } => self.edited(paths),
            EventKind::ToolEnd { class: ToolClass::Shell { command, cwd }, .. } => {
                self.current().learn(command, cwd)
            }
            _ => {}
        }
    }

    /// Only for the agent's own edits, not all that a watcher sees: a dev server writes files when
    /// it is warmed.
    pub fn edited(&self, paths: &[PathBuf]) {
        self.current().edited(paths);
    }

    /// Starts what a predicted call requires.
    pub fn predicted(&self, argv: &[String]) {
        let inner = self.current();
        if !inner.active.is_empty()
            && let Admission::Declared(declared) = inner.loaded.policy.admit(argv, Isolation::Off)
        {
            // Predictions are frequent, and must not have the user's own server probed each time.
            let supervisors = declared.requires.iter().filter_map(|name| inner.supervisor(name));
            supervisors.filter(|it| it.status().state != State::Ready).for_each(|it| it.start());
        }
    }

    /// Blocks for at most the request's `wait`.
    pub fn handle(&self, request: Request) -> Reply {
        let Request::Ensure { command, wait } = request;
        let begun = Instant::now();
        let inner = self.current();
        let ask = |name: String| {
            let asked =
                inner.supervisor(&name).map(|supervisor| (supervisor.clone(), supervisor.check()));
            (log::path(&inner.workspace, &name), name, asked)
        };
        let asked: Vec<_> = inner.required_by(&command).into_iter().map(ask).collect();
        let last_edit = inner.last_edit;
        drop(inner);
        let answer = |(log, name, asked): (_, _, Option<(Arc<Supervisor>, u64)>)| {
            let Some((supervisor, ticket)) = asked else {
                return Required { name, state: State::Untrusted, predates_edit: false, log };
            };
            let limit = wait.min(supervisor.service.timeout).saturating_sub(begun.elapsed());
            let state = supervisor.wait(ticket, limit);
            // A server that is not ours has no known start, and counts as older.
            let predates_edit = state == State::Ready && supervisor.status().started < last_edit;
            Required { name, state, predates_edit, log }
        };
        let services = asked.into_iter().map(answer).collect();
        Reply::Readiness(Readiness { services, edit_age: last_edit.map(|edit| edit.elapsed()) })
    }

    /// The `services` object of `status --json`.
    pub fn status(&self) -> Value {
        let inner = self.current();
        let row = |service: &Service| {
            let status = inner.supervisor(&service.name).map(|supervisor| supervisor.status());
            let row = json!({
                "state": status.map_or(State::Untrusted, |status| status.state).to_string(),
                "pid": status.and_then(|status| status.pid),
                "prewarm": service.prewarm.to_string(),
                "ready_check": service.ready.to_string(),
                "failures": status.map_or(0, |status| status.failures),
            });
            (service.name.clone(), row)
        };
        Value::Object(inner.loaded.policy.config().services.iter().map(row).collect())
    }

    /// Ends every service and waits for that. Nothing starts afterwards.
    pub fn shutdown(&self) {
        let mut inner = lock(&self.0);
        inner.closed = true;
        inner.reconcile();
        let retiring = inner.retiring.clone();
        drop(inner);
        retiring.iter().for_each(|supervisor| supervisor.join());
    }

    fn current(&self) -> MutexGuard<'_, Inner> {
        let mut inner = lock(&self.0);
        inner.refresh();
        inner
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        self.shutdown();
    }
}

fn follow(followed: &Weak<Mutex<Inner>>) {
    while followed.upgrade().map(|inner| lock(&inner).refresh()).is_some() {
        thread::sleep(REFRESH);
    }
}

impl Inner {
    fn refresh(&mut self) {
        if self.loaded.refresh() {
            self.reconcile();
        }
    }

    /// Retires the services that are no longer declared just so and trusted, and adds the new ones.
    fn reconcile(&mut self) {
        let policy = self.loaded.policy.clone();
        let wanted =
            if policy.is_trusted() && !self.closed { &policy.config().services[..] } else { &[] };
        self.retiring.retain(|supervisor| !supervisor.has_ended());
        for retired in
            self.active.extract_if(.., |active| !wanted.contains(&active.supervisor.service))
        {
            retired.supervisor.close();
            self.retiring.push(retired.supervisor);
        }
        for service in wanted {
            if self.supervisor(&service.name).is_none() {
                let supervisor = Supervisor::new(
                    service.clone(),
                    &self.workspace,
                    &self.binary,
                    self.retiring.clone(),
                );
                let warmer = Warmer::new(&supervisor, &self.workspace);
                if service.prewarm == Prewarm::Start {
                    supervisor.start();
                    warmer.iter().for_each(|warmer| warmer.warm(&[]));
                }
                self.active.push(Active { warmer, supervisor });
            }
        }
    }

    fn supervisor(&self, name: &str) -> Option<&Arc<Supervisor>> {
        self.active
            .iter()
            .map(|active| &active.supervisor)
            .find(|supervisor| supervisor.service.name == name)
    }

    fn required_by(&self, command: &str) -> Vec<String> {
        let rules = self.loaded.policy.declared(command);
        let mut names: Vec<_> = rules.into_iter().flat_map(|rule| rule.requires.clone()).collect();
        names.sort();
        names.dedup();
        names
    }

    fn start(&self, names: &[String]) {
        names
            .iter()
            .filter_map(|name| self.supervisor(name))
            .for_each(|supervisor| supervisor.start());
    }

    fn edited(&mut self, paths: &[PathBuf]) {
        let real = paths.iter().map(|path| real_path(&self.workspace.join(path)));
        let files: Vec<_> = real.filter(|path| path.starts_with(&self.workspace)).collect();
        // An agent also writes plans and notes elsewhere. An edit that names no path may be anything.
        if files.is_empty() && !paths.is_empty() {
            return;
        }
        self.last_edit = Some(Instant::now());
        self.recent_files.retain(|file| !files.contains(file));
        self.recent_files.splice(..0, files.iter().cloned());
        self.recent_files.truncate(RECENT_FILES);
        for Active { supervisor, warmer } in &self.active {
            if supervisor.service.prewarm != Prewarm::Manual {
                supervisor.start();
            }
            warmer.iter().for_each(|warmer| warmer.warm(&files));
        }
    }

    fn learn(&self, command: &str, cwd: &Path) {
        let warmers: Vec<_> =
            self.active.iter().filter_map(|active| active.warmer.as_ref()).collect();
        if !warmers.is_empty() {
            for url in fetched::urls(command, cwd, &self.workspace) {
                warmers.iter().for_each(|warmer| warmer.learn(&url, &self.recent_files));
            }
        }
    }
}

/// Resolves the links above a file, which may itself have been removed.
fn real_path(path: &Path) -> PathBuf {
    let resolved = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    resolved().unwrap_or_else(|| path.to_owned())
}
