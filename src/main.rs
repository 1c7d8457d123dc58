//! The `toolahead` binary: arguments, wiring and terminal output.

mod commands;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Runs your coding agent's next check ahead, and replays it only if running it now would give the same.
#[derive(Parser)]
#[command(name = "toolahead", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Agents(commands::agents::Command),
    #[command(flatten)]
    Rules(commands::rules::Command),
    #[command(flatten)]
    Mcp(commands::mcp::Command),
    #[command(flatten)]
    Reports(commands::reports::Command),
    #[command(flatten)]
    Relay(commands::relay::Command),
}

fn dispatch() -> anyhow::Result<ExitCode> {
    match Cli::try_parse().map_or_else(|usage| usage.exit(), |cli| Some(cli.command)) {
        Some(Command::Agents(command)) => command.run(),
        Some(Command::Rules(command)) => command.run(),
        Some(Command::Mcp(command)) => command.run(),
        Some(Command::Reports(command)) => command.run(),
        Some(Command::Relay(command)) => command.run(),
        None => Ok(ExitCode::SUCCESS),
    }
}

fn main() -> ExitCode {
    dispatch().unwrap_or_else(|error| {
        eprintln!("toolahead: {error:#}");
        ExitCode::from(2)
    })
}
