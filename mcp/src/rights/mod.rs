//! What a call may do. The agent checks none of its own rules on an MCP tool's arguments, so they
//! are read and applied here, with ToolAhead's secret and protected paths.

mod call;
mod claude;
mod codex;
mod gemini;
mod hooks;
mod launch;
mod limits;
mod paths;
#[cfg(test)]
mod rights_tests;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::Value;
use toolahead_model::{Environment, printable};
use toolahead_store::{LoadedPolicy, Project};

pub use call::Rights;
pub use claude::answer_claude;
pub use codex::{SANDBOX_STATE, Sandbox};
use limits::Limits;

const READING_TOOLS: &[&str] = &["read_file", "search", "list_files"];
const WRITING_TOOLS: &[&str] = &["edit_file", "write_file"];
const CHANGING_TOOLS: &[&str] = &["edit_file", "write_file", "run"];
const ALL_TOOLS: &[&str] = &["read_file", "search", "list_files", "edit_file", "write_file", "run"];

/// Who makes a call.
pub enum Client {
    /// With the call's `_meta`.
    Codex(Value),
    /// With the id by which its hook knew the call.
    Claude {
        call: String,
    },
    Other,
}

impl Client {
    pub fn new(name: &str, meta: Value) -> Self {
        match meta["claudecode/toolUseId"].as_str() {
            Some(call) => Self::Claude { call: call.to_owned() },
            None if name.starts_with("codex") || !meta[SANDBOX_STATE].is_null() => {
                Self::Codex(meta)
            }
            None => Self::Other,
        }
    }
}

/// Why a call is not made now.
#[derive(Debug, PartialEq, Eq)]
pub enum Halt {
    Refusal(String),
    /// The client is to ask the user this.
    Question(String),
}

/// Where the settings of a session are.
pub struct Site {
    project: Project,
    env: Environment,
    /// The agent's arguments, if they can be read.
    launch: Option<Vec<String>>,
    /// Only Claude Code's hook needs all that it takes to allow a call.
    reads_allow_rules: bool,
}

impl Site {
    /// `agent` is the process of the agent.
    pub fn new(project: Project, agent: Option<u32>) -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let env = std::env::vars_os().filter_map(text).collect();
        Self { project, env, launch: agent.and_then(launch::arguments), reads_allow_rules: false }
    }

    fn root(&self) -> &Path {
        self.project.workspace()
    }

    fn folder(&self, variable: &str) -> Option<PathBuf> {
        self.env.get(variable).map(PathBuf::from).filter(|folder| folder.is_absolute())
    }

    /// A path of an agent's settings, which may start at the home or at `base`.
    fn absolute(&self, path: &str, base: &Path) -> PathBuf {
        let below_home = Path::new(path).strip_prefix("~").map(|rest| self.home().join(rest));
        below_home.unwrap_or_else(|_| base.join(path)).components().collect()
    }

    fn home(&self) -> PathBuf {
        self.folder("HOME").or_else(std::env::home_dir).unwrap_or_default()
    }
}

/// An agent's rules.
#[derive(Default)]
struct Rules {
    deny: Limits,
    ask: Limits,
    /// Tools that something unread may limit, and what that is. No question about them is spared.
    doubts: Vec<(&'static [&'static str], String)>,
    /// What the agent's own file tools do and ours cannot.
    not_carried: Vec<String>,
    /// Whether the user has a hook of their own before some tool.
    has_hooks: bool,
    /// Absolute patterns of what its sandbox hides from commands, and of what it shows below those.
    hidden: Vec<PathBuf>,
    shown: Vec<PathBuf>,
    /// Codex's allow rules, as regular expressions.
    allowed_prefixes: Vec<String>,
    /// The rest is Claude Code's.
    allowed: claude::Allowed,
    approves_ours: bool,
    classifies_all: bool,
    plans_plainly: bool,
}

/// Fails, naming each rule, if hiding the file tools of `agent` would lose one. `agent` is its
/// name on our command line.
pub fn check_rules_carry_over(agent: &str, project: &Project) -> Result<(), String> {
    not_carried(agent, &Site::new(project.clone(), None))
}

/// Keeps runs ahead from what the sandbox of `agent` hides. For its hook to call.
pub fn note_hidden(agent: &str, project: &Project) {
    let pid = std::env::var("CLAUDE_PID").ok().filter(|_| agent == "claude");
    let site = Site::new(project.clone(), pid.and_then(|pid| pid.parse().ok()));
    if let Ok(paths) = hidden(agent, &site) {
        let _ = LoadedPolicy::note_hidden(project, agent, paths);
    }
}

/// A secret has no exceptions, so a hidden folder with something shown below it cannot be one.
fn hidden(agent: &str, site: &Site) -> Result<Vec<PathBuf>, String> {
    let Rules { mut hidden, mut shown, .. } = rules_of(agent, site)?;
    shown.push(site.root().to_owned());
    hidden.retain(|path| {
        !shown.iter().any(|it| it.starts_with(path.to_string_lossy().trim_end_matches("/**")))
    });
    Ok(hidden)
}

fn rules_of(agent: &str, site: &Site) -> Result<Rules, String> {
    match agent {
        "claude" => claude::rules(site),
        "codex" => codex::rules(site),
        _ => Ok(Rules::default()),
    }
}

fn not_carried(agent: &str, site: &Site) -> Result<(), String> {
    let rules = rules_of(agent, site)?;
    match rules.not_carried.is_empty() {
        true => Ok(()),
        false => Err(format!(
            "--strict would hide the agent's own file tools, and ToolAhead's cannot carry these \
             rules over:\n  {}\nChange them, or use --replay-tools, which keeps the agent's tools",
            rules.not_carried.join("\n  ")
        )),
    }
}

/// The text of a file of settings, which is empty if there is none.
fn read_settings(path: &Path) -> Result<String, String> {
    let text = match fs::metadata(path) {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(String::new());
        }
        // Claude Code's sandbox puts placeholders here.
        Ok(found) if !found.is_file() => return Ok(String::new()),
        _ => fs::read_to_string(path).map_err(|cause| unreadable(path, cause))?,
    };
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn read_json(path: &Path) -> Result<Value, String> {
    jsonc_parser::parse_to_serde_value(&read_settings(path)?, &Default::default())
        .map_err(|cause| unreadable(path, cause))
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> String {
    printable(&format!("cannot read the rules in {}: {cause}; correct the file", path.display()))
}

/// What `folder` holds, in order.
fn within(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
    paths.sort();
    paths
}

/// The files in `folder` that end in `extension`.
fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = within(folder).into_iter();
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
