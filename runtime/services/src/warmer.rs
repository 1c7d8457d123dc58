//! Requests a service's routes after an edit, so that they are compiled before the agent asks.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use toolahead_policy::config::HttpUrl;

use crate::http::{Get, Until};
use crate::supervisor::Supervisor;
use crate::{lock, pages};

/// The server's own watcher must see the edit first, or it would serve the old build.
const SETTLE: Duration = Duration::from_millis(150);
/// After this the round goes on to its next route.
const GET_TIMEOUT: Duration = Duration::from_secs(6);
/// A fetch is credited to this many of the files edited last, and a round covers as many.
pub const RECENT_FILES: usize = 5;
/// The learned routes of a file that are warmed.
const LEARNED_ROUTES: usize = 3;
const KEPT_FILES: usize = 1000;
const KEPT_ROUTES: usize = 32;

/// The routes fetched after edits of each file, with their counts, the latest first.
#[derive(Default)]
struct Learned(HashMap<PathBuf, VecDeque<(String, u32)>>);

/// Dropping it ends its round and its thread.
pub struct Warmer {
    edits: Sender<Vec<PathBuf>>,
    origin: HttpUrl,
    learned: Arc<Mutex<Learned>>,
}

impl Warmer {
    /// `None` for a service with nothing to warm.
    pub fn new(supervisor: &Arc<Supervisor>, workspace: &Path) -> Option<Self> {
        let service = &supervisor.service;
        let origin =
            service.origin().filter(|_| service.auto_routes || !service.routes.is_empty())?;
        let (edits, received) = mpsc::channel();
        let learned = Arc::default();
        let rounds = Rounds {
            supervisor: supervisor.clone(),
            workspace: workspace.to_owned(),
            origin: origin.clone(),
            learned: Arc::clone(&learned),
            edits: received,
            pending: None,
            closed: false,
        };
        thread::spawn(move || rounds.run());
        Some(Self { edits, origin, learned })
    }

    /// Begins a round for these edited files, and ends the one before.
    pub fn warm(&self, files: &[PathBuf]) {
        _ = self.edits.send(files.to_vec());
    }

    /// Notes that `url` was fetched after `files` were edited, if it is this service's.
    pub fn learn(&self, url: &HttpUrl, files: &[PathBuf]) {
        if self.origin.same_origin(url) {
            files.iter().for_each(|file| lock(&self.learned).add(file, url.path()));
        }
    }
}

impl Learned {
    fn add(&mut self, file: &Path, route: &str) {
        if self.0.len() >= KEPT_FILES && !self.0.contains_key(file) {
            self.0.clear();
        }
        let routes = self.0.entry(file.to_owned()).or_default();
        let known = routes
            .iter()
            .position(|(known, _)| known == route)
            .and_then(|index| routes.remove(index));
        routes.push_front((route.to_owned(), known.map_or(1, |(_, count)| count + 1)));
        routes.truncate(KEPT_ROUTES);
    }

    fn most_frequent(&self, file: &Path) -> Vec<String> {
        let mut routes: Vec<_> = self.0.get(file).into_iter().flatten().collect();
        routes.sort_by_key(|(_, count)| Reverse(*count));
        routes.into_iter().take(LEARNED_ROUTES).map(|(route, _)| route.clone()).collect()
    }
}

/// One thread makes all of a service's requests, so rounds cannot overlap.
struct Rounds {
    supervisor: Arc<Supervisor>,
    workspace: PathBuf,
    origin: HttpUrl,
    learned: Arc<Mutex<Learned>>,
    edits: Receiver<Vec<PathBuf>>,
    /// The files of the next round, the latest first.
    pending: Option<Vec<PathBuf>>,
    closed: bool,
}

impl Rounds {
    fn run(mut self) {
        while !self.closed {
            if self.pending.is_none() {
                self.receive(Duration::MAX);
            }
            // Edits that come before the round has begun join it.
            let mut quiet_since = Instant::now();
            loop {
                if self.receive(SETTLE.saturating_sub(quiet_since.elapsed()).max(SETTLE / 6)) {
                    quiet_since = Instant::now();
                } else if self.closed || !self.supervisor.is_busy() {
                    break;
                }
            }
            let files = self.pending.take().unwrap_or_default();
            self.round(&files);
        }
    }

    fn round(&mut self, files: &[PathBuf]) {
        let mut slow = Vec::new();
        for target in self.routes(files) {
            if !self.is_wanted() {
                return;
            }
            if let Ok(mut get) = Get::send(&HttpUrl { target, ..self.origin.clone() }) {
                get.read(GET_TIMEOUT, Until::End, || self.is_wanted());
                slow.extend(get.is_unanswered().then_some(get));
            }
        }
        // Next.js does not load a page whose client hung up while it was being compiled.
        let begun = Instant::now();
        for mut get in slow {
            let limit = self.supervisor.service.timeout.saturating_sub(begun.elapsed());
            get.read(limit, Until::End, || self.is_wanted());
        }
    }

    fn is_wanted(&mut self) -> bool {
        self.receive(Duration::ZERO);
        self.pending.is_none() && !self.closed
    }

    /// Returns whether an edit came.
    fn receive(&mut self, limit: Duration) -> bool {
        match self.edits.recv_timeout(limit) {
            Ok(mut files) => {
                let mut earlier = self.pending.take().unwrap_or_default();
                earlier.retain(|file| !files.contains(file));
                files.extend(earlier.into_iter().take(RECENT_FILES.saturating_sub(files.len())));
                self.pending = Some(files);
                true
            }
            Err(cause) => {
                self.closed = cause == RecvTimeoutError::Disconnected;
                false
            }
        }
    }

    /// The edited pages first: they are what the agent is about to look at.
    fn routes(&self, files: &[PathBuf]) -> Vec<String> {
        let service = &self.supervisor.service;
        let files = if service.auto_routes { files } else { &[] };
        let app = self.workspace.join(&service.cwd).canonicalize().ok();
        let page = |file: &PathBuf| {
            let mut roots = app.iter().chain([&self.workspace]);
            roots.find_map(|root| pages::route(file.strip_prefix(root).ok()?))
        };
        let learned = lock(&self.learned);
        let learned = files.iter().flat_map(|file| learned.most_frequent(file));
        // A server's first page takes many times longer than the rest, whichever it is.
        let any = (service.auto_routes && files.is_empty()).then(|| "/".to_owned());
        let automatic = files.iter().filter_map(page).chain(learned).chain(any);
        let mut routes = Vec::new();
        for route in automatic.chain(service.routes.clone()) {
            if !routes.contains(&route) {
                routes.push(route);
            }
        }
        routes
    }
}
