//! `init` and `uninstall`: work out every change first, so that one bad file changes nothing.

pub(crate) mod entries;
pub(crate) mod json;
mod receipts;
pub(crate) mod text;

#[cfg(test)]
mod install_tests;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use thiserror::Error;
use toolahead_store::{Project, ProjectError};

use crate::Agent;
use receipts::{Receipt, Receipts};

/// Where Python ToolAhead copied the scripts that all agents share.
const PYTHON_SCRIPTS: &str = ".toolahead/runtime";

/// Whose file tools the agent has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tools {
    /// Its own.
    Native,
    /// Its own and ours (`--replay-tools`).
    Both,
    /// Ours alone (`--strict`).
    Ours,
}

impl Tools {
    pub fn need_mcp(self) -> bool {
        self != Self::Native
    }
}

/// A project, and what its settings depend on.
#[derive(Clone, Debug)]
pub struct Site {
    pub project: Project,
    /// The file that every zsh of this user reads first.
    pub zshenv: Option<PathBuf>,
    pub uses_zsh: bool,
}

impl Site {
    pub fn of_this_user(project: Project) -> Self {
        let zsh_folder = std::env::var_os("ZDOTDIR").map(PathBuf::from).or_else(std::env::home_dir);
        Self {
            project,
            zshenv: zsh_folder.map(|folder| folder.join(".zshenv")),
            uses_zsh: std::env::var_os("SHELL").is_some_and(|s| Path::new(&s).ends_with("zsh")),
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.project.workspace().join(name)
    }
}

/// Gives a file's text the entries for these tools, or takes all of ours out for `None`.
pub(crate) type Edit = fn(&str, Option<Tools>, &Site) -> Result<String, Unmergeable>;

/// A file in which an agent needs entries of ours.
pub(crate) struct Settings {
    pub path: PathBuf,
    pub edit: Edit,
}

impl Settings {
    pub fn read(&self) -> Result<Option<String>, InstallError> {
        text::read(&self.path).map_err(InstallError::at("read", &self.path))
    }

    /// The file as it should be, given that it now holds `saved`.
    pub fn edited(
        &self,
        saved: Option<&str>,
        tools: Option<Tools>,
        site: &Site,
    ) -> Result<Option<String>, InstallError> {
        let old = saved.unwrap_or_default();
        let new = text::edit(old, |plain| (self.edit)(plain, tools, site))
            .map_err(|cause| InstallError::Unmergeable { path: self.path.clone(), cause })?;
        Ok(if new == old { saved.map(str::to_owned) } else { Some(new).filter(|n| !n.is_empty()) })
    }
}

#[derive(Debug, Error)]
pub enum Unmergeable {
    #[error("line {line}: {cause}")]
    Syntax { line: usize, cause: String },
    #[error("{0} must be {1}")]
    Shape(String, &'static str),
    #[error("a key appears twice in one object")]
    RepeatedKey,
    #[error("it has an MCP server named toolahead that `toolahead init` did not write")]
    ForeignServer,
}

#[derive(Debug, Error)]
pub enum InstallError {
    #[error("{path}: {cause}; nothing was changed: mend the file and try again")]
    Unmergeable { path: PathBuf, cause: Unmergeable },
    #[error("cannot {step} {path}: {cause}")]
    Io { step: &'static str, path: PathBuf, cause: io::Error },
    #[error("{0} is damaged or from a newer ToolAhead: upgrade, or remove the file")]
    Receipts(PathBuf),
    #[error(transparent)]
    Project(#[from] ProjectError),
}

impl InstallError {
    fn at(step: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { step, path: path.to_owned(), cause }
    }
}

/// One file, before and after. `None` is no file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub path: PathBuf,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// What `init` or `uninstall` is about to do.
#[derive(Debug)]
pub struct Plan {
    /// Every file that was looked at, changed or not.
    pub files: Vec<Change>,
    /// What Python ToolAhead put into the project and nothing needs any more.
    pub leftovers: Vec<PathBuf>,
    project: Project,
    receipts: BTreeMap<PathBuf, Option<Receipt>>,
    /// Folders that go if nothing is left in them.
    vacated: Vec<PathBuf>,
}

impl Plan {
    /// Plans to wire `agents` for `tools`, or to unwire them for `None`.
    pub fn new(site: &Site, agents: &[Agent], tools: Option<Tools>) -> Result<Self, InstallError> {
        let mut receipts = Receipts::load(site.project.home())?;
        let mut plan = Self {
            files: Vec::new(),
            leftovers: Vec::new(),
            project: site.project.clone(),
            receipts: BTreeMap::new(),
            vacated: Vec::new(),
        };
        for settings in agents.iter().flat_map(|agent| agent.settings(site)) {
            plan.add(&settings, receipts.files.remove(&settings.path), tools, site)?;
        }
        let mut leftovers: Vec<&str> = agents.iter().flat_map(|a| a.leftovers()).copied().collect();
        if !needs_python_scripts(site, agents) {
            leftovers.push(PYTHON_SCRIPTS);
        }
        // Only real paths: a link could lead out of the project.
        let is_real = |path: &PathBuf| fs::canonicalize(path).is_ok_and(|real| real == *path);
        plan.leftovers = leftovers.iter().map(|name| site.path(name)).filter(is_real).collect();
        Ok(plan)
    }

    fn add(
        &mut self,
        settings: &Settings,
        receipt: Option<Receipt>,
        tools: Option<Tools>,
        site: &Site,
    ) -> Result<(), InstallError> {
        let old = settings.read()?;
        let original = match &receipt {
            Some(receipt) if old.as_ref() == Some(&receipt.written) => receipt.original.clone(),
            _ => settings.edited(old.as_deref(), None, site)?,
        };
        let folder = settings.path.parent().unwrap_or(Path::new("/"));
        let made_folder = !folder.exists() || receipt.as_ref().is_some_and(|r| r.made_folder);
        let mut workspaces = receipt.map(|receipt| receipt.workspaces).unwrap_or_default();
        workspaces.retain(|other| other != site.project.workspace() && other.exists());

        let wanted = settings.edited(original.as_deref(), tools, site)? != original;
        let new = if wanted {
            workspaces.insert(site.project.workspace().to_owned());
            settings.edited(old.as_deref(), tools, site)?
        } else if workspaces.is_empty() {
            self.vacated.extend((made_folder && old.is_some()).then(|| folder.to_owned()));
            original.clone()
        } else {
            old.clone()
        };
        let receipt = new.clone().filter(|_| !workspaces.is_empty()).map(|written| Receipt {
            original,
            written,
            made_folder,
            workspaces,
        });
        self.receipts.insert(settings.path.clone(), receipt);
        self.files.push(Change { path: settings.path.clone(), old, new });
        Ok(())
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.files.iter().filter(|file| file.old != file.new)
    }

    pub fn carry_out(&self) -> Result<(), InstallError> {
        // A receipt is written before its file and dropped after it, so no failure loses an original.
        self.record(Option::is_some)?;
        for Change { path, new, .. } in self.changes() {
            match new {
                Some(new) => path
                    .parent()
                    .map_or(Ok(()), fs::create_dir_all)
                    .and_then(|()| text::write(path, new, 0o666))
                    .map_err(InstallError::at("write", path))?,
                None => fs::remove_file(path).map_err(InstallError::at("remove", path))?,
            }
        }
        self.record(Option::is_none)?;
        for path in &self.leftovers {
            let removed =
                if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
            removed.map_err(InstallError::at("remove", path))?;
        }
        let above_leftovers = self.leftovers.iter().filter_map(|path| path.parent());
        for folder in above_leftovers.chain(self.vacated.iter().map(PathBuf::as_path)) {
            // Fails, as it should, while the folder holds anything.
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }

    fn record(&self, chosen: fn(&Option<Receipt>) -> bool) -> Result<(), InstallError> {
        let home = self.project.home();
        if self.receipts.values().any(Option::is_some) {
            self.project.create()?;
        } else if !home.exists() {
            return Ok(());
        }
        // Other projects write to the same file.
        let _lock = File::open(home)
            .and_then(|folder| folder.lock().map(|()| folder))
            .map_err(InstallError::at("lock", home))?;
        let mut receipts = Receipts::load(home)?;
        for (path, receipt) in self.receipts.iter().filter(|(_, receipt)| chosen(receipt)) {
            match receipt {
                Some(receipt) => receipts.files.insert(path.clone(), receipt.clone()),
                None => receipts.files.remove(path),
            };
        }
        receipts.save(home)
    }
}

/// Whether an agent that this plan leaves alone still runs Python ToolAhead's scripts.
fn needs_python_scripts(site: &Site, changed: &[Agent]) -> bool {
    let untouched = Agent::ALL.into_iter().filter(|agent| !changed.contains(agent));
    untouched.flat_map(|agent| agent.settings(site)).any(|settings| {
        settings.read().map_or(true, |text| text.is_some_and(|t| t.contains(PYTHON_SCRIPTS)))
    })
}
