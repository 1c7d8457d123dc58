//! The demo's project and state, in a scratch folder.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use serde_json::Value;
use tempfile::TempDir;

use super::CHECK;

const FILES: [(&str, &str); 2] =
    [("roman.sh", include_str!("project/roman.sh")), ("test.sh", include_str!("project/test.sh"))];

const KEPT_VARIABLES: [&str; 5] =
    ["HOME", "PATH", "TMPDIR", "TOOLAHEAD_ISOLATION", "TOOLAHEAD_VIEW"];

const START_LIMIT: Duration = Duration::from_secs(30);

pub struct Stage {
    scratch: TempDir,
    program: PathBuf,
}

/// The stage's daemon, which is stopped when this is dropped.
pub struct Daemon<'a> {
    stage: &'a Stage,
    process: Child,
}

impl Stage {
    pub fn new() -> anyhow::Result<Self> {
        let scratch = TempDir::with_prefix("toolahead-demo-")
            .context("cannot make a scratch folder; set TMPDIR to a writable one")?;
        let stage = Self { scratch, program: std::env::current_exe()? };
        stage.reset()?;
        Ok(stage)
    }

    pub fn root(&self) -> &Path {
        self.scratch.path()
    }

    fn workspace(&self) -> PathBuf {
        self.root().join("project")
    }

    /// Puts the project back as it was before the first edit.
    pub fn reset(&self) -> anyhow::Result<()> {
        let workspace = self.workspace();
        let _ = fs::remove_dir_all(&workspace);
        fs::create_dir(&workspace)?;
        for (name, content) in FILES {
            fs::write(workspace.join(name), content)?;
            fs::set_permissions(workspace.join(name), Permissions::from_mode(0o755))?;
        }
        self.output(&["allow", CHECK, "--project", "."]).map(drop)
    }

    /// This program in the project, with a state folder of its own.
    pub fn toolahead(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).current_dir(self.workspace()).stdin(Stdio::null()).env_clear();
        let kept = KEPT_VARIABLES.map(|name| Some((name, std::env::var_os(name)?)));
        command.envs(kept.into_iter().flatten());
        command.env("TOOLAHEAD_HOME", self.root().join("state")).env("TOOLAHEAD_AUTOSTART", "0");
        // Its two timings are comparable only if the guess runs, however busy the machine is.
        command.env("TOOLAHEAD_GIVE_WAY", "0");
        // It has only two calls to replay, and compares them with the real ones itself.
        command.env("TOOLAHEAD_VERIFY_FIRST", "0");
        command
    }

    fn output(&self, arguments: &[&str]) -> anyhow::Result<String> {
        let output = self.toolahead(arguments).output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`toolahead {}` failed: {}", arguments[0], errors.trim());
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    pub fn report(&self) -> anyhow::Result<String> {
        fs::read_to_string(self.workspace().join("report.txt")).context("the tests left no report")
    }

    pub fn why(&self) -> anyhow::Result<String> {
        self.output(&["why"])
    }

    pub fn serve(&self) -> anyhow::Result<Daemon<'_>> {
        let mut serve = self.toolahead(&["serve", "--workspace", ".", "--port", "0"]);
        let process = serve.stdout(Stdio::null()).stderr(File::create(self.log())?).spawn()?;
        Ok(Daemon { stage: self, process })
    }

    fn log(&self) -> PathBuf {
        self.root().join("daemon.log")
    }
}

impl Daemon<'_> {
    /// Waits until the daemon answers, and says why it runs nothing ahead, if it does not.
    pub fn obstacle(&mut self) -> anyhow::Result<Option<String>> {
        let started = Instant::now();
        let status = loop {
            match self.stage.output(&["status", "--json"]) {
                Ok(status) => break status,
                Err(_) if self.process.try_wait()?.is_none() && started.elapsed() < START_LIMIT => {
                    sleep(Duration::from_millis(10));
                }
                Err(_) => {
                    bail!("the daemon did not start: {}", fs::read_to_string(self.stage.log())?)
                }
            }
        };
        let isolation = &serde_json::from_str::<Value>(&status)?["isolation"];
        let reason = isolation["reason"].as_str().unwrap_or("nothing confines a command here");
        Ok(isolation["view"].is_null().then(|| reason.to_owned()))
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        let _ = self.stage.output(&["stop"]);
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
