//! Which paths of a layer the upper stands for.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::Mode;
use nix::unistd::linkat;
use toolahead_fs::{Entry, Pinned};
use toolahead_record::QuickMap;

const OWN_PATHS: &str = "a layer is asked only about its own paths";

/// Where the file at a path is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Untouched, with everything below it.
    Live,
    /// A live folder that the upper has too, only to hold changes further down.
    Ancestor,
    /// A live folder whose entries or metadata the run changed.
    Merged,
    /// Whatever the upper has there, even nothing, hides the live path.
    Upper,
}

#[derive(Debug)]
pub(super) enum Slot {
    Upper,
    Folder(Folder),
}

#[derive(Debug, Default)]
pub(super) struct Folder {
    pub changed: bool,
    slots: QuickMap<OsString, Slot>,
}

/// A live folder, and the run's changes to it.
#[derive(Debug)]
pub struct Layer {
    live: PathBuf,
    upper: PathBuf,
    upper_fd: Pinned,
    pub(super) root: Folder,
    pub(super) secrets: Vec<PathBuf>,
    /// The files of the upper that are copies of the live ones at their paths.
    pub(super) copies: HashSet<PathBuf>,
    pub(super) fault: Option<String>,
}

impl Layer {
    /// A layer over `live`, in the empty folder `upper`. It never copies one of `secrets`.
    pub fn new(live: &Path, upper: &Path, secrets: Vec<PathBuf>) -> io::Result<Self> {
        let pinned = Pinned::behind(upper)?;
        toolahead_fs::copy_meta(&Pinned::behind(live)?, &pinned)?;
        Ok(Self {
            live: live.to_owned(),
            upper: upper.to_owned(),
            upper_fd: pinned,
            root: Folder::default(),
            secrets,
            copies: HashSet::new(),
            fault: None,
        })
    }

    pub fn live(&self) -> &Path {
        &self.live
    }

    pub fn upper(&self) -> &Path {
        &self.upper
    }

    /// The first failure that the run would not have met on the live tree.
    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    pub fn place(&self, path: &Path) -> Place {
        let mut folder = &self.root;
        // By bytes, since the tracer asks at every call and `Path` is slow to take apart.
        let below = path.as_os_str().as_bytes().strip_prefix(self.live.as_os_str().as_bytes());
        let names = below.expect(OWN_PATHS).split(|byte| *byte == b'/');
        for name in names.filter(|name| !matches!(*name, b"" | b".")) {
            match folder.slots.get(OsStr::from_bytes(name)) {
                None => return Place::Live,
                Some(Slot::Upper) => return Place::Upper,
                Some(Slot::Folder(below)) => folder = below,
            }
        }
        if folder.changed { Place::Merged } else { Place::Ancestor }
    }

    /// Where the upper keeps `path`, or would.
    pub fn in_upper(&self, path: &Path) -> PathBuf {
        self.upper.join(self.relative(path))
    }

    /// The file that stands for `path`.
    pub fn locate(&self, path: &Path) -> PathBuf {
        match self.place(path) {
            Place::Live | Place::Ancestor => path.to_owned(),
            Place::Merged | Place::Upper => self.in_upper(path),
        }
    }

    pub fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        fs::symlink_metadata(self.locate(path))
    }

    /// The entries of a folder: the live ones in their own order, then the run's.
    pub fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        match self.place(path) {
            Place::Live | Place::Ancestor => toolahead_fs::entries(path),
            Place::Upper => toolahead_fs::entries(&self.pin(path)?.path()),
            Place::Merged => {
                let hides = |entry: &Entry| self.place(&path.join(&entry.name)) == Place::Upper;
                let own = toolahead_fs::entries(&self.pin(path)?.path())?;
                let mut own: QuickMap<_, _> =
                    own.into_iter().filter(hides).map(|e| (e.name.clone(), e)).collect();
                let mut entries: Vec<_> = toolahead_fs::entries(path)?
                    .into_iter()
                    .filter_map(|e| if hides(&e) { own.remove(&e.name) } else { Some(e) })
                    .collect();
                entries.extend(own.into_values());
                Ok(entries)
            }
        }
    }

    /// Opens a file of the upper without following any link.
    pub fn open(&self, path: &Path, flags: OFlag, mode: Mode) -> io::Result<OwnedFd> {
        self.open_as_asked(path, flags | OFlag::O_NOFOLLOW, mode)
    }

    /// The same with no flag that would show in the file's status. A link at the end is then an error.
    pub fn open_as_asked(&self, path: &Path, flags: OFlag, mode: Mode) -> io::Result<OwnedFd> {
        let how = OpenHow::new()
            .flags(flags | OFlag::O_CLOEXEC)
            .mode(mode)
            .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS);
        Ok(openat2(&self.upper_fd, &Path::new(".").join(self.relative(path)), how)?)
    }

    pub fn pin(&self, path: &Path) -> io::Result<Pinned> {
        self.open(path, OFlag::O_PATH, Mode::empty()).map(Pinned::from)
    }

    /// Each path at which the upper hides the live tree, and each merged folder, parents first.
    pub fn touched(&self) -> Vec<(PathBuf, Place)> {
        fn collect(path: PathBuf, folder: &Folder, found: &mut Vec<(PathBuf, Place)>) {
            if folder.changed {
                found.push((path.clone(), Place::Merged));
            }
            for (name, slot) in &folder.slots {
                match slot {
                    Slot::Upper => found.push((path.join(name), Place::Upper)),
                    Slot::Folder(below) => collect(path.join(name), below, found),
                }
            }
        }
        let mut found = Vec::new();
        collect(self.live.clone(), &self.root, &mut found);
        found.sort_by(|a, b| a.0.cmp(&b.0));
        found
    }

    pub(super) fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.live).expect(OWN_PATHS)
    }

    /// The record of a live folder that the upper has too.
    pub(super) fn folder(&mut self, path: &Path) -> Option<&mut Folder> {
        let names = self.relative(path);
        names.iter().try_fold(&mut self.root, |folder, name| match folder.slots.get_mut(name) {
            Some(Slot::Folder(below)) => Some(below),
            Some(Slot::Upper) | None => None,
        })
    }

    pub(super) fn set_slot(&mut self, path: &Path, slot: Slot) -> io::Result<()> {
        let (parent, name) = split(path)?;
        self.copies.remove(path);
        if let Some(folder) = self.folder(parent) {
            folder.changed |= matches!(slot, Slot::Upper);
            folder.slots.insert(name.to_owned(), slot);
        }
        Ok(())
    }
}

pub(super) fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or_else(|| nix::Error::EBUSY.into())
}

pub fn link_pinned(file: &Pinned, target: &Path) -> io::Result<()> {
    Ok(linkat(AT_FDCWD, &file.path(), AT_FDCWD, target, AtFlags::AT_SYMLINK_FOLLOW)?)
}
