//! Doing and undoing one step. Each looks at its own target, and follows no link on the way.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, RenameFlags, linkat, renameat, renameat_with, unlinkat};
use rustix::io::Errno;
use toolahead_fs::{self as fs, Folders, Pinned};
use toolahead_model::{Listing, Meta, Stamp, Timestamp};

use crate::journal::Journal;
use crate::plan::{Moved, Source, Step};
use crate::rewrite::{self, Checkpoint, is_time};

/// The live files, as one commit works on them.
pub(crate) struct Live<'a> {
    folders: Folders,
    /// The inodes whose ctimes we have moved ourselves.
    handled: HashSet<(u64, u64)>,
    /// The staged files are copied, since the real commit is still to come.
    pub keeps_staged: bool,
    pub checkpoint: &'a mut Checkpoint<'a>,
}

fn changed() -> io::Error {
    io::Error::other("it was changed meanwhile")
}

impl<'a> Live<'a> {
    pub fn new(checkpoint: &'a mut Checkpoint<'a>) -> Self {
        Self {
            folders: Folders::default(),
            handled: HashSet::new(),
            keeps_staged: false,
            checkpoint,
        }
    }

    pub fn perform(&mut self, step: &Step, journal: &mut Journal) -> io::Result<()> {
        (self.checkpoint)()?;
        match step {
            Step::Rewrite { path, rewrite, mtime } => {
                let file = self.pin(path)?;
                self.expect(&rewrite.was, &file.stamp()?)?;
                journal.begin_step(rewrite.was.inode)?;
                rewrite::perform(&file, rewrite, *mtime, self.checkpoint)
            }
            Step::Rename { from, to, moved, displaced } => {
                let found = self.stamp(from)?.ok_or_else(changed)?;
                if let Moved::Kept(was) | Moved::Discarded(was) = moved {
                    self.expect(was, &found)?;
                }
                if let Some(was) = displaced {
                    let found = self.stamp(to)?.ok_or_else(changed)?;
                    self.expect(was, &found)?;
                }
                journal.begin_step(found.inode)?;
                (self.checkpoint)()?;
                self.rename(from, to, &found, displaced.is_some())?;
                // Nobody can reach it by its name any more, so this look is the last word.
                match (moved, displaced) {
                    (_, Some(was)) => self.expect_discarded(was, from),
                    (Moved::Discarded(was), None) => self.expect_discarded(was, to),
                    _ => Ok(()),
                }
            }
            Step::Link { from, to } => {
                journal.begin_step(0)?;
                let ((from_folder, from), (to_folder, to)) =
                    (self.folders.holder(from)?, self.folders.holder(to)?);
                let found = fs::stamp_in(&from_folder, from)?;
                self.handled.extend(found.map(|it| it.identity()));
                Ok(linkat(from_folder, from, to_folder, to, AtFlags::empty())?)
            }
            Step::SetMeta { path, before, after } => {
                let folder = self.pin(path)?;
                if before.is_some_and(|before| folder.meta().is_ok_and(|found| found != *before)) {
                    return Err(changed());
                }
                journal.begin_step(folder.stamp()?.inode)?;
                folder.set_meta(&open_to_owner(after))
            }
        }
    }

    /// `inode` is the step's entry in the journal. A step that did nothing is left at that.
    pub fn undo(&mut self, step: &Step, inode: u64, was_cut_short: bool) -> io::Result<()> {
        match step {
            Step::Rewrite { path, rewrite, mtime } => match self.pin(path) {
                Ok(file) if file.stamp()?.inode == rewrite.was.inode => {
                    rewrite::undo(&file, rewrite, *mtime, was_cut_short)
                }
                _ => Err(changed()),
            },
            Step::Rename { from, to, moved, displaced } => {
                if displaced.is_some() {
                    self.finish_exchange(from, to)?;
                }
                if self.stamp(from)?.is_some_and(|found| found.inode == inode) {
                    return Ok(());
                }
                let found = self.stamp(to)?.filter(|found| found.inode == inode);
                let Some(found) = found else {
                    // What was aside and is not there never left, and someone has replaced it.
                    let never_left = was_cut_short && matches!(moved, Moved::Discarded(_));
                    return if never_left { self.take_back(to, from) } else { Err(changed()) };
                };
                if let Moved::New(source) = moved {
                    self.expect_new(source, to, &found)?;
                }
                match displaced {
                    Some(_) => self.rename(from, to, &found, true),
                    None => self.rename(to, from, &found, false),
                }
            }
            Step::Link { to, .. } => self.remove(to),
            Step::SetMeta { path, before: Some(before), after } => {
                let folder = self.pin(path)?;
                let found = folder.meta()?;
                match was_cut_short || found == **before || found == open_to_owner(after) {
                    true if folder.stamp()?.inode == inode => folder.set_meta(before),
                    _ => Err(changed()),
                }
            }
            Step::SetMeta { before: None, .. } => Ok(()),
        }
    }

    /// Returns whatever was renamed aside in the place of what we had looked at.
    fn take_back(&mut self, aside: &Path, path: &Path) -> io::Result<()> {
        self.stamp(aside)?.map_or(Ok(()), |found| self.rename(aside, path, &found, false))
    }

    fn expect(&mut self, was: &Stamp, found: &Stamp) -> io::Result<()> {
        let is_handled = !self.handled.insert(was.identity());
        let found = match is_handled {
            // A change in place came first, and has had its own look.
            true if was.identity() == found.identity() => return Ok(()),
            _ => found.lasting(),
        };
        if found == was.lasting() { Ok(()) } else { Err(changed()) }
    }

    fn expect_discarded(&mut self, was: &Stamp, aside: &Path) -> io::Result<()> {
        let file = self.pin(aside)?;
        let found = file.stamp()?;
        let is_as_it_was = match found.is_folder() {
            true => fs::list(&file.path())? == Listing::default(),
            // With another name left, no edit is lost.
            false => found.links > 1 || (found.size, found.mtime) == (was.size, was.mtime),
        };
        if is_as_it_was && found.identity() == was.identity() { Ok(()) } else { Err(changed()) }
    }

    /// Only what holds nothing of anyone else's may be taken away again.
    fn expect_new(&mut self, source: &Source, path: &Path, found: &Stamp) -> io::Result<()> {
        let file = self.pin(path)?;
        let is_as_made = match *source {
            Source::Folder => fs::list(&file.path())? == Listing::default(),
            Source::File { staged, size, mtime } => {
                // A caller that had to copy it may be one whose journal is not to be trusted.
                let is_copy = |staged| {
                    let found = std::fs::File::open(file.path())?;
                    fs::differing_ranges(&found, &staged).map(|ranges| ranges.is_empty())
                };
                (found.size == size && is_time(found.mtime, mtime))
                    && (size == 0 || fs::open_to_read(staged).map_or(Ok(true), is_copy)?)
            }
        };
        if is_as_made { Ok(()) } else { Err(changed()) }
    }

    fn rename(&mut self, from: &Path, to: &Path, moved: &Stamp, exchange: bool) -> io::Result<()> {
        let ((from_folder, from_name), (to_folder, to_name)) =
            (self.folders.holder(from)?, self.folders.holder(to)?);
        if moved.is_folder() {
            self.folders.forget();
        }
        let flags = if exchange { RenameFlags::EXCHANGE } else { RenameFlags::NOREPLACE };
        match renameat_with(&from_folder, from_name, &to_folder, to_name, flags) {
            // Network file systems know neither flag.
            Err(Errno::INVAL | Errno::NOTSUP) if exchange => {
                let spare = from.with_added_extension("spare");
                self.rename(to, &spare, moved, false)?;
                self.rename(from, to, moved, false)?;
                self.rename(&spare, from, moved, false)
            }
            Err(Errno::INVAL | Errno::NOTSUP) if fs::stamp_in(&to_folder, to_name)?.is_none() => {
                Ok(renameat(from_folder, from_name, to_folder, to_name)?)
            }
            renamed => Ok(renamed?),
        }
    }

    /// Leaves an exchange that went by three renames either done or not begun.
    fn finish_exchange(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let vacant = if self.stamp(to)?.is_none() { to } else { from };
        self.take_back(&from.with_added_extension("spare"), vacant)
    }

    /// Makes a new file or folder under its temporary name.
    pub fn make(&mut self, temporary: &Path, source: &Source) -> io::Result<()> {
        (self.checkpoint)()?;
        let (folder, name) = self.folders.holder(temporary)?;
        match *source {
            Source::Folder => Ok(rustix::fs::mkdirat(folder, name, rustix::fs::Mode::RWXU)?),
            Source::File { staged, size, mtime } => {
                self.bring(staged, size, temporary)?;
                Pinned::inside(folder, name)?.set_times(None, Some(mtime))
            }
        }
    }

    /// Moves a staged file to a temporary name, or copies it where it cannot be moved.
    pub fn bring(&mut self, staged: &Path, size: u64, temporary: &Path) -> io::Result<()> {
        let found = fs::stamp(staged)?.filter(|found| found.is_folder() || found.size == size);
        let found = found.ok_or_else(|| io::Error::other("the prepared copy is cut short"))?;
        let (folder, name) = self.folders.holder(temporary)?;
        // Another name in the run's folder would count among its links.
        let is_movable = !found.is_folder() && found.links == 1 && !self.keeps_staged;
        if is_movable && renameat(rustix::fs::CWD, staged, &folder, name).is_ok() {
            return Ok(());
        }
        fs::copy(staged, folder, name)
    }

    /// Adds a cache's entry, unless someone else has.
    pub fn add(&mut self, temporary: &Path, path: &Path) -> io::Result<()> {
        let found = self.stamp(temporary)?.ok_or(io::ErrorKind::NotFound)?;
        self.rename(temporary, path, &found, false)
    }

    /// Removes a temporary name. A folder goes only if it is empty.
    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        let Some(found) = self.stamp(path)? else { return Ok(()) };
        let (folder, name) = self.folders.holder(path)?;
        let flags = if found.is_folder() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        Ok(unlinkat(folder, name, flags)?)
    }

    pub fn finish_folder(
        &mut self,
        path: &Path,
        mode: Option<u32>,
        mtime: Option<Timestamp>,
    ) -> io::Result<()> {
        let folder = self.pin(path)?;
        if let Some(mode) = mode.filter(|mode| mode & 0o700 != 0o700) {
            folder.set_mode(mode)?;
        }
        folder.set_times(None, mtime)
    }

    pub fn pin(&mut self, path: &Path) -> io::Result<Pinned> {
        let (folder, name) = self.folders.holder(path)?;
        Pinned::inside(folder, name)
    }

    pub fn stamp(&mut self, path: &Path) -> io::Result<Option<Stamp>> {
        match self.folders.holder(path) {
            Ok((folder, name)) => fs::stamp_in(folder, name),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(cause),
        }
    }

    pub fn folders(&mut self) -> &mut Folders {
        &mut self.folders
    }
}

fn open_to_owner(meta: &Meta) -> Meta {
    Meta { mode: meta.mode | 0o700, ..meta.clone() }
}
