//! Which effects of a warm-up are build products.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use toolahead_fs::real_path;
use toolahead_model::{Change, Effect, Environment};
use toolahead_policy::Policy;
use toolahead_profiles::{Builds, Classes, PathRules, Places, Profile};
use toolahead_store::Fate;

use super::build::files_in;
use super::{Build, Spoiled};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Kept,
    /// No later build misses it.
    LeftOut,
    /// It may not be kept, and a product may count on it: a stamp can say that a source was
    /// generated. So nothing is kept.
    Stray,
}

pub struct Products<'a> {
    workspace: &'a Path,
    build: &'a Build,
    /// Its only writable places outside the workspace are the known caches.
    caches: (Profile, Classes),
    /// Whether each folder that was asked about is a build folder.
    folders: HashMap<PathBuf, bool>,
    /// The folders in which the run put a mark.
    marked: HashSet<PathBuf>,
}

impl<'a> Products<'a> {
    pub fn new(workspace: &'a Path, build: &'a Build, policy: &Policy, env: &Environment) -> Self {
        let home = env.get("HOME").map(|home| real_path(home.as_ref()));
        let own = policy.paths().resolve(workspace, home.as_deref().unwrap_or(workspace)).cache;
        let writable = own.iter().map(|path| path.display().to_string()).collect();
        let mut rules = PathRules::built_in();
        rules.push(PathRules { writable, ..PathRules::default() });
        let places = Places {
            workspace: workspace.to_owned(),
            homes: Vec::from_iter(home),
            state: workspace.join(".toolahead"),
            ..Places::default()
        };
        let profile = Profile::new(&rules, places, env, real_path);
        let classes = Classes::new(&profile);
        let (folders, marked) = Default::default();
        Self { workspace, build, caches: (profile, classes), folders, marked }
    }

    /// Leaves only the effects that are to be applied.
    pub fn sift(&mut self, effects: &mut Vec<Effect>) -> Result<(), Spoiled> {
        let marks = effects.iter().filter(|effect| Builds::built_in().marks.has(&effect.path));
        self.marked = marks.filter_map(|effect| Some(effect.path.parent()?.to_owned())).collect();
        for path in effects.iter().flat_map(Effect::paths) {
            self.survey(path);
        }
        let verdicts: Vec<_> = effects.iter().map(|effect| self.judge(effect)).collect();
        if let Some(place) = verdicts.iter().position(|verdict| *verdict == Verdict::Stray) {
            let path = &effects[place].path;
            let path = path.strip_prefix(self.workspace).unwrap_or(path).display();
            let why = format!("it changed {path}, which is in no build folder or known cache");
            return Err(Spoiled::new(Fate::Rejected, why));
        }
        let with = |wanted| effects.iter().zip(&verdicts).filter(move |(_, it)| **it == wanted);
        let left_out: HashSet<_> = with(Verdict::LeftOut).map(|(it, _)| &it.path).collect();
        for (Effect { path, change }, _) in with(Verdict::Kept) {
            let target = change.staged().and_then(|staged| staged.read_link().ok());
            let target = target.map(|target| real_path(&path.with_file_name(target)));
            if let Some(target) = target.filter(|it| left_out.contains(it) && !it.exists()) {
                let why = format!("a product links to {}, which is not kept", target.display());
                return Err(Spoiled::new(Fate::Rejected, why));
            }
        }
        let mut verdicts = verdicts.into_iter();
        effects.retain(|_| verdicts.next() == Some(Verdict::Kept));
        Ok(())
    }

    /// Whether `path` is or lies in a folder that the run built in, whatever that holds by now.
    pub fn is_built_in(&self, path: &Path) -> bool {
        let is_named = |folder: &Path| Builds::built_in().folders.has(folder);
        path.ancestors()
            .any(|it| self.folders.get(it).is_some_and(|is_one| *is_one || is_named(it)))
    }

    fn is_in_build_folder(&self, path: &Path) -> bool {
        path.ancestors().any(|folder| self.folders.get(folder) == Some(&true))
    }

    /// Those whose being empty says that the build is cold.
    pub fn filled(&self) -> Vec<String> {
        let folders = self.folders.iter().filter(|(_, is_one)| **is_one).map(|(folder, _)| folder);
        let folders = folders.filter(|it| it.is_dir() && !Builds::built_in().caches.has(it));
        let names = folders.filter_map(|it| it.strip_prefix(self.workspace).ok()?.to_str());
        names.collect::<BTreeSet<_>>().into_iter().take(16).map(str::to_owned).collect()
    }

    /// Finds the outermost build folder above a changed path.
    fn survey(&mut self, path: &Path) {
        let inside =
            |folder: &&Path| folder.starts_with(self.workspace) && *folder != self.workspace;
        let above: Vec<_> = path.ancestors().skip(1).take_while(inside).collect();
        for folder in above.into_iter().rev() {
            if !self.folders.contains_key(folder) {
                self.folders.insert(folder.to_owned(), self.is_build_folder(folder));
            }
            if self.folders[folder] {
                return;
            }
        }
    }

    fn is_build_folder(&self, folder: &Path) -> bool {
        let builds = Builds::built_in();
        let below = folder.strip_prefix(self.workspace).unwrap_or(folder);
        if builds.caches.has(below) || self.build.own_folders.has(below) {
            return true;
        }
        let is_named = builds.folders.has(below);
        let has_mark = || builds.marks.0.iter().any(|mark| folder.join(mark).is_file());
        is_named && has_mark()
            || (is_named || self.marked.contains(folder))
                && folder.symlink_metadata().map_or(true, |found| found.is_dir())
                && files_in(folder).next().is_none()
    }

    fn judge(&self, effect: &Effect) -> Verdict {
        let Effect { path, change } = effect;
        let other = match change {
            Change::Moved { from: other, .. } | Change::Linked { to: other } => Some(other),
            _ => None,
        };
        match (change, self.place(path)) {
            (_, verdict) if other.is_some_and(|other| self.place(other) != verdict) => {
                Verdict::Stray
            }
            (Change::FolderChanged { meta: None, .. }, Verdict::Stray) => Verdict::LeftOut,
            (Change::NewFolder { .. }, Verdict::Stray | Verdict::LeftOut)
                if self.leads_on(path) =>
            {
                Verdict::Kept
            }
            // A build folder that stays empty, as the first step of a recipe often leaves one.
            (Change::NewFolder { .. }, Verdict::Stray) if self.is_build_folder(path) => {
                Verdict::Kept
            }
            // A placeholder is the user's, wherever it is.
            (Change::Removed { .. } | Change::Rewritten(_), Verdict::Kept)
                if Builds::built_in().placeholders.has(path) && !self.is_in_cache(path) =>
            {
                Verdict::Stray
            }
            (_, verdict) => verdict,
        }
    }

    fn place(&self, path: &Path) -> Verdict {
        let Ok(below) = path.strip_prefix(self.workspace) else {
            // The rest of what a run can write there is temp, and a worktree's index.
            return if self.caches.1.of(path).is_writable() {
                Verdict::Kept
            } else {
                Verdict::LeftOut
            };
        };
        if self.is_in_build_folder(path) {
            Verdict::Kept
        } else if below.starts_with(".git") || Builds::built_in().dispensable.has(below) {
            Verdict::LeftOut
        } else {
            Verdict::Stray
        }
    }

    fn is_in_cache(&self, path: &Path) -> bool {
        !path.starts_with(self.workspace)
            || path.ancestors().any(|folder| Builds::built_in().caches.has(folder))
    }

    /// Whether a build folder or a cache lies below this one.
    fn leads_on(&self, folder: &Path) -> bool {
        self.caches.0.leads_to_writable(folder)
            || self.folders.iter().any(|(it, is_one)| *is_one && it.starts_with(folder))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use toolahead_model::{Mtime, Timestamp};

    use super::*;

    /// Of the files that a run makes beside `live` ones, those that are kept.
    fn kept(live: &[&str], made: &[&str]) -> Option<String> {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        let (workspace, build) = (root.join("w"), Build::new("make", vec!["gen/lib".to_owned()]));
        for file in live.iter().map(|file| workspace.join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        let path =
            |file: &str| file.strip_prefix('/').map_or(workspace.join(file), |it| root.join(it));
        let mtime = Mtime::Fresh(Timestamp(0));
        let change = Change::Created { staged: PathBuf::new(), size: 0, mtime };
        let effect = |file: &&str| Effect { path: path(file), change: change.clone() };
        let mut effects = made.iter().map(effect).collect();
        let env = Environment::from([("HOME".to_owned(), root.join("home").display().to_string())]);
        Products::new(&workspace, &build, &Policy::default(), &env).sift(&mut effects).ok()?;
        let kept = made.iter().filter(|file| effects.contains(&effect(file)));
        Some(kept.copied().collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn build_folders_and_caches_are_kept_and_temp_is_left_out() {
        let products = [
            "app/build/a.o",
            "target/debug/a",
            "src/__pycache__/a.pyc",
            "gen/lib/a",
            "elsewhere/CACHEDIR.TAG",
            "/home/.cache/tool/a",
        ];
        let rest = ["/tmp/a", "/home/a", ".git/index", "Cargo.lock"];
        let live = ["app/build/.gitkeep", "target/CACHEDIR.TAG", "src/__pycache__/b.pyc"];
        assert_eq!(kept(&live, &[&products[..], &rest].concat()), Some(products.join(" ")));
    }

    #[test]
    fn any_other_file_spoils_it_whatever_git_makes_of_that() {
        for stray in [".env", "data/app.db", "bin/tool", "build", "src/CACHEDIR.TAG"] {
            let live = ["bin/setup.sh", "src/a.c"];
            assert_eq!(kept(&live, &["out/a.o", stray]), None, "{stray}");
        }
    }
}
