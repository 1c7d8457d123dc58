//! `run`: a replay if there is one, else what the policy allows.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use nix::unistd::{AccessFlags, access};
use toolahead_client::{Claim, Missed, Replay, claim, run_confined, start_daemon};
use toolahead_model::services::{self, Readiness};
use toolahead_model::{Call, Isolation, Miss, Origin, Reply, Request};
use toolahead_policy::{Admission, Declared, shell};
use toolahead_store::{LoadedPolicy, Project, ensure_wait};

use crate::Options;
use crate::answer::{Answer, Delivery, Outcome};
use crate::capture::Output;
use crate::process::{End, Process, TICK};

/// What `timeout(1)` exits with.
const TIMED_OUT: i32 = 124;

/// The default wait for a declared command's services, which leaves it most of a client's patience.
const ENSURE_WAIT: Duration = Duration::from_secs(45);

pub struct Runner {
    pub project: Project,
    pub options: Options,
    /// Every call but for its argv, or why no call of this server can be replayed.
    pub setting: Result<Call, Miss>,
}

/// One call of the tool.
struct Run<'a> {
    runner: &'a Runner,
    command: &'a str,
    argv: Vec<String>,
    cancel: &'a AtomicBool,
}

impl Runner {
    pub fn run(&self, command: &str, cancel: &AtomicBool) -> Outcome {
        // Judged as at the level that admits most: the daemon knows its own, and judges again
        // before anything runs in the sandbox.
        let policy = LoadedPolicy::load(&self.project).policy;
        let admission = policy.admit_line(command, Isolation::Strict);
        if let Some(refusal) = admission.refusal() {
            return Err(refusal);
        }
        let run =
            Run { runner: self, command, argv: argv_of(command, self.project.workspace()), cancel };
        match admission {
            Admission::Declared(declared) => run.declared(&declared),
            Admission::Approved { .. } => run.claim_or(Run::normally),
            _ => run.claim_or(Run::confined),
        }
    }
}

impl Run<'_> {
    fn call(&self) -> Result<Call, Miss> {
        self.runner.setting.clone().map(|setting| Call { argv: self.argv.clone(), ..setting })
    }

    fn claim_or(&self, on_miss: fn(&Self, Option<Missed>) -> Outcome) -> Outcome {
        let Runner { project, options, .. } = self.runner;
        let Ok(call) = self.call() else { return on_miss(self, None) };
        let started = Instant::now();
        let limit = options.replay_wait.min(options.command_timeout);
        match self.within(limit, |stop| claim(project, &call, Origin::Mcp, stop)) {
            Claim::Hit(replay) => {
                let delivery = Delivery::Ahead { waited: started.elapsed(), native: replay.native };
                self.replayed(replay, delivery)
            }
            Claim::Miss(_) if started.elapsed() >= options.command_timeout => {
                self.answer(End::TimedOut, Output::default(), Delivery::Direct(started.elapsed()))
            }
            Claim::Miss(missed) => on_miss(self, Some(missed)),
        }
    }

    fn normally(&self, missed: Option<Missed>) -> Outcome {
        let started = Instant::now();
        let (end, output) = self.execute()?;
        if let (Some(missed), End::Finished(status)) = (missed, end) {
            missed.ran(status, started.elapsed());
        }
        self.answer(end, output, Delivery::Direct(started.elapsed()))
    }

    fn confined(&self, missed: Option<Missed>) -> Outcome {
        // The daemon runs this one itself, and needs no report of it.
        drop(missed);
        let Runner { project, options, .. } = self.runner;
        let started = Instant::now();
        let ran = self.call().and_then(|call| {
            self.within(options.command_timeout, |stop| run_confined(project, &call, stop))
        });
        let took = started.elapsed();
        match ran {
            Ok(replay) => self.replayed(replay, Delivery::Direct(took)),
            Err(_) if took >= options.command_timeout => {
                self.answer(End::TimedOut, Output::default(), Delivery::Direct(took))
            }
            Err(Miss::NotAdmitted(why)) => {
                Err(Admission::Nothing(why).refusal().unwrap_or_default())
            }
            Err(miss) => Err(format!(
                "command is not replayable; it may run only in the sandbox, and {miss}. Run it with \
                 your own shell tool, or ask the user to approve it with `toolahead allow \"COMMAND\"`."
            )),
        }
    }

    fn declared(&self, declared: &Declared) -> Outcome {
        let readiness = self.await_services(declared).unwrap_or_default();
        if let Some(error) = readiness.error() {
            return Err(error);
        }
        let started = Instant::now();
        let (end, output) = self.execute()?;
        let services = declared.requires.clone();
        let mut answer =
            self.answer(end, output, Delivery::Declared { took: started.elapsed(), services })?;
        if let Some(note) = readiness.note() {
            answer.text = format!("{}\n\n{note}\n", answer.text.trim_end_matches('\n'));
        }
        Ok(answer)
    }

    /// `None` if there is nothing to wait for or no daemon answers: the command then runs as it
    /// would without ToolAhead.
    fn await_services(&self, declared: &Declared) -> Option<Readiness> {
        let wait = ensure_wait(ENSURE_WAIT).filter(|_| !declared.requires.is_empty())?;
        let mut daemon = start_daemon(&self.runner.project).ok()?;
        daemon.wait_up_to(wait + Duration::from_secs(2)).ok()?;
        let ensure = services::Request::Ensure { command: self.command.to_owned(), wait };
        match daemon.ask(&Request::Services(ensure)) {
            Ok(Reply::Services(services::Reply::Readiness(readiness))) => Some(readiness),
            _ => None,
        }
    }

    fn execute(&self) -> Result<(End, Output), String> {
        if self.cancel.load(Ordering::Relaxed) {
            return Ok((End::Cancelled, Output::default()));
        }
        let root = self.runner.project.workspace();
        // The shell runs a script that has no `#!`, and has the usual words for other failures.
        let process = Process::start(&self.argv, root)
            .or_else(|_| Process::start(&through_shell(self.command), root))
            .map_err(|cause| format!("cannot start the command in {}: {cause}", root.display()))?;
        Ok(process.finish(self.runner.options.command_timeout, self.cancel))
    }

    fn replayed(&self, mut replay: Replay, delivery: Delivery) -> Outcome {
        let mut output = Output::default();
        replay
            .write_to(&mut output.stdout, &mut output.stderr)
            .map_err(|cause| format!("the command ran, but its output cannot be read: {cause}"))?;
        self.answer(End::Finished(replay.status), output, delivery)
    }

    fn answer(&self, end: End, output: Output, delivery: Delivery) -> Outcome {
        let limit = self.runner.options.command_timeout.as_secs_f64();
        let (exit_code, timeout) = match end {
            End::Finished(status) => (status.code(), None),
            End::TimedOut => {
                (TIMED_OUT, Some(format!("toolahead: command timed out after {limit:.1}s")))
            }
            End::Cancelled => return Err("the call was cancelled".to_owned()),
        };
        let failure = (exit_code != 0).then(|| format!("Process exited with code {exit_code}."));
        Ok(Answer {
            text: output.into_text(timeout.into_iter().chain(failure)),
            exit_code,
            delivery,
        })
    }

    /// Gives `wait` a flag that is set when the call is cancelled or `limit` has passed.
    fn within<T>(&self, limit: Duration, wait: impl FnOnce(&AtomicBool) -> T) -> T {
        let (stop, started) = (&AtomicBool::new(false), Instant::now());
        thread::scope(|scope| {
            let (_waiting, ended) = channel::<()>();
            scope.spawn(move || {
                while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    let over = self.cancel.load(Ordering::Relaxed) || started.elapsed() >= limit;
                    stop.fetch_or(over, Ordering::Relaxed);
                }
            });
            wait(stop)
        })
    }
}

/// A plain command is the same call here as in the agent's shell, so both share their history.
fn argv_of(command: &str, root: &Path) -> Vec<String> {
    let plain = shell::parse(command).ok().and_then(|line| line.plain());
    plain.filter(|argv| is_program(&argv[0], root)).unwrap_or_else(|| through_shell(command))
}

fn through_shell(command: &str) -> Vec<String> {
    ["/bin/sh", "-c", command].map(str::to_owned).into()
}

fn is_program(name: &str, root: &Path) -> bool {
    let runs = |path: &Path| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    if name.contains('/') {
        return runs(&root.join(name));
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| runs(&root.join(folder).join(name)))
}
