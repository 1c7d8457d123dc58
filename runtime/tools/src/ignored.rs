//! The files that a search passes over, by ripgrep's rules, and where those rules are kept.

use std::fs;
use std::path::{Path, PathBuf};

use ignore::overrides::OverrideBuilder;
use ignore::{IncrementalIgnore, WalkBuilder};

use crate::{Observer, Source, ToolError, announce};

const IGNORE_FILES: [&str; 3] = [".gitignore", ".ignore", ".rgignore"];

/// Entries that mark the root of a repository, below which `.gitignore` counts.
const REPOSITORY_MARKS: [&str; 2] = [".git", ".jj"];

pub(crate) struct Ignored {
    start: PathBuf,
    rules: IncrementalIgnore,
}

impl Ignored {
    /// The rules for a search of `start`. `globs` are relative to `root`.
    pub fn new(
        root: &Path,
        start: PathBuf,
        globs: &[String],
        observer: &mut Observer<'_>,
    ) -> Result<Self, ToolError> {
        let invalid = |cause: ignore::Error| ToolError::Glob(cause.to_string());
        let mut overrides = OverrideBuilder::new(root);
        for glob in globs {
            overrides.add(glob).map_err(invalid)?;
        }
        for settings in git_settings() {
            announce(observer, &settings, Source::File)?;
        }
        for folder in start.ancestors().skip(1) {
            announce_rules(folder, |_| true, observer)?;
        }
        let mut builder = WalkBuilder::new(&start);
        builder.current_dir(root).add_custom_ignore_filename(".rgignore");
        builder.overrides(overrides.build().map_err(invalid)?);
        Ok(Self { start, rules: builder.build_matchers().remove(0) })
    }

    pub fn file(&mut self, path: &Path) -> bool {
        path.strip_prefix(&self.start).is_ok_and(|path| self.rules.matched(path, false).is_ignore())
    }

    pub fn folder(&mut self, path: &Path) -> bool {
        path.strip_prefix(&self.start).is_ok_and(|path| self.rules.matched(path, true).is_ignore())
    }
}

/// Announces the rules that `folder` may hold, given which names `may_exist` in it.
pub(crate) fn announce_rules(
    folder: &Path,
    may_exist: impl Fn(&str) -> bool,
    observer: &mut Observer<'_>,
) -> Result<(), ToolError> {
    for name in IGNORE_FILES.into_iter().filter(|name| may_exist(name)) {
        announce(observer, &folder.join(name), Source::File)?;
    }
    for name in REPOSITORY_MARKS.into_iter().filter(|name| may_exist(name)) {
        announce(observer, &folder.join(name), Source::Lookup)?;
    }
    if may_exist(".git") {
        let repository = worktree_origin(folder).unwrap_or_else(|| folder.join(".git"));
        announce(observer, &repository.join("info/exclude"), Source::File)?;
    }
    Ok(())
}

/// The repository whose excludes a linked worktree shares.
fn worktree_origin(folder: &Path) -> Option<PathBuf> {
    let pointer = Some(folder.join(".git")).filter(|pointer| pointer.is_file())?;
    let own = folder.join(fs::read_to_string(pointer).ok()?.strip_prefix("gitdir: ")?.trim_end());
    Some(own.join(fs::read_to_string(own.join("commondir")).ok()?.trim_end()))
}

/// The user's global excludes, and the files that can name others.
fn git_settings() -> impl Iterator<Item = PathBuf> {
    let home = std::env::home_dir();
    let config = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    let config = config.or_else(|| Some(home.as_ref()?.join(".config")));
    [
        home.map(|home| home.join(".gitconfig")),
        config.map(|config| config.join("git/config")),
        ignore::gitignore::gitconfig_excludes_path(),
    ]
    .into_iter()
    .flatten()
}
