//! Messages about dev servers.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::printable;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Starts the services that a command line requires, and waits for them for at most `wait`
    /// and at most their own timeouts. Answered by `Readiness`.
    Ensure { command: String, wait: Duration },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Readiness(Readiness),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Ready,
    Starting,
    Stopped,
    Exited,
    /// It kept exiting, and is not started again for now.
    Disabled,
    Untrusted,
    /// Only from a wait: it could not start, or exited before it was ready.
    Failed,
    /// Only from a wait: it is still starting.
    Timeout,
}

/// The services that one command requires.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Readiness {
    pub services: Vec<Required>,
    /// The time since the last edit.
    pub edit_age: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Required {
    pub name: String,
    pub state: State,
    /// Whether it was already running at the last edit.
    pub predates_edit: bool,
    pub log: PathBuf,
}

/// How long after an edit a running service may still show the earlier build.
const FRESHNESS: Duration = Duration::from_secs(3);

impl Readiness {
    /// The error for a trusted service that is not ready.
    pub fn error(&self) -> Option<String> {
        let is_down =
            |service: &&Required| !matches!(service.state, State::Ready | State::Untrusted);
        let (states, logs): (Vec<_>, Vec<_>) = (self.services.iter().filter(is_down))
            .map(|service| {
                (format!("{}={}", service.name, service.state), service.log.display().to_string())
            })
            .unzip();
        let text = format!(
            "declared service(s) not ready: {}. See {}",
            states.join(", "),
            logs.join(", ")
        );
        (!states.is_empty()).then(|| printable(&text))
    }

    /// What to add to the command's output, after a blank line.
    pub fn note(&self) -> Option<String> {
        if self.services.iter().any(|service| service.state == State::Untrusted) {
            let note = "[ToolAhead] toolahead.toml is not trusted, so no service was started. \
                        The user can approve it with `toolahead trust`.";
            return Some(note.to_owned());
        }
        let age = self.edit_age.filter(|age| *age < FRESHNESS)?;
        self.services.iter().any(|service| service.predates_edit).then(|| {
            format!(
                "[ToolAhead] The last edit was {:.1} s before this command, so a service that was \
                 already running may have shown the earlier build. If the result looks stale, run it again.",
                age.as_secs_f64()
            )
        })
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ready => "ready",
            Self::Starting => "starting",
            Self::Stopped => "stopped",
            Self::Exited => "exited",
            Self::Disabled => "disabled",
            Self::Untrusted => "untrusted",
            Self::Failed => "failed",
            Self::Timeout => "timeout",
        })
    }
}
