//! Comparing a run's inputs with the live files. This, never a watcher, is the evidence for a hit.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use nix::fcntl::OFlag;
use toolahead_model::{FileKind, Input, Listing, Miss, Prepared, Seen, Stamp, Timestamp};

use crate::hash::checksum;
use crate::listing::{entries, list};
use crate::search::mentions;
use crate::stamp::{coarse_now, lstat, observe, same_identity, stamp_in, stamp_of};

/// How long a new, empty file leaves a run alive: a shell makes `> log` before the call arrives.
pub const REDIRECT_GRACE: Duration = Duration::from_millis(500);
/// With fewer inputs a second thread costs more than it saves.
const INPUTS_PER_THREAD: usize = 400;
/// With more inputs of one folder in a row, opening it costs less than walking to each.
const SIBLINGS_PER_FOLDER: usize = 4;

/// Whether an agent's own sandbox creates an empty entry of this name while a command runs.
pub fn is_placeholder(name: &OsStr) -> bool {
    const NAMES: [&str; 16] = [
        ".aws",
        ".git",
        ".bash_profile",
        ".bashrc",
        ".profile",
        ".zprofile",
        ".zshrc",
        ".gitconfig",
        ".gitmodules",
        ".ripgreprc",
        ".idea",
        ".vscode",
        ".mcp.json",
        ".claude",
        ".codex",
        ".agents",
    ];
    NAMES.iter().any(|known| name == *known)
}

/// Who claims a result.
#[derive(Default)]
pub struct Caller {
    /// Device and inode of the files that the caller's stdout and stderr are redirected to.
    /// Listings excuse these and placeholders, unless the output would name them.
    pub redirects: Vec<(u64, u64)>,
    /// It has the rights with which the inputs were opened when they were recorded.
    pub reads_as_daemon: bool,
}

struct Excuses<'a> {
    caller: &'a Caller,
    output: &'a Path,
    /// Empty files made after this may be the redirect targets of a call that is on its way.
    fresh_after: Option<Timestamp>,
}

/// Checks, with the rights of this process, that running the command now would read the same.
pub fn validate(prepared: &Prepared, caller: &Caller) -> Result<(), Miss> {
    if prepared.inputs.is_empty() {
        return Err(Miss::SandboxFailed("the trace is empty".to_owned()));
    }
    let excuses = Excuses { caller, output: &prepared.output.file, fresh_after: None };
    let check_all = |inputs: &[Input]| {
        let are_siblings = |one: &Input, next: &Input| {
            split(&one.path).0.as_os_str() == split(&next.path).0.as_os_str()
        };
        inputs.chunk_by(are_siblings).try_for_each(|siblings| {
            let folder =
                siblings.get(SIBLINGS_PER_FOLDER).and_then(|it| open_folder(split(&it.path).0));
            siblings.iter().try_for_each(|input| check(input, folder.as_ref(), &excuses))
        })
    };
    let threads = match prepared.inputs.len() / INPUTS_PER_THREAD {
        0 | 1 => 1,
        wanted => thread::available_parallelism().map_or(1, usize::from).min(wanted).min(8),
    };
    thread::scope(|scope| {
        let mut shares = prepared.inputs.chunks(prepared.inputs.len().div_ceil(threads));
        let own = shares.next().unwrap_or_default();
        let leave_this_core = core_leaver();
        let others: Vec<_> = shares
            .map(|share| {
                let work = move || {
                    leave_this_core();
                    check_all(share)
                };
                thread::Builder::new().spawn_scoped(scope, work).or(Err(share))
            })
            .collect();
        if !others.is_empty() {
            thread::yield_now();
        }
        check_all(own)?;
        others.into_iter().try_for_each(|other| match other {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(share) => check_all(share),
        })
    })
}

/// In a virtual machine a new thread tends to queue behind its parent while other cores sleep.
#[cfg(target_os = "linux")]
fn core_leaver() -> impl Fn() + Copy {
    use nix::sched::{sched_getaffinity, sched_getcpu, sched_setaffinity};
    let (parents, this_thread) = (sched_getcpu(), nix::unistd::Pid::from_raw(0));
    move || {
        let _ = sched_getaffinity(this_thread).and_then(|mut cores| {
            cores.unset(parents?)?;
            sched_setaffinity(this_thread, &cores)
        });
    }
}

#[cfg(not(target_os = "linux"))]
fn core_leaver() -> impl Fn() + Copy {
    || {}
}

/// The folder and the last name of an input. By bytes, since `Path` is slow to take apart.
fn split(path: &Path) -> (&Path, &OsStr) {
    let bytes = path.as_os_str().as_bytes();
    let (folder, name) = bytes.split_at(memchr::memrchr(b'/', bytes).unwrap_or(0));
    (Path::new(OsStr::from_bytes(folder)), OsStr::from_bytes(name.get(1..).unwrap_or_default()))
}

/// The first of `inputs` that no longer holds, by its stamp alone: a reason to start again, not evidence for a hit.
pub fn changed_input<'a>(inputs: impl IntoIterator<Item = &'a Input>) -> Option<Miss> {
    let caller = Caller::default();
    let fresh_after = Some(Timestamp(coarse_now().0 - REDIRECT_GRACE.as_nanos() as i128));
    let excuses = Excuses { caller: &caller, output: Path::new("/dev/null"), fresh_after };
    inputs.into_iter().find_map(|input| check(input, None, &excuses).err())
}

/// `folder` holds the input, if it is open.
fn check(
    Input { path, seen }: &Input,
    folder: Option<&File>,
    excuses: &Excuses,
) -> Result<(), Miss> {
    let changed = |how: &str| Miss::InputChanged(format!("{} {how}", path.display()));
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::PermissionDenied => Miss::NoRight(format!("read {}", path.display())),
        io::ErrorKind::NotFound => changed("was removed"),
        _ => changed(&format!("cannot be checked: {error}")),
    };
    let Seen::Present { stamp, opened, content, listing } = seen else {
        return match observe(path).map_err(failed)? {
            now if now == *seen => Ok(()),
            Seen::Present { stamp: now, .. } if let Seen::Dated(then) = seen => {
                match then.mtime == now.mtime {
                    true => Ok(()),
                    false => Err(changed("has another mtime")),
                }
            }
            Seen::Absent if matches!(seen, Seen::Dated(_)) => Err(changed("was removed")),
            Seen::Present { .. } => Err(changed("was created")),
            _ => Err(changed("is under a folder whose rights changed")),
        };
    };
    // Opening proves the caller's right to read, which `access` does not under Landlock or Seatbelt.
    // A file's stamp shows any change of who may read it; a folder's does not.
    let is_proven = excuses.caller.reads_as_daemon && stamp.kind == FileKind::File;
    let is_claim = excuses.fresh_after.is_none();
    let file = (is_claim && (*opened && !is_proven || content.is_some()))
        .then(|| open(path))
        .transpose()
        .map_err(failed)?;
    let now = match (&file, folder) {
        (Some(file), _) => file.metadata().map(|found| stamp_of(&found)),
        (None, Some(folder)) => stamp_in(folder, split(path).1),
        (None, None) => fs::symlink_metadata(path).map(|found| stamp_of(&found)),
    };
    let now = now.map_err(failed)?;
    if !same_identity(stamp, &now) {
        return Err(changed(if stamp.mode == now.mode {
            "was changed"
        } else {
            "has another mode"
        }));
    }
    if let (Some(then), Some(file)) = (content, &file)
        && checksum(file, now.size).map_err(failed)? != *then
    {
        return Err(changed("was changed through a memory mapping"));
    }
    match listing {
        Some(listing) if listing.ctime != Some(now.ctime) => {
            check_listing(path, listing, &list(path).map_err(failed)?, excuses)
        }
        _ => Ok(()),
    }
}

fn open(path: &Path) -> io::Result<File> {
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    OpenOptions::new().read(true).custom_flags(flags.bits()).open(path)
}

fn open_folder(path: &Path) -> Option<File> {
    OpenOptions::new().read(true).custom_flags(OFlag::O_DIRECTORY.bits()).open(path).ok()
}

fn check_listing(
    path: &Path,
    then: &Listing,
    now: &Listing,
    excuses: &Excuses,
) -> Result<(), Miss> {
    if then.entries == now.entries {
        return Ok(());
    }
    let changed = |name: &OsStr, how: &str| {
        Err(Miss::InputChanged(format!("{} {how} a listed folder", path.join(name).display())))
    };
    let listed = then;
    let then: BTreeSet<_> = entries(then).collect();
    let now: BTreeSet<_> = entries(now).collect();
    if let Some((_, name)) = then.difference(&now).next() {
        return changed(name, "left");
    }
    match now.difference(&then).find(|(_, name)| !excuses.covers(path, listed, name)) {
        Some((_, name)) => changed(name, "appeared in"),
        None => Ok(()),
    }
}

impl Excuses<'_> {
    fn covers(&self, directory: &Path, listed: &Listing, name: &OsStr) -> bool {
        let path = directory.join(name);
        let Ok(Some(stamp)) = lstat(&path) else { return false };
        let placeholder = is_placeholder(name);
        let redirect = self.caller.redirects.contains(&(stamp.device, stamp.inode))
            || (stamp.kind == FileKind::File
                && self.fresh_after.is_some_and(|time| stamp.ctime > time));
        (placeholder || redirect) && is_empty(&path, &stamp) && !self.would_name(listed, name)
    }

    /// Whether a real run's output would name the new entry. This run's cannot, but it shows the
    /// listing if it names every entry like it: hidden ones, or the rest.
    fn would_name(&self, listed: &Listing, new: &OsStr) -> bool {
        let is_named = |name: &OsStr| mentions(self.output, name.as_bytes()).unwrap_or(true);
        let is_hidden = |name: &OsStr| name.as_bytes().starts_with(b".");
        let names = || entries(listed).map(|(_, name)| name);
        let hidden = is_hidden(new) && names().any(is_hidden);
        listed.reported
            || is_named(new)
            || names().filter(|name| is_hidden(name) == hidden).all(is_named)
    }
}

fn is_empty(path: &Path, stamp: &Stamp) -> bool {
    match stamp.kind {
        FileKind::Directory => fs::read_dir(path).is_ok_and(|mut inside| inside.next().is_none()),
        FileKind::File | FileKind::Special => stamp.size == 0,
        FileKind::Link => false,
    }
}
