//! The overlay's operations, by inode number.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use fuser::{FileAttr, FileHandle, FileType, INodeNo};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::{getegid, geteuid};

use super::nodes::Nodes;
use crate::view::layer::{Layer, Place, Removal, Renaming};

/// The entries of a folder, as they were when a reader started on it.
pub type Listing = Vec<(INodeNo, FileType, OsString)>;

#[derive(Debug)]
struct Open {
    number: INodeNo,
    file: File,
    live: bool,
}

/// One mounted layer.
#[derive(Debug)]
pub struct Tree {
    pub layer: Layer,
    nodes: Nodes,
    files: HashMap<FileHandle, Open>,
    listings: HashMap<FileHandle, Listing>,
    /// Folders that are gone but may still be some process's working directory.
    removed: HashMap<INodeNo, FileAttr>,
    last_handle: u64,
}

impl Tree {
    pub fn new(layer: Layer) -> io::Result<Self> {
        let nodes = Nodes::new(layer.live(), fs::metadata(layer.live())?.dev());
        let (files, listings, removed) = Default::default();
        Ok(Self { layer, nodes, files, listings, removed, last_handle: 0 })
    }

    pub fn path(&self, number: INodeNo) -> io::Result<&Path> {
        Ok(self.nodes.names(number).first().ok_or(Errno::ENOENT)?)
    }

    pub fn child(&self, parent: INodeNo, name: &OsStr) -> io::Result<PathBuf> {
        Ok(self.path(parent)?.join(name))
    }

    pub fn lookup(&mut self, path: &Path) -> io::Result<FileAttr> {
        let found = self.layer.metadata(path)?;
        let number = match (self.nodes.number(path), self.layer.place(path)) {
            (Some(number), _) => number,
            (None, Place::Upper | Place::Merged) => self.nodes.add_new(path),
            (None, Place::Live | Place::Ancestor) => {
                let number = self.nodes.add_live(path, &found);
                // Another name of this file may have been copied up already.
                if self.layer.place(self.path(number)?) == Place::Upper {
                    self.copy_up(number)?;
                }
                number
            }
        };
        self.attributes(number)
    }

    pub fn attributes(&self, number: INodeNo) -> io::Result<FileAttr> {
        let mut attributes = match self.path(number) {
            Ok(path) => {
                let mut attributes = FileAttr::try_from(&self.layer.metadata(path)?)?;
                if self.layer.place(path) == Place::Merged {
                    // Tells `find` not to count on the number of subfolders.
                    attributes.nlink = 1;
                }
                attributes
            }
            Err(gone) => match self.open_file(number) {
                Some(file) => FileAttr { nlink: 0, ..FileAttr::try_from(&file.metadata()?)? },
                None => FileAttr { nlink: 0, ..*self.removed.get(&number).ok_or(gone)? },
            },
        };
        if number == INodeNo::ROOT {
            // The kernel refuses to write into a folder whose owner the namespace does not know.
            (attributes.uid, attributes.gid) = (geteuid().as_raw(), getegid().as_raw());
        }
        Ok(FileAttr { ino: number, ..attributes })
    }

    /// A path to read the file's metadata by, even after its last name has gone.
    pub fn readable(&self, number: INodeNo) -> io::Result<PathBuf> {
        self.path(number)
            .map(|path| self.layer.locate(path))
            .or_else(|gone| self.open_file(number).map(by_descriptor).ok_or(gone))
    }

    /// Copies the file up, and gives `change` a path to the copy for calls that follow links.
    pub fn change(
        &mut self,
        number: INodeNo,
        change: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.nodes.names(number).is_empty() {
            let own = self.files.values().find(|open| open.number == number && !open.live);
            return change(&by_descriptor(&own.ok_or(Errno::ENOENT)?.file));
        }
        self.copy_up(number)?;
        change(&self.layer.pin(self.path(number)?)?.path())
    }

    /// Has `make` create a file in the upper, which then gets `mode` whatever our umask is.
    pub fn make<T>(
        &mut self,
        path: &Path,
        mode: Option<u32>,
        make: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<(FileAttr, T)> {
        use std::os::unix::fs::PermissionsExt;
        let made = self.layer.create(path, |target| {
            // The kernel has applied the umask to `mode`, which a default ACL would have replaced.
            let folder = target.parent().unwrap_or(target);
            if mode.is_some()
                && matches!(xattr::get_deref(folder, "system.posix_acl_default"), Ok(Some(_)))
            {
                return Err(Errno::EOPNOTSUPP.into());
            }
            let made = make(target)?;
            if let Some(mode) = mode {
                let inherited = fs::symlink_metadata(target)?.mode() & libc::S_ISGID;
                fs::set_permissions(target, fs::Permissions::from_mode(mode & 0o7777 | inherited))?;
            }
            Ok(made)
        })?;
        self.nodes.detach(path);
        Ok((self.lookup(path)?, made))
    }

    pub fn create(&mut self, path: &Path, mode: u32) -> io::Result<(FileAttr, FileHandle)> {
        let (attributes, file) = self.make(path, Some(mode), |target| File::create_new(target))?;
        Ok((attributes, self.keep(Open { number: attributes.ino, file, live: false })))
    }

    pub fn remove(&mut self, path: &Path, removal: Removal) -> io::Result<()> {
        let attributes = self.lookup(path)?;
        self.layer.remove(path, removal)?;
        self.nodes.detach(path);
        if removal == Removal::Directory {
            self.removed.insert(attributes.ino, attributes);
        }
        Ok(())
    }

    pub fn rename(&mut self, from: &Path, to: &Path, renaming: Renaming) -> io::Result<()> {
        let mut moving = self.nodes.below(from);
        if renaming == Renaming::Exchange {
            moving.extend(self.nodes.below(to));
        }
        moving.into_iter().try_for_each(|(_, number)| self.copy_up(number))?;
        self.layer.rename(from, to, renaming)?;
        let (moved, replaced) = (self.nodes.detach(from), self.nodes.detach(to));
        self.nodes.attach(to, moved);
        if renaming == Renaming::Exchange {
            self.nodes.attach(from, replaced);
        }
        Ok(())
    }

    pub fn link(&mut self, number: INodeNo, to: &Path) -> io::Result<FileAttr> {
        self.copy_up(number)?;
        let from = self.path(number)?.to_owned();
        self.layer.link(&from, to)?;
        self.nodes.add_name(number, to);
        self.attributes(number)
    }

    pub fn open(&mut self, number: INodeNo, flags: i32) -> io::Result<FileHandle> {
        let access = OFlag::from_bits_truncate(flags) & (OFlag::O_ACCMODE | OFlag::O_TRUNC);
        let open = match self.path(number).map(|path| self.layer.place(path)) {
            Ok(Place::Live) if access == OFlag::O_RDONLY => {
                let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
                let mut options = File::options();
                let file =
                    options.read(true).custom_flags(flags.bits()).open(self.path(number)?)?;
                Open { number, file, live: true }
            }
            Ok(_) => {
                self.copy_up(number)?;
                let file = self.layer.open(self.path(number)?, access, Mode::empty())?.into();
                Open { number, file, live: false }
            }
            // Reopened through /proc after its last name has gone.
            Err(gone) => {
                let open = self.files.values().find(|open| open.number == number).ok_or(gone)?;
                if access.contains(OFlag::O_TRUNC) {
                    open.file.set_len(0)?;
                }
                Open { number, file: open.file.try_clone()?, live: open.live }
            }
        };
        Ok(self.keep(open))
    }

    pub fn file(&self, handle: FileHandle) -> io::Result<&File> {
        Ok(&self.files.get(&handle).ok_or(Errno::EBADF)?.file)
    }

    pub fn new_handle(&mut self) -> FileHandle {
        self.last_handle += 1;
        FileHandle(self.last_handle)
    }

    pub fn close(&mut self, handle: FileHandle) {
        self.files.remove(&handle);
        self.listings.remove(&handle);
    }

    /// The listing that `handle` is reading, made anew when it reads from the start.
    pub fn listing(
        &mut self,
        number: INodeNo,
        handle: FileHandle,
        offset: u64,
    ) -> io::Result<&Listing> {
        if offset == 0 || !self.listings.contains_key(&handle) {
            let path = self.path(number)?;
            let parent = path.parent().and_then(|up| self.nodes.number(up)).unwrap_or(number);
            let dots = [(number, "."), (parent, "..")];
            let dots = dots.map(|(number, name)| (number, FileType::Directory, name.into()));
            let entries = self.layer.list(path)?.into_iter().filter_map(|entry| {
                let number = self.nodes.number(&path.join(&entry.name));
                let kind = FileType::from_std(entry.kind)?;
                Some((number.unwrap_or(INodeNo(entry.inode)), kind, entry.name))
            });
            let listing = dots.into_iter().chain(entries).collect();
            self.listings.insert(handle, listing);
        }
        Ok(&self.listings[&handle])
    }

    /// Copies a file up under all its known names, and moves its readers over to the copy.
    fn copy_up(&mut self, number: INodeNo) -> io::Result<()> {
        let names = self.nodes.names(number).to_vec();
        let (first, others) = names.split_first().ok_or(Errno::ENOENT)?;
        self.layer.copy_up(first)?;
        for name in others {
            if self.layer.place(name) == Place::Live {
                self.layer.copy_as_link(name, first)?;
            }
        }
        for open in self.files.values_mut().filter(|open| open.number == number && open.live) {
            open.file = self.layer.open(first, OFlag::O_RDONLY, Mode::empty())?.into();
            open.live = false;
        }
        Ok(())
    }

    fn keep(&mut self, open: Open) -> FileHandle {
        let handle = self.new_handle();
        self.files.insert(handle, open);
        handle
    }

    fn open_file(&self, number: INodeNo) -> Option<&File> {
        self.files.values().find(|open| open.number == number).map(|open| &open.file)
    }
}

fn by_descriptor(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
