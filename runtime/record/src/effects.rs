//! From the origins that the record has followed, and what the view holds, to effects.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use toolahead_fs::Pinned;
use toolahead_model::{
    Change, Effect, Evidence, FileKind, Location, Lock, Meta, MetaChange, Mtime, Patch, Rewrite,
    Stamp, Taint, Timestamp,
};
use toolahead_profiles::{Class, Mark};

use crate::QuickMap;
use crate::found::{Changed, Found};
use crate::inodes::Aspect;
use crate::node::{NodeId, ROOT};
use crate::operation::Read;
use crate::record::Record;
use crate::times::Span;

/// What is known of a run that has ended, besides its calls.
pub struct Ending<'a> {
    pub changes: Vec<Changed>,
    pub evidence: Evidence,
    /// Earlier than any time that the run gave a file.
    pub started: Timestamp,
    /// The file that holds what it printed.
    pub output: &'a Path,
    /// Where to keep the pre-images of files that change in place.
    pub folder: &'a Path,
}

/// All that a claim needs besides the inputs.
pub struct Outcome {
    /// Sorted by path.
    pub effects: Vec<Effect>,
    pub records_times: bool,
    pub writes: Vec<Location>,
    pub locks: Vec<Lock>,
}

impl Record {
    pub fn conclude(&mut self, ending: Ending) -> io::Result<Outcome> {
        let found = self.locate(ending.changes, ending.evidence);
        self.tie(&found, ending.output)?;
        self.check_announcements(&found, ending.output)?;
        self.check_recorded_stamps(&found, ending.started)?;
        let span = Span::new(self, ending.started);
        let Ending { evidence, folder, .. } = ending;
        let mut collector =
            Collector { record: self, found, span, evidence, folder, effects: Vec::new() };
        collector.live_files()?;
        collector.new_files()?;
        let effects = collector.effects;

        let is_file = |(_, change): &&(NodeId, Change)| {
            use Change::{Created, Linked, Moved, Rewritten};
            matches!(change, Created { .. } | Rewritten(_) | Moved { .. } | Linked { .. })
        };
        let files: Vec<NodeId> = effects.iter().filter(is_file).map(|(id, _)| *id).collect();
        let effects = effects.into_iter();
        let mut effects: Vec<Effect> = effects
            .map(|(id, change)| Effect { path: self[id].path().to_owned(), change })
            .collect();
        effects.sort_by(|one, other| one.path.cmp(&other.path));
        let nodes = || self.ids().map(|id| &self[id]).filter(|node| node.class != Class::Volatile);
        let written = nodes().filter(|node| node.written && node.class != Class::Scratch);
        Ok(Outcome {
            effects,
            records_times: files
                .iter()
                .any(|id| self.classes.has(Mark::RecordsTimes, self[*id].path())),
            writes: written.map(|node| Location(node.path().to_owned())).collect(),
            locks: nodes()
                .filter(|node| !node.apart)
                .filter_map(|it| Some(Lock { exclusive: it.lock?, path: it.path().into() }))
                .collect(),
        })
    }

    /// Brings the origins into line with the view. For a traced run they must be so already.
    fn locate(&mut self, changes: Vec<Changed>, evidence: Evidence) -> QuickMap<NodeId, Found> {
        let mut located = QuickMap::default();
        let mut hiding = Vec::new();
        for Changed { path, found, copy_of } in changes {
            if self.foreseen.iter().any(|entry| entry.path == path) {
                continue;
            }
            let id = self.at(&path);
            let origin = self[id].origin.and_then(|origin| self[origin].live_kind());
            let kind = found.as_ref().map(|found| found.stamp.kind);
            let is_passage = kind == Some(FileKind::Directory) && origin == kind;
            if evidence != Evidence::Traced {
                self.declare(id, copy_of);
            } else if self[id].class == Class::Scratch && origin != kind {
                self.node(id).origin = None;
            } else if origin.is_some_and(|origin| Some(origin) != kind)
                || !(is_passage || self.lineage(id).any(|above| self[above].touched))
            {
                self.taint(Taint::Hole(format!("{} changed unseen", path.display())));
            }
            hiding.extend((!self.is_in_place(id)).then_some(id));
            located.extend(found.map(|found| (id, found)));
        }
        // What a folder held goes with it, named by the run or not.
        while let Some(folder) = hiding.pop() {
            for child in self.live_children(folder).unwrap_or_default() {
                if !located.contains_key(&child) {
                    self.node(child).origin = None;
                    hiding.push(child);
                }
            }
        }
        located
    }

    /// Takes the view's word for an origin. Anything about the file may have changed.
    fn declare(&mut self, id: NodeId, copy_of: Option<PathBuf>) {
        let origin = copy_of.map(|path| self.at(&path)).filter(|it| self[*it].live().is_some());
        self.sets_times = true;
        if self[id].live().is_some_and(|live| live.links > 1 && !live.is_folder()) {
            let path = self[id].path().display();
            self.taint(Taint::Hole(format!("what an untraced run did to {path}, a hard link")));
        }
        self.node(id).origin = origin;
        let Some((origin, live)) = origin.and_then(|it| Some((it, *self[it].live()?))) else {
            let parent = self[id].parent;
            return self.node(parent).written |=
                self[parent].live_kind() == Some(FileKind::Directory);
        };
        let inode = self.inodes.entry(&live);
        inode.changed_as = Some(origin);
        [Aspect::Mode, Aspect::Xattrs].into_iter().for_each(|aspect| inode.add(aspect));
        if !live.is_folder() {
            [Aspect::Content, Aspect::Owner].into_iter().for_each(|aspect| inode.add(aspect));
        }
    }
}

struct Collector<'a> {
    record: &'a mut Record,
    found: QuickMap<NodeId, Found>,
    span: Span,
    evidence: Evidence,
    folder: &'a Path,
    effects: Vec<(NodeId, Change)>,
}

impl Collector<'_> {
    /// Follows each live file to the names that it has at the end.
    fn live_files(&mut self) -> io::Result<()> {
        let mut further: QuickMap<NodeId, Vec<NodeId>> = QuickMap::default();
        for id in self.record.ids() {
            if let Some(origin) = self.record[id].origin.filter(|origin| *origin != id) {
                further.entry(origin).or_default().push(id);
            }
        }
        // Where each live folder ends up, if not where it was.
        let mut homes: QuickMap<NodeId, Option<NodeId>> = QuickMap::default();
        for id in self.record.ids() {
            let node = &self.record[id];
            let Some(was) = node.live().copied().filter(|_| is_applied(node.class)) else {
                continue;
            };
            let carried = match homes.get(&node.parent) {
                Some(parent) if id != ROOT => parent
                    .zip(node.path().file_name())
                    .and_then(|(parent, name)| self.record[parent].children.get(name).copied()),
                _ => Some(id),
            };
            let mut names = further.remove(&id).unwrap_or_default();
            names.extend(self.record.is_in_place(id).then_some(id));
            let home = carried.filter(|it| names.contains(it)).or(names.first().copied());
            if was.is_folder() && home != Some(id) {
                homes.insert(id, home);
            }
            let Some(home) = home else {
                self.removed(id, was);
                continue;
            };
            if Some(home) != carried {
                self.add(home, Change::Moved { from: self.record[id].path().to_owned(), was });
            }
            for name in names.into_iter().filter(|name| *name != home) {
                self.add(name, Change::Linked { to: self.record[home].path().to_owned() });
            }
            self.altered(id, home, was)?;
        }
        Ok(())
    }

    fn removed(&mut self, id: NodeId, was: Stamp) {
        let inode = self.record.inodes.get(&was).filter(|inode| inode.changed_as == Some(id));
        let is_written = inode.is_some_and(|inode| inode.has(Aspect::Content));
        // The view has lost the change, which a real run leaves under the file's other names.
        if !was.is_folder()
            && inode.is_some_and(|it| was.links.saturating_add_signed(it.gained) > 0)
        {
            let path = self.record[id].path().display();
            self.record
                .taint(Taint::Differs(format!("it changed and removed {path}, a hard link")));
        }
        // The same for whoever has it open.
        if is_written {
            self.record.asked.leases.insert(Location(self.record[id].path().to_owned()), true);
        }
        self.add(id, Change::Removed { was });
    }

    /// What the run did to the live file of `id`, which it last saw at `home`.
    fn altered(&mut self, id: NodeId, home: NodeId, was: Stamp) -> io::Result<()> {
        let Some(found) = self.found.get(&home) else { return Ok(()) };
        let inode = self.record.inodes.get(&was).filter(|inode| inode.changed_as == Some(id));
        let has = |aspect| inode.is_some_and(|inode| inode.has(aspect));
        let is_busy = was.is_folder() && self.record[id].written && !self.record.is_undated(id);
        if inode.is_none() && !(is_busy && self.record[id].class == Class::Exact) {
            return Ok(());
        }
        let live = self.record[id].path();
        let (before, left) = (Pinned::at(live)?.meta()?, found.meta()?);
        // A copy may differ from its original in what the run did not set.
        let Meta { owner, group, .. } = if has(Aspect::Owner) { &left } else { &before };
        let sets_mode = [Aspect::Mode, Aspect::Owner, Aspect::Xattrs].into_iter().any(has);
        let Meta { mode, xattrs, .. } = if sets_mode { &left } else { &before };
        let after =
            Meta { owner: *owner, group: *group, mode: *mode, xattrs: xattrs.clone(), ..before };
        let meta = (after != before).then_some(MetaChange { before, after });
        let patch = match was.kind == FileKind::File && has(Aspect::Content) {
            true => patch(live, found, &self.folder.join(format!("pre-image-{}", id.0)))?,
            false => None,
        };
        let (atime, stamp) = (has(Aspect::Times).then_some(found.atime), found.stamp);
        let lost = if !sets_mode && stamp.mode != was.mode {
            Some(format!("the set-id bits of {}, which it wrote", live.display()))
        } else {
            let has_unused = has(Aspect::Space)
                && toolahead_fs::has_holes(
                    &toolahead_fs::open_to_read(&found.staged)?,
                    0..stamp.size,
                )?;
            has_unused.then(|| format!("the space that it reserved in {}", live.display()))
        };
        lost.into_iter().for_each(|what| self.record.taint(Taint::Differs(what)));
        let is_retimed =
            stamp.mtime != was.mtime && (atime.is_some() || is_busy || !was.is_folder());
        // The commit's own changes in a folder would move an mtime that the run has put back.
        let is_put_back = was.is_folder()
            && !is_retimed
            && (atime.is_some() || (is_busy && self.evidence != Evidence::Traced));
        if is_put_back {
            self.record.read(home, Read::Status);
        }
        let mtime = match is_retimed {
            true => Some(self.mtime(home, stamp.mtime)),
            false => (patch.is_some() || is_put_back).then_some(Mtime::Chosen(was.mtime)),
        };
        if was.is_folder() && (meta.is_some() || mtime.is_some()) {
            self.add(home, Change::FolderChanged { meta: meta.map(Box::new), mtime });
        } else if !was.is_folder() && (meta.is_some() || mtime.is_some() || atime.is_some()) {
            self.add(id, Change::Rewritten(Box::new(Rewrite { was, patch, meta, mtime, atime })));
        }
        Ok(())
    }

    fn new_files(&mut self) -> io::Result<()> {
        let mut found: Vec<_> = std::mem::take(&mut self.found).into_iter().collect();
        found.retain(|(id, _)| self.record[*id].origin.is_none());
        found.sort_unstable_by_key(|(id, _)| (!is_applied(self.record[*id].class), *id));
        let mut first_names: QuickMap<(u64, u64), NodeId> = QuickMap::default();
        for (id, found) in found {
            let (node, stamp) = (&self.record[id], found.stamp);
            let first = first_names.get(&stamp.identity());
            let change = match first.map(|first| self.record[*first].path().to_owned()) {
                _ if node.class == Class::ContentAddressed && node.live().is_none() => {
                    Change::Cached { staged: found.staged, size: stamp.size }
                }
                Some(to) => {
                    // With one name left, the staged file can be moved rather than copied.
                    fs::remove_file(&found.staged)?;
                    if !is_applied(node.class) {
                        continue;
                    }
                    Change::Linked { to }
                }
                None if !is_applied(node.class) => continue,
                None if stamp.is_folder() => {
                    Change::NewFolder { meta: found.meta()?, mtime: self.mtime(id, stamp.mtime) }
                }
                None => {
                    first_names.extend((stamp.links > 1).then_some((stamp.identity(), id)));
                    let mtime = self.mtime(id, stamp.mtime);
                    Change::Created { staged: found.staged, size: stamp.size, mtime }
                }
            };
            self.add(id, change);
        }
        Ok(())
    }

    fn mtime(&mut self, id: NodeId, time: Timestamp) -> Mtime {
        self.span.judge(time).unwrap_or_else(|| {
            let path = self.record[id].path().display();
            self.record.taint(Taint::Differs(format!("the time that it gave {path}")));
            Mtime::Chosen(time)
        })
    }

    fn add(&mut self, id: NodeId, change: Change) {
        let path = self.record[id].path();
        let is_folder = matches!(change, Change::NewFolder { .. } | Change::FolderChanged { .. });
        // A `.git` that is a file or a link brings hooks and settings from elsewhere.
        if path.ends_with(".git")
            && path.starts_with(&self.record.profile.places.workspace)
            && !(is_folder || matches!(change, Change::Removed { .. }))
        {
            self.record.taint(Taint::WroteProtected(path.display().to_string()));
        }
        self.record.check_class(id, matches!(change, Change::NewFolder { .. }));
        self.effects.push((id, change));
    }
}

/// Whether a change to a path of this class is an effect, or else taint.
fn is_applied(class: Class) -> bool {
    !matches!(class, Class::Scratch | Class::ContentAddressed | Class::Volatile)
}

/// `None` if the content is as it was: opening a file for writing copies it up all the same.
fn patch(live: &Path, found: &Found, pre_image: &Path) -> io::Result<Option<Patch>> {
    let live = toolahead_fs::open_to_read(live)?;
    let ranges =
        toolahead_fs::differing_ranges(&live, &toolahead_fs::open_to_read(&found.staged)?)?;
    if ranges.is_empty() {
        return Ok(None);
    }
    let (saved, old_size) = (File::create_new(pre_image)?, live.metadata()?.len());
    for range in &ranges {
        toolahead_fs::copy_range(&live, &saved, range.start..range.end.min(old_size))?;
    }
    saved.set_len(old_size)?;
    let (staged, size) = (found.staged.clone(), found.stamp.size);
    Ok(Some(Patch { staged, size, ranges, pre_image: pre_image.to_owned() }))
}
