//! What a run did to the clone, by inode, and taking that out of it before the next run comes.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use toolahead_fs::{self as files, Pinned, mentions};
use toolahead_model::{FileKind, Stamp, Stream, Taint};
use toolahead_profiles::Class;
use toolahead_profiles::clone::CloneRules;
use toolahead_profiles::fence::{Access, Rules, Verdict};
use toolahead_record::{Aspect, Changed, Found, Record, Write};

use super::layout::bytes;
use super::mapping;
use super::mirror::Copied;
use super::roots::{Ground, is_own};

pub struct Harvest<'a> {
    pub ground: &'a Ground<'a>,
    pub rules: &'a Rules,
    pub record: &'a mut Record,
    /// A file may hold the clone's path, since the daemon will leave it out.
    pub is_warm_up: bool,
    /// Where the files go.
    pub folder: &'a Path,
    pub output: &'a Path,
    /// Later than the birth of every copy, and earlier than that of the run's own files.
    pub started: SystemTime,
    /// The live path and the stamp of each copy, by its inode.
    pub origins: HashMap<u64, (PathBuf, Stamp)>,
    pub changes: Vec<Changed>,
}

impl Harvest<'_> {
    pub fn note_origins(&mut self, live: &Path, copied: &Copied) {
        self.origins.insert(copied.stamp.inode, (live.to_owned(), copied.stamp));
        for (name, entry) in &copied.entries {
            entry.iter().for_each(|entry| self.note_origins(&live.join(name), entry));
        }
    }

    /// Adds the changes at and below one path, parents first.
    pub fn compare(&mut self, live: &Path, copy: &Path, before: Option<&Copied>) -> io::Result<()> {
        let Some(now) = files::stamp(copy)? else {
            before.into_iter().for_each(|before| self.check_whole(live, before));
            self.changes.push(Changed { path: live.to_owned(), found: None, copy_of: None });
            return Ok(());
        };
        let is_untouched = before.is_some_and(|before| before.stamp == now);
        if is_untouched && (!now.is_folder() || now.mode & 0o500 != 0o500) {
            return Ok(());
        }
        // A file system may give a new file the inode of one that was removed.
        let is_new = || {
            copy.symlink_metadata().and_then(|it| it.created()).is_ok_and(|it| it > self.started)
        };
        let origin = self.origins.get(&now.inode);
        let origin = origin
            .filter(|(_, then)| is_untouched || (then.kind == now.kind && !is_new()))
            .cloned();
        let is_in_place = origin.as_ref().is_some_and(|(path, _)| path == live);
        if let Some(before) = before.filter(|_| !is_in_place) {
            self.check_whole(live, before);
        }
        if !now.is_folder() {
            return self.take_file(live, copy, now, origin.map(|(path, _)| path));
        }
        let is_own = is_own(self.ground.classes, live);
        if !(is_untouched || (is_own && is_in_place)) {
            self.take_folder(live, copy, now, origin)?;
        }
        if is_own {
            return Ok(());
        }
        let before = before.filter(|_| is_in_place).map(|before| &before.entries);
        let mut names: BTreeSet<OsString> =
            before.into_iter().flat_map(|it| it.keys().cloned()).collect();
        if !is_untouched {
            names.extend(files::list(copy)?.entries().map(|(name, _)| name.to_owned()));
        }
        for name in names {
            match before.and_then(|before| before.get(&name)) {
                Some(None) => {}
                entry => self.compare(
                    &live.join(&name),
                    &copy.join(&name),
                    entry.and_then(Option::as_ref),
                )?,
            }
        }
        Ok(())
    }

    /// A stand-in that has gone with its folder would be taken for the file itself.
    fn check_whole(&mut self, live: &Path, before: &Copied) {
        for (name, entry) in &before.entries {
            match entry {
                Some(entry) => self.check_whole(&live.join(name), entry),
                None => {
                    self.differs(&live.join(name), "which it moved or removed, is not in its clone")
                }
            }
        }
    }

    fn take_folder(
        &mut self,
        live: &Path,
        copy: &Path,
        now: Stamp,
        origin: Option<(PathBuf, Stamp)>,
    ) -> io::Result<()> {
        if let Some((path, then)) = &origin {
            let id = self.record.at(path);
            let is_regrouped = (then.owner, then.group) != (now.owner, now.group);
            let writes = [
                (then.mtime != now.mtime).then_some(Write::CreateIn(id)),
                is_regrouped.then_some(Write::Change(id, Aspect::Owner)),
            ];
            for write in writes.into_iter().flatten() {
                self.record.begin(write);
                self.record.end(write, true);
            }
        } else {
            self.check_one_way(live);
        }
        let (found, copy_of) = (Found::at(copy)?, origin.map(|(path, _)| path));
        self.changes.push(Changed { path: live.to_owned(), found, copy_of });
        Ok(())
    }

    fn take_file(
        &mut self,
        live: &Path,
        copy: &Path,
        now: Stamp,
        copy_of: Option<PathBuf>,
    ) -> io::Result<()> {
        self.check_one_way(live);
        let staged = self.folder.join(format!("staged-{}", self.changes.len()));
        let layout = self.ground.layout;
        let target = fs::read_link(copy).ok();
        let climbs = |target: &PathBuf| target.iter().take_while(|name| *name == "..").count();
        if target.as_ref().is_some_and(|target| climbs(target) + 2 > live.iter().count()) {
            self.differs(live, "which leads out of its clone");
        }
        if let Some(target) = target.filter(|target| target.starts_with(&layout.slot)) {
            let mut chunks = vec![(Stream::Stdout, bytes(&target).to_vec())];
            for (ours, theirs) in layout.replacements() {
                chunks = mapping::replace(&chunks, &ours, &theirs);
            }
            symlink(OsStr::from_bytes(&chunks[0].1), &staged)?;
            files::copy_meta(&Pinned::at(copy)?, &Pinned::at(&staged)?)?;
        } else {
            if now.kind == FileKind::File && mentions(copy, bytes(&layout.slot)).unwrap_or(true) {
                if self.can_do_without(live)? {
                    return Ok(());
                }
                if !self.is_warm_up {
                    self.differs(live, "which holds the path of its clone");
                }
            }
            fs::rename(copy, &staged)?;
        }
        self.changes.push(Changed { path: live.to_owned(), found: Found::at(&staged)?, copy_of });
        Ok(())
    }

    fn can_do_without(&self, live: &Path) -> io::Result<bool> {
        let is_scratch = |path: &&Path| self.ground.classes.of(path) == Class::Scratch;
        Ok(match live.ancestors().take_while(is_scratch).last().and_then(Path::file_name) {
            Some(name) => !mentions(self.output, name.as_bytes())?,
            None => CloneRules::built_in().dispensable.matches(live),
        })
    }

    /// By its live path the run would not have seen what it wrote.
    fn check_one_way(&mut self, live: &Path) {
        if self.rules.verdict(live, Access::Look) == Verdict::Allowed {
            self.differs(live, "which it changed in its clone and may have read live");
        }
    }

    fn differs(&mut self, live: &Path, why: &str) {
        self.record.taint(Taint::Differs(format!("{}, {why}", live.display())));
    }
}
