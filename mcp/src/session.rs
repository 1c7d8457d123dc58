//! One client's calls, executed on blocking threads.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use toolahead_client::current_call;
use toolahead_client::reads::{self, Hit, Reader};
use toolahead_model::reads::ReadCall;
use toolahead_model::{Call, EventKind, Isolation, Streams, ToolClass};
use toolahead_store::{LoadedPolicy, Project};
use toolahead_tools::{Changed, Guard, ToolCall, ToolError, Workspace};

use crate::Options;
use crate::answer::{Answer, Delivery, Outcome};
use crate::events::Events;
use crate::rights::{Client, Halt, Rights, Site};
use crate::run::Runner;

/// How long a leaving server waits for its last events to reach the daemon.
const LAST_EVENTS: Duration = Duration::from_secs(1);

pub struct Session {
    workspace: Workspace,
    site: Site,
    runner: Runner,
    events: Events,
    /// `None` if the daemon is told nothing about tool calls.
    reader: Option<Reader>,
    calls: AtomicU64,
}

impl Session {
    pub fn start(project: Project, options: Options) -> io::Result<Self> {
        let root = project.workspace();
        let setting = current_call(Vec::new(), Streams::Separate).map(|mut call| {
            call.env.insert("PWD".to_owned(), root.to_string_lossy().into_owned());
            Call { cwd: root.to_owned(), ..call }
        });
        let session = Self {
            workspace: Workspace::new(root),
            site: Site::new(project.clone(), Some(std::os::unix::process::parent_id())),
            events: Events::start(project.clone(), setting.clone().ok())?,
            reader: options.events.then(|| Reader::new(&project)),
            runner: Runner { project, options, setting },
            calls: AtomicU64::new(0),
        };
        // MCP does not tell of prompts, so the start of the server stands for the first one.
        session.report(EventKind::SessionStart);
        session.report(EventKind::TurnStart);
        Ok(session)
    }

    /// Waits up to `limit` for the calls that still hold the session.
    pub fn finish(self: Arc<Self>, limit: Duration) {
        let started = Instant::now();
        while Arc::strong_count(&self) > 1 && started.elapsed() < limit {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.report(EventKind::SessionEnd);
        self.events.flush(LAST_EVENTS);
    }

    /// `has_agreed` is the user's yes to the question that the same call has raised before.
    pub fn call(
        &self,
        (name, call): (&str, &ToolCall),
        client: &Client,
        has_agreed: bool,
        cancel: &AtomicBool,
    ) -> Result<Answer, Halt> {
        // Before the daemon hears of it, so that a refused call teaches nothing.
        let rights = Arc::new(self.rights_for((name, call), client, has_agreed)?);
        let workspace = self.workspace.guarded(rights.clone());
        let id = self.calls.fetch_add(1, Ordering::Relaxed).to_string();
        let mut class = self.classify(call);
        let name = name.to_owned();
        self.report(EventKind::ToolStart {
            id: id.clone(),
            name: name.clone(),
            class: class.clone(),
        });

        let started = Instant::now();
        let mut edited = |changed: Result<Changed, ToolError>| {
            let Changed { path, text } = changed.map_err(|error| error.to_string())?;
            class = ToolClass::Edit { paths: vec![path] };
            Ok(Answer::done(text, Delivery::Direct(started.elapsed())))
        };
        let outcome = match call {
            ToolCall::Read(call) => {
                self.read(&workspace, &rights, call, cancel).map_err(|error| error.to_string())
            }
            ToolCall::Edit(call) => edited(workspace.edit(call)),
            ToolCall::Write(call) => edited(workspace.write(call)),
            ToolCall::Run(command) => self.run(command, &rights, cancel),
        };
        let ok = Some(outcome.as_ref().is_ok_and(|answer| answer.exit_code == 0));
        self.report(EventKind::ToolEnd { id, name, class, ok });
        outcome.map_err(Halt::Refusal)
    }

    /// Rules are read anew for each call.
    fn rights_for(
        &self,
        (name, call): (&str, &ToolCall),
        client: &Client,
        has_agreed: bool,
    ) -> Result<Rights, Halt> {
        let policy = LoadedPolicy::load(&self.runner.project).policy;
        let granted = Rights::grant(&self.site, &policy, client, (name, call), has_agreed);
        let refusal = match (call, &granted) {
            // Nobody is asked in vain.
            (ToolCall::Run(line), Err(Halt::Question(_))) => {
                policy.admit_line(line, Isolation::Strict).refusal()
            }
            (ToolCall::Run(_), _) => None,
            // What was misread may have named a secret.
            _ => policy.broken().map(|why| format!("may not use {name}: {why}")),
        };
        refusal.map_or(granted, |why| Err(Halt::Refusal(why)))
    }

    fn read(
        &self,
        workspace: &Workspace,
        rights: &Rights,
        call: &ReadCall,
        cancel: &AtomicBool,
    ) -> Result<Answer, ToolError> {
        let started = Instant::now();
        let execute = || {
            workspace.read_observed(call, &mut |_, _| match cancel.load(Ordering::Relaxed) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            })
        };
        // The daemon reads ahead with no guard.
        let is_open = !rights.may_hide()
            || matches!(call, ReadCall::File(file) if workspace.may_read(&file.path));
        let reads::Answer { text, hit } = match self.reader.as_ref().filter(|_| is_open) {
            Some(reader) => reader.read(call, execute)?,
            None => reads::Answer { text: execute()?, hit: None },
        };
        let delivery = match hit {
            Some(Hit { native, waited }) => Delivery::Ahead { waited, native },
            None => Delivery::Direct(started.elapsed()),
        };
        Ok(Answer::done(text, delivery))
    }

    fn run(&self, command: &str, rights: &Rights, cancel: &AtomicBool) -> Outcome {
        let answer = self.runner.run(command, rights.sandbox(), cancel)?;
        if let Some(reader) = self.reader.as_ref().filter(|_| answer.exit_code != 0) {
            reader.command_failed(&answer.text, self.workspace.root());
        }
        Ok(answer)
    }

    fn classify(&self, call: &ToolCall) -> ToolClass {
        let root = self.workspace.root();
        let edit = |path: &str| ToolClass::Edit { paths: vec![root.join(path)] };
        match call {
            ToolCall::Read(call) => ToolClass::Read(call.clone()),
            ToolCall::Edit(call) => edit(&call.path),
            ToolCall::Write(call) => edit(&call.path),
            ToolCall::Run(command) => {
                ToolClass::Shell { command: command.clone(), cwd: root.into() }
            }
        }
    }

    fn report(&self, kind: EventKind) {
        if self.runner.options.events {
            self.events.send(kind);
        }
    }
}
