//! The shadow of one run: its layer, and how the kernel's paths relate to those that the run sees.

use std::cell::{Cell, RefCell};
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use landlock::{ABI, RulesetError};
use nix::errno::Errno;
use toolahead_fs::Entry;
use toolahead_model::Taint;

use super::grants::Grants;
use super::moves::Move;
use crate::confine::Entrance;
use crate::job::{Failure, Step};
use crate::observe::Sight;
use crate::stage::Stage;
use crate::surroundings::make_empty;
use crate::view::layer::{Layer, Place};

/// The one volatile folder in which a run may make files, as long as it leaves none.
pub const SHARED_MEMORY: &str = "/dev/shm";

pub struct Shadow {
    pub layer: RefCell<Layer>,
    pub grants: Grants,
    /// Holds what stands in for redacted files, and short names for the run's sockets.
    pub aliases: PathBuf,
    pub moves: RefCell<Vec<Move>>,
    /// Set when a path went through a live file or folder that the run has removed.
    pub lost: Cell<bool>,
}

impl Shadow {
    pub fn create(stage: &Stage) -> Result<Self, Failure> {
        let host = &stage.job.host;
        if host.landlock_abi < 2 {
            return Err("it needs Landlock ABI 2 and ptrace")
                .step("confine a run without namespaces");
        }
        // The kernel reports real paths, and we must know ours among them.
        let folder = stage.folder.canonicalize().step("find the run's folder")?;
        let (upper, aliases) = (folder.join("shadow"), folder.join("a"));
        let secrets = stage.secrets.unreadable();
        let mut layer = fs::create_dir(&upper)
            .and_then(|()| fs::create_dir(&aliases))
            .and_then(|()| Layer::new(Path::new("/"), &upper, secrets.clone()))
            .step(format_args!("create {}", upper.display()))?;
        for entry in stage.findings.record().foreseen() {
            let made = layer
                .make_room(&entry.path)
                .and_then(|()| make_empty(entry, &layer.in_upper(&entry.path)));
            made.step(format_args!("put {} into the view", entry.path.display()))?;
        }
        let shadow = Self {
            grants: Grants::plan(&secrets, stage.job, [upper, aliases.clone()]),
            layer: layer.into(),
            aliases,
            moves: RefCell::default(),
            lost: false.into(),
        };
        for (index, (path, content)) in stage.secrets.redacted.iter().enumerate() {
            fs::write(shadow.redacted(index), content)
                .step(format_args!("redact {}", path.display()))?;
        }
        Ok(shadow)
    }

    pub fn redacted(&self, index: usize) -> PathBuf {
        self.aliases.join(format!("redacted-{index}"))
    }
}

impl Sight for Shadow {
    fn locate(&self, path: &Path) -> PathBuf {
        self.layer.borrow().locate(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        self.layer.borrow().list(folder)
    }

    fn upper(&self, folder: &Path) -> Option<PathBuf> {
        Some(self.layer.borrow().in_upper(folder))
    }

    fn seen_as(&self, real: PathBuf) -> Option<PathBuf> {
        let seen = self.unmapped(&real).or_else(|| match self.is_redirected(&real) {
            true => self.moves.borrow().iter().try_fold(real, |path, step| step.apply(path)),
            false => Some(real),
        });
        self.lost.set(self.lost.get() || seen.is_none());
        seen
    }

    fn unmapped(&self, path: &Path) -> Option<PathBuf> {
        let layer = self.layer.borrow();
        match path.as_os_str().as_bytes().strip_prefix(layer.upper().as_os_str().as_bytes())? {
            [] => Some("/".into()),
            rest @ [b'/', ..] => Some(OsStr::from_bytes(rest).into()),
            _ => None,
        }
    }

    fn is_redirected(&self, path: &Path) -> bool {
        self.layer.borrow().place(path) == Place::Upper
    }

    fn covers(&self, _: &Path) -> bool {
        true
    }

    /// The layer copies a folder when it is renamed.
    fn make_movable(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn is_top(&self, _: &Path) -> bool {
        false
    }

    fn has_replaced_folders(&self) -> bool {
        false
    }

    /// One layer holds everything, so a rename is refused only where it would be live.
    fn move_file(&self, _: &Path, _: &Path) -> io::Result<()> {
        Err(Errno::EXDEV.into())
    }
}

impl Entrance for Shadow {
    fn build(&self, _: &UnixStream) -> Result<Vec<PathBuf>, Failure> {
        Ok(Vec::new())
    }

    fn restrict(&self, abi: ABI, _: &[PathBuf]) -> Result<(), RulesetError> {
        self.grants.restrict(abi)
    }

    fn leftovers(&self) -> Vec<Taint> {
        Vec::new()
    }
}
