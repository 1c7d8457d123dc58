//! What Landlock lets a run read and write where there are no mounts to hide anything.
//!
//! Landlock only allows. So a folder with a secret somewhere below it is granted entry by entry.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

use crate::confine::DEVICES;
use crate::job::Job;

pub struct Grants {
    /// With the inode that each had: a rule stays with its file, not with the name.
    readable: HashMap<PathBuf, u64>,
    own: [PathBuf; 2],
}

impl Grants {
    /// Everything but `secrets` can be read, and only the folders in `own` written.
    pub fn plan(secrets: &[PathBuf], job: &Job, own: [PathBuf; 2]) -> Self {
        let mut readable = HashMap::new();
        // The workspace by itself too, since a folder above it may not be listable.
        let mut pending = vec![PathBuf::from("/"), job.workspace.clone()];
        while let Some(path) = pending.pop() {
            // Root can read the disks, and the user's terminals and shared memory are not the run's.
            if path == Path::new("/dev") {
                pending.extend(DEVICES.map(PathBuf::from));
            } else if secrets.iter().any(|secret| path.starts_with(secret)) {
                continue;
            } else if path.parent().is_none() || secrets.iter().any(|it| it.starts_with(&path)) {
                let entries = fs::read_dir(&path).into_iter().flatten().flatten();
                pending.extend(entries.map(|entry| entry.path()));
                let onward = secrets.iter().flat_map(|secret| secret.ancestors());
                let unlisted = onward.filter(|below| below.parent() == Some(&path));
                if fs::read_dir(&path).is_err() {
                    pending.extend(unlisted.map(Path::to_owned));
                }
            } else if let Ok(found) = fs::symlink_metadata(&path)
                && !found.is_symlink()
            {
                readable.insert(path, found.ino());
            }
        }
        // It holds only what the run could have made itself.
        let earlier =
            job.after.iter().filter_map(|it| Some((it.clone(), it.metadata().ok()?.ino())));
        readable.extend(earlier);
        Self { readable, own }
    }

    /// Whether the file with this path and inode has a rule of its own.
    pub fn covers(&self, path: &Path, inode: u64) -> bool {
        self.readable.get(path) == Some(&inode)
    }

    /// Confines this process. Nothing may be removed, renamed or linked: the supervisor does that.
    pub fn restrict(&self, abi: ABI) -> Result<(), RulesetError> {
        let all = AccessFs::from_all(abi);
        let read = make_bitflags!(AccessFs::{ReadFile | Execute});
        let device = make_bitflags!(AccessFs::{WriteFile | Truncate | IoctlDev}) & all;
        let never =
            make_bitflags!(AccessFs::{RemoveDir | RemoveFile | Refer | MakeChar | MakeBlock});
        let mut rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        if !Scope::from_all(abi).is_empty() {
            rules = rules.scope(Scope::from_all(abi))?;
        }
        let mut rules = rules.handle_access(all)?.create()?;
        let grants = (self.readable.keys().map(|path| (path.as_path(), read)))
            .chain([(Path::new("/"), AccessFs::ReadDir.into())])
            .chain(DEVICES.map(|path| (Path::new(path), device)))
            .chain(self.own.iter().map(|folder| (folder.as_path(), all & !never)));
        for (path, rights) in grants {
            let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
            if let Ok(handle) = open(path, flags, Mode::empty()) {
                rules = rules.add_rule(PathBeneath::new(handle, rights))?;
            }
        }
        rules.restrict_self().map(drop)
    }
}
