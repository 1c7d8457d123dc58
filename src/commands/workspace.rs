//! Which project a command is about.

use std::path::{Path, PathBuf};

use toolahead_store::{Project, ProjectError};

#[derive(clap::Args, Default)]
pub struct Workspace {
    /// The project's root [default: the one around the current folder]
    #[arg(long, alias = "project", value_name = "DIR")]
    workspace: Option<PathBuf>,
}

impl Workspace {
    pub fn project(&self) -> Result<Project, ProjectError> {
        self.workspace.as_deref().map_or_else(|| Project::around(Path::new(".")), Project::at)
    }
}
