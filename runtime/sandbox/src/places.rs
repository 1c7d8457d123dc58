//! Binding the profile to the places of one call.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use toolahead_profiles::{PathRules, Places, Profile};

use crate::job::Job;

pub fn profile_of(job: &Job) -> Profile {
    let mut resolver = Resolver::default();
    let variable = |name: &str| job.call.env.get(name).map(PathBuf::from);
    let mut real = |paths: Vec<Option<PathBuf>>| {
        let mut found = Vec::new();
        for path in paths.into_iter().flatten().filter(|path| path.is_absolute()) {
            let path = resolver.resolve(&path);
            if !found.contains(&path) {
                found.push(path);
            }
        }
        found
    };
    let places = Places {
        workspace: job.workspace.clone(),
        homes: real(vec![variable("HOME"), job.home.clone()]),
        temps: real(vec![Some("/tmp".into()), variable("TMPDIR")]),
        git_dir: git_dir(&job.workspace),
        state: job.state.clone(),
    };
    static BUILT_IN: LazyLock<Vec<PathRules>> = LazyLock::new(PathRules::built_in);
    let rules: Vec<&PathRules> = BUILT_IN.iter().chain([&job.paths]).collect();
    Profile::new(&rules, places, &job.call.env, |path| resolver.resolve(path))
}

/// The folder in which git keeps the index of the checkout that holds `workspace`.
fn git_dir(workspace: &Path) -> Option<PathBuf> {
    let marker =
        workspace.ancestors().map(|folder| folder.join(".git")).find(|path| path.exists())?;
    match fs::read_to_string(&marker) {
        Ok(pointer) => {
            let target = marker.parent()?.join(pointer.strip_prefix("gitdir:")?.trim());
            // The pointer comes with the workspace, so it must not make just any folder writable.
            target.canonicalize().ok().filter(|folder| folder.join("HEAD").is_file())
        }
        Err(_) => Some(marker),
    }
}

/// Follows the links in paths that may not exist. Entries share folders, so each is looked at once.
#[derive(Default)]
struct Resolver {
    known: HashMap<PathBuf, (PathBuf, bool)>,
}

impl Resolver {
    fn resolve(&mut self, path: &Path) -> PathBuf {
        self.look_up(path).0
    }

    /// The real path, and whether it exists.
    fn look_up(&mut self, path: &Path) -> (PathBuf, bool) {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return (path.canonicalize().unwrap_or_else(|_| path.to_owned()), true);
        };
        if let Some(known) = self.known.get(path) {
            return known.clone();
        }
        let (parent, parent_exists) = self.look_up(parent);
        let joined = parent.join(name);
        let found = match parent_exists.then(|| joined.symlink_metadata().ok()).flatten() {
            Some(link) if link.is_symlink() => {
                joined.canonicalize().map_or((joined, false), |real| (real, true))
            }
            metadata => (joined, metadata.is_some()),
        };
        self.known.insert(path.to_owned(), found.clone());
        found
    }
}
