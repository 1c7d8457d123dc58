//! toolahead.toml.

mod helpers;
mod origin;
mod paths;
mod reader;
mod secrets;
mod sections;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use toolahead_model::{Isolation, printable};
pub use toolahead_profiles::Helper;

use crate::Pattern;
pub use origin::HttpUrl;

pub const FILE_NAME: &str = "toolahead.toml";
/// The largest file, in bytes.
pub const SIZE_LIMIT: usize = 256 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub services: Vec<Service>,
    pub commands: Vec<CommandRule>,
    pub allow: Vec<Pattern>,
    pub deny: Vec<Pattern>,
    pub least_isolation: Option<Isolation>,
    pub paths: Paths,
    /// Their paths are as written.
    pub helpers: Vec<Helper>,
    pub warm: Warm,
}

/// `[warm]`, which counts only if the file is trusted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Warm {
    pub commands: Vec<String>,
    /// Build folders besides the built-in ones.
    pub folders: Vec<String>,
}

/// `[services.NAME]`
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    /// Safe as a file name.
    pub name: String,
    pub command: String,
    /// As written. Whether it stays in the workspace is known only on disk.
    pub cwd: PathBuf,
    pub ready: Ready,
    pub timeout: Duration,
    pub prewarm: Prewarm,
    /// The listed routes, each beginning with `/`.
    pub routes: Vec<String>,
    /// Whether `warm_routes` holds `"auto"`.
    pub auto_routes: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ready {
    /// Running is enough.
    Alive,
    Port(u16),
    Http(HttpUrl),
    Command(String),
}

/// What starts a service, besides a command that requires it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prewarm {
    Mutation,
    Start,
    Manual,
}

/// `[commands.NAME]`
#[derive(Clone, Debug, PartialEq)]
pub struct CommandRule {
    pub name: String,
    /// `match`, as written.
    pub text: String,
    /// One for each command of `match` that does the work.
    pub patterns: Vec<Pattern>,
    pub requires: Vec<String>,
}

/// Extra classes of path, each standing for itself and all below it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Paths {
    /// A write taints the run.
    pub read_only: Vec<PathBuf>,
    /// Unreadable. Spelled as in a .gitignore, or absolute.
    pub secret: Vec<PathBuf>,
    /// Private to a run; neither validated nor applied.
    pub scratch: Vec<PathBuf>,
    /// Outside the workspace, but validated and applied like it.
    pub cache: Vec<PathBuf>,
}

impl Config {
    /// Whether anything in it needs trust.
    pub fn widens(&self) -> bool {
        let starts = !self.services.is_empty() || !self.commands.is_empty();
        starts
            || !self.allow.is_empty()
            || self.warm != Warm::default()
            || !self.paths.scratch.is_empty()
            || !self.paths.cache.is_empty()
            || !self.helpers.is_empty()
    }
}

impl Paths {
    /// The same paths made absolute: `~` is `home`, and the rest start at `workspace`.
    /// Secrets may then hold `*`, `?` and `**`.
    pub fn resolve(&self, workspace: &Path, home: &Path) -> Self {
        let absolute = |path: &PathBuf| {
            let joined = path
                .strip_prefix("~")
                .map_or_else(|_| workspace.join(path), |rest| home.join(rest));
            joined.components().collect()
        };
        let all = |paths: &[PathBuf]| paths.iter().map(absolute).collect();
        Self {
            read_only: all(&self.read_only),
            secret: (self.secret.iter())
                .flat_map(|entry| secrets::patterns(entry, workspace, home))
                .collect(),
            scratch: all(&self.scratch),
            cache: all(&self.cache),
        }
    }
}

impl Service {
    /// The root of the server, if `ready` names one. No request goes anywhere else.
    pub fn origin(&self) -> Option<HttpUrl> {
        match &self.ready {
            Ready::Port(port) => Some(HttpUrl::loopback(*port)),
            Ready::Http(url) => Some(HttpUrl { target: "/".to_owned(), ..url.clone() }),
            Ready::Alive | Ready::Command(_) => None,
        }
    }
}

impl fmt::Display for Ready {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Alive => f.write_str("process alive"),
            Self::Port(port) => write!(f, "port {port}"),
            Self::Http(url) => write!(f, "http {url}"),
            Self::Command(command) => write!(f, "command {}", printable(command)),
        }
    }
}

impl fmt::Display for Prewarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Mutation => "mutation",
            Self::Start => "start",
            Self::Manual => "manual",
        })
    }
}

/// Something wrong in the file, with the likely fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Counted from 1.
    pub line: usize,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FILE_NAME}:{}: {}", self.line, printable(&self.message))
    }
}

/// The config and its warnings, or every error in order of line. A file with an error yields
/// nothing, since what was misread may have been an exclusion.
pub fn parse(bytes: &[u8]) -> Result<(Config, Vec<Problem>), Vec<Problem>> {
    let fail = |line, message: String| vec![Problem { line, message }];
    if bytes.len() > SIZE_LIMIT {
        return Err(fail(1, format!("the file is larger than {} KiB", SIZE_LIMIT >> 10)));
    }
    let text = str::from_utf8(bytes).map_err(|cause| {
        let line = reader::line_at(bytes, cause.valid_up_to());
        fail(line, "the file is not UTF-8; save it as UTF-8".to_owned())
    })?;
    // TOML keeps the CR inside a multi-line string, where it would reach the shell.
    let text = text.replace("\r\n", "\n");
    let document = toml::de::DeTable::parse(&text).map_err(|cause| {
        let line = reader::line_at(text.as_bytes(), cause.span().map_or(0, |span| span.start));
        fail(line, format!("not valid TOML: {}", cause.message()))
    })?;
    let mut reader = reader::Reader::new(&text);
    let config = sections::config(&mut reader, document.get_ref());
    reader.finish().map(|warnings| (config, warnings))
}

#[cfg(test)]
mod config_tests;
