//! The daemon of one workspace. One thread owns all of its state and takes messages from the
//! connections, the watcher and the supervisors, so nothing here needs a lock or may block.

mod attendance;
mod books;
mod calls;
mod chains;
mod changes;
mod claims;
mod clients;
mod connection;
mod events;
mod lease;
mod misses;
mod planning;
mod recovery;
mod run_ahead;
mod runs;
mod sharing;
mod spare;
mod status;
mod suspicion;
mod timeouts;
mod tuning;
mod twins;
mod unadmitted;
mod verifying;
mod warm_gains;
mod warming;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde_json::Value;
use toolahead_model::{
    Call, Check, Event, Hello, Isolation, Miss, Origin, Reply, Status, VERSION, Verdict,
};
use toolahead_predict::{FailedTest, History, Observation, Predictor};
use toolahead_sandbox::{Report, Sandbox, Unavailable};
use toolahead_services::Services;
use toolahead_snapshot::Changes;
use toolahead_store::{AuditLog, Fate, HistoryFile, LoadedPolicy, Project, SuspendedFile};

use self::attendance::Attendance;
pub use self::books::totals_json;
use self::books::{Books, Saver};
use self::calls::Calls;
use self::chains::Chains;
use self::changes::Generations;
use self::claims::Claim;
use self::clients::{ClaimId, Trust};
pub use self::lease::{Lease, StartError};
use self::recovery::{Probe, Recovery};
use self::run_ahead::{RunAhead, RunId};
use self::sharing::Sharing;
use self::spare::Spares;
pub use self::tuning::Tuning;
use self::twins::Needs;
use self::unadmitted::Unadmitted;
use self::warming::{Progress, Warming};
use crate::metrics::Metrics;
use crate::reads::{Gate, Reads};

/// How often an idle daemon looks whether it is still wanted.
const HOUSEKEEPING: Duration = Duration::from_secs(2);

pub struct Options {
    pub isolation: Isolation,
    pub sandbox: Result<Sandbox, Unavailable>,
    /// Tried now and then while there is no sandbox.
    pub probe: Probe,
    /// It started by itself, so it leaves when idle and gives way to `serve`.
    pub background: bool,
    /// A table of Python ToolAhead's to import.
    pub table: Option<PathBuf>,
    pub gate: Gate,
    pub tuning: Tuning,
    /// What the daemon itself would hand to a command.
    pub own_setting: Option<Call>,
}

enum Message {
    Event(Event),
    Agent {
        session: String,
        name: String,
    },
    Setting {
        call: Call,
        origin: Origin,
        trust: Trust,
    },
    Claim(ClaimId, Box<Claim>),
    /// The sender is dropped once the verdict is on record.
    Verdict(ClaimId, Verdict, Sender<()>),
    Ran(ClaimId, Status, Duration),
    /// The claim's connection is gone.
    Left(ClaimId),
    Declined(Call, Miss),
    Ahead {
        call: Call,
        wait: bool,
        reply: Sender<Reply>,
    },
    Report(RunId, Report),
    WarmUp(u64, Progress),
    Changes(Changes),
    Failed(FailedTest),
    Probed(Result<Sandbox, Unavailable>),
    TurnSaving(String, Sender<Reply>),
    Stats(Sender<Value>),
    Misses(Sender<Reply>),
    /// The sender, if any, hears when all is over.
    Stop(Option<Box<dyn FnOnce() + Send>>),
}

/// The way to the daemon from its other threads.
#[derive(Clone)]
pub struct Handle {
    inbox: Sender<Message>,
    hello: Hello,
    pub reads: Arc<Reads>,
    services: Arc<Services>,
}

impl Handle {
    pub fn stop(&self) {
        self.post(Message::Stop(None));
    }

    pub fn observe(&self, event: Event) {
        self.post(Message::Event(event));
    }

    /// All of `status --json`; null once the daemon has stopped.
    pub fn stats(&self) -> Value {
        let (reply, answer) = mpsc::channel();
        self.post(Message::Stats(reply));
        answer.recv().unwrap_or_default()
    }

    /// A daemon that has stopped wants no message.
    fn post(&self, message: Message) {
        let _ = self.inbox.send(message);
    }
}

pub struct Engine {
    project: Project,
    options: Options,
    lease: Lease,
    handle: Handle,
    inbox: Receiver<Message>,
    started: Instant,
    last_visit: Instant,
    next_housekeeping: Instant,
    policy: LoadedPolicy,
    predictor: Predictor,
    historian: Saver<History>,
    books: Books,
    suspended: SuspendedFile,
    /// When the predictor wants to plan again, if nothing happens before.
    next_review: Option<Instant>,
    metrics: Metrics,
    audit: AuditLog,
    generations: Generations,
    calls: Calls,
    chains: Chains,
    needs: Needs,
    unadmitted: Unadmitted,
    attendance: Attendance,
    sharing: Sharing,
    spares: Spares,
    recovery: Recovery,
    warming: Warming,
    runs: BTreeMap<RunId, RunAhead>,
    last_run: RunId,
    claims: HashMap<ClaimId, Claim>,
    /// Why the last run of a check is gone, for the call that then finds none.
    losses: HashMap<Check, Miss>,
    /// Why the checks that were worth a guess at the last plan did not start.
    held_back: HashMap<Check, Miss>,
    /// Each ends once its run has left nothing, or its sweep or probe is over.
    helpers: Vec<JoinHandle<()>>,
}

impl Engine {
    pub fn new(project: Project, lease: Lease, options: Options, binary: PathBuf) -> Self {
        let (sender, inbox) = mpsc::channel();
        let workspace = project.workspace().to_owned();
        let hello = Hello {
            version: VERSION.to_owned(),
            pid: std::process::id(),
            workspace,
            background: options.background,
        };
        let reads = Arc::new(Reads::new(&project, options.gate));
        let handle = Handle {
            inbox: sender,
            hello,
            reads,
            services: Arc::new(Services::start(&project, binary)),
        };
        let (file, mut history) = HistoryFile::open(&project, options.table.as_deref());
        if options.table.is_some() {
            history.move_to(&project.workspace().to_string_lossy());
        }
        let historian = Saver::start(move |history| file.save(&history));
        let started = Instant::now();
        let mut engine = Self {
            policy: LoadedPolicy::load(&project),
            next_review: None,
            predictor: Predictor::new(history, options.tuning.prediction),
            audit: AuditLog::new(&project),
            generations: Generations::watch(project.workspace(), &options.tuning, &handle),
            helpers: Vec::new(),
            books: Books::open(&project),
            suspended: SuspendedFile::of(&project),
            attendance: Attendance::default(),
            sharing: Sharing::new(project.home(), &options.tuning),
            spares: Spares::default(),
            recovery: Recovery::new(started),
            warming: Warming::new(&project),
            project,
            options,
            lease,
            handle,
            inbox,
            started,
            last_visit: started,
            next_housekeeping: started + HOUSEKEEPING,
            historian,
            metrics: Metrics::default(),
            calls: Calls::default(),
            chains: Chains::default(),
            needs: Needs::default(),
            unadmitted: Unadmitted::default(),
            runs: BTreeMap::new(),
            last_run: 0,
            claims: HashMap::new(),
            losses: HashMap::new(),
            held_back: HashMap::new(),
        };
        engine.take_up_policy();
        engine.recover();
        engine
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Serves until it is stopped or, if it started by itself, idle. Nothing of it is left afterwards.
    pub fn run(mut self) {
        self.lease.open_doors(&self.handle);
        self.lease.show_life();
        let farewell = loop {
            let deadline = [self.generations.deadline(), self.next_review, self.next_look()]
                .into_iter()
                .flatten()
                .fold(self.next_housekeeping, Instant::min);
            match self.inbox.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(Message::Stop(farewell)) => break farewell,
                Ok(message) => self.take(message),
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {}
            }
            if self.generations.deadline().is_some_and(|due| due <= Instant::now()) {
                self.settle_changes();
                self.plan();
            }
            if self.next_review.take_if(|due| *due <= Instant::now()).is_some() {
                self.plan();
            }
            if self.next_look().is_some_and(|due| due <= Instant::now()) {
                self.look_around();
            }
            if self.next_housekeeping <= Instant::now() && !self.keep_house() {
                break None;
            }
            self.book_reads();
            self.books.save();
        };
        self.shut_down();
        if let Some(farewell) = farewell {
            farewell();
        }
    }

    fn take(&mut self, message: Message) {
        if !matches!(message, Message::Report(..) | Message::Changes(_) | Message::Probed(_)) {
            self.last_visit = Instant::now();
            self.lease.show_life();
        }
        match message {
            Message::Event(event) => self.observe_event(&event),
            Message::Agent { session, name } => {
                return self.attendance.introduce(self.last_visit, &session, name);
            }
            Message::Setting { call, origin, trust } => {
                self.attendance.called(self.last_visit, origin);
                self.calls.set(call, origin, trust);
                self.drop_outdated_guesses();
                self.drop_outdated_warm_up();
            }
            Message::Claim(id, claim) => self.claim_after_warm_up(id, *claim),
            Message::Verdict(id, verdict, recorded) => self.verdict(id, verdict, recorded),
            Message::Ran(id, status, wall) => self.ran(id, status.success(), Some(wall)),
            Message::Left(id) => {
                self.warming_left(id);
                self.left(id);
            }
            Message::Declined(call, miss) => {
                return self.record_miss(&call, Origin::Shell, miss, Duration::ZERO);
            }
            Message::Ahead { call, wait, reply } => self.ahead(call, wait, reply),
            Message::Report(id, report) => self.report(id, report),
            Message::WarmUp(number, progress) => self.warm_up_reports(number, progress),
            Message::Changes(changes) => return self.watched(changes),
            Message::Failed(test) => return self.tell_predictor(Observation::Failed(test)),
            Message::Probed(sandbox) => self.probed(sandbox),
            Message::TurnSaving(session, reply) => {
                self.book_reads();
                let (hits, saved) = self.metrics.take_turn_saving(&session);
                return drop(reply.send(Reply::TurnSaving { hits, saved }));
            }
            Message::Stats(reply) => return drop(reply.send(self.status())),
            Message::Misses(reply) => {
                return drop(reply.send(Reply::Misses(self.books.totals().records())));
            }
            Message::Stop(_) => {}
        }
        self.plan();
    }

    /// Says whether the daemon is still wanted.
    fn keep_house(&mut self) -> bool {
        self.next_housekeeping = Instant::now() + HOUSEKEEPING;
        self.lease.show_life();
        self.renew_slots();
        self.recover();
        self.leave_room();
        self.keep_warming();
        self.follow_suspicions();
        self.expire();
        self.expire_spare();
        self.helpers.retain(|helper| !helper.is_finished());
        self.generations.follow_workspace(&self.options.tuning, &self.handle);
        let idle =
            self.claims.is_empty() && self.last_visit.elapsed() > self.options.tuning.idle_exit;
        let orphaned = !self.project.workspace().exists();
        self.lease.is_reachable() && !(self.options.background && (idle || orphaned))
    }

    fn shut_down(mut self) {
        self.lease.close_doors();
        self.cancel_warm_up("the daemon stopped");
        self.drop_runs(Fate::Cancelled, |_| true);
        self.end_spares();
        self.save_history();
        self.handle.reads.stop();
        self.handle.services.shutdown();
        self.book_reads();
        drop((self.claims, self.inbox));
        self.books.close();
        self.historian.finish();
        self.helpers.extend(self.warming.scribe);
        self.helpers.into_iter().for_each(|helper| drop(helper.join()));
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn tell_predictor(&mut self, observation: Observation) {
        self.predictor.observe(self.started.elapsed(), observation);
    }

    fn save_history(&self) {
        self.historian.save(self.predictor.history().clone());
    }

    fn book_reads(&mut self) {
        self.handle.reads.report(&mut self.metrics, self.started.elapsed());
        self.books.add(None, self.metrics.take_unbooked());
    }
}
