//! `toolahead codex`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::process::{self, ExitCode, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgrp, tcgetpgrp};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use toolahead_integration::relay;
use toolahead_model::Status;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run `codex exec --json ARGS`, and read ahead the files that its commentary names
    Codex {
        /// Accepted from Python ToolAhead's command lines; the daemon is found by its workspace
        #[arg(long, hide = true)]
        event_url: Option<String>,
        /// How long to wait at the end for the last events to reach the daemon
        #[arg(long, value_name = "SECONDS", default_value = "0.5", value_parser = seconds)]
        event_timeout: Duration,
        /// Arguments of `codex exec`
        #[arg(value_name = "ARGS", trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.trim().parse().ok().and_then(|time| Duration::try_from_secs_f64(time).ok());
    time.ok_or("expected a number of seconds, 0 or more")
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Self::Codex { event_timeout, arguments, .. } = self;
        let signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
        let mut codex = process::Command::new("codex");
        // Codex refuses a flag that is given twice.
        let json = arguments.iter().take_while(|word| *word != "--").all(|word| word != "--json");
        codex.arg("exec").args(json.then_some("--json")).args(&arguments).stdout(Stdio::piped());
        let mut codex = codex.spawn().context("cannot start codex (is it on PATH?)")?;
        let pid = Pid::from_raw(codex.id().cast_signed());
        thread::spawn(move || forward(signals, pid));

        let events = codex.stdout.take().context("codex has no output to relay")?;
        let folder = relay::working_folder(&arguments);
        let relayed = relay::relay(events, io::stdout().lock(), &folder, event_timeout);
        let status = Status::from(codex.wait()?);
        // If our reader left, Codex has met a closed pipe too, and its status tells.
        if let Some(cause) = relayed.err().filter(|cause| cause.kind() != ErrorKind::BrokenPipe) {
            return Err(cause).context("cannot write Codex's events");
        }
        // A shell stops its script on Ctrl-C only if the command itself died of it.
        if let Status::Signalled(signal @ (SIGHUP | SIGINT | SIGTERM)) = status {
            signal_hook::low_level::emulate_default_handler(signal)?;
        }
        Ok(ExitCode::from(status.code() as u8))
    }
}

fn forward(mut signals: Signals, codex: Pid) {
    let in_foreground = || File::open("/dev/tty").is_ok_and(|tty| tcgetpgrp(tty) == Ok(getpgrp()));
    for signal in &mut signals {
        // The terminal has sent these to Codex as well, and a second one would hurry its exit.
        if !(matches!(signal, SIGINT | SIGQUIT) && in_foreground()) {
            let _ = kill(codex, Signal::try_from(signal).ok());
        }
    }
}
