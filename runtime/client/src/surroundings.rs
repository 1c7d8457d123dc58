//! What a command would inherit from this process without being handed it.

use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use toolahead_model::{FileKind, Foreseen, Stamp, Surroundings};

pub(crate) fn surroundings() -> Surroundings {
    let interfaces = toolahead_snapshot::interfaces();
    Surroundings {
        cpus: cpus(),
        groups: toolahead_process::groups(),
        maps_one_user: toolahead_fs::maps_one_user(),
        offline: interfaces == Some(toolahead_snapshot::OFFLINE),
        only_unix_sockets: interfaces.is_none() && has_no_ip_sockets(),
        personality: toolahead_process::personality(),
        ..Surroundings::default()
    }
}

fn has_no_ip_sockets() -> bool {
    [AddressFamily::Inet, AddressFamily::Inet6].into_iter().all(|family| {
        socket(family, SockType::Stream, SockFlag::empty(), None).err() == Some(Errno::EPERM)
    })
}

#[cfg(target_os = "linux")]
fn cpus() -> Vec<usize> {
    use nix::sched::{CpuSet, sched_getaffinity};
    let Ok(set) = sched_getaffinity(nix::unistd::Pid::from_raw(0)) else { return Vec::new() };
    (0..CpuSet::count()).filter(|cpu| set.is_set(*cpu) == Ok(true)).collect()
}

#[cfg(not(target_os = "linux"))]
fn cpus() -> Vec<usize> {
    Vec::new()
}

/// An agent's sandbox keeps its commands from creating certain files, by mounting empty ones there.
pub(crate) fn placeholders(workspace: &Path) -> Vec<Foreseen> {
    let mut mounted = toolahead_fs::mount_points();
    let temps = [PathBuf::from("/tmp"), std::env::temp_dir()];
    let is_in_temp = |path: &Path| temps.iter().any(|temp| path.parent() == Some(temp));
    // Codex's are read-only, unlike a volume that a container has mounted there.
    let is_closed = |path: &Path| {
        toolahead_fs::stamp(path).is_ok_and(|it| it.is_some_and(|it| it.mode & 0o222 == 0))
    };
    mounted.retain(|path| path.starts_with(workspace) || is_in_temp(path) && is_closed(path));
    mounted.sort();
    mounted.dedup();
    let if_empty = |path: PathBuf| {
        let Stamp { kind, mode, size, .. } = toolahead_fs::stamp(&path).ok()??;
        let is_empty = match kind {
            FileKind::Directory => fs::read_dir(&path).ok()?.next().is_none(),
            _ => size == 0,
        };
        is_empty.then_some(Foreseen { path, kind, mode, is_redirect: false })
    };
    mounted.into_iter().filter_map(if_empty).collect()
}

/// What our stdout and our stderr are.
pub(crate) fn output_kinds() -> [Option<FileKind>; 2] {
    let stamps = [toolahead_fs::stamp_of(io::stdout()), toolahead_fs::stamp_of(io::stderr())];
    stamps.map(|stamp| stamp.ok().map(|it| it.kind))
}

/// The files that the shell has just made or emptied to take our output.
pub(crate) fn redirects(workspace: &Path) -> Vec<Foreseen> {
    let target = |stream: &dyn AsFd| {
        let stamp = toolahead_fs::stamp_of(stream)
            .ok()
            .filter(|it| it.kind == FileKind::File && it.size == 0)?;
        let path = fs::read_link(format!("/proc/self/fd/{}", stream.as_fd().as_raw_fd())).ok()?;
        let (kind, mode) = (stamp.kind, stamp.mode);
        path.starts_with(workspace).then_some(Foreseen { path, kind, mode, is_redirect: true })
    };
    let mut found: Vec<_> =
        [target(&io::stdout()), target(&io::stderr())].into_iter().flatten().collect();
    found.dedup();
    found
}
