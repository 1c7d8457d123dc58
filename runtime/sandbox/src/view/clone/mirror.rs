//! Bringing the wanted parts of a lasting clone into step with the live files.
//!
//! No watcher is trusted: a copy is kept only while both its own stamp and the live file's are the
//! ones noted when it was made. Each folder has its own notes, so the cost follows what is wanted.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::{Deserialize, Serialize};
use toolahead_fs::{self as files, Pinned};
use toolahead_model::{FileKind, Foreseen, Stamp, wire};
use toolahead_profiles::clone::CloneRules;
use toolahead_profiles::{Class, Classes};

use super::layout::{Layout, Side, remove};
use super::roots::{is_git_index, is_own};
use crate::stage::Stage;
use crate::surroundings::make_empty;

/// The name carries the version of the format. Without notes, a folder is copied again.
const NOTES: &str = "notes-3";
/// A larger file is no script, and is not compared at each run.
const SMALL_BYTES: u64 = 1 << 20;

/// The paths at and below one that must be as they are live.
#[derive(Default)]
pub struct Wanted {
    is_whole: bool,
    /// What is not wanted in this folder is a link to the live file, not an empty stand-in.
    has_links: bool,
    below: BTreeMap<OsString, Wanted>,
}

static WHOLE: Wanted = Wanted { is_whole: true, has_links: false, below: BTreeMap::new() };

impl Wanted {
    /// Nothing of a folder whose entries are links.
    pub fn links() -> Self {
        Self { has_links: true, ..Self::default() }
    }

    /// Adds the top of a clone, with links beside the way to it.
    pub fn add_top(&mut self, rest: &Path) {
        rest.iter().fold(self, |above, name| {
            above.has_links = true;
            above.below.entry(name.to_owned()).or_default()
        });
    }

    pub fn add(&mut self, rest: &Path, is_whole: bool) {
        let last = rest.iter().fold(self, |it, name| it.below.entry(name.into()).or_default());
        last.is_whole |= is_whole;
    }

    pub fn has(&self, rest: &Path) -> bool {
        rest.iter().try_fold(self, Self::entry).is_some()
    }

    fn entry(&self, name: &OsStr) -> Option<&Self> {
        if self.is_whole { Some(&WHOLE) } else { self.below.get(name) }
    }
}

/// A file or folder as the clone has it before a run.
pub struct Copied {
    pub stamp: Stamp,
    /// `None` for a stand-in.
    pub entries: BTreeMap<OsString, Option<Copied>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Note {
    live: Stamp,
    copy: Stamp,
    /// The live file could change behind its stamp.
    is_doubtful: bool,
}

/// By name; the folder's own has none.
type Notes = HashMap<Vec<u8>, Note>;

pub struct Mirror<'a> {
    stage: &'a Stage<'a>,
    layout: &'a Layout,
    classes: &'a Classes,
    foreseen: &'a [Foreseen],
    secrets: Vec<PathBuf>,
    /// The bytes that may still be copied, where a copy is no clone.
    allowance: u64,
    copies: usize,
}

impl<'a> Mirror<'a> {
    pub fn new(
        stage: &'a Stage,
        layout: &'a Layout,
        classes: &'a Classes,
        foreseen: &'a [Foreseen],
    ) -> io::Result<Self> {
        fs::create_dir_all(layout.slot.join(NOTES))?;
        let (secrets, allowance) = (stage.secrets.unreadable(), stage.job.limits.disk_bytes);
        Ok(Self { stage, layout, classes, foreseen, secrets, allowance, copies: 0 })
    }

    /// Makes `copy` stand for the folder `live`.
    pub fn folder(&mut self, live: &Path, copy: &Path, wanted: &Wanted) -> io::Result<Copied> {
        let stamp = files::stamp(live)?.ok_or(io::ErrorKind::NotFound)?;
        // A change in the same tick would not show next time.
        files::settle(stamp.ctime);
        open_folder(copy)?;
        let mut entries = BTreeMap::new();
        if is_own(self.classes, live) {
            return Ok(Copied { stamp: self.finish(live, stamp, copy, None)?.copy, entries });
        }
        let file = self.notes_of(copy);
        let known: Notes = File::open(&file)
            .and_then(|mut file| wire::receive_up_to(&mut file, 1 << 30))
            .unwrap_or_default();
        let mut notes = known.clone();
        let names = self.names_in(live, &stamp, wanted)?;
        let mut present = BTreeMap::new();
        for (name, kind) in files::list(copy)?.entries() {
            match names.contains_key(name) {
                true => drop(present.insert(name.to_owned(), kind)),
                false => remove(&copy.join(name))?,
            }
        }
        notes.retain(|name, _| name.is_empty() || present.contains_key(OsStr::from_bytes(name)));
        for (name, kind) in names {
            let (live, copy, found) = (live.join(&name), copy.join(&name), present.get(&name));
            let copied = match wanted.entry(&name) {
                None if wanted.has_links => self.link(&live, &copy, kind).map(|()| None),
                _ if self.is_withheld(&live, kind) => self.stand_in(&live, &copy, kind),
                None if found == Some(&kind) && kind != FileKind::Link => Ok(None),
                None if kind != FileKind::Link => self.stand_in(&live, &copy, kind),
                Some(wanted) if kind == FileKind::Directory => {
                    self.folder(&live, &copy, wanted).map(Some)
                }
                _ => self.file(&live, &copy, notes.get(name.as_bytes())).map(|note| {
                    notes.insert(name.as_bytes().to_vec(), note);
                    Some(Copied { stamp: note.copy, entries: BTreeMap::new() })
                }),
            };
            match copied {
                Ok(copied) => drop(entries.insert(name, copied)),
                // It has just been removed. If it is an input, the claim finds that out.
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => remove(&copy)?,
                Err(cause) => return Err(cause),
            }
        }
        if wanted.has_links {
            return Ok(Copied { stamp: Pinned::at(copy)?.stamp()?, entries });
        }
        let own = self.finish(live, stamp, copy, notes.get(&b""[..]))?;
        notes.insert(Vec::new(), own);
        if notes != known {
            fs::write(file, wire::encode(&notes)?)?;
        }
        Ok(Copied { stamp: own.copy, entries })
    }

    /// Adds to the clone of a content-addressed cache what the live one has gained.
    pub fn top_up(&mut self, live: &Path, copy: &Path) -> io::Result<()> {
        let file = self.notes_of(copy);
        let known: HashMap<Vec<u8>, Stamp> =
            File::open(&file).and_then(|mut file| wire::receive(&mut file)).unwrap_or_default();
        let mut seen = HashMap::new();
        for (name, _) in files::list(live)?.entries() {
            let Some(stamp) = files::stamp(&live.join(name))? else { continue };
            if known.get(name.as_bytes()) != Some(&stamp) {
                if !stamp.is_folder() {
                    remove(&copy.join(name))?;
                }
                self.add_if_absent(&live.join(name), &copy.join(name))?;
            }
            seen.insert(name.as_bytes().to_vec(), stamp);
        }
        if seen == known { Ok(()) } else { fs::write(file, wire::encode(&seen)?) }
    }

    /// The cache's own tool makes whatever cannot be copied.
    fn add_if_absent(&mut self, live: &Path, copy: &Path) -> io::Result<()> {
        match files::stamp(live)? {
            Some(stamp) if stamp.is_folder() => {
                open_folder(copy)?;
                let listing = files::list(live).unwrap_or_default();
                (listing.entries()).try_for_each(|(name, _)| {
                    self.add_if_absent(&live.join(name), &copy.join(name))
                })
            }
            Some(stamp) if files::stamp(copy)?.is_none() => match self.copy(live, &stamp, copy) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => Err(cause),
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }

    fn notes_of(&self, copy: &Path) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        copy.hash(&mut hasher);
        self.layout.slot.join(NOTES).join(format!("{:016x}", hasher.finish()))
    }

    /// Of a folder that may not be listed, those that are wanted.
    fn names_in(
        &self,
        live: &Path,
        stamp: &Stamp,
        wanted: &Wanted,
    ) -> io::Result<BTreeMap<OsString, FileKind>> {
        match toolahead_snapshot::look_into(live, stamp, self.foreseen) {
            Ok(folder) => {
                let listing = folder.listing.unwrap_or_default();
                Ok(listing.entries().map(|(name, kind)| (name.to_owned(), kind)).collect())
            }
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                let found = |name: &OsString| {
                    Some((name.clone(), files::stamp(&live.join(name)).ok()??.kind))
                };
                Ok(wanted.below.keys().filter_map(found).collect())
            }
            Err(cause) => Err(cause),
        }
    }

    fn is_withheld(&self, live: &Path, kind: FileKind) -> bool {
        let is_it = |path: &PathBuf| path.as_os_str() == live.as_os_str();
        kind == FileKind::Device
            || self.secrets.iter().any(is_it)
            || self.foreseen.iter().map(|entry| &entry.path).any(is_it)
            || is_git_index(self.classes, live)
    }

    /// Something empty, so that the folder lists as the live one does. The fence keeps a run off it.
    fn stand_in(&self, live: &Path, copy: &Path, kind: FileKind) -> io::Result<Option<Copied>> {
        let foreseen = self.foreseen.iter().find(|entry| entry.path == live);
        let mode = foreseen.map_or(0o700, |entry| entry.mode);
        let is_so = |it: Stamp| (it.kind, it.mode, it.size) == (kind, mode, 0);
        if !files::stamp(copy)?.is_some_and(is_so) {
            remove(copy)?;
            make_empty(&Foreseen { path: live.to_owned(), kind, mode, redirect: None }, copy)?;
        }
        Ok(None)
    }

    /// So that `../library` and a configuration file further up are found as from the real path. A
    /// link above the workspace stays one, since it may be the way by which the shell came.
    fn link(&self, live: &Path, copy: &Path, kind: FileKind) -> io::Result<()> {
        let target = match kind == FileKind::Link && copy.starts_with(&self.layout.prefix) {
            true => match fs::read_link(live)? {
                target if target.is_absolute() => self.layout.seen(Side::Beside, &target),
                target => target,
            },
            false => live.to_owned(),
        };
        if fs::read_link(copy).is_ok_and(|found| found == target) {
            return Ok(());
        }
        remove(copy)?;
        symlink(target, copy)
    }

    fn file(&mut self, live: &Path, copy: &Path, known: Option<&Note>) -> io::Result<Note> {
        let stamp = files::stamp(live)?.ok_or(io::ErrorKind::NotFound)?;
        let is_doubtful = || {
            let is_small = stamp.size <= SMALL_BYTES;
            let is_mapped = |file| files::may_change_unseen(&file, is_small).unwrap_or(is_small);
            stamp.kind == FileKind::File
                && (!files::settle(stamp.ctime) || files::open_to_read(live).is_ok_and(is_mapped))
        };
        let found = files::stamp(copy)?;
        if let Some(known) = known.filter(|it| it.live == stamp && Some(it.copy) == found) {
            let is_doubtful = known.is_doubtful && is_doubtful();
            if !known.is_doubtful || has_same_content(live, copy)? {
                return Ok(Note { is_doubtful, ..*known });
            }
        }
        let is_doubtful = is_doubtful();
        if found.is_some() {
            remove(copy)?;
        }
        forget_derived(copy)?;
        Ok(Note { live: stamp, copy: self.copy(live, &stamp, copy)?, is_doubtful })
    }

    fn copy(&mut self, live: &Path, stamp: &Stamp, copy: &Path) -> io::Result<Stamp> {
        self.copies += 1;
        if self.copies.is_multiple_of(64) && has_hung_up(self.stage.orders) {
            return Err(io::Error::new(io::ErrorKind::Interrupted, "the run was cancelled"));
        }
        let is_file = stamp.kind == FileKind::File;
        let may_lead_back =
            is_file && stamp.size <= SMALL_BYTES && CloneRules::built_in().relocated.matches(live);
        let text = may_lead_back.then(|| fs::read(live).ok()).flatten();
        if stamp.kind == FileKind::Link {
            symlink(self.layout.target_inwards(&fs::read_link(live)?), copy)?;
        } else if let Some(text) = text.filter(|text| !text.contains(&0)) {
            fs::write(copy, self.layout.pointed_inwards(&text))?;
        // APFS clones a file only into a new one.
        } else if !(cfg!(target_os = "macos")
            && is_file
            && reflink_copy::reflink(live, copy).is_ok())
        {
            self.allowance = self.allowance.checked_sub(stamp.size).ok_or_else(|| {
                io::Error::other(
                    "what the check uses is over the limit on disk, TOOLAHEAD_MAX_DISK_MB",
                )
            })?;
            let (folder, name) =
                copy.parent().zip(copy.file_name()).ok_or(io::ErrorKind::NotFound)?;
            match files::copy_content(live, File::open(folder)?, name) {
                // The run may not read it either.
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                    let closed = File::create(copy)?;
                    closed.set_len(stamp.size)?;
                    closed.set_permissions(Permissions::from_mode(0o0))?;
                    return files::stamp_of(closed);
                }
                copied => drop(copied?),
            }
        }
        let copy = Pinned::at(copy)?;
        files::copy_meta(&Pinned::at(live)?, &copy)?;
        copy.stamp()
    }

    /// Gives a folder the live one's metadata, unless neither has changed since it last got it.
    fn finish(
        &self,
        live: &Path,
        stamp: Stamp,
        copy: &Path,
        known: Option<&Note>,
    ) -> io::Result<Note> {
        let copy = Pinned::at(copy)?;
        let note = || Ok(Note { live: stamp, copy: copy.stamp()?, is_doubtful: false });
        if known != Some(&note()?) && self.classes.of(live) != Class::ContentAddressed {
            files::copy_meta(&Pinned::at(live)?, &copy)?;
        }
        note()
    }
}

fn has_same_content(live: &Path, copy: &Path) -> io::Result<bool> {
    let (live, copy) = (files::open_to_read(live)?, files::open_to_read(copy)?);
    Ok(files::differing_ranges(&live, &copy)?.is_empty())
}

/// Python goes by a source's size and the second of its change, which two edits can share.
fn forget_derived(copy: &Path) -> io::Result<()> {
    let Some((folder, stem)) = copy.parent().zip(copy.file_stem()) else { return Ok(()) };
    let start = [stem.as_bytes(), b"."].concat();
    let own = CloneRules::built_in().own.iter().flat_map(|name| fs::read_dir(folder.join(name)));
    let mut derived =
        own.flatten().flatten().filter(|it| it.file_name().as_bytes().starts_with(&start));
    derived.try_for_each(|entry| remove(&entry.path()))
}

fn has_hung_up(orders: &File) -> bool {
    let mut polled = [PollFd::new(orders.as_fd(), PollFlags::POLLIN)];
    poll(&mut polled, PollTimeout::ZERO).is_ok()
        && polled[0].revents().is_some_and(|events| events.contains(PollFlags::POLLHUP))
}

/// Makes `path` a folder that we may change.
fn open_folder(path: &Path) -> io::Result<()> {
    match files::stamp(path)?.filter(Stamp::is_folder) {
        Some(found) if found.mode & 0o700 == 0o700 => Ok(()),
        Some(_) => fs::set_permissions(path, Permissions::from_mode(0o700)),
        None => remove(path).and_then(|()| fs::create_dir(path)),
    }
}
