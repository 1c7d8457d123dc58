//! Where the state of one workspace lives.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use thiserror::Error;

#[derive(Debug, Error)]
pub enum ProjectError {
    #[error("cannot open the workspace {path}: {cause}; name an existing folder")]
    Workspace { path: PathBuf, cause: io::Error },
    #[error("cannot find a folder for ToolAhead's state: set HOME or TOOLAHEAD_HOME")]
    NoHome,
    #[error("cannot create {path}: {cause}; make it writable, or set TOOLAHEAD_HOME")]
    Create { path: PathBuf, cause: io::Error },
}

/// A workspace, and its folders below `~/.toolahead`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Project {
    workspace: PathBuf,
    home: PathBuf,
    hash: String,
}

impl Project {
    /// The project whose root is `workspace`, with its state in the user's home.
    pub fn at(workspace: &Path) -> Result<Self, ProjectError> {
        Self::with_home(workspace, Self::default_home()?)
    }

    /// The project whose root is `workspace`, with its state in `home`.
    pub fn with_home(workspace: &Path, home: PathBuf) -> Result<Self, ProjectError> {
        let real = fs::canonicalize(workspace)
            .and_then(|real| match real.is_dir() {
                true => Ok(real),
                false => Err(io::ErrorKind::NotADirectory.into()),
            })
            .map_err(|cause| ProjectError::Workspace { path: workspace.to_owned(), cause })?;
        Ok(Self::resolved(real, home))
    }

    /// The project that `folder` belongs to: the nearest folder above that ToolAhead knows or that
    /// is the root of a checkout, else `folder` itself.
    pub fn around(folder: &Path) -> Result<Self, ProjectError> {
        let here = Self::at(folder)?;
        let found = here
            .workspace
            .ancestors()
            .map(|root| Self::resolved(root.to_owned(), here.home.clone()))
            .find(|project| {
                project.state_dir().exists() || project.workspace.join(".git").exists()
            });
        Ok(found.unwrap_or(here))
    }

    /// The project of the main checkout, or bare repository, if this one is a git worktree of it.
    pub fn origin(&self) -> Option<Self> {
        let follow = |folder: &Path, file: &str, prefix: &str| {
            let pointer = Some(folder.join(file)).filter(|pointer| pointer.is_file())?;
            let text = fs::read_to_string(pointer).ok()?;
            fs::canonicalize(folder.join(text.strip_prefix(prefix)?.trim_end())).ok()
        };
        let own = follow(&self.workspace, ".git", "gitdir: ")?;
        // Any archive can hold a `.git` file. Only the repository can say that this folder is its own.
        follow(&own, "gitdir", "").filter(|back| *back == self.workspace.join(".git"))?;
        let repository = own.parent()?.parent().filter(|folder| folder.join("HEAD").is_file())?;
        let root = if repository.ends_with(".git") { repository.parent()? } else { repository };
        Some(Self::resolved(root.to_owned(), self.home.clone()))
    }

    /// `$TOOLAHEAD_HOME`, else `~/.toolahead`.
    pub fn default_home() -> Result<PathBuf, ProjectError> {
        std::env::var_os("TOOLAHEAD_HOME")
            .filter(|home| !home.is_empty())
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".toolahead")))
            .and_then(|home| std::path::absolute(home).ok())
            .ok_or(ProjectError::NoHome)
    }

    fn resolved(workspace: PathBuf, home: PathBuf) -> Self {
        let hash = hex::encode(&Sha256::digest(workspace.as_os_str().as_bytes())[..8]);
        Self { workspace, home, hash }
    }

    /// The real path of the workspace.
    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// The folder that holds the state of all projects.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// `NAME-HASH`, as Python ToolAhead names a project's table.
    pub fn name(&self) -> String {
        let folder = self.workspace.file_name().unwrap_or_default().to_string_lossy();
        let plain = |c: char| if c.is_ascii_alphanumeric() || "_.-".contains(c) { c } else { '_' };
        let name: String = folder.chars().map(plain).take(40).collect();
        format!("{name}-{}", self.hash)
    }

    /// What lasts: history, rules and logs.
    pub fn state_dir(&self) -> PathBuf {
        self.home.join("projects").join(self.name())
    }

    /// What belongs to a running daemon. The name is short because a socket's path must be.
    pub fn runtime_dir(&self) -> PathBuf {
        self.home.join("run").join(&self.hash)
    }

    /// Creates both folders, for their owner only.
    pub fn create(&self) -> Result<(), ProjectError> {
        [self.state_dir(), self.runtime_dir()].into_iter().try_for_each(|path| {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
            made.map_err(|cause| ProjectError::Create { path, cause })
        })
    }
}
