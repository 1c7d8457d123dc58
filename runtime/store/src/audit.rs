//! The audit log: one line of JSON for each run in the sandbox.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use regex::Regex;
use serde_json::json;
use toolahead_model::{Check, Digest, Isolation, Taint, ViewKind};
use toolahead_policy::shell;

use crate::{FileError, Project};

/// At this size the log becomes `audit.1.jsonl`, replacing the one before.
const SIZE_LIMIT: u64 = 4 << 20;
/// The most denials in one entry.
const DENIAL_LIMIT: usize = 16;
/// The most characters of one text.
const TEXT_LIMIT: usize = 2000;

/// What became of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Replayed,
    /// A claim found that it no longer matched.
    Rejected,
    /// An input changed before anyone asked.
    Superseded,
    /// Nobody asked in time.
    Expired,
    /// It was ended or dropped to make way, or because the daemon stopped.
    Cancelled,
    Tainted,
    /// The sandbox failed.
    Failed,
}

/// One run, recorded once its fate is known. There is no place for outputs or the environment.
#[derive(Clone, Debug)]
pub struct AuditEntry {
    pub check: Check,
    /// The rule that admitted it.
    pub rule: String,
    pub isolation: Isolation,
    pub view: Option<ViewKind>,
    pub generation: u64,
    /// `None` if the run did not finish.
    pub snapshot_hash: Option<Digest>,
    pub denials: Vec<Taint>,
    pub fate: Fate,
    pub wall: Duration,
}

/// `audit.jsonl` in the project's state.
#[derive(Debug)]
pub struct AuditLog {
    path: PathBuf,
    writing: Mutex<()>,
}

impl AuditLog {
    pub fn new(project: &Project) -> Self {
        Self { path: project.state_dir().join("audit.jsonl"), writing: Mutex::new(()) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn record(&self, entry: &AuditEntry) -> Result<(), FileError> {
        let _writing = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        self.append(&line(entry))
            .map_err(|cause| FileError::Write { path: self.path.clone(), cause })
    }

    fn append(&self, line: &str) -> io::Result<()> {
        if fs::metadata(&self.path).is_ok_and(|log| log.len() + line.len() as u64 > SIZE_LIMIT) {
            fs::rename(&self.path, self.path.with_extension("1.jsonl"))?;
        }
        OpenOptions::new()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(&self.path)?
            .write_all(line.as_bytes())
    }
}

fn line(entry: &AuditEntry) -> String {
    let shell_line = shell::line_of(&entry.check.argv);
    let argv = entry.check.argv.iter().map(|word| match ASSIGNMENT.captures(word) {
        // The whole rest of a single word is the value, spaces included.
        Some(found) if found.get_match().start() == 0 && shell_line != Some(word) => {
            format!("{}=…", &found[2])
        }
        _ => without_values(word),
    });
    let denials = entry.denials.iter().take(DENIAL_LIMIT).map(|taint| cut(&taint.to_string()));
    let json = json!({
        "version": 1,
        "time": SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as f64 / 1e3,
        "argv": argv.take(TEXT_LIMIT / 10).collect::<Vec<_>>(),
        "dir": entry.check.dir,
        "rule": without_values(&entry.rule),
        "isolation": entry.isolation,
        "view": entry.view,
        "generation": entry.generation,
        "snapshot_hash": entry.snapshot_hash.map(|hash| hash.to_string()),
        "denials": denials.collect::<Vec<_>>(),
        "fate": entry.fate,
        "wall_s": entry.wall.as_millis() as f64 / 1e3,
    });
    format!("{json}\n")
}

/// `NAME=value` at the start of a shell word.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r#"(^|[\s;&|(`])([A-Za-z_][A-Za-z0-9_]*)=(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s;&|])*"#;
    Regex::new(pattern).expect("the pattern is a constant")
});

/// A command can spell out environment values, as in `env TOKEN=abc pytest`.
fn without_values(text: &str) -> String {
    cut(&ASSIGNMENT.replace_all(text, "$1$2=…"))
}

fn cut(text: &str) -> String {
    text.chars().take(TEXT_LIMIT).collect()
}

#[cfg(test)]
#[path = "audit_tests.rs"]
mod tests;
