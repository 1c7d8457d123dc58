//! The daemon of a world, and what its commands say about it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use toolahead_model::{Reply, Request};
use toolahead_store::{Door, Project};

use super::process::holds_within;
use super::{Process, Ran, Run, World, binary, wait_for};

/// A foreground `toolahead serve`. Dropping it stops it, and shows its log if the test failed.
pub struct Daemon {
    pub process: Process,
    log: PathBuf,
}

impl Daemon {
    /// What it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Sends a signal and waits for it to end.
    pub fn end_with(&mut self, signal: Signal) {
        self.process.signal(signal);
        self.process.wait();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if !self.process.has_ended() {
            self.process.signal(Signal::SIGTERM);
            holds_within(Duration::from_secs(20), || self.process.has_ended());
        }
        if std::thread::panicking() {
            eprintln!("--- the daemon's log\n{}", self.log());
        }
    }
}

impl World {
    /// `toolahead serve` as the host has it, to add arguments to or to see refused.
    pub fn serve_command(&self) -> Command {
        let mut words: Vec<OsString> = self.host.wrapper.clone();
        words.push(binary().into());
        let mut command = self.command(&words[0]);
        command.args(&words[1..]).args(["serve", "--isolation", self.host.isolation]);
        command.args(self.host.view.iter().flat_map(|view| ["--view", view]));
        command.envs(self.host.daemon_env.iter().cloned());
        command
    }

    /// Starts the daemon and waits until it answers. If it cannot start, the test fails.
    #[must_use]
    #[track_caller]
    pub fn serve(&self) -> Daemon {
        self.serve_with(&mut self.serve_command())
    }

    #[must_use]
    #[track_caller]
    pub fn serve_with(&self, command: &mut Command) -> Daemon {
        let log = self.root().join("serve.log");
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let process = command.stdout(file.try_clone().unwrap()).stderr(file).start();
        let mut daemon = Daemon { process, log };
        let mut status = self.toolahead(&["status", "--json"]);
        status.current_dir(command.get_current_dir().unwrap());
        wait_for("the daemon to answer", || {
            assert!(!daemon.process.has_ended(), "the daemon did not start");
            serde_json::from_slice::<Value>(&status.ran().stdout).is_ok_and(|it| it["pid"].is_u64())
        });
        daemon
    }

    /// What `toolahead status --json` prints. Tests poll it, so a daemon at the usual place is
    /// asked directly, which spares starting a program.
    #[track_caller]
    pub fn status(&self) -> Value {
        let directly = || {
            let project = Project::with_home(&self.workspace(), self.home().join(".toolahead"));
            let socket = Door::of(&project.ok()?).socket();
            let mut daemon = toolahead_client::Daemon::at(&socket, Duration::from_secs(5)).ok()?;
            let Ok(Reply::Stats(json)) = daemon.ask(&Request::Stats) else { return None };
            Some(json)
        };
        let json = directly().unwrap_or_else(|| self.toolahead(&["status", "--json"]).ok());
        serde_json::from_str(&json).unwrap()
    }

    /// A counter of `stats`, such as `hits`.
    #[track_caller]
    pub fn stat(&self, name: &str) -> u64 {
        self.status()["stats"][name].as_u64().unwrap_or_else(|| panic!("no counter {name}"))
    }

    /// Polls the status until `done` holds.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut done: impl FnMut(&Value) -> bool) {
        wait_for(what, || done(&self.status()));
    }

    /// Waits until a result is prepared and no run is in progress.
    #[track_caller]
    pub fn wait_prepared(&self) {
        let empty = |list: &Value| list.as_array().unwrap().is_empty();
        self.wait_until("a prepared result", |now| {
            !empty(&now["cache"]) && empty(&now["inflight"])
        });
    }

    #[track_caller]
    pub fn allow(&self, command: &str) {
        self.toolahead(&["allow", command]).ok();
    }

    /// `toolahead ahead --wait -- ARGV`.
    pub fn ahead(&self, argv: &[&str]) -> Ran {
        self.toolahead(&["ahead", "--wait", "--"]).args(argv).ran()
    }

    /// `toolahead run -- ARGV`.
    pub fn run(&self, argv: &[&str]) -> Ran {
        self.toolahead(&["run", "--"]).args(argv).ran()
    }

    /// Makes one call through `call`, and says whether the daemon counted it as a hit.
    #[track_caller]
    pub fn counting<T>(&self, call: impl FnOnce() -> T) -> (T, bool) {
        let counts = || {
            let stats = &self.status()["stats"];
            (stats["hits"].as_u64().unwrap(), stats["misses"].as_u64().unwrap())
        };
        let before = counts();
        let result = call();
        // The verdict can reach the daemon after the caller has exited; a call that is no
        // candidate never does.
        let mut after = before;
        holds_within(Duration::from_secs(3), || {
            after = counts();
            after != before
        });
        (result, after.0 > before.0)
    }

    /// `toolahead why`, for the message of a failure.
    pub fn why(&self) -> String {
        let ran = self.toolahead(&["why"]).ran();
        ran.out() + &ran.err()
    }

    /// Sends what Claude Code does before or after a shell call of `line`.
    #[track_caller]
    pub fn hook(&self, event: &str, line: &str) {
        let payload = json!({
            "hook_event_name": event, "session_id": "s", "cwd": self.workspace(),
            "tool_name": "Bash", "tool_input": { "command": line },
        });
        let mut hook = self.toolahead(&["hook", "claude"]).stdin(Stdio::piped()).start();
        serde_json::to_writer(hook.0.stdin.take().unwrap(), &payload).unwrap();
        assert!(hook.wait().success());
        self.status();
    }
}
