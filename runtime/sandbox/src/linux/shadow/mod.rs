//! The view for Linux without namespaces: copy-on-write done by the tracer.
//!
//! What a run has not changed it reads from the live tree, so nothing is copied ahead and nothing
//! can go stale. What it changes is copied into one [`Layer`] over the whole file system, and the
//! tracer points its calls there. That mapping makes the run exact; Landlock and seccomp contain it.

mod grants;
mod moves;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use toolahead_model::{Evidence, Taint};
use toolahead_profiles::Class;
use toolahead_snapshot::mentions;

pub use self::grants::Grants;
pub use self::moves::Move;
use super::mounts::Mounts;
use crate::effects::{Changed, Found};
use crate::job::{Failure, Step};
use crate::layer::Layer;
use crate::supervisor::Stage;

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
    pub fn create(stage: &Stage, mounts: &Mounts) -> Result<Self, Failure> {
        let host = &stage.job.host;
        if host.landlock_abi < 2 || host.evidence != Evidence::Traced {
            return Err("it needs Landlock ABI 2 and ptrace")
                .step("confine a run without namespaces");
        }
        // The kernel reports real paths, and we must know ours among them.
        let folder = stage.folder.canonicalize().step("find the run's folder")?;
        let (upper, aliases) = (folder.join("shadow"), folder.join("a"));
        let secrets = mounts.unreadable();
        let layer = fs::create_dir(&upper)
            .and_then(|()| fs::create_dir(&aliases))
            .and_then(|()| Layer::new(Path::new("/"), &upper, secrets.clone()))
            .step(format_args!("create {}", upper.display()))?;
        let shadow = Self {
            grants: Grants::plan(&secrets, &stage.job.workspace, [upper, aliases.clone()]),
            layer: layer.into(),
            aliases,
            moves: RefCell::default(),
            lost: false.into(),
        };
        for (index, (path, content)) in mounts.redacted.iter().enumerate() {
            fs::write(shadow.redacted(index), content)
                .step(format_args!("redact {}", path.display()))?;
        }
        Ok(shadow)
    }

    pub fn redacted(&self, index: usize) -> PathBuf {
        self.aliases.join(format!("redacted-{index}"))
    }

    /// The path that the run should see for one in the upper.
    pub fn unmapped(&self, path: &Path) -> Option<PathBuf> {
        let layer = self.layer.borrow();
        match path.as_os_str().as_bytes().strip_prefix(layer.upper().as_os_str().as_bytes())? {
            [] => Some("/".into()),
            rest @ [b'/', ..] => Some(std::ffi::OsStr::from_bytes(rest).into()),
            _ => None,
        }
    }

    /// Where the run now sees the file that the kernel knows as `real`; `None` if it has removed it.
    pub fn seen_as(&self, real: PathBuf) -> Option<PathBuf> {
        self.unmapped(&real).or_else(|| {
            if self.layer.borrow().place(&real) != crate::layer::Place::Upper {
                return Some(real);
            }
            self.moves.borrow().iter().try_fold(real, |path, step| step.apply(path))
        })
    }

    /// What the run changed. Every process of it must be gone.
    pub fn changes(&self, stage: &Stage, output: &Path) -> io::Result<Vec<Changed>> {
        let layer = self.layer.borrow();
        let needle = layer.upper().as_os_str().as_bytes();
        let shows_shadow = |what: &dyn std::fmt::Display| {
            stage.findings.taint(Taint::Differs(format!("{what} names the shadow's own path")));
        };
        if mentions(output, needle)? {
            shows_shadow(&"its output");
        }
        let mut changes = super::upper::layer_changes(&layer, stage.findings)?;
        let mut tree = stage.findings.tree();
        changes.retain(|Changed { path, found }| {
            if !path.starts_with(SHARED_MEMORY) {
                return true;
            }
            let id = tree.at(path);
            let volatile = tree[id].class == Class::Volatile;
            let is_left = match found {
                Found::Nothing => tree[id].live().is_some(),
                Found::Folder { opaque, .. } => *opaque,
                Found::Entry { .. } => true,
            };
            if volatile && is_left {
                stage.findings.taint(Taint::WroteOutside(path.display().to_string()));
            }
            !volatile
        });
        let mut searched = HashSet::new();
        for Changed { path, found } in &changes {
            if let Found::Entry { staged, metadata } = found
                && metadata.is_file()
                && searched.insert(metadata.ino())
                && mentions(staged, needle).unwrap_or(false)
            {
                shows_shadow(&path.display());
            }
        }
        Ok(changes)
    }
}
