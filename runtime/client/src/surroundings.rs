//! What a command would inherit from this process without being handed it.

use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{F_GETFL, F_SETFL, OFlag, fcntl};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::sys::stat::{fstat, stat};
use toolahead_model::{
    Attribute, FileKind, Foreseen, Outlet, OutputFile, Stamp, Stream, Surroundings,
};

pub(crate) fn surroundings() -> Surroundings {
    let interfaces = toolahead_snapshot::interfaces();
    Surroundings {
        cpus: cpus(),
        groups: toolahead_process::groups(),
        maps_one_user: toolahead_fs::maps_one_user(),
        offline: interfaces == Some(toolahead_snapshot::OFFLINE),
        only_unix_sockets: interfaces.is_none() && has_no_ip_sockets(),
        privileges: toolahead_process::attribute(Attribute::Privileges),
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
        is_empty.then_some(Foreseen { path, kind, mode, redirect: None })
    };
    mounted.into_iter().filter_map(if_empty).collect()
}

/// Of our stdout and our stderr. `None` for one that no run can have, such as a terminal.
pub(crate) fn outlets() -> [Option<Outlet>; 2] {
    let appends = |stream| fcntl(stream, F_GETFL).is_ok_and(|it| it & OFlag::O_APPEND.bits() != 0);
    let (stdout, stderr) = (io::stdout(), io::stderr());
    [stdout.as_fd(), stderr.as_fd()].map(|stream| match toolahead_fs::stamp_of(stream).ok()?.kind {
        FileKind::Fifo => Some(Outlet::Pipe),
        FileKind::Socket => Some(Outlet::Socket),
        FileKind::File if appends(stream) => Some(Outlet::Log),
        FileKind::File => Some(Outlet::File),
        _ => is_null(stream).then_some(Outlet::Null),
    })
}

/// For a stdout and a stderr that are one file: whether `>f 2>f` has given each a position of its own.
pub(crate) fn outputs_overwrite_each_other(outlets: [Option<Outlet>; 2]) -> bool {
    let flags = || [fcntl(io::stdout(), F_GETFL), fcntl(io::stderr(), F_GETFL)];
    let set = |flags| fcntl(io::stdout(), F_SETFL(OFlag::from_bits_retain(flags)));
    let (true, [Ok(usual), _]) = (outlets.contains(&Some(Outlet::File)), flags()) else {
        return false;
    };
    // Those that share a position share their flags too, and a file takes no notice of this one.
    let tried = set(usual ^ OFlag::O_NONBLOCK.bits()).map(|_| flags());
    let _ = set(usual);
    tried.is_ok_and(|[stdout, stderr]| stdout != stderr)
}

pub(crate) fn is_null(stream: impl AsFd) -> bool {
    matches!((fstat(stream), stat("/dev/null")), (Ok(it), Ok(null)) if it.st_rdev == null.st_rdev)
}

/// Of our stdout and our stderr, where they are files.
pub(crate) fn output_stamps() -> [Option<Stamp>; 2] {
    [toolahead_fs::stamp_of(io::stdout()), toolahead_fs::stamp_of(io::stderr())]
        .map(|stamp| stamp.ok().filter(|it| it.kind == FileKind::File))
}

pub(crate) fn output_file(Stamp { device, mode, links, owner, group, .. }: Stamp) -> OutputFile {
    OutputFile { device, mode, links, owner, group }
}

/// The files that the shell has just made or emptied to take our output.
pub(crate) fn redirects(workspace: &Path) -> Vec<Foreseen> {
    let target = |stream: &dyn AsFd, redirect| {
        let stamp = toolahead_fs::stamp_of(stream)
            .ok()
            .filter(|it| it.kind == FileKind::File && it.size == 0)?;
        let path = fs::read_link(format!("/proc/self/fd/{}", stream.as_fd().as_raw_fd())).ok()?;
        let (kind, mode) = (stamp.kind, stamp.mode);
        path.starts_with(workspace).then_some(Foreseen {
            path,
            kind,
            mode,
            redirect: Some(redirect),
        })
    };
    let mut found: Vec<_> =
        [target(&io::stdout(), Stream::Stdout), target(&io::stderr(), Stream::Stderr)]
            .into_iter()
            .flatten()
            .collect();
    found.dedup_by(|one, other| one.path == other.path);
    found
}
