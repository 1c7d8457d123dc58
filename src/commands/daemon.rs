//! `serve` and `stop`.

mod handover;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, bail};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use toolahead_client::{current_call, stop_daemons};
use toolahead_engine::{Engine, Handle, Options, StartError, Tuning};
use toolahead_integration::proxy::Observer;
use toolahead_model::reads::Streamed;
use toolahead_model::{Isolation, Streams, printable};
use toolahead_sandbox::{Limits, Sandbox, Unavailable, process};
use toolahead_store::{LoadedPolicy, Project};

use self::handover::take_lease;
use super::isolation::IsolationOptions;
use super::{proxy, workspace::Workspace};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the daemon in the foreground; otherwise it starts by itself
    Serve(Serve),
    /// Stop the project's daemon
    Stop {
        #[command(flatten)]
        workspace: Workspace,
    },
}

#[derive(clap::Args)]
pub struct Serve {
    /// The project's root
    #[arg(long, value_name = "DIR", default_value = ".")]
    workspace: PathBuf,
    #[command(flatten)]
    isolation: IsolationOptions,
    /// A table of Python ToolAhead's to import into the history
    #[arg(long, env = "PREFETCH_TABLE", value_name = "FILE")]
    table: Option<PathBuf>,
    #[command(flatten)]
    proxy: proxy::Options,
    #[arg(long, hide = true)]
    background: bool,
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(serve) => serve.run()?,
            Self::Stop { workspace } => {
                let project = workspace.project()?;
                let shown = shown(&project);
                let stopped = stop_daemons(&project).with_context(|| {
                    format!("cannot stop the daemon of {shown} (end its process with kill)")
                })?;
                writeln!(
                    io::stdout(),
                    "{} {shown}",
                    if stopped { "Stopped the daemon of" } else { "No daemon serves" }
                )?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Serve {
    fn run(self) -> anyhow::Result<()> {
        if self.background {
            process::close_inherited_descriptors();
            // Out of the agent's session, which ends with its terminal.
            nix::unistd::setsid().context("cannot leave the caller's session")?;
        }
        let mut signals = Signals::new(
            [SIGINT, SIGTERM, SIGHUP]
                .into_iter()
                .filter(|signal| *signal != SIGHUP || !toolahead_process::is_ignored(SIGHUP)),
        )?;
        start_logging(self.background);
        let project = Project::at(&self.workspace)?;
        let tuning = Tuning::from_env()?;
        let isolation = LoadedPolicy::load(&project).policy.isolation(self.isolation.isolation);
        let (place, limits, view) = (project.clone(), Limits::from_env()?, self.isolation.view);
        let probe = move || Sandbox::probe(&place, isolation, view, limits);
        let (lease, sandbox) = if self.background {
            // First, so that whoever started us can hand over its events and go.
            let Some(lease) = take_lease(&project, true)? else { return Ok(()) };
            (lease, probe())
        } else {
            let sandbox = probe();
            if let (Isolation::Strict, Err(why)) = (isolation, &sandbox) {
                bail!("strict isolation is not available: {why}");
            }
            (
                take_lease(&project, false)?
                    .ok_or_else(|| StartError::Taken(project.workspace().to_owned()))?,
                sandbox,
            )
        };
        let mut banner = format!(
            "workspace: {}\nisolation: {}\n",
            shown(&project),
            describe(isolation, &sandbox)
        );
        let options = Options {
            isolation,
            sandbox,
            probe: Arc::new(probe),
            background: self.background,
            // One that starts by itself has left the caller's folder.
            table: self.table.map(|table| match table.strip_prefix("~") {
                Ok(rest) => std::env::home_dir().unwrap_or_default().join(rest),
                Err(_) if self.background => project.workspace().join(table),
                Err(_) => table,
            }),
            gate: self.proxy.gate(),
            tuning,
            own_setting: current_call(Vec::new(), Streams::Merged).ok(),
        };
        let engine = Engine::new(project, lease, options, std::env::current_exe()?);
        let handle = engine.handle();
        // In the background it would take the usual port from the user's own `serve`.
        let proxy = (!self.background)
            .then(|| self.proxy.start(Arc::new(ProxyObserver(handle.clone()))))
            .transpose();
        match &proxy {
            Ok(line) => banner.extend(line.iter().map(|line| format!("proxy:     {line}\n"))),
            Err(_) => handle.stop(),
        }
        if proxy.is_ok() {
            let _ = write!(io::stdout(), "ToolAhead {}\n{banner}", toolahead_model::VERSION);
        }
        thread::spawn(move || signals.forever().for_each(|_| handle.stop()));
        engine.run();
        proxy.map(drop)
    }
}

fn describe(isolation: Isolation, sandbox: &Result<Sandbox, Unavailable>) -> String {
    let host = match sandbox {
        Ok(sandbox) => &sandbox.host,
        Err(why) => return format!("{isolation}; no command runs ahead: {why}"),
    };
    let gaps = host.guarantees().into_iter().filter(|guarantee| !guarantee.enforced);
    let gaps: String = gaps
        .map(|gap| format!("\n           not guaranteed: {} ({})", gap.name, gap.note))
        .collect();
    format!("{isolation}, on the {} view{gaps}", host.view)
}

fn shown(project: &Project) -> String {
    printable(&project.workspace().to_string_lossy())
}

fn start_logging(background: bool) {
    let quiet =
        background || std::env::var_os("PREFETCH_QUIET").is_some_and(|setting| setting == "1");
    let level = if quiet { tracing::Level::WARN } else { tracing::Level::INFO };
    let log =
        tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).with_max_level(level);
    // A terminal that has gone must not take the daemon with it.
    log.log_internal_errors(false).init();
}

struct ProxyObserver(Handle);

impl Observer for ProxyObserver {
    fn stats(&self) -> serde_json::Value {
        self.0.stats()
    }

    fn streamed(&self, seen: Streamed) {
        self.0.reads.streamed(seen);
    }
}
