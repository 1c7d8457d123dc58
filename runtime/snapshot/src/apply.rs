//! Applying the effects of a run to the live files.
//!
//! Whatever can run out of space or rights happens first, under temporary names. Then each effect
//! lands in one step, files in the order in which the run made them, so a crash half way leaves what an
//! interrupted build leaves, less any half-written file.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat, renameat};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::stat::{Mode, UtimensatFlags, fchmod, futimens, mkdirat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, linkat, symlinkat, unlinkat};
use toolahead_model::{Change, Effect, Miss, Mtime, Prepared, Timestamp};
use xattr::FileExt;

use crate::destination::Destinations;
use crate::rights::{check_rights, reserve, try_creating};

/// The number in the name of the file that tries the right to write in a folder.
const TRIAL: usize = usize::MAX;

/// Applies the effects. `claimed` is the coarse clock from before the inputs were validated, so
/// that an edit made after that is newer than anything written here.
pub fn apply(prepared: &Prepared, claimed: Timestamp) -> Result<(), Miss> {
    let mut applier = Applier {
        prepared,
        claimed,
        destinations: Destinations::default(),
        copies: HashMap::new(),
        first_copies: HashMap::new(),
    };
    check_rights(prepared, &temporary_name(prepared, TRIAL))?;
    // A Ctrl-C or a timeout takes effect just afterwards.
    let endings =
        SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM]);
    let mask = endings.thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let applied = applier.run();
    if applied.is_err() {
        sweep_leftovers(prepared);
    }
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    applied
}

/// Removes the temporary files of an application that did not finish.
pub fn sweep_leftovers(prepared: &Prepared) {
    let holders = prepared.effects.iter().filter_map(|effect| effect.path.parent());
    for folder in holders.chain(prepared.writes.iter().map(|path| path.0.as_path())) {
        let _ = fs::remove_file(folder.join(temporary_name(prepared, TRIAL)));
    }
    for (index, effect) in prepared.effects.iter().enumerate() {
        for folder in effect.path.ancestors().skip(1) {
            let _ = fs::remove_file(folder.join(temporary_name(prepared, index)));
        }
    }
}

fn temporary_name(prepared: &Prepared, index: usize) -> String {
    format!(".toolahead-{:.12}-{index}", prepared.snapshot_hash.to_string())
}

struct Applier<'a> {
    prepared: &'a Prepared,
    claimed: Timestamp,
    destinations: Destinations,
    /// By effect: where its staged file was copied to, because it could not be moved.
    copies: HashMap<usize, PathBuf>,
    /// By staged inode: the effect whose copy the other hard links join.
    first_copies: HashMap<u64, usize>,
}

impl Applier<'_> {
    fn run(&mut self) -> Result<(), Miss> {
        let effects = &self.prepared.effects;
        let failed = |effect: &Effect, cause: io::Error| {
            Miss::NotApplied(format!("{}: {cause}", effect.path.display()))
        };
        // Inside an agent's sandbox our own folder is read-only.
        let movable = !effects.is_empty()
            && try_creating(&self.prepared.output.file.with_extension("trial")).is_ok();
        for (index, effect) in effects.iter().enumerate() {
            self.prepare(index, effect, movable).map_err(|cause| failed(effect, cause))?;
        }
        for (index, effect) in effects.iter().enumerate() {
            self.commit(index, effect).map_err(|cause| failed(effect, cause))?;
        }
        // Last and from the inside, since a folder may end up read-only.
        for effect in effects.iter().rev() {
            if let Change::Directory { mode, mtime } = effect.change {
                self.finish_folder(&effect.path, mode, mtime)
                    .map_err(|cause| failed(effect, cause))?;
            }
        }
        Ok(())
    }

    fn prepare(&mut self, index: usize, effect: &Effect, movable: bool) -> io::Result<()> {
        if let Change::Rewritten { staged, kept, .. } = &effect.change {
            let size = staged.metadata()?.len();
            return if size > *kept { reserve(&effect.path, size) } else { Ok(()) };
        }
        let (Change::Replaced { staged, .. } | Change::Cached { staged }) = &effect.change else {
            return Ok(());
        };
        let metadata = fs::symlink_metadata(staged)?;
        let (folder, device) = self.nearest_folder(&effect.path)?;
        if movable && device == metadata.dev() {
            return Ok(());
        }
        self.copy_into(folder, index, staged, &metadata)
    }

    /// The closest folder above `path` that exists already, and its device.
    fn nearest_folder<'p>(&mut self, path: &'p Path) -> io::Result<(&'p Path, u64)> {
        for (below, folder) in path.ancestors().zip(path.ancestors().skip(1)) {
            if let Ok((open, _)) = self.destinations.parent(below) {
                return Ok((folder, File::from(open.try_clone_to_owned()?).metadata()?.dev()));
            }
        }
        Err(io::ErrorKind::NotFound.into())
    }

    fn copy_into(
        &mut self,
        folder: &Path,
        index: usize,
        staged: &Path,
        metadata: &Metadata,
    ) -> io::Result<()> {
        let temporary = folder.join(temporary_name(self.prepared, index));
        let first = *self.first_copies.entry(metadata.ino()).or_insert(index);
        let (folder, name) = self.destinations.parent(&temporary)?;
        if first != index {
            let linked = self.copies.get(&first).unwrap_or(&self.prepared.effects[first].path);
            linkat(AT_FDCWD, linked, folder, name, AtFlags::empty())?;
        } else if metadata.is_symlink() {
            symlinkat(&fs::read_link(staged)?, folder, name)?;
        } else if metadata.is_file() {
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            let mut copy = File::from(openat(folder, name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
            let mut source = File::open(staged)?;
            io::copy(&mut source, &mut copy)?;
            copy_attributes(&source, &copy, metadata)?;
        } else {
            return Err(io::Error::other("a special file cannot be copied"));
        }
        let mtime = mtime_of(metadata);
        utimensat(folder, name, &TimeSpec::UTIME_OMIT, &mtime, UtimensatFlags::NoFollowSymlink)?;
        self.copies.insert(index, temporary);
        Ok(())
    }

    fn commit(&mut self, index: usize, effect: &Effect) -> io::Result<()> {
        let path = &effect.path;
        let (folder, name) = self.destinations.parent(path)?;
        match &effect.change {
            Change::Removed => match unlinkat(folder, name, UnlinkatFlags::NoRemoveDir) {
                Err(Errno::EISDIR | Errno::EPERM) => {
                    Ok(unlinkat(folder, name, UnlinkatFlags::RemoveDir)?)
                }
                unlinked => Ok(unlinked?),
            },
            Change::Directory { mode, .. } => match mkdirat(folder, name, to_mode(mode | 0o700)) {
                Err(Errno::EEXIST) => Ok(()),
                made => Ok(made?),
            },
            Change::Linked { to } => {
                let temporary = temporary_name(self.prepared, index);
                linkat(AT_FDCWD, to, folder, temporary.as_str(), AtFlags::empty())?;
                renameat(folder, temporary.as_str(), folder, name)?;
                // Renaming one link of a file over another leaves both.
                let _ = unlinkat(folder, temporary.as_str(), UnlinkatFlags::NoRemoveDir);
                Ok(())
            }
            Change::Cached { .. } if path.symlink_metadata().is_ok() => {
                self.copies.remove(&index).map_or(Ok(()), fs::remove_file)
            }
            Change::Cached { staged } => self.move_in(index, staged, path, None),
            Change::Replaced { staged, mtime } => {
                self.move_in(index, staged, path, self.new_time(*mtime))
            }
            Change::Rewritten { staged, mtime, kept } => {
                let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
                let mut source = File::open(staged)?;
                let metadata = source.metadata()?;
                let same_content =
                    *kept == metadata.len() && *kept == path.symlink_metadata()?.len();
                let access = if same_content { OFlag::O_RDONLY } else { OFlag::O_WRONLY };
                let mut live = File::from(openat(folder, name, flags | access, Mode::empty())?);
                if !same_content {
                    source.seek(SeekFrom::Start(*kept))?;
                    live.seek(SeekFrom::Start(*kept))?;
                    io::copy(&mut source, &mut live)?;
                    live.set_len(metadata.len())?;
                }
                copy_attributes(&source, &live, &metadata)?;
                let mtime = self.new_time(*mtime).unwrap_or(mtime_of(&metadata));
                match futimens(&live, &TimeSpec::UTIME_OMIT, &mtime) {
                    // Only its owner may choose a file's time; the write has set the present one.
                    Err(Errno::EPERM) => Ok(()),
                    stamped => Ok(stamped?),
                }
            }
        }
    }

    fn move_in(
        &mut self,
        index: usize,
        staged: &Path,
        path: &Path,
        mtime: Option<TimeSpec>,
    ) -> io::Result<()> {
        let copy = self.copies.remove(&index);
        let source = copy.as_deref().unwrap_or(staged);
        if let Some(mtime) = &mtime {
            utimensat(
                AT_FDCWD,
                source,
                &TimeSpec::UTIME_OMIT,
                mtime,
                UtimensatFlags::NoFollowSymlink,
            )?;
        }
        let (folder, name) = self.destinations.parent(path)?;
        match renameat(AT_FDCWD, source, folder, name) {
            // Two mounts of one file system.
            Err(Errno::EXDEV) if copy.is_none() => {
                let metadata = fs::symlink_metadata(staged)?;
                self.copy_into(path.parent().unwrap_or(path), index, staged, &metadata)?;
                self.move_in(index, staged, path, mtime)
            }
            // A file that is mounted by itself, as Docker does it, can only be written in place.
            Err(Errno::EBUSY) => fs::copy(source, path).and_then(|_| fs::remove_file(source)),
            moved => Ok(moved?),
        }
    }

    fn finish_folder(
        &mut self,
        path: &Path,
        mode: u32,
        mtime: Option<Timestamp>,
    ) -> io::Result<()> {
        let (folder, name) = self.destinations.parent(path)?;
        let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let folder = openat(folder, name, flags, Mode::empty())?;
        if let Some(mtime) = mtime {
            futimens(&folder, &TimeSpec::UTIME_OMIT, &to_time(mtime))?;
        }
        Ok(fchmod(folder, to_mode(mode))?)
    }

    fn new_time(&self, mtime: Mtime) -> Option<TimeSpec> {
        let Mtime::Claim { less } = mtime else { return None };
        Some(to_time(Timestamp(self.claimed.0 - i128::from(less))))
    }
}

fn copy_attributes(source: &File, copy: &File, metadata: &Metadata) -> io::Result<()> {
    let current = copy.metadata()?;
    if (current.uid(), current.gid()) != (metadata.uid(), metadata.gid()) {
        fchown(copy, Some(metadata.uid()), Some(metadata.gid()))?;
    }
    for name in source.list_xattr().into_iter().flatten() {
        // Security labels belong to the place, not to the file.
        if !name.as_encoded_bytes().starts_with(b"security.")
            && let Some(value) = source.get_xattr(&name)?
        {
            copy.set_xattr(&name, &value)?;
        }
    }
    if current.mode() != metadata.mode() {
        fchmod(copy.as_fd(), to_mode(metadata.mode()))?;
    }
    Ok(())
}

fn mtime_of(metadata: &Metadata) -> TimeSpec {
    TimeSpec::new(metadata.mtime(), metadata.mtime_nsec())
}

fn to_time(Timestamp(nanoseconds): Timestamp) -> TimeSpec {
    const SECOND: i128 = 1_000_000_000;
    TimeSpec::new(nanoseconds.div_euclid(SECOND) as _, nanoseconds.rem_euclid(SECOND) as _)
}

fn to_mode(mode: u32) -> Mode {
    Mode::from_bits_truncate(mode as _)
}
