//! The `toolahead` binary: arguments, wiring and terminal output.

mod commands;
mod demo;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
mod static_glibc;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

const HOW_TO_BEGIN: &str = "\
ToolAhead runs your coding agent's next check while the agent is still thinking.

  toolahead demo            see it work on a small project of its own
  toolahead init --global   set up your agents for every project, then use them as always
  toolahead init            or for this project alone
  toolahead status          see the seconds saved
  toolahead doctor          check the isolation and the agents' settings
  toolahead --help          list every command
";

/// Runs your coding agent's next check ahead, and replays it only if running it now would give the same.
#[derive(Parser)]
#[command(name = "toolahead", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Agents(commands::agents::Command),
    #[command(flatten)]
    Daemon(commands::daemon::Command),
    #[command(flatten)]
    Runs(commands::runs::Command),
    #[command(flatten)]
    Rules(commands::rules::Command),
    #[command(flatten)]
    Mcp(commands::mcp::Command),
    #[command(flatten)]
    Reports(commands::reports::Command),
    #[command(flatten)]
    Relay(commands::relay::Command),
}

/// The forms that come with each call or edit, for which building clap's parser takes too long.
fn frequent_command(arguments: &[OsString]) -> Option<Command> {
    let words: Vec<&str> = arguments.iter().take(3).map(|it| it.to_str().unwrap_or("")).collect();
    match words[..] {
        ["run", "--", _] => Some(Command::Runs(commands::runs::Command::Run {
            workspace: Default::default(),
            setting: false,
            shim: false,
            command: arguments[2..].to_vec(),
        })),
        ["ahead", "--wait", "--"] | ["ahead", "--", _] => {
            let wait = words[1] == "--wait";
            let command =
                arguments[2 + usize::from(wait)..].iter().map(|it| it.to_str().map(Into::into));
            let command = command.collect::<Option<Vec<String>>>().filter(|it| !it.is_empty())?;
            let workspace = Default::default();
            Some(Command::Runs(commands::runs::Command::Ahead { workspace, wait, command }))
        }
        ["hook", agent] | ["hook", agent, "--global" | "--plugin"] if !agent.starts_with('-') => {
            let words = words[1..].iter().map(|word| (*word).to_owned()).collect();
            Some(Command::Agents(commands::agents::Command::Hook { words }))
        }
        _ => None,
    }
}

fn dispatch(arguments: &[OsString]) -> anyhow::Result<ExitCode> {
    match frequent_command(arguments).or_else(|| Cli::parse().command) {
        Some(Command::Agents(command)) => command.run(),
        Some(Command::Daemon(command)) => command.run(),
        Some(Command::Runs(command)) => command.run(),
        Some(Command::Rules(command)) => command.run(),
        Some(Command::Mcp(command)) => command.run(),
        Some(Command::Reports(command)) => command.run(),
        Some(Command::Relay(command)) => command.run(),
        None => Ok(io::stdout().write_all(HOW_TO_BEGIN.as_bytes()).map(|()| ExitCode::SUCCESS)?),
    }
}

fn main() -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if cfg!(target_feature = "crt-static") {
        static_glibc::use_built_in_lookups();
    }
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    if arguments.first().is_some_and(|first| first == toolahead_sandbox::SUPERVISOR_ARGUMENT) {
        return toolahead_sandbox::supervise();
    }
    dispatch(&arguments).unwrap_or_else(|error| {
        // The reader has left, as `head` does.
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        let _ = writeln!(io::stderr(), "toolahead: {error:#}");
        ExitCode::from(2)
    })
}
