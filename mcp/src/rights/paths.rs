//! Rules that name files.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};

use globset::{GlobBuilder, GlobMatcher};
use toolahead_profiles::{Class, Classes, PathRules, Places, Profile};
use toolahead_tools::Access;

use super::Site;

/// Git, editors and shells run what these name.
pub const GUARDED: &str = ".git .claude .codex .agents .gemini .mcp.json .vscode .idea .husky \
    .gitconfig .gitmodules .ripgreprc .bashrc .bash_profile .profile .zshrc .zprofile";
pub const HOLDS_SETTINGS: &str =
    "it holds settings or hooks that decide what runs; ask the user to change it";

/// Named one by one, since each may be a link to an ordinary place in the workspace.
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    ".claude/settings.json", ".claude/settings.local.json", ".codex/config.toml", ".codex/hooks.json",
    ".gemini/settings.json", ".geminiignore", "~/.claude/settings.json", "~/.codex/config.toml", "$CLAUDE_CONFIG_DIR", "$CODEX_HOME",
];

/// Large folders in which nobody links to a secret.
const NO_SECRETS: [&str; 3] = [".git", "node_modules", "site-packages"];

/// A file or folder and all below it. Letter case does not count, as on macOS.
pub struct PathRule {
    /// The part before the first wildcard, as written and with links followed.
    bases: [PathBuf; 2],
    glob: Option<GlobMatcher>,
    /// The file's device and inode, if it has further names.
    hard_linked: Option<(u64, u64)>,
    /// What may not be read may not be written either.
    forbids: Access,
    pub why: String,
}

impl PathRule {
    /// `pattern` starts at `anchor`, in which no character is a wildcard.
    pub fn new(anchor: &Path, pattern: &str, forbids: Access, why: &str) -> Self {
        let names: Vec<&str> =
            pattern.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        let plain = names.iter().take_while(|name| !name.contains(['*', '?', '[', '\\'])).count();
        let glob = compiled(&names[plain..].join("/")).filter(|_| plain < names.len());
        let base =
            anchor.join(PathBuf::from_iter(&names[..glob.as_ref().map_or(names.len(), |_| plain)]));
        let hard_linked = glob.is_none().then(|| hard_linked(&base)).flatten();
        Self { bases: [real(&base), base], glob, hard_linked, forbids, why: why.to_owned() }
    }

    pub fn absolute(root: &Path, pattern: &Path, forbids: Access, why: &str) -> Self {
        let (anchor, rest) = anchored(root, pattern);
        Self::new(anchor, &rest, forbids, why)
    }

    /// For an entry of toolahead.toml, whose only wildcards are `*` and `?`.
    pub fn listed(root: &Path, pattern: &Path, forbids: Access, why: &str) -> Self {
        let (anchor, rest) = anchored(root, pattern);
        Self::new(anchor, &rest.replace('[', "[[]").replace('{', "[{]"), forbids, why)
    }

    /// A rule for what each link that its wildcards match leads to. That takes a walk.
    pub fn behind_links(&self) -> Vec<Self> {
        let mut pending = Vec::from_iter(self.glob.as_ref().map(|_| self.bases[0].clone()));
        let mut rules = Vec::new();
        while let Some(folder) = pending.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let Ok(kind) = entry.file_type() else { continue };
                if kind.is_dir() && !NO_SECRETS.iter().any(|name| entry.file_name() == *name) {
                    pending.push(entry.path());
                } else if kind.is_symlink() && self.stops(&entry.path(), self.forbids) {
                    rules.push(Self::new(&real(&entry.path()), "", self.forbids, &self.why));
                }
            }
        }
        rules
    }

    pub fn stops(&self, path: &Path, access: Access) -> bool {
        let matches = |rest: PathBuf| {
            let mut folders = rest.ancestors().filter(|folder| !folder.as_os_str().is_empty());
            self.glob.as_ref().is_none_or(|glob| folders.any(|folder| glob.is_match(folder)))
        };
        (self.forbids == Access::Read || access == Access::Write)
            && (self.bases.iter().filter_map(|base| below(base, path)).any(matches)
                || self.hard_linked.is_some() && self.hard_linked == hard_linked(path))
    }

    pub fn may_hide_below(&self, root: &Path) -> bool {
        let overlaps = |base: &PathBuf| below(base, root).or(below(root, base)).is_some();
        self.forbids == Access::Read
            && (self.hard_linked.is_some() || self.bases.iter().any(overlaps))
    }
}

fn anchored<'a>(root: &'a Path, pattern: &Path) -> (&'a Path, String) {
    let (anchor, rest) =
        pattern.strip_prefix(root).map_or((Path::new("/"), pattern), |rest| (root, rest));
    (anchor, rest.to_string_lossy().into_owned())
}

/// Whether `path` leads through one of the `names`, which spaces part.
pub fn has_any(path: &Path, names: &str) -> bool {
    let path = format!("/{}/", path.to_string_lossy().to_lowercase());
    names.split(' ').any(|name| path.contains(&format!("/{name}/")))
}

/// The rest of `path`, if it lies at or below `base`.
fn below(base: &Path, path: &Path) -> Option<PathBuf> {
    let mut names = path.iter();
    let is_below =
        base.iter().all(|name| names.next().is_some_and(|it| it.eq_ignore_ascii_case(name)));
    is_below.then(|| names.collect())
}

fn hard_linked(path: &Path) -> Option<(u64, u64)> {
    let file = fs::metadata(path).ok().filter(|file| file.is_file() && file.nlink() > 1)?;
    Some((file.dev(), file.ino()))
}

/// Rules are read again for each call, and compiling a glob takes longer than most calls.
fn compiled(pattern: &str) -> Option<GlobMatcher> {
    static KNOWN: LazyLock<Mutex<HashMap<String, Option<GlobMatcher>>>> =
        LazyLock::new(Mutex::default);
    let compile = || {
        let mut builder = GlobBuilder::new(pattern);
        builder.literal_separator(true).case_insensitive(true).allow_unclosed_class(true);
        Some(builder.build().ok()?.compile_matcher())
    };
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    known.entry(pattern.to_owned()).or_insert_with(compile).clone()
}

/// Follows the links in a path whose end may not exist.
pub fn real(path: &Path) -> PathBuf {
    real_among(path, &mut HashMap::new())
}

/// The profiles' paths share most of their folders, which are then looked at once.
fn real_among(path: &Path, known: &mut HashMap<PathBuf, PathBuf>) -> PathBuf {
    if let Some(real) = known.get(path) {
        return real.clone();
    }
    let near = match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => real_among(parent, known).join(name),
        _ => path.to_owned(),
    };
    let leads_on = near.is_symlink() || near.file_name().is_none();
    let real = leads_on.then(|| near.canonicalize().ok()).flatten().unwrap_or(near);
    known.insert(path.to_owned(), real.clone());
    real
}

/// The secret and protected classes of the sandbox's profiles.
pub struct BuiltIn {
    root: PathBuf,
    classes: Classes,
    /// Whether a secret lies in the workspace, as it does where that holds a home.
    may_hide: bool,
}

impl BuiltIn {
    pub fn new(site: &Site) -> Self {
        static RULES: LazyLock<Vec<PathRules>> = LazyLock::new(|| {
            let guarded = |rules: PathRules| PathRules {
                protected: rules.protected,
                secret: [rules.secret, rules.redacted].concat(),
                ..PathRules::default()
            };
            let mut all: Vec<_> = PathRules::built_in().into_iter().map(guarded).collect();
            // An agent may keep its checkouts among its own protected files.
            let writable = vec!["$WORKSPACE".to_owned()];
            let protected = SETTINGS.iter().map(|entry| (*entry).to_owned()).collect();
            all.push(PathRules { writable, protected, ..PathRules::default() });
            all
        });
        let root = site.root();
        let places = Places {
            workspace: root.to_owned(),
            homes: vec![real(&site.home())],
            git_dir: Some(root.join(".git")),
            state: site.project.home().to_owned(),
            ..Places::default()
        };
        let mut known = HashMap::new();
        let profile = Profile::new(&RULES, places, &site.env, |path| real_among(path, &mut known));
        let may_hide = (profile.paths(Class::Secret).chain(profile.wildcard_bases(Class::Secret)))
            .any(|secret| secret.starts_with(root) || root.starts_with(secret));
        Self { root: root.to_owned(), classes: Classes::new(&profile), may_hide }
    }

    pub fn refusal(&self, path: &Path, access: Access) -> Option<String> {
        let relative = path.strip_prefix(&self.root).ok()?;
        let lowered = self.root.join(relative.as_os_str().to_ascii_lowercase());
        let is = |class| [path, &lowered].iter().any(|path| self.classes.of(path) == class);
        if is(Class::Secret) {
            return Some("it holds credentials or ToolAhead's own state".to_owned());
        }
        (access == Access::Write && is(Class::Protected)).then(|| HOLDS_SETTINGS.to_owned())
    }

    pub fn may_hide(&self) -> bool {
        self.may_hide
    }
}
