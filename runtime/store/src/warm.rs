//! The warm-ups that the user approved, and what became of them. Git worktrees share both with
//! their main checkout, since it is a new worktree that needs one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolahead_model::Isolation;
use toolahead_policy::{Admission, Policy, mask};

use crate::files::{self, FileError};
use crate::{ConfigBytes, LoadedPolicy, Project, Trust, redact};

const VERSION: u64 = 1;
const APPROVALS: &str = "warm.json";
/// Apart, so that the daemon never writes the approvals.
const LOG: &str = "warm-log.json";
const MOST_RECORDS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WarmUp {
    pub line: String,
    /// The command or the file that names it.
    pub source: &'static str,
    /// Why it does not run.
    pub refusal: Option<String>,
    /// Build folders besides the built-in ones.
    pub folders: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Approvals {
    commands: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WarmLog {
    pub suggestion: Option<Suggestion>,
    /// By line, without its values.
    records: BTreeMap<String, WarmRecord>,
}

/// A warm-up that would have paid.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suggestion {
    pub command: String,
    pub would_save_s: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WarmRecord {
    pub runs: u64,
    /// The runs whose products were put in place.
    pub kept: u64,
    pub saved_s: f64,
    /// What became of the latest run.
    pub last: Option<String>,
    /// The build folders that it filled, below the workspace.
    pub folders: Vec<String>,
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u64,
    #[serde(flatten)]
    content: &'a T,
}

impl WarmLog {
    pub fn record(&mut self, line: &str) -> &mut WarmRecord {
        let key = redact::short_text(line);
        if self.records.len() >= MOST_RECORDS && !self.records.contains_key(&key) {
            self.records.pop_first();
        }
        self.records.entry(key).or_default()
    }
}

#[derive(Clone)]
pub struct WarmUps {
    project: Project,
    origin: Option<Project>,
}

impl WarmUps {
    pub fn of(project: &Project) -> Self {
        Self { project: project.clone(), origin: project.origin() }
    }

    pub fn approve(&self, line: &str) -> Result<(), FileError> {
        self.update(APPROVALS, |Approvals { commands }| {
            if !commands.iter().any(|known| known == line) {
                commands.push(line.to_owned());
            }
        })
    }

    /// Returns whether there was an approval.
    pub fn withdraw(&self, line: &str) -> Result<bool, FileError> {
        self.update(APPROVALS, |Approvals { commands }| {
            commands.extract_if(.., |known| known == line).count() > 0
        })
    }

    /// Those that the user approved, then those of toolahead.toml. `policy` is the project's.
    pub fn all(&self, policy: &Policy, isolation: Isolation) -> Result<Vec<WarmUp>, FileError> {
        let Approvals { commands: approved } = self.read(APPROVALS)?;
        let named = &policy.config().warm;
        if approved.is_empty() && named.commands.is_empty() {
            return Ok(Vec::new());
        }
        let is_trusted = policy.is_trusted() || self.is_trusted_at_origin(policy);
        // Whoever lends an approval lends the deny rules too.
        let origin = self.origin.as_ref().map(|origin| LoadedPolicy::load(origin).policy);
        let warm_up = |line: &String, source, is_approved: bool| WarmUp {
            line: line.clone(),
            source,
            refusal: match is_approved {
                true => ([policy].into_iter().chain(origin.as_deref()))
                    .find_map(|policy| refusal(policy, line, isolation)),
                false => Some("the file is not trusted; review it with `toolahead trust`".into()),
            },
            folders: if is_trusted { named.folders.clone() } else { Vec::new() },
        };
        let others = named.commands.iter().filter(|line| !approved.contains(line));
        let others = others.map(|line| warm_up(line, "toolahead.toml", is_trusted));
        Ok(approved
            .iter()
            .map(|line| warm_up(line, "toolahead warm", true))
            .chain(others)
            .collect())
    }

    fn is_trusted_at_origin(&self, policy: &Policy) -> bool {
        let approved = self.origin.as_ref().and_then(|origin| Trust::of(origin).approved().ok()?);
        let bytes = ConfigBytes::read(&self.project).unwrap_or_default();
        // The file may have changed since the policy was read from it.
        bytes.filter(|bytes| Some(bytes.hash()) == approved).is_some_and(|bytes| {
            let parsed = toolahead_policy::config::parse(bytes.bytes());
            parsed.is_ok_and(|(config, _)| config.warm == policy.config().warm)
        })
    }

    /// A damaged log counts as empty.
    pub fn log(&self) -> WarmLog {
        self.read(LOG).unwrap_or_default()
    }

    pub fn note(&self, change: impl FnOnce(&mut WarmLog)) -> Result<(), FileError> {
        if let Err(FileError::Malformed { path, .. }) = self.read::<WarmLog>(LOG) {
            let _ = std::fs::remove_file(path);
        }
        self.update(LOG, |log: &mut WarmLog| {
            change(log);
            for last in log.records.values_mut().flat_map(|record| &mut record.last) {
                *last = redact::short_text(last);
            }
        })
    }

    /// `warm` in `status --json`. `running` is the line of the one in progress.
    pub fn json(&self, policy: &Policy, isolation: Isolation, running: Option<&str>) -> Value {
        let (all, mut log) = (self.all(policy, isolation), self.log());
        let error = all.as_ref().err().map(ToString::to_string);
        let all = all.unwrap_or_default();
        let saved_s = log.records.values().fold(0.0, |sum, record| sum + record.saved_s);
        let suggestion = log.suggestion.take().filter(|_| all.is_empty());
        let commands = all.iter().map(|WarmUp { line, source, refusal, .. }| {
            let WarmRecord { runs, kept, saved_s, last, .. } = log.record(line);
            json!({
                "command": mask::line(line), "source": source, "refusal": refusal,
                "running": running == Some(line), "runs": runs, "kept": kept, "saved_s": saved_s,
                "last": last,
            })
        });
        let commands = Value::from_iter(commands);
        json!({ "commands": commands, "saved_s": saved_s, "suggestion": suggestion, "error": error })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.origin.as_ref().unwrap_or(&self.project).state_dir().join(name)
    }

    fn read<T: Default + DeserializeOwned>(&self, name: &str) -> Result<T, FileError> {
        Ok(files::read_versioned(&self.path(name), VERSION)?.unwrap_or_default())
    }

    fn update<T: Default + DeserializeOwned + Serialize, R>(
        &self,
        name: &str,
        change: impl FnOnce(&mut T) -> R,
    ) -> Result<R, FileError> {
        let path = self.path(name);
        let _lock = files::lock_beside(&path)?;
        let mut content = self.read(name)?;
        let outcome = change(&mut content);
        files::write_json(&path, &Versioned { version: VERSION, content: &content }, 0o600)?;
        Ok(outcome)
    }
}

/// An approval stands in for an allow rule, and overrides nothing else.
fn refusal(policy: &Policy, line: &str, isolation: Isolation) -> Option<String> {
    match policy.admit_line(line, isolation) {
        _ if let Some(cause) = policy.broken() => Some(cause.to_owned()),
        admission @ (Admission::Denied(_) | Admission::Declared(_)) => admission.ahead().err(),
        _ if isolation == Isolation::Off => Some("isolation is off".to_owned()),
        _ if policy.isolation(isolation) != isolation => {
            Some("the project or the machine asks for strict isolation".to_owned())
        }
        // What the policy cannot read, it cannot match against the deny rules.
        _ => toolahead_policy::shell::parse(line).err().map(|cause| cause.to_string()),
    }
}
