//! Listing a folder. A view would give a live one in which the run has made changes in another
//! order, and with the inodes of copies, so we answer for it. The top of an overlay is such a copy,
//! but there only the inodes of `.` and `..` need mending.
//!
//! The entries are written into the caller's buffer, and the call becomes an `lseek`, so that the
//! descriptor's own offset says how far it has got, however it is shared or rewound.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::{fs, io};

use nix::errno::Errno;
use syscalls::Sysno;
use toolahead_fs::Entry;
use toolahead_model::{FileKind, Taint};
use toolahead_profiles::Mark;
use toolahead_record::{NodeId, Read};

use super::stop::{Decision, Pending, Stop};
use crate::trace::{DESCRIPTOR, Lane, Registers};

/// Where the length and the name are in a `linux_dirent64`.
const LENGTH_AT: usize = 16;
const NAME_AT: usize = 19;

impl Stop<'_> {
    pub(super) fn list(&mut self, is_old: bool) -> nix::Result<Decision> {
        let target = self.resolve(DESCRIPTOR)?.filter(|it| it.found() == Some(FileKind::Directory));
        let Some(id) = target.map(|it| it.id) else { return Ok(Decision::Allow) };
        let path = self.record[id].path();
        if id == self.scene.proc {
            self.saw_other_processes("the listing of /proc".to_owned());
            return Ok(Decision::Allow);
        } else if id == self.scene.dev
            || ["/dev/shm", "/dev/pts"].iter().any(|it| path.as_os_str() == *it)
        {
            self.saw_the_machine(format!("the listing of {}", path.display()));
            return Ok(Decision::Allow);
        }
        if self.record.classes.has(Mark::Swept, path) {
            return self.sweep(id);
        }
        if let Some(origin) = self.record[id].origin() {
            self.depend_on_listing(id, origin)?;
        }
        let has_moved = self.record[id].origin().is_some_and(|origin| origin != id);
        if !has_moved && !self.record.has_changes_in(id) && !self.is_left_behind(id)? {
            if self.is_near_top(id) {
                return Ok(Decision::Await(Pending::Dots { folder: id, is_old }));
            }
            let shown = self.scene.has_namespaces.then(|| self.shown_to_stub(id)).flatten();
            shown.inspect(|shown| self.answer_listing_ahead(id, shown));
            return Ok(Decision::Allow);
        }
        let (offset, mut listings) = (self.offset()?, self.scene.listings.borrow_mut());
        let first = match offset {
            0 if self.call.lane == Lane::Notification => {
                return Ok(Decision::Await(Pending::Rewritten));
            }
            0 if !is_old => self.entries(id).map_or(0, |entries| listings.add(entries)),
            // It began before the folder changed, and such a reader need not see the changes.
            1.. if !listings.is_ours(offset) => return Ok(Decision::Allow),
            _ => offset,
        };
        match listings.from(first) {
            Some(entries) => self.give(entries, first, offset),
            None => {
                let what = format!("cannot list {}", self.record[id].path().display());
                Ok(self.deny(Taint::Hole(what), Errno::EIO))
            }
        }
    }

    /// Whether the folder's `.` or `..` is the top of an overlay.
    pub(super) fn is_near_top(&self, id: NodeId) -> bool {
        self.record[id].path().ancestors().take(2).any(|it| self.scene.sight.is_top(it))
    }

    /// The kernel has put `length` bytes of the folder's entries into the caller's buffer.
    pub(super) fn mend_dots(&self, id: NodeId, is_old: bool, length: usize) -> nix::Result<()> {
        let (tracee, buffer) = (self.call.tracee, self.word(1));
        let (mut records, dots, mut at) = (vec![0; length], self.dots(id), 0);
        tracee.read(buffer, &mut records)?;
        while let Some(record) = records.get(at..).filter(|rest| rest.len() > NAME_AT) {
            // The older layout has the type after the name.
            let name = record[NAME_AT - usize::from(is_old)..].split(|it| *it == 0).next();
            let dot = dots.into_iter().find(|it| Some(it.0.as_bytes()) == name);
            if let Some((_, Some(inode))) = dot {
                tracee.write(buffer + at as u64, &inode.to_ne_bytes())?;
            }
            let size = u16::from_ne_bytes([record[LENGTH_AT], record[LENGTH_AT + 1]]);
            at += usize::from(size).max(NAME_AT);
        }
        Ok(())
    }

    /// With their live inodes. At the top of a file system, a listing does not look above it.
    fn dots(&self, id: NodeId) -> [(&'static str, Option<u64>); 2] {
        let (parent, device) =
            (self.record[id].parent(), |id| Some(self.record[id].live()?.device));
        let is_mounted = device(id).zip(device(parent)).is_some_and(|(own, above)| own != above);
        [(".", id), ("..", if is_mounted { id } else { parent })]
            .map(|(name, id)| (name, self.live_inode(id)))
    }

    fn live_inode(&self, id: NodeId) -> Option<u64> {
        Some(self.record[self.record[id].origin()?].live()?.inode)
    }

    fn depend_on_listing(&mut self, id: NodeId, origin: NodeId) -> nix::Result<()> {
        if let Some(ctime) = self.record.live_ctime(origin).filter(|_| self.record.is_input(origin))
        {
            self.scene.unconfirmed.borrow_mut().add(self.call.tracee, origin, ctime);
        }
        if !self.record.is_listed_as_it_is(origin) {
            let is_at_start = !self.record.is_listed(id) || self.offset()? == 0;
            self.record.read(id, if is_at_start { Read::Entries } else { Read::FurtherEntries });
        }
        Ok(())
    }

    fn offset(&self) -> nix::Result<u64> {
        let info = format!("/proc/{}/fdinfo/{}", self.call.tracee.0, self.int(0));
        let info = fs::read_to_string(info).map_err(|_| Errno::EBADF)?;
        info.split_whitespace().nth(1).and_then(|pos| pos.parse().ok()).ok_or(Errno::EIO)
    }

    /// As a real run would be given them.
    fn entries(&self, id: NodeId) -> io::Result<Vec<Entry>> {
        let (node, sight) = (&self.record[id], self.scene.sight);
        let own = fs::metadata(sight.locate(node.path()))?;
        let dots = self.dots(id).map(|(name, inode)| Entry {
            name: name.into(),
            inode: inode.unwrap_or(own.ino()),
            kind: own.file_type(),
        });
        let mut entries = [&dots[..], &sight.list(node.path())?].concat();
        let moved_from = node.origin().filter(|origin| *origin != id);
        for entry in &mut entries[dots.len()..] {
            let live = match node.child(&entry.name).filter(|it| self.record[*it].is_touched()) {
                Some(changed) => self.live_inode(changed),
                None => moved_from
                    .and_then(|from| {
                        self.record[from].path().join(&entry.name).symlink_metadata().ok()
                    })
                    .map(|found| found.ino()),
            };
            entry.inode = live.unwrap_or(entry.inode);
        }
        if let Some(origin) = node.origin() {
            let (live, added) = (self.record[origin].path(), sight.upper(node.path()));
            toolahead_fs::sort_as_listed(&mut entries, live, added.as_deref())?;
        }
        Ok(entries)
    }

    /// Gives the caller as many of `entries`, which begin at `offset`, as it has room for. Its
    /// descriptor stands at `before`.
    fn give(&self, entries: &[Entry], mut offset: u64, before: u64) -> nix::Result<Decision> {
        let mut records = Vec::new();
        for entry in entries {
            let record = encode(entry, offset + 1);
            if records.len() + record.len() > self.int(2) as u32 as usize {
                break;
            }
            records.extend(record);
            offset += 1;
        }
        if records.is_empty() {
            return Ok(Decision::Return(entries.first().map_or(Ok(0), |_| Err(Errno::EINVAL))));
        } else if self.call.lane == Lane::Notification {
            return Ok(Decision::Await(Pending::Rewritten));
        }
        let (tracee, mut arguments) = (self.call.tracee, self.call.arguments);
        tracee.write(arguments[1], &records)?;
        (arguments[1], arguments[2]) = (offset - before, libc::SEEK_CUR as u64);
        let saved = Box::new(tracee.rewrite(Some(Sysno::lseek), arguments)?);
        Ok(Decision::Await(Pending::Listed { saved, length: records.len() as i64, offset }))
    }

    /// The seek has returned. It ends elsewhere than at `offset` if another thread had the same entries.
    pub(super) fn listed(
        &self,
        saved: Registers,
        length: i64,
        offset: u64,
        sought: Result<i64, Errno>,
    ) -> Result<i64, Errno> {
        let result = sought.map(|_| length);
        let is_exact = [Ok(offset as i64), Err(Errno::EBADF)].contains(&sought);
        if self.call.tracee.restore(saved, result).is_err() || !is_exact {
            self.taint(Taint::Hole("cannot keep its place in a folder".to_owned()));
        }
        result
    }
}

fn encode(Entry { name, inode, kind }: &Entry, next: u64) -> Vec<u8> {
    let kinds = [
        (kind.is_file(), libc::DT_REG),
        (kind.is_dir(), libc::DT_DIR),
        (kind.is_symlink(), libc::DT_LNK),
        (kind.is_fifo(), libc::DT_FIFO),
        (kind.is_socket(), libc::DT_SOCK),
    ];
    let kind = kinds.iter().find(|(is, _)| *is).map_or(libc::DT_UNKNOWN, |(_, code)| *code);
    let length = (NAME_AT + name.len() + 1).next_multiple_of(8);
    let (inode, next, size) =
        (inode.to_ne_bytes(), next.to_ne_bytes(), (length as u16).to_ne_bytes());
    let mut record = [&inode[..], &next, &size, &[kind], name.as_bytes()].concat();
    record.resize(length, 0);
    record
}
