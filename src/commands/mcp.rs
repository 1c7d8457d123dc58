//! `mcp` and `demo`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use toolahead_mcp::Options;
use toolahead_store::Project;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve the file tools and `run` to an MCP client, on stdin and stdout
    Mcp(Mcp),
    /// Play an edit-test loop on a small built-in project, without and with running ahead
    Demo,
}

#[derive(clap::Args)]
pub struct Mcp {
    /// The folder that the tools work in [default: the project around the current folder]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Accepted for Python ToolAhead's configurations; the daemon is found by its workspace
    #[arg(long)]
    url: Option<String>,
    /// Accepted for Python ToolAhead's configurations; a read that is running ahead is always joined
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    lookup_wait: Option<Duration>,
    /// How long `run` waits for a run ahead before it starts afresh
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    #[arg(env = "PREFETCH_REPLAY_WAIT", default_value = "125")]
    replay_wait: Duration,
    /// How long a command may take
    #[arg(long, value_name = "SECONDS", value_parser = some_seconds)]
    #[arg(env = "PREFETCH_COMMAND_TIMEOUT", default_value = "120")]
    command_timeout: Duration,
    /// Do not tell the daemon about tool calls [env: TOOLAHEAD_MCP_EVENTS=0]
    #[arg(long)]
    no_events: bool,
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Mcp(mcp) => mcp.run(),
            Self::Demo => crate::demo::run(),
        }
    }
}

impl Mcp {
    fn run(self) -> anyhow::Result<ExitCode> {
        let project = match &self.workspace {
            Some(workspace) => Project::at(workspace)?,
            None => Project::around(".".as_ref())?,
        };
        let silenced = std::env::var_os("TOOLAHEAD_MCP_EVENTS").is_some_and(|value| value == "0");
        let options = Options {
            replay_wait: self.replay_wait,
            command_timeout: self.command_timeout,
            events: !self.no_events && !silenced,
        };
        toolahead_mcp::serve(project, options)?;
        Ok(ExitCode::SUCCESS)
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.trim().parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    time.ok_or("expected a number of seconds, such as 0.5")
}

fn some_seconds(text: &str) -> Result<Duration, &'static str> {
    Some(seconds(text)?).filter(|time| !time.is_zero()).ok_or("expected more than 0 seconds")
}
