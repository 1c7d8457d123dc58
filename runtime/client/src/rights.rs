//! Whether the caller may read all that the daemon may, so that a claim need not try each input.

use std::fs;
use std::path::{Path, PathBuf};

/// The lines of a process's `status` that bear on opening a file.
const CREDENTIALS: [&str; 6] = ["Uid:", "Gid:", "Groups:", "CapEff:", "NoNewPrivs:", "Seccomp"];

#[derive(PartialEq, Eq)]
struct Rights {
    credentials: Vec<String>,
    /// Its AppArmor profile or SELinux context.
    label: Option<Vec<u8>>,
    /// Landlock lets no process read these of one that is less confined than itself.
    namespaces: [PathBuf; 2],
}

/// False if in doubt, and wherever there is no `/proc`.
pub(crate) fn are_those_of(pid: i32) -> bool {
    let theirs = Rights::of(&Path::new("/proc").join(pid.to_string()));
    theirs.is_some() && theirs == Rights::of(Path::new("/proc/thread-self"))
}

impl Rights {
    fn of(process: &Path) -> Option<Self> {
        let namespace = |name: &str| fs::read_link(process.join("ns").join(name)).ok();
        let status = fs::read_to_string(process.join("status")).ok()?;
        let lines = status.lines().filter(|line| CREDENTIALS.iter().any(|it| line.starts_with(it)));
        Some(Self {
            credentials: lines.map(str::to_owned).collect(),
            label: fs::read(process.join("attr/current")).ok(),
            namespaces: [namespace("user")?, namespace("mnt")?],
        })
    }
}
