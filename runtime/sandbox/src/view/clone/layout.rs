//! Where the clones lie, and which live path each path of a run stands for.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toolahead_model::Call;
use toolahead_profiles::clone::{CloneRules, RedirectedCache};

use super::mapping::relocate;
use crate::job::Job;
use crate::secrets::Secrets;

const NPMRC: &str = "NPM_CONFIG_USERCONFIG";

/// By which way a run reaches a live path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Side {
    /// Its copy in the clone of the workspace or of a cache.
    Clone,
    /// Its copy in the clone of temp.
    Temp,
    /// The folders above those clones, and the links that stand in them for all else.
    Beside,
    Live,
}

/// A live folder that has a clone.
pub struct Top {
    pub side: Side,
    pub live: PathBuf,
    pub cache: Option<&'static RedirectedCache>,
}

/// One set of clones, held by one run at a time. Its path is stable, so path-keyed caches stay warm.
pub struct Layout {
    pub slot: PathBuf,
    /// What stands in front of every live path in the clone.
    pub prefix: PathBuf,
    /// The workspace comes first.
    pub tops: Vec<Top>,
    /// Short, since the paths of sockets go through it.
    temp_copy: PathBuf,
    /// TMPDIR as the call spells it, where that passes through a link.
    temp_spelled: Option<PathBuf>,
    /// The copy of `.npmrc` that the run is given.
    npmrc: Option<PathBuf>,
    _lock: File,
}

impl Layout {
    /// Takes the first slot that no other run holds.
    pub fn acquire(job: &Job) -> io::Result<Self> {
        let (slot, lock) = free_slot(&job.runtime_dir.join("clones"))?;
        let mut tops = vec![Top { side: Side::Clone, live: job.workspace.clone(), cache: None }];
        for cache in CloneRules::built_in().caches_of(program_of(&job.call)) {
            let is_apart = |live: &PathBuf| {
                !tops.iter().any(|top| live.starts_with(&top.live) || top.live.starts_with(live))
            };
            let live = place_of(cache, &job.call).and_then(|path| path.canonicalize().ok());
            let live = live.filter(is_apart);
            tops.extend(live.map(|live| Top { side: Side::Clone, live, cache: Some(cache) }));
        }
        let spelled = Path::new(job.call.env.get("TMPDIR").map_or("/tmp", String::as_str));
        let temp = spelled.canonicalize().ok().filter(|_| spelled.is_absolute());
        let temp = temp.filter(|temp| !temp.starts_with(&job.workspace));
        let temp_spelled = temp.as_ref().filter(|temp| *temp != spelled);
        let temp_spelled = temp_spelled.map(|_| spelled.components().collect());
        tops.extend(temp.map(|live| Top { side: Side::Temp, live, cache: None }));
        let (prefix, temp_copy) = (slot.join("r"), slot.join("t"));
        let layout = Self { slot, prefix, tops, temp_copy, temp_spelled, npmrc: None, _lock: lock };
        fs::create_dir_all(layout.own_files())?;
        remove(&layout.temp_link())?;
        symlink("t", layout.temp_link())?;
        Ok(layout)
    }

    /// Gives a package manager its settings without their tokens. Returns the live file, if it does.
    pub fn serve_npmrc(&mut self, call: &Call, secrets: &Secrets) -> io::Result<Option<PathBuf>> {
        let is_for_it = CloneRules::built_in().read_npmrc.iter().any(|it| it == program_of(call));
        let default = || Some(Path::new(call.env.get("HOME")?).join(".npmrc"));
        let live = call.env.get(NPMRC).map(PathBuf::from).or_else(default);
        let found = secrets.redacted.iter().find(|(path, _)| Some(path) == live.as_ref());
        let Some((live, content)) = found.filter(|_| is_for_it) else { return Ok(None) };
        let copy = self.own_files().join("npmrc");
        remove(&copy).and_then(|()| fs::write(&copy, content))?;
        self.npmrc = Some(copy);
        Ok(Some(live.clone()))
    }

    pub fn workspace(&self) -> &Path {
        &self.tops[0].live
    }

    pub fn temp(&self) -> Option<&Top> {
        self.tops.iter().find(|top| top.side == Side::Temp)
    }

    /// For what the system's tools keep between runs.
    pub fn own_files(&self) -> PathBuf {
        self.slot.join("o")
    }

    pub fn temp_link(&self) -> PathBuf {
        self.slot.join("l")
    }

    pub fn top_of(&self, side: Side, live: &Path) -> Option<&Top> {
        self.tops.iter().find(|top| top.side == side && live.starts_with(&top.live))
    }

    /// The path by which a run reaches `live` on that side.
    pub fn seen(&self, side: Side, live: &Path) -> PathBuf {
        let (start, skipped) = match (side, self.temp()) {
            (Side::Temp, Some(temp)) => (&self.temp_copy, temp.live.iter().count()),
            (Side::Live, _) => return live.to_owned(),
            _ => (&self.prefix, 1),
        };
        start.iter().chain(live.iter().skip(skipped)).collect()
    }

    /// The reverse of that.
    pub fn locate(&self, seen: &Path) -> (Side, PathBuf) {
        let below = |top: &Path, rest: &Path| top.iter().chain(rest).collect::<PathBuf>();
        if let (Ok(rest), Some(temp)) = (seen.strip_prefix(&self.temp_copy), self.temp()) {
            return (Side::Temp, below(&temp.live, rest));
        }
        let Ok(rest) = seen.strip_prefix(&self.prefix) else { return (Side::Live, seen.into()) };
        let live = below(Path::new("/"), rest);
        (self.top_of(Side::Clone, &live).map_or(Side::Beside, |top| top.side), live)
    }

    /// `text` with each mention of the workspace pointed at its clone.
    pub fn pointed_inwards(&self, text: &[u8]) -> Vec<u8> {
        relocate(text, bytes(self.workspace()), bytes(&self.prefix))
    }

    /// The same for the target of a link, which may lead into temp too.
    pub fn target_inwards(&self, target: &Path) -> PathBuf {
        let top = self.tops.iter().find(|top| target.starts_with(&top.live));
        top.map_or_else(|| target.to_owned(), |top| self.seen(top.side, target))
    }

    /// Each path of ours that a run may print, and what a real run would print there.
    pub fn replacements(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut pairs = vec![([bytes(&self.prefix), b"/"].concat(), b"/".to_vec())];
        let real = self.temp().map(|temp| (self.temp_copy.clone(), &temp.live));
        let spelled = self.temp_spelled.as_ref().map(|spelled| (self.temp_link(), spelled));
        for (ours, theirs) in real.into_iter().chain(spelled) {
            pairs.push((bytes(&ours).to_vec(), bytes(theirs).to_vec()));
        }
        pairs
    }

    /// `call` as it is made in the clone.
    pub fn call_inwards(&self, call: &Call) -> Call {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut inner = call.clone();
        for value in inner.argv.iter_mut().chain(inner.env.values_mut()) {
            *value = text(&self.pointed_inwards(value.as_bytes()));
        }
        inner.cwd = self.seen(Side::Clone, &call.cwd);
        let mut set = |name: &str, path: &Path, end: &str| {
            inner.env.insert(name.to_owned(), text(bytes(path)) + end);
        };
        // The shell may have come here through a link, as /tmp is one on macOS.
        if let Some(spelled) = call.env.get("PWD").map(Path::new)
            && spelled.is_absolute()
            && spelled.canonicalize().is_ok_and(|real| real == call.cwd)
        {
            set("PWD", &self.seen(Side::Beside, spelled), "");
        }
        for Top { side, live, cache } in &self.tops[1..] {
            let has_slash = call.env.get("TMPDIR").is_some_and(|temp| temp.ends_with('/'));
            let end = if has_slash { "/" } else { "" };
            match (cache, &self.temp_spelled) {
                (Some(cache), _) => set(&cache.variable, &self.seen(*side, live), ""),
                (None, Some(_)) => set("TMPDIR", &self.temp_link(), end),
                (None, None) => set("TMPDIR", &self.temp_copy, end),
            }
        }
        self.npmrc.iter().for_each(|copy| set(NPMRC, copy, ""));
        // Apple's git, make and cc print an error where they cannot write this cache. The user's
        // own says which programs they start, so a run may not change that one.
        if cfg!(target_os = "macos") {
            set("xcrun_db", &self.own_files().join("xcrun_db"), "");
        }
        inner
    }
}

pub fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

fn program_of(call: &Call) -> &str {
    call.argv.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default()
}

fn free_slot(folder: &Path) -> io::Result<(PathBuf, File)> {
    let mut number = 0;
    loop {
        let slot = folder.join(number.to_string());
        fs::create_dir_all(&slot)?;
        let lock = File::open(&slot)?;
        match lock.try_lock() {
            Ok(()) => return Ok((slot.canonicalize()?, lock)),
            Err(fs::TryLockError::WouldBlock) => number += 1,
            Err(fs::TryLockError::Error(cause)) => return Err(cause),
        }
    }
}

fn place_of(cache: &RedirectedCache, call: &Call) -> Option<PathBuf> {
    let variable = |name: &str| call.env.get(name).map(PathBuf::from);
    let default = || {
        let folder = match (cache.in_caches, cfg!(target_os = "macos")) {
            (false, _) => variable("HOME"),
            (true, true) => variable("HOME").map(|home| home.join("Library/Caches")),
            (true, false) => {
                variable("XDG_CACHE_HOME").or(variable("HOME").map(|home| home.join(".cache")))
            }
        };
        Some(folder?.join(&cache.default))
    };
    variable(&cache.variable).or_else(default).filter(|path| path.is_absolute())
}

/// Removes whatever is at `path`, read-only folders included.
pub fn remove(path: &Path) -> io::Result<()> {
    match toolahead_fs::stamp(path)? {
        None => Ok(()),
        Some(found) if found.is_folder() => {
            toolahead_fs::remove_tree(path);
            toolahead_fs::stamp(path)?.map_or(Ok(()), |_| fs::remove_dir(path))
        }
        Some(_) => fs::remove_file(path),
    }
}
