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

// The same for the commands that set its rules. A doc comment would become their help.
#[derive(clap::Args)]
pub struct Root {
    /// The project's root [default: the project around the current folder]
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
}

impl Root {
    pub fn project(&self) -> anyhow::Result<Project> {
        Ok(match &self.project {
            Some(root) => Project::at(root)?,
            None if Path::new("toolahead.toml").exists() => Project::at(".".as_ref())?,
            None => Project::around(".".as_ref())?,
        })
    }

    pub fn created(&self) -> anyhow::Result<Project> {
        let project = self.project()?;
        project.create()?;
        Ok(project)
    }
}
