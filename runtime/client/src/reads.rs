//! The MCP server's side of reads ahead.

use std::env;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use toolahead_model::reads::{PENDING_MARKER, ReadCall, Reply, Request, SEARCH_VARIABLES};
use toolahead_store::Project;

use crate::Daemon;
use crate::normal::in_background;

/// The most of a result or an output that is sent for the paths in it.
const EXCERPT_LIMIT: usize = 16 << 10;

/// Reports beyond this many unsent ones are dropped.
const REPORT_BACKLOG: usize = 64;

/// How long a daemon that did not answer is left alone.
const REST: Duration = Duration::from_secs(30);

/// The result of a read, search or listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub text: String,
    /// `None` if the call ran here.
    pub hit: Option<Hit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hit {
    /// What the call took when it ran ahead.
    pub native: Duration,
    pub waited: Duration,
}

/// Takes reads from the daemon where it has run them ahead. One serves all threads of a server.
pub struct Reader {
    project: Project,
    marker: PathBuf,
    reports: SyncSender<Request>,
    hung_at: Mutex<Option<Instant>>,
}

impl Reader {
    /// Never starts a daemon, and never waits for one.
    pub fn new(project: &Project) -> Self {
        let (reports, unsent) = mpsc::sync_channel(REPORT_BACKLOG);
        let destination = project.clone();
        // Without the thread, reports are dropped and reads still work.
        in_background(move || deliver(&destination, &unsent));
        let marker = project.runtime_dir().join(PENDING_MARKER);
        Self { project: project.clone(), marker, reports, hung_at: Mutex::default() }
    }

    /// The daemon's result of `call` if it has an exact one, else what `execute` gives.
    pub fn read<E>(
        &self,
        call: &ReadCall,
        execute: impl FnOnce() -> Result<String, E>,
    ) -> Result<Answer, E> {
        if let Some(answer) = self.claim(call) {
            return Ok(answer);
        }
        let began = Instant::now();
        let result = execute();
        let excerpt = result.as_ref().ok().map(|text| match call {
            ReadCall::Search(_) => text[..text.floor_char_boundary(EXCERPT_LIMIT)].to_owned(),
            ReadCall::File(_) | ReadCall::List(_) => String::new(),
        });
        self.report(Request::Ran { call: call.clone(), wall: began.elapsed(), excerpt });
        result.map(|text| Answer { text, hit: None })
    }

    /// Lets the daemon read ahead the files in the traceback of a command that failed in `cwd`.
    pub fn command_failed(&self, output: &str, cwd: &Path) {
        self.report(failure(output, cwd));
    }

    fn claim(&self, call: &ReadCall) -> Option<Answer> {
        let resting = self.hung_at.lock().ok()?.is_some_and(|since| since.elapsed() < REST);
        if resting || !self.marker.exists() {
            return None;
        }
        let mut daemon = Daemon::connect(&self.project).ok()?;
        ask(&mut daemon, call).unwrap_or_else(|_| {
            *self.hung_at.lock().ok()? = Some(Instant::now());
            None
        })
    }

    fn report(&self, request: Request) {
        let _ = self.reports.try_send(request);
    }
}

/// What [`Reader::command_failed`] sends, for a hook to send itself.
pub fn failure(output: &str, cwd: &Path) -> Request {
    let start = output.ceil_char_boundary(output.len().saturating_sub(EXCERPT_LIMIT));
    Request::Failed { excerpt: output[start..].to_owned(), cwd: cwd.to_owned() }
}

fn ask(daemon: &mut Daemon, call: &ReadCall) -> io::Result<Option<Answer>> {
    let variables = SEARCH_VARIABLES.map(env::var_os);
    let mut request = Request::Claim { call: call.clone(), variables };
    loop {
        request = match daemon.ask(&toolahead_model::Request::Reads(request))? {
            toolahead_model::Reply::Reads(Reply::Waiting(ticket)) => Request::Await(ticket),
            toolahead_model::Reply::Reads(Reply::Hit { text, native, waited }) => {
                return Ok(Some(Answer { text, hit: Some(Hit { native, waited }) }));
            }
            _ => return Ok(None),
        };
    }
}

/// Sends reports in order, since the order of reads is what the daemon learns.
fn deliver(project: &Project, reports: &Receiver<Request>) {
    for report in reports {
        let request = toolahead_model::Request::Reads(report);
        let _ = Daemon::connect(project).and_then(|mut daemon| daemon.ask(&request));
    }
}
