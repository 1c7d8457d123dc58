//! The checks whose results from a clone have agreed with a real run.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toolahead_model::Check;

use crate::{FileError, Project, files, redact};

const VERSION: u64 = 1;
const MOST_RESULTS: usize = 512;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    /// What held on another release of the system or of ToolAhead must be shown again.
    system: String,
    /// Each check, and whether it passed. A failure shows other paths than a success.
    results: Vec<(Check, bool)>,
}

/// `agreed.json` in the project's state.
pub struct AgreedFile {
    path: PathBuf,
}

impl AgreedFile {
    /// Worktrees share their main checkout's, as they share its history.
    pub fn of(project: &Project) -> Self {
        let state = project.origin().as_ref().unwrap_or(project).state_dir();
        Self { path: state.join("agreed.json") }
    }

    pub fn has(&self, check: &Check, passed: bool) -> bool {
        self.read().contains(&(redact::check(check), passed))
    }

    pub fn add(&self, check: &Check, passed: bool) -> Result<(), FileError> {
        let _lock = files::lock_beside(&self.path)?;
        let (mut results, result) = (self.read(), (redact::check(check), passed));
        results.retain(|known| *known != result);
        results.insert(0, result);
        results.truncate(MOST_RESULTS);
        files::write_json(
            &self.path,
            &Stored { version: VERSION, system: system(), results },
            0o600,
        )
    }

    /// A file that cannot be read vouches for nothing.
    fn read(&self) -> Vec<(Check, bool)> {
        let stored: Option<Stored> = files::read_versioned(&self.path, VERSION).ok().flatten();
        stored.filter(|it| it.system == system()).map(|it| it.results).unwrap_or_default()
    }
}

/// The versions of ToolAhead and of the kernel, and the processor.
pub fn system() -> String {
    let kernel = nix::sys::utsname::uname().map(|it| {
        [it.sysname(), it.release(), it.version(), it.machine()]
            .join(" ".as_ref())
            .display()
            .to_string()
    });
    format!("ToolAhead {} on {}", toolahead_model::VERSION, kernel.unwrap_or_default())
}
