//! Meeting the agents: their settings, their hooks, and checking both.

mod doctor;
mod init;
mod report;

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;
use toolahead_integration::install::Scope;
use toolahead_integration::{Agent, hook};

use super::isolation::IsolationOptions;
use init::{Choice, InitOptions, Target};

/// Larger payloads are dropped. The agents cut a tool's output far below this.
const PAYLOAD_LIMIT: u64 = 64 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set up your coding agents to use ToolAhead, in this project or in all
    Init {
        /// The agents to set up [default: both; with --global also OpenCode and Pi, if installed]
        #[arg(long, value_enum, ignore_case = true)]
        agent: Option<Choice>,
        #[command(flatten)]
        options: InitOptions,
    },
    /// Like `init --agent claude`
    InitClaude(InitOptions),
    /// Like `init --agent codex`
    InitCodex(InitOptions),
    /// Like `init --agent antigravity` (experimental)
    InitAntigravity(InitOptions),
    /// Take out of the agents' settings what `init` put in
    Uninstall {
        /// The agents to restore
        #[arg(long, value_enum, ignore_case = true, default_value = "all")]
        agent: Choice,
        #[command(flatten)]
        target: Target,
    },
    /// Check the isolation, the agents' settings and the daemon, and say how to mend them
    Doctor {
        /// The project [default: the one around the current folder]
        #[arg(long, value_name = "DIR")]
        project: Option<PathBuf>,
        #[command(flatten)]
        isolation: IsolationOptions,
        /// Print the versions, the self-test and what has tainted runs, for a bug report
        #[arg(long)]
        report: bool,
        /// Accepted for Python ToolAhead's sake; the daemon is found by its project
        #[arg(long, hide = true)]
        url: Option<String>,
    },
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Called by an agent, with an event on stdin
    #[command(hide = true)]
    Hook {
        /// The agent, then the event's name if the payload lacks it. Settings from a later version may add more.
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        words: Vec<String>,
    },
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Init { agent, options } => init::init(agent, &options)?,
            Self::InitClaude(options) => init::init(Some(Choice::Claude), &options)?,
            Self::InitCodex(options) => init::init(Some(Choice::Codex), &options)?,
            Self::InitAntigravity(options) => init::init(Some(Choice::Antigravity), &options)?,
            Self::Uninstall { agent, target } => init::uninstall(agent, &target)?,
            Self::Doctor { project, isolation, report, url: _ } => {
                return doctor::run(project.as_deref(), &isolation, report);
            }
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(
                    shell,
                    &mut crate::Cli::command(),
                    "toolahead",
                    &mut script,
                );
                io::stdout().write_all(&script)?;
            }
            Self::Hook { words } => answer_hook(&words),
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Cannot fail: an agent takes a hook's error for a verdict on its call.
fn answer_hook(words: &[String]) {
    let word = |index: usize| words.get(index).map_or("", String::as_str);
    let mut payload = Vec::new();
    let _ = io::stdin().take(PAYLOAD_LIMIT).read_to_end(&mut payload);
    if let Some(agent) = Agent::ALL.into_iter().find(|agent| agent.id() == word(0)) {
        let scope = Scope::among(words.iter().map(String::as_str));
        // The MCP tools are set up project by project.
        let is_for_tools = (agent, scope) == (Agent::Claude, Scope::Project);
        let about_tools = is_for_tools.then(|| toolahead_mcp::answer_claude(&payload)).flatten();
        let answer = about_tools.unwrap_or_else(|| {
            hook::answer(agent, scope, word(1), &payload, |project| {
                toolahead_mcp::note_hidden(agent.id(), project)
            })
        });
        let _ = io::stdout().write_all(answer.as_bytes());
    }
}
