//! The audit log: one line of JSON for each run in the sandbox.

use std::fs::{self, OpenOptions};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::unistd::{User, getuid};
use serde_json::{Value, json};
use toolahead_model::{Check, Digest, Isolation, Taint, ViewKind};

use crate::{FileError, Project, redact};

/// At this size the log becomes `audit.1.jsonl`, replacing the one before.
const SIZE_LIMIT: u64 = 4 << 20;
/// The most denials in one entry.
const DENIAL_LIMIT: usize = 16;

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
    /// In verify mode, the real run agreed with it.
    Verified,
    Differed,
    /// It was a warm-up, and its products were kept.
    Warmed,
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
    /// Those that were last active when it began.
    pub agent: Option<String>,
    pub session: Option<String>,
    pub wall: Duration,
}

/// `audit.jsonl` in the project's state.
#[derive(Debug)]
pub struct AuditLog {
    path: PathBuf,
    workspace: String,
    writing: Mutex<()>,
}

impl AuditLog {
    pub fn new(project: &Project) -> Self {
        // Now, since a directory service may take its time.
        LazyLock::force(&USER);
        let workspace = project.workspace().to_string_lossy().into_owned();
        Self { path: project.state_dir().join("audit.jsonl"), workspace, writing: Mutex::new(()) }
    }

    /// The logs of all projects whose state is in `home`, to read.
    pub fn all_in(home: &Path) -> Vec<Self> {
        let log = |project: fs::DirEntry| Self {
            path: project.path().join("audit.jsonl"),
            workspace: project.file_name().to_string_lossy().into_owned(),
            writing: Mutex::new(()),
        };
        fs::read_dir(home.join("projects")).into_iter().flatten().flatten().map(log).collect()
    }

    /// The records of the log before and of this one, and the number of lines that are none.
    pub fn read(&self) -> Result<(Vec<Value>, usize), FileError> {
        let (mut records, mut damaged) = (Vec::new(), 0);
        for path in [self.path.with_extension("1.jsonl"), self.path.clone()] {
            let text = match fs::read(&path) {
                Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
                Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => continue,
                Err(cause) => return Err(FileError::Read { path, cause }),
            };
            for line in
                text.trim_start_matches('\u{feff}').lines().filter(|it| !it.trim().is_empty())
            {
                let Ok(Value::Object(mut record)) = serde_json::from_str(line) else {
                    damaged += 1;
                    continue;
                };
                // Older records do not name it.
                record.entry("workspace").or_insert_with(|| self.workspace.clone().into());
                records.push(record.into());
            }
        }
        Ok((records, damaged))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn record(&self, entry: &AuditEntry) -> Result<(), FileError> {
        let _writing = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        self.append(&line(entry, &self.workspace))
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

/// From the password database, since anyone can set `USER`.
static USER: LazyLock<String> = LazyLock::new(|| {
    let id = getuid();
    User::from_uid(id).ok().flatten().map_or_else(|| id.to_string(), |user| user.name)
});

fn line(entry: &AuditEntry, workspace: &str) -> String {
    let denials = entry.denials.iter().take(DENIAL_LIMIT).map(|it| redact::text(&it.to_string()));
    let json = json!({
        "version": 1,
        "time": SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as f64 / 1e3,
        "argv": redact::argv(&entry.check.argv),
        "dir": entry.check.dir,
        "rule": redact::text(&entry.rule),
        "isolation": entry.isolation,
        "view": entry.view,
        "generation": entry.generation,
        "snapshot_hash": entry.snapshot_hash.map(|hash| hash.to_string()),
        "denials": denials.collect::<Vec<_>>(),
        "fate": entry.fate,
        "wall_s": entry.wall.as_millis() as f64 / 1e3,
        "workspace": workspace,
        "user": *USER,
        "agent": entry.agent,
        "session": entry.session.as_deref().map(redact::text),
    });
    format!("{json}\n")
}

#[cfg(test)]
#[path = "audit_tests.rs"]
mod tests;
