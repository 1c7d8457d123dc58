//! Telling the daemon what the agent does, from a thread of its own so that no tool waits for it.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use toolahead_client::{Daemon, start_daemon};
use toolahead_model::{Call, Event, EventKind, Origin, Request};
use toolahead_store::Project;

/// Events beyond this are dropped: they only steer predictions.
const BACKLOG: usize = 256;

/// The pause before another attempt to start a daemon.
const RESTART_PAUSE: Duration = Duration::from_secs(5);

enum Item {
    Event(Event),
    /// Dropped once everything before it has been handled.
    Mark(#[expect(dead_code)] SyncSender<()>),
}

pub struct Events {
    session: String,
    queue: SyncSender<Item>,
}

impl Events {
    /// Starts the daemon if there is none, and hands it `setting`.
    pub fn start(project: Project, setting: Option<Call>) -> io::Result<Self> {
        let (queue, items) = sync_channel(BACKLOG);
        let courier = Courier { project, setting, daemon: None, last_failure: None };
        thread::Builder::new().spawn(move || courier.run(items))?;
        Ok(Self { session: format!("mcp-{}", std::process::id()), queue })
    }

    pub fn send(&self, kind: EventKind) {
        let _ = self.queue.try_send(Item::Event(Event { session: self.session.clone(), kind }));
    }

    /// Waits until the events so far have been handed over, or for `limit`.
    pub fn flush(&self, limit: Duration) {
        let (mark, reached) = sync_channel(0);
        let _ = self.queue.try_send(Item::Mark(mark));
        let _ = reached.recv_timeout(limit);
    }
}

struct Courier {
    project: Project,
    setting: Option<Call>,
    /// One connection, which keeps the events in order.
    daemon: Option<Daemon>,
    last_failure: Option<Instant>,
}

impl Courier {
    fn run(mut self, items: Receiver<Item>) {
        self.daemon = self.connect().ok();
        for item in items {
            let Item::Event(event) = item else { continue };
            // No daemon is started only to hear a goodbye.
            let leaving = event.kind == EventKind::SessionEnd;
            let request = Request::Event(event);
            let deliver = |mut daemon: Daemon| daemon.send(&request).map(|()| daemon).ok();
            self.daemon = self.daemon.take().and_then(deliver);
            if self.daemon.is_none() && !leaving {
                self.daemon = self.connect().ok().and_then(deliver);
            }
        }
    }

    /// The setting goes first on each connection, since a new daemon does not have it.
    fn connect(&mut self) -> io::Result<Daemon> {
        let mut daemon = if self.last_failure.is_some_and(|at| at.elapsed() < RESTART_PAUSE) {
            Daemon::connect(&self.project)?
        } else {
            start_daemon(&self.project).inspect_err(|_| self.last_failure = Some(Instant::now()))?
        };
        if let Some(call) = self.setting.clone() {
            daemon.send(&Request::Setting { call, origin: Origin::Mcp })?;
        }
        Ok(daemon)
    }
}
