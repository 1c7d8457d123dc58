//! The status of what lies below /dev. A run in namespaces has file systems of its own there.

use std::collections::HashMap;
use std::path::Path;

use procfs::process::Process;
use rustix::fs::{AtFlags, Statx, StatxFlags, makedev};
use toolahead_record::NodeId;

use super::stop::Stop;

const DEVPTS: &str = "/dev/pts";

impl Stop<'_> {
    /// What the live /dev would say of the file at `id`, which the view shows so.
    pub(super) fn as_in_live_dev(&self, id: NodeId, shown: Statx) -> Statx {
        let (node, path) = (&self.record[id], self.record[id].path());
        if !self.scene.has_namespaces || !path.starts_with("/dev") {
            return shown;
        }
        let stands_for_live =
            node.live().is_some_and(|it| it.is_folder()) || path.ends_with("ptmx");
        let live =
            || toolahead_fs::status(path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty()).ok();
        match stands_for_live.then(live).flatten() {
            Some((stamp, live)) if !stamp.is_folder() => live,
            Some((_, live)) => {
                let mut status = shown;
                (status.stx_dev_major, status.stx_dev_minor, status.stx_ino) =
                    (live.stx_dev_major, live.stx_dev_minor, live.stx_ino);
                status
            }
            None => {
                let folder = self.live_folder_above(node.parent());
                let folder = folder.and_then(|it| self.record[it].live());
                let Some(device) = folder.map(|it| it.device) else { return shown };
                let own = makedev(shown.stx_dev_major, shown.stx_dev_minor);
                if node.live().is_some_and(|it| it.device == own) {
                    return shown;
                }
                self.scene.devices.borrow_mut().insert(own, device);
                with_terminals_owner(path, self.on_device(shown, device))
            }
        }
    }
}

/// A user's namespace maps no other owner or group, so our `devpts` cannot be given the live ones.
pub(super) fn with_terminals_owner(path: &Path, mut status: Statx) -> Statx {
    if path.parent() == Some(Path::new(DEVPTS)) {
        let options = devpts_options();
        let id = |name| options.get(name)?.as_ref()?.parse().ok();
        status.stx_uid = id("uid").unwrap_or(status.stx_uid);
        status.stx_gid = id("gid").unwrap_or(status.stx_gid);
    }
    status
}

/// Of the live `devpts`.
pub fn devpts_options() -> HashMap<String, Option<String>> {
    let mut mounts = Process::myself().and_then(|it| it.mountinfo()).into_iter().flatten();
    let devpts = mounts.rfind(|it| it.mount_point == Path::new(DEVPTS));
    devpts.map(|it| it.super_options).unwrap_or_default()
}
