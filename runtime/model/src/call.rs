//! A call, and the part of it that history may keep.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Foreseen;

/// The variables of a process.
pub type Environment = BTreeMap<String, String>;

/// Variables that shells and agents set anew for each command. They may differ between a run ahead
/// and the call that claims it, unless the run's output shows one.
pub const PER_CALL_VARIABLES: [&str; 4] = ["_", "CODEX_TOOL_CALL_ID", "OLDPWD", "SHLVL"];

/// Whether stdout and stderr are one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Streams {
    Merged,
    Separate,
}

impl Streams {
    /// How a miss names it.
    pub const IN_WORDS: &str = "the stream layout (2>&1)";
}

/// What takes a command's stdout or its stderr.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outlet {
    #[default]
    Pipe,
    /// Node gives its children one in place of a pipe.
    Socket,
    File,
    /// A file that is open to append.
    Log,
    Null,
}

impl Outlet {
    /// How a miss names it.
    pub const IN_WORDS: &str = "where its output goes, which the command looks at";

    pub fn is_file(self) -> bool {
        matches!(self, Self::File | Self::Log)
    }
}

/// What a command can learn of a file that takes its output, and the next call's will share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputFile {
    pub device: u64,
    pub mode: u32,
    pub links: u64,
    pub owner: u32,
    pub group: u32,
}

/// One of the caller's `ulimit` values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceLimit {
    /// The platform's `RLIMIT_*` number.
    pub resource: i32,
    pub soft: u64,
    pub hard: u64,
}

/// What a command inherits from its caller without being handed it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Surroundings {
    /// The CPUs that it may use. Empty where the platform does not say.
    pub cpus: Vec<usize>,
    /// The effective group, then the supplementary ones, as the caller sees them.
    pub groups: Vec<u32>,
    /// Its user namespace maps one user and one group, so all others show as `nobody`.
    pub maps_one_user: bool,
    /// Its stdin is an empty pipe with no writer, which `rg` tells from `/dev/null`.
    pub stdin_is_pipe: bool,
    /// Of its stdout and its stderr.
    pub outlets: [Outlet; 2],
    /// Of those that are files.
    pub output_files: [Option<OutputFile>; 2],
    /// The names of its variables, in their order. The shell decides it from the names alone.
    pub variable_order: Vec<String>,
    pub blocked_signals: Vec<i32>,
    /// Its [`Attribute::Privileges`](crate::Attribute).
    pub privileges: String,
    /// What `setarch` sets.
    pub personality: i32,
    /// It has no network interface but loopback, as in an agent's own sandbox.
    pub offline: bool,
    /// A filter refuses it all sockets but Unix ones with EPERM, as Codex's sandbox does.
    pub only_unix_sockets: bool,
    /// What its sandbox or its shell put into the workspace just before the call.
    pub foreseen: Vec<Foreseen>,
}

/// Everything that a caller hands to a command. Stdin is null.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub argv: Vec<String>,
    /// Absolute, with links resolved.
    pub cwd: PathBuf,
    pub env: Environment,
    pub umask: u32,
    pub streams: Streams,
    pub limits: Vec<ResourceLimit>,
    /// The numbers of its open descriptors besides the standard three, in order.
    pub descriptors: Vec<i32>,
    pub ignored_signals: Vec<i32>,
    pub surroundings: Surroundings,
}

impl Call {
    /// The call as history knows it, or `None` if it was made outside `workspace`.
    pub fn check(&self, workspace: &Path) -> Option<Check> {
        let dir = self.cwd.strip_prefix(workspace).ok()?.to_str()?.to_owned();
        Some(Check { dir, argv: self.argv.clone() })
    }

    /// Its limit on cores, if that is known.
    pub fn core_limit(&self) -> Option<ResourceLimit> {
        /// `RLIMIT_CORE` on Linux and macOS.
        const CORE: i32 = 4;
        self.limits.iter().copied().find(|limit| limit.resource == CORE)
    }

    /// Names the first thing, argv and cwd aside, that could make the two calls behave differently.
    pub fn difference(&self, other: &Call) -> Option<String> {
        let (these, those) = (&self.surroundings, &other.surroundings);
        let groups = |it: &Surroundings| (it.groups.clone(), it.maps_one_user);
        let differences = [
            (self.streams != other.streams, Streams::IN_WORDS),
            (self.umask != other.umask, "the umask"),
            (self.descriptors != other.descriptors, "the descriptors that it inherits"),
            (self.ignored_signals != other.ignored_signals, "the signals that it ignores"),
            (self.limits != other.limits, "a resource limit (ulimit)"),
            (these.cpus != those.cpus, "the CPUs that it may use"),
            (groups(these) != groups(those), "the user's groups"),
            (these.stdin_is_pipe != those.stdin_is_pipe, "its stdin (an empty pipe or /dev/null)"),
            (these.blocked_signals != those.blocked_signals, "the signals that it blocks"),
            (these.personality != those.personality, "its personality (setarch)"),
        ];
        if let Some((_, what)) = differences.into_iter().find(|(differs, _)| *differs) {
            return Some(what.to_owned());
        }
        self.env
            .keys()
            .chain(other.env.keys())
            .filter(|name| !PER_CALL_VARIABLES.contains(&name.as_str()))
            .find(|name| self.lasting_value(name) != other.lasting_value(name))
            .map(|name| format!("the variable {name}"))
    }

    /// A value less the id that sandbox-runtime gives each command, as the user name for its proxies.
    pub fn lasting_value(&self, name: &str) -> Option<Vec<&str>> {
        let value = self.env.get(name)?;
        if !self.env.contains_key("SANDBOX_RUNTIME") {
            return Some(vec![value]);
        }
        let is_id = |c: char| c.is_ascii_alphanumeric() || "+/=%_-".contains(c);
        let mut pieces = value.split("srt.");
        let first = pieces.next();
        Some(first.into_iter().chain(pieces.map(|piece| piece.trim_start_matches(is_id))).collect())
    }
}

/// A call without its environment: what is predicted and kept in history.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Check {
    /// The working directory below the workspace; empty for its root.
    pub dir: String,
    pub argv: Vec<String>,
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::printable(&self.argv.join(" ")))?;
        if !self.dir.is_empty() {
            write!(f, " (in {})", crate::printable(&self.dir))?;
        }
        Ok(())
    }
}

#[cfg(test)]
#[path = "call_tests.rs"]
mod tests;
