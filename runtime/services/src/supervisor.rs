//! One service: starting it, knowing when it is ready, and noticing that it ended.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use toolahead_model::services::State;
use toolahead_policy::config::{Ready, Service};

use crate::http::{self, Get, Until};
use crate::keeper::Keeper;
use crate::{lock, log};

const POLL: Duration = Duration::from_millis(250);
/// A refused connection costs nothing, so a closed port is tried more often.
const QUICK_POLL: Duration = Duration::from_millis(25);
/// Once the timeout has passed, nobody is likely to be waiting.
const SLOW_POLL: Duration = Duration::from_secs(1);
const HTTP_TIMEOUT: Duration = Duration::from_secs(1);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(5);
/// This many failures in a row disable a service.
const FAILURE_LIMIT: u32 = 3;
/// A service that ran this long was not looping, and a disabled one gets another try after it.
const CALM: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub state: State,
    /// `None` also for a ready server that is not ours.
    pub pid: Option<u32>,
    pub failures: u32,
    /// When our own process started.
    pub started: Option<Instant>,
}

struct Shared {
    status: Status,
    /// Requests are numbered. An answer covers those made before its probe began.
    asked: u64,
    answered: u64,
    closed: bool,
    ended: bool,
}

pub struct Supervisor {
    pub service: Service,
    pub log: PathBuf,
    shared: Mutex<Shared>,
    changed: Condvar,
}

impl Supervisor {
    /// Starts nothing until asked, nor before `predecessors` have let go of their ports.
    pub fn new(
        service: Service,
        workspace: &Path,
        binary: &Path,
        predecessors: Vec<Arc<Self>>,
    ) -> Arc<Self> {
        let status = Status { state: State::Stopped, pid: None, failures: 0, started: None };
        let supervisor = Arc::new(Self {
            log: log::path(workspace, &service.name),
            service,
            shared: Mutex::new(Shared {
                status,
                asked: 0,
                answered: 0,
                closed: false,
                ended: false,
            }),
            changed: Condvar::new(),
        });
        let worker = Worker {
            supervisor: supervisor.clone(),
            workspace: workspace.to_owned(),
            binary: binary.to_owned(),
            keeper: None,
            failed_at: None,
        };
        thread::spawn(move || {
            predecessors.into_iter().for_each(|predecessor| predecessor.join());
            worker.run();
        });
        supervisor
    }

    pub fn status(&self) -> Status {
        lock(&self.shared).status
    }

    /// Has the service started, unless our own process is running.
    pub fn start(&self) {
        if self.status().pid.is_none() {
            self.check();
        }
    }

    /// Has the service probed afresh, and started if need be. Returns a ticket for [`Self::wait`].
    pub fn check(&self) -> u64 {
        self.update(|shared| {
            shared.asked += 1;
            shared.asked
        })
    }

    /// The answer to a [`Self::check`].
    pub fn wait(&self, ticket: u64, limit: Duration) -> State {
        let shared = self.wait_until(limit, |shared| shared.answered >= ticket || shared.closed);
        match shared.status.state {
            _ if shared.closed => State::Stopped,
            // If the fresh probe is slower than the limit, the one before it stands.
            State::Ready => State::Ready,
            _ if shared.answered < ticket => State::Timeout,
            State::Disabled => State::Disabled,
            _ => State::Failed,
        }
    }

    /// Whether a start or a probe is under way.
    pub fn is_busy(&self) -> bool {
        let shared = lock(&self.shared);
        shared.answered < shared.asked && !shared.closed
    }

    /// Ends the service for good, without waiting.
    pub fn close(&self) {
        self.update(|shared| shared.closed = true);
    }

    /// Waits until a closed service has ended.
    pub fn join(&self) {
        drop(self.wait_until(Duration::MAX, |shared| shared.ended));
    }

    pub fn has_ended(&self) -> bool {
        lock(&self.shared).ended
    }

    fn update<T>(&self, change: impl FnOnce(&mut Shared) -> T) -> T {
        let outcome = change(&mut lock(&self.shared));
        self.changed.notify_all();
        outcome
    }

    fn wait_until(
        &self,
        limit: Duration,
        holds: impl Fn(&Shared) -> bool,
    ) -> MutexGuard<'_, Shared> {
        let waited =
            self.changed.wait_timeout_while(lock(&self.shared), limit, |shared| !holds(shared));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

/// The one thread that touches a service's process.
struct Worker {
    supervisor: Arc<Supervisor>,
    workspace: PathBuf,
    binary: PathBuf,
    keeper: Option<Keeper>,
    failed_at: Option<Instant>,
}

/// Why a service did not become ready.
enum Down {
    Closed,
    Disabled,
    Failed(String),
}

impl Worker {
    fn run(mut self) {
        loop {
            let limit = if self.keeper.is_some() { POLL } else { Duration::MAX };
            let shared = self
                .supervisor
                .wait_until(limit, |shared| shared.closed || shared.answered < shared.asked);
            let (closed, asked) = (shared.closed, shared.answered < shared.asked);
            drop(shared);
            if closed {
                return;
            }
            if let Some(code) = self.exit_code() {
                self.fail(&format!("exited with code {code}"));
            }
            if !asked {
                continue;
            }
            match self.bring_up() {
                Ok(ticket) => {
                    self.supervisor.update(|shared| {
                        (shared.status.state, shared.answered) = (State::Ready, ticket)
                    });
                    continue;
                }
                Err(Down::Closed) => return,
                Err(Down::Disabled) => self.set(State::Disabled),
                Err(Down::Failed(why)) => self.fail(&why),
            }
            self.supervisor.update(|shared| shared.answered = shared.asked);
        }
    }

    /// Returns the last ticket that the successful probe answers.
    fn bring_up(&mut self) -> Result<u64, Down> {
        let begun = Instant::now();
        let timeout = self.supervisor.service.timeout;
        let mut launched = false;
        loop {
            let ticket = lock(&self.supervisor.shared).asked;
            let listening =
                self.supervisor.service.origin().map(|origin| http::connect(&origin).is_ok());
            // Until we have started something, a `ready.command` that passes may be a leftover.
            let may_be_up =
                self.keeper.is_some() || launched || self.supervisor.status().state == State::Ready;
            if listening.unwrap_or(may_be_up) && self.probe() {
                return Ok(ticket);
            }
            if self.keeper.is_some() || listening == Some(true) {
                self.set(State::Starting);
            }
            match self.exit_code() {
                // As `docker compose up -d` does: the server may still come.
                Some(0) if self.supervisor.service.ready != Ready::Alive => {}
                Some(code) => {
                    return Err(Down::Failed(format!(
                        "exited with code {code} before it was ready"
                    )));
                }
                None => {}
            }
            if self.keeper.is_none() {
                if !launched && listening != Some(true) {
                    self.launch()?;
                    launched = true;
                } else if begun.elapsed() > timeout {
                    let why = if launched {
                        "exited, and nothing became ready"
                    } else {
                        "has its port taken by a server that is not ready"
                    };
                    return Err(Down::Failed(why.to_owned()));
                }
            }
            self.pause(match listening {
                _ if begun.elapsed() > timeout => SLOW_POLL,
                Some(false) => QUICK_POLL,
                _ => POLL,
            })?;
        }
    }

    fn launch(&mut self) -> Result<(), Down> {
        let Supervisor { service, log, .. } = &*self.supervisor;
        let cooling = self.failed_at.is_some_and(|failed| failed.elapsed() < CALM);
        if self.supervisor.status().failures >= FAILURE_LIMIT && cooling {
            return Err(Down::Disabled);
        }
        // The approval may have been withdrawn during the probe.
        self.pause(Duration::ZERO)?;
        self.set(State::Starting);
        let cwd = self.cwd().map_err(Down::Failed)?;
        log::note(log, &format!("starting {}: {}", service.name, service.command));
        let keeper = Keeper::start(&self.binary, &service.command, &cwd, Some(log))
            .map_err(|cause| Down::Failed(format!("could not start: {cause}")))?;
        let pid = Some(self.keeper.insert(keeper).pid);
        self.supervisor.update(|shared| {
            shared.status = Status { pid, started: Some(Instant::now()), ..shared.status }
        });
        Ok(())
    }

    fn cwd(&self) -> Result<PathBuf, String> {
        let written = &self.supervisor.service.cwd;
        match self.workspace.join(written).canonicalize() {
            Ok(real) if real.starts_with(&self.workspace) => Ok(real),
            Ok(real) => Err(format!(
                "could not start: its cwd is {}, outside the workspace",
                real.display()
            )),
            Err(cause) => Err(format!("could not start: its cwd {}: {cause}", written.display())),
        }
    }

    /// Whether the service is ready, given that its port, if it has one, is open.
    fn probe(&mut self) -> bool {
        match &self.supervisor.service.ready {
            Ready::Alive => self.keeper.as_mut().is_some_and(|keeper| keeper.exit_code().is_none()),
            Ready::Port(_) => true,
            Ready::Http(url) if url.tls => true,
            Ready::Http(url) => Get::send(url).is_ok_and(|mut get| {
                get.read(HTTP_TIMEOUT, Until::Status, || true);
                get.status().is_some_and(|status| status < 500)
            }),
            Ready::Command(command) => self.succeeds(command).unwrap_or(false),
        }
    }

    fn succeeds(&self, command: &str) -> Option<bool> {
        let mut probe = Keeper::start(&self.binary, command, &self.cwd().ok()?, None).ok()?;
        let begun = Instant::now();
        while probe.exit_code().is_none() && begun.elapsed() < COMMAND_TIMEOUT {
            self.pause(QUICK_POLL).ok()?;
        }
        Some(probe.exit_code()? == 0)
    }

    /// The exit code of our process, once, if it has ended.
    fn exit_code(&mut self) -> Option<i32> {
        let code = self.keeper.as_mut()?.exit_code()?;
        self.keeper = None;
        self.supervisor.update(|Shared { status, .. }| {
            status.pid = None;
            if status.started.take().is_some_and(|started| started.elapsed() > CALM) {
                status.failures = 0;
            }
        });
        Some(code)
    }

    fn fail(&mut self, why: &str) {
        self.failed_at = Some(Instant::now());
        let failures = self.supervisor.status().failures + 1;
        let mut message = format!("{} {why}", self.supervisor.service.name);
        let mut state = State::Exited;
        if failures >= FAILURE_LIMIT {
            state = State::Disabled;
            message +=
                &format!("; after {failures} failures it is disabled for {} s", CALM.as_secs());
        }
        log::note(&self.supervisor.log, &message);
        self.supervisor
            .update(|shared| shared.status = Status { state, failures, ..shared.status });
    }

    fn set(&self, state: State) {
        self.supervisor.update(|shared| shared.status.state = state);
    }

    fn pause(&self, length: Duration) -> Result<(), Down> {
        let closed = self.supervisor.wait_until(length, |shared| shared.closed).closed;
        if closed { Err(Down::Closed) } else { Ok(()) }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.keeper = None;
        self.supervisor.update(|shared| (shared.closed, shared.ended) = (true, true));
    }
}
