//! `run`: a replay if there is one, else what the policy allows.

use std::fs::{File, TryLockError};
use std::io::{self, PipeWriter, Write};
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use toolahead_client::{Claim, Missed, Replay, claim_if, start_daemon};
use toolahead_model::services::{self, Readiness};
use toolahead_model::{Call, Isolation, Miss, Prepared, Reply, Request, Streams};
use toolahead_policy::{Admission, Declared};
use toolahead_store::{LoadedPolicy, Project, ensure_wait};

use crate::Options;
use crate::answer::{Answer, Delivery, Outcome};
use crate::capture::Output;
use crate::confined::run_confined;
use crate::plan::{Plan, quoted, through_shell};
use crate::process::{End, Process, TICK, Wiring};
use crate::rights::Sandbox;

/// What `timeout(1)` exits with.
const TIMED_OUT: i32 = 124;

/// The default wait for a declared command's services, which leaves it most of a client's patience.
const ENSURE_WAIT: Duration = Duration::from_secs(45);

/// How often a command that may run only in the sandbox is tried while its files keep changing.
const ATTEMPTS: usize = 8;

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
    plan: Plan,
    /// The agent's own, if it has one.
    sandbox: Option<&'a Sandbox>,
    cancel: &'a AtomicBool,
}

impl Runner {
    pub fn run(&self, command: &str, sandbox: Option<&Sandbox>, cancel: &AtomicBool) -> Outcome {
        // Judged as at the level that admits most: the daemon knows its own, and judges again
        // before anything runs in the sandbox.
        let policy = LoadedPolicy::load(&self.project).policy;
        let admission = policy.admit_line(command, Isolation::Strict);
        if let Some(refusal) = admission.refusal() {
            return Err(refusal);
        }
        let (root, path) = (self.project.workspace(), std::env::var_os("PATH").unwrap_or_default());
        // A rule may admit the line and not its check, which then could not run ahead by itself.
        let plan = Plan::check(command, root, &path)
            .filter(|plan| policy.admit(&plan.argv, Isolation::Strict).ahead().is_ok())
            .unwrap_or_else(|| Plan::whole(command, root));
        let run = Run { runner: self, command, plan, sandbox, cancel };
        match admission {
            Admission::Declared(declared) => run.declared(&declared),
            Admission::Approved { .. } => run.claim_or(Run::normally),
            _ => run.claim_or(Run::confined),
        }
    }
}

impl Run<'_> {
    fn call(&self) -> Result<Call, Miss> {
        let Plan { argv, cwd, streams, .. } = &self.plan;
        let mut call = self.runner.setting.clone()?;
        call.env.insert("PWD".to_owned(), cwd.to_string_lossy().into_owned());
        Ok(Call { argv: argv.clone(), cwd: cwd.clone(), streams: *streams, ..call })
    }

    fn permits(&self, run: &Prepared) -> Result<(), Miss> {
        self.sandbox.map_or(Ok(()), |sandbox| sandbox.permits(run))
    }

    fn claim_or(&self, on_miss: fn(&Self, Option<Missed>) -> Outcome) -> Outcome {
        let Runner { project, options, .. } = self.runner;
        let Ok(call) = self.call() else { return on_miss(self, None) };
        let started = Instant::now();
        let limit = options.replay_wait.min(options.command_timeout);
        match self.within(limit, |stop| claim_if(project, &call, &|run| self.permits(run), stop)) {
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
        let (end, output) = self.execute(missed)?;
        self.answer(end, output, Delivery::Direct(started.elapsed()))
    }

    fn confined(&self, missed: Option<Missed>) -> Outcome {
        // The daemon runs this one itself, and needs no report of it.
        drop(missed);
        let options = &self.runner.options;
        let started = Instant::now();
        let ran = self.call().and_then(|call| {
            self.within(options.command_timeout, |stop| self.until_unraced(&call, stop))
        });
        let took = started.elapsed();
        match ran {
            Ok(replay) => self.replayed(replay, Delivery::Direct(took)),
            Err(_) if took >= options.command_timeout => {
                self.answer(End::TimedOut, Output::default(), Delivery::Direct(took))
            }
            // Our sandbox had nothing against it. The agent's own now stops it where it would.
            Err(Miss::NoRight(_)) if self.sandbox.is_some() => self.normally(None),
            Err(Miss::NotAdmitted(why)) => {
                Err(Admission::Nothing(why).refusal().unwrap_or_default())
            }
            Err(miss) if is_race(&miss) => Err(format!(
                "command is not replayable; it may run only in the sandbox, and each of {ATTEMPTS} \
                 runs there was overtaken: {miss}. Run it with your own shell tool."
            )),
            Err(miss) => Err(format!(
                "command is not replayable; it may run only in the sandbox, and {miss}. Run it with \
                 your own shell tool, or ask the user to approve it with `toolahead allow \"COMMAND\"`."
            )),
        }
    }

    /// Runs side by side with others at first. One that lost a race then has the workspace to itself.
    fn until_unraced(&self, call: &Call, stop: &AtomicBool) -> Result<Replay, Miss> {
        let project = &self.runner.project;
        let mut attempts = 0;
        // Such a run keeps no list of what it only read.
        let permits = |run: &Prepared| match self.sandbox.is_some_and(Sandbox::hides_anything) {
            true => Err(Miss::NoRight("read all that it could".to_owned())),
            false => self.permits(run),
        };
        loop {
            let turn = project
                .create()
                .ok()
                .and_then(|()| File::create(project.runtime_dir().join("runs.lock")).ok());
            let take = if attempts == 0 { File::try_lock_shared } else { File::try_lock };
            let is_taken = |turn: &File| matches!(take(turn), Err(TryLockError::WouldBlock));
            while turn.as_ref().is_some_and(is_taken) && !stop.load(Ordering::Relaxed) {
                thread::sleep(TICK);
            }
            attempts += 1;
            match run_confined(project, call, &permits, stop) {
                Err(miss)
                    if is_race(&miss) && attempts < ATTEMPTS && !stop.load(Ordering::Relaxed) => {}
                ran => return ran,
            }
        }
    }

    fn declared(&self, declared: &Declared) -> Outcome {
        let readiness = self.await_services(declared).unwrap_or_default();
        if let Some(error) = readiness.error() {
            return Err(error);
        }
        let started = Instant::now();
        let (end, output) = self.execute(None)?;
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

    fn execute(&self, missed: Option<Missed>) -> Result<(End, Output), String> {
        if self.cancel.load(Ordering::Relaxed) {
            return Ok((End::Cancelled, Output::default()));
        }
        let (Plan { argv, cwd, streams, .. }, started) = (&self.plan, Instant::now());
        let argv = &self.sandbox.map_or(Some(argv.clone()), |it| it.around(argv, cwd)).ok_or(
            "command is not replayable; this Codex cannot start it in its sandbox for us. Leave it to \
             your own shell tool.",
        )?;
        self.framed(|stdout| {
            let wiring = Wiring { stdin: None, stdout, streams: *streams };
            // The shell runs a script that has no `#!`, and has the usual words for other failures.
            let process = Process::start(argv, cwd, &wiring).or_else(|cause| {
                Process::start(&through_shell(&quoted(argv).ok_or(cause)?), cwd, &wiring)
            })?;
            drop(wiring);
            let (end, output) = process.finish(self.runner.options.command_timeout, self.cancel);
            if let (Some(missed), End::Finished(status)) = (missed, end) {
                missed.ran(status, started.elapsed());
            }
            Ok((end, output))
        })
        .map_err(|cause| format!("cannot start the command in {}: {cause}", cwd.display()))
    }

    fn replayed(&self, mut replay: Replay, delivery: Delivery) -> Outcome {
        let (end, output) = self
            .framed(|stdout| {
                let mut output = Output::default();
                match stdout {
                    Some(pipe) => replay.write_to(&mut UntilClosed(pipe), &mut output.stderr)?,
                    None => replay.write_to(&mut output.stdout, &mut output.stderr)?,
                }
                Ok((End::Finished(replay.status), output))
            })
            .map_err(|cause| format!("the command ran, but its output cannot be shown: {cause}"))?;
        self.answer(end, output, delivery)
    }

    /// Runs the rest of the line around `check`, which is given the pipe for its stdout, if any.
    fn framed(
        &self,
        check: impl FnOnce(Option<PipeWriter>) -> io::Result<(End, Output)>,
    ) -> io::Result<(End, Output)> {
        let Some(frame) = &self.plan.frame else { return check(None) };
        let (reader, writer) = io::pipe()?;
        let wiring = Wiring { stdin: Some(reader), stdout: None, streams: Streams::Separate };
        let process = Process::start(&through_shell(&frame.script), &self.plan.cwd, &wiring)?;
        drop(wiring);
        // It outlasts a check that times out, so that `tail` shows how far that came.
        let limit = self.runner.options.command_timeout.saturating_add(Duration::from_secs(2));
        thread::scope(|scope| {
            let framing = scope.spawn(|| process.finish(limit, self.cancel));
            let (end, output) = check(Some(writer))?;
            let (frame_end, filtered) = framing.join().unwrap_or_else(|panic| resume_unwind(panic));
            let frame_decides = frame.filters && matches!(end, End::Finished(_));
            Ok((if frame_decides { frame_end } else { end }, output.piped_into(filtered)))
        })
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

/// Whether the run lost to something else that used its files, and left nothing.
fn is_race(miss: &Miss) -> bool {
    matches!(miss, Miss::InputChanged(_) | Miss::Busy(_))
}

/// A pipe whose reader may leave early, as `head` does.
struct UntilClosed(PipeWriter);

impl Write for UntilClosed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.write(bytes) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(bytes.len()),
            written => written,
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
