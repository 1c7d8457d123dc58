//! The effective policy of a project, kept in step with the six files it comes from.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use toolahead_policy::config::{self, Config};
use toolahead_policy::{Policy, Root};

use crate::files::{self, FileError};
use crate::rules::{self, ReplayList, RulesFile};
use crate::{ConfigBytes, MachinePolicy, Project, Trust};

/// A file this young could change again without changing its stamp, on a coarse file system.
const SETTLING: Duration = Duration::from_secs(2);

/// Inode, size, and ctime in seconds and nanoseconds.
type Stamp = (u64, u64, i64, i64);

#[derive(Clone, Debug)]
pub struct LoadedPolicy {
    pub policy: Arc<Policy>,
    /// What the user should hear, each naming its file and the remedy.
    pub warnings: Vec<String>,
    project: Project,
    files: [(PathBuf, Option<Stamp>); 6],
    settled: bool,
}

impl LoadedPolicy {
    /// Never fails: a broken file that may hold exclusions gives a closed policy, and a warning.
    pub fn load(project: &Project) -> Self {
        let paths = [
            ConfigBytes::path(project),
            Trust::of(project).path().to_owned(),
            RulesFile::of(project).path().to_owned(),
            ReplayList::of(project).path().to_owned(),
            MachinePolicy::PATH.into(),
            Hidden::path(project),
        ];
        // Stamps come first, so that a change during the reading is seen next time.
        let files = paths.map(|path| {
            let stamp = stamp(&path);
            (path, stamp)
        });
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
        let mut stamps = files.iter().filter_map(|(_, stamp)| *stamp);
        let settled = stamps.all(|(_, _, ctime, _)| now.abs_diff(ctime) > SETTLING.as_secs());
        let mut warnings = Vec::new();
        let machine = MachinePolicy::load().map_err(|error| vec![error]);
        let hidden = Hidden::read(project).map_err(|error| vec![error.to_string()]);
        let policy = machine.clone().and(hidden.clone()).and_then(|_| read(project, &mut warnings));
        let policy = policy.unwrap_or_else(|errors| {
            let cause =
                format!("nothing is admitted until this is corrected: {}", errors.join("; "));
            warnings.push(cause.clone());
            Policy::closed(cause)
        });
        let policy = policy.narrowed_by(machine.unwrap_or_default().config);
        let policy = policy.hiding(hidden.unwrap_or_default().into_values().flatten().collect());
        let real = |path: &Path| path.canonicalize().ok();
        let policy = policy.rooted_at(Root { path: project.workspace().to_owned(), real });
        Self { policy: Arc::new(policy), warnings, project: project.clone(), files, settled }
    }

    /// Records the absolute patterns of what the sandbox of `agent` hides. No run ahead reads those,
    /// since the agent could read its result.
    pub fn note_hidden(
        project: &Project,
        agent: &str,
        paths: Vec<PathBuf>,
    ) -> Result<(), FileError> {
        let is_known =
            |all: BTreeMap<_, _>| all.get(agent).map_or(paths.is_empty(), |it| *it == paths);
        if Hidden::read(project).is_ok_and(is_known) {
            return Ok(());
        }
        let _lock = files::lock_beside(&Hidden::path(project))?;
        let mut by_agent = Hidden::read(project).unwrap_or_default();
        by_agent.insert(agent.to_owned(), paths);
        files::write_json(
            &Hidden::path(project),
            &Hidden { version: Hidden::VERSION, by_agent },
            0o600,
        )
    }

    /// Whether a file may have changed. Costs six `stat` calls.
    pub fn is_stale(&self) -> bool {
        !self.settled || self.files.iter().any(|(path, seen)| stamp(path) != *seen)
    }

    /// Reloads if stale. Returns whether the policy or its warnings are different now.
    pub fn refresh(&mut self) -> bool {
        if !self.is_stale() {
            return false;
        }
        let old = std::mem::replace(self, Self::load(&self.project));
        old.policy != self.policy || old.warnings != self.warnings
    }
}

#[derive(Serialize, Deserialize)]
struct Hidden {
    version: u64,
    by_agent: BTreeMap<String, Vec<PathBuf>>,
}

impl Hidden {
    const VERSION: u64 = 1;

    fn path(project: &Project) -> PathBuf {
        project.state_dir().join("hidden.json")
    }

    fn read(project: &Project) -> Result<BTreeMap<String, Vec<PathBuf>>, FileError> {
        let stored = files::read_versioned::<Self>(&Self::path(project), Self::VERSION)?;
        Ok(stored.map(|it| it.by_agent).unwrap_or_default())
    }
}

/// How long a caller waits for services: `$TOOLAHEAD_ENSURE_WAIT` seconds, else `default`.
/// `None` (the value 0) means not to wait, and not to refuse the command.
pub fn ensure_wait(default: Duration) -> Option<Duration> {
    let seconds = std::env::var("TOOLAHEAD_ENSURE_WAIT")
        .ok()
        .and_then(|text| text.trim().parse::<f64>().ok());
    let wait = seconds.filter(|seconds| seconds.is_finite());
    let wait =
        wait.map_or(default, |seconds| Duration::from_secs_f64(seconds.clamp(0.0, 86_400.0)));
    (!wait.is_zero()).then_some(wait)
}

fn stamp(path: &Path) -> Option<Stamp> {
    let found = fs::metadata(path).ok()?;
    Some((found.ino(), found.size(), found.ctime(), found.ctime_nsec()))
}

fn read(project: &Project, warnings: &mut Vec<String>) -> Result<Policy, Vec<String>> {
    let user = RulesFile::of(project).read().map_err(|error| vec![error.to_string()])?;
    // This list only widens, so a broken one counts as empty.
    let repository = repository_list(project).unwrap_or_else(|error| {
        warnings.push(error);
        Vec::new()
    });
    let Some(bytes) = ConfigBytes::read(project).map_err(|error| vec![error.to_string()])? else {
        return Ok(Policy::new(user, &repository, Config::default(), false));
    };
    let texts = |problems: Vec<config::Problem>| {
        problems.iter().map(ToString::to_string).collect::<Vec<_>>()
    };
    let (config, problems) = config::parse(bytes.bytes()).map_err(texts)?;
    warnings.extend(texts(problems));
    let approved = Trust::of(project).approved().unwrap_or_else(|error| {
        warnings.push(error.to_string());
        None
    });
    let trusted = approved.as_ref() == Some(&bytes.hash());
    if !trusted && config.widens() {
        let state =
            if approved.is_some() { "has changed since it was trusted" } else { "is not trusted" };
        warnings.push(format!(
            "toolahead.toml {state}, so only its exclusions apply; review it with `toolahead trust`"
        ));
    }
    Ok(Policy::new(user, &repository, config, trusted))
}

fn repository_list(project: &Project) -> Result<Vec<String>, String> {
    match std::env::var("PREFETCH_REPLAY_COMMANDS").ok().filter(|json| !json.trim().is_empty()) {
        Some(json) => (serde_json::from_str(&json).map_err(|cause| cause.to_string()))
            .and_then(|document| rules::commands(&document))
            .map_err(|cause| format!("PREFETCH_REPLAY_COMMANDS is ignored: {cause}")),
        None => ReplayList::of(project).read().map_err(|error| error.to_string()),
    }
}

#[cfg(test)]
#[path = "loader_tests.rs"]
mod tests;
