//! From what a view holds after a run to the effects that a replay applies.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use toolahead_model::{Change, Effect, Evidence, FileKind, Mtime, Seen, Stamp, Taint, Timestamp};
use toolahead_profiles::Class;
use toolahead_snapshot::{self as snapshot, Ignores, TOOL_FOLDER_MARKS};

use crate::findings::Findings;
use crate::tree::{NodeId, Tree};

/// One path at which a view may differ from the live tree. Parents come before their children.
pub struct Changed {
    pub path: PathBuf,
    pub found: Found,
}

pub enum Found {
    Nothing,
    /// An opaque folder hides all that the live one holds.
    Folder {
        stamp: Stamp,
        opaque: bool,
    },
    /// `metadata` is as the run left it.
    Entry {
        staged: PathBuf,
        metadata: Metadata,
    },
}

struct Written {
    id: NodeId,
    staged: PathBuf,
    stamp: Stamp,
}

pub struct Collector<'a> {
    pub tree: &'a mut Tree,
    pub findings: &'a Findings,
    pub evidence: Evidence,
    /// The coarse clock before the run.
    pub started: Timestamp,
    pub output: &'a Path,
}

impl Collector<'_> {
    /// Folders, then files in the order in which the run finished them, then removals: a crash
    /// leaves a renamed file under both names, never under neither. Only what is in the way goes first.
    pub fn collect(mut self, changes: Vec<Changed>) -> io::Result<Vec<Effect>> {
        let located: Vec<_> =
            changes.into_iter().map(|change| (self.locate(&change.path), change.found)).collect();
        self.publish_named_scratch()?;
        let in_view: HashSet<NodeId> = located.iter().map(|(id, _)| *id).collect();
        let (mut removed, mut folders, mut written) = (Vec::new(), Vec::new(), Vec::new());
        let mut opaque_folders = HashSet::new();
        for (id, found) in located
            .into_iter()
            .filter(|(id, _)| self.tree[*id].class != Class::Scratch)
            .collect::<Vec<_>>()
        {
            let live = self.tree[id].live().copied();
            let live_folder = live.filter(|stamp| stamp.kind == FileKind::Directory);
            match found {
                Found::Nothing => self.remove(id, &mut removed),
                Found::Folder { stamp, opaque } => {
                    if live_folder.is_none() {
                        self.remove(id, &mut removed);
                    }
                    if opaque || opaque_folders.contains(&self.tree[id].parent) {
                        opaque_folders.insert(id);
                        for child in self
                            .live_children(id)
                            .into_iter()
                            .filter(|child| !in_view.contains(child))
                        {
                            self.remove(child, &mut removed);
                        }
                    }
                    // A folder that was moved here keeps its time, as one that was given a time does.
                    let was_moved = live_folder.is_none() && stamp.mtime < self.started;
                    let mtime = (was_moved || self.tree[id].retimed).then_some(stamp.mtime);
                    if mtime.is_some() || live_folder.is_none_or(|live| live.mode != stamp.mode) {
                        folders.push((id, Change::Directory { mode: stamp.mode, mtime }));
                    }
                }
                Found::Entry { staged, metadata } => {
                    if live_folder.is_some() {
                        self.remove(id, &mut removed);
                    }
                    written.push(Written { id, staged, stamp: snapshot::stamp_of(&metadata) });
                }
            }
        }
        let files = self.file_changes(written)?;
        // In lower case, since a file system may take two spellings for one name.
        let spelling = |id: NodeId| self.tree[id].path().as_os_str().to_ascii_lowercase();
        let taken: HashSet<_> = folders.iter().chain(&files).map(|(id, _)| spelling(*id)).collect();
        let is_gone: HashSet<NodeId> = removed.iter().copied().collect();
        let is_in_the_way = |(id, _): &(NodeId, Change)| {
            let mut gone = self.tree.lineage(*id).take_while(|above| is_gone.contains(above));
            gone.any(|above| taken.contains(&spelling(above)))
        };
        let (first, last): (Vec<_>, Vec<_>) =
            removed.into_iter().map(|id| (id, Change::Removed)).partition(is_in_the_way);
        let all = first.into_iter().chain(folders).chain(files).chain(last);
        Ok(all.map(|(id, change)| self.effect(id, change)).collect())
    }

    fn locate(&mut self, path: &Path) -> NodeId {
        let known = self.tree.len();
        let id = self.tree.at(path);
        // What lies in a folder that the run renamed was never named under its new path.
        if self.evidence == Evidence::Traced
            && self.tree.len() > known
            && !self.tree.lineage(id).any(|above| self.tree[above].replaced)
        {
            self.findings.taint(Taint::Hole(format!("{} changed unseen", path.display())));
        }
        id
    }

    /// Whoever reads the output may go and look at a scratch path that it names.
    fn publish_named_scratch(&mut self) -> io::Result<()> {
        let mut published = HashSet::new();
        for id in self.tree.ids() {
            let node = &self.tree[id];
            if node.class != Class::Scratch {
                continue;
            }
            let is_top = self.tree[node.parent].class != Class::Scratch;
            let name = node.path().file_name().unwrap_or_default().as_encoded_bytes();
            if published.contains(&node.parent)
                || (is_top && snapshot::mentions(self.output, name)?)
            {
                published.insert(id);
                self.tree[id].class = Class::Exact;
            }
        }
        Ok(())
    }

    fn live_children(&mut self, id: NodeId) -> Vec<NodeId> {
        if let Some(why) = self.tree.note_listed(id, || false) {
            self.findings.void(why);
        }
        let Seen::Present { listing: Some(listing), .. } = self.tree[id].input.seen.clone() else {
            return Vec::new();
        };
        snapshot::entries(&listing).map(|(_, name)| self.tree.child(id, name)).collect()
    }

    fn remove(&mut self, id: NodeId, removed: &mut Vec<NodeId>) {
        if self.tree[id].live().is_none() {
            return;
        }
        // Whatever is removed is validated, so that it is what the run removed.
        if matches!(self.tree[id].class, Class::Scratch | Class::ContentAddressed) {
            self.tree[id].class = Class::Exact;
        }
        for child in self.live_children(id) {
            self.remove(child, removed);
        }
        removed.push(id);
    }

    fn file_changes(&mut self, mut written: Vec<Written>) -> io::Result<Vec<(NodeId, Change)>> {
        written.sort_by_key(|file| file.stamp.ctime);
        // By staged inode: a live path that keeps its inode, for further links to join.
        let mut kept_inodes: HashMap<u64, PathBuf> = HashMap::new();
        let mut changed = Vec::new();
        for file in written {
            let node = &self.tree[file.id];
            let same_inode =
                node.live().filter(|live| live.kind == FileKind::File && !node.replaced);
            let mut kept = None;
            if let Some(live) = same_inode.filter(|_| file.stamp.kind == FileKind::File) {
                let common = if file.stamp.size < live.size {
                    0
                } else {
                    common_prefix(node.path(), &file.staged)
                };
                let same_stamp = (live.size, live.mode, live.mtime)
                    == (file.stamp.size, file.stamp.mode, file.stamp.mtime);
                let grown = common == live.size && (live.size > 0 || file.stamp.size == 0);
                if grown || node.lock.is_some() || node.live_links > 1 {
                    kept_inodes.insert(file.stamp.inode, node.path().to_owned());
                    kept = Some(common);
                }
                // Opening a file for writing, or linking it, copies it up though nothing changes.
                if same_stamp && grown && same_attributes(node.path(), &file.staged) {
                    continue;
                }
                self.check_other_links(file.id);
            }
            changed.push((file, kept));
        }
        let mtimes = self.mtimes(changed.iter().map(|(file, _)| file).collect());
        let changes = changed.into_iter().zip(mtimes).filter_map(
            |((Written { id, staged, stamp }, kept), mtime)| {
                let node = &self.tree[id];
                let change = match (kept, kept_inodes.get(&stamp.inode)) {
                    _ if node.class == Class::ContentAddressed => {
                        node.live().is_none().then_some(Change::Cached { staged })?
                    }
                    (Some(kept), _) => Change::Rewritten { staged, mtime, kept },
                    (None, Some(to)) => Change::Linked { to: to.clone() },
                    (None, None) => Change::Replaced { staged, mtime },
                };
                Some((id, change))
            },
        );
        Ok(changes.collect())
    }

    /// A copy-up splits hard links, so the run did not see its write under the file's other names.
    fn check_other_links(&self, id: NodeId) {
        if self.tree.other_links(id).next().is_some() {
            let path = self.tree[id].path().display();
            self.findings
                .taint(Taint::Differs(format!("it changed {path} and used another link to it")));
        }
    }

    /// A source that kept the run's time could look older than a build made meanwhile, and an
    /// artefact with the claim's time newer than a later edit of something that the run never read.
    /// So sources get the claim's time, and so does only what the run wrote after one.
    fn mtimes(&self, files: Vec<&Written>) -> Vec<Mtime> {
        let path = |file: &Written| self.tree[file.id].path();
        let is_mark = |path: &&Path| TOOL_FOLDER_MARKS.iter().any(|mark| path.ends_with(mark));
        let new_tool_folders: Vec<&Path> =
            files.iter().map(|file| path(file)).filter(is_mark).filter_map(Path::parent).collect();
        // Any other time was chosen by the command, as `cp -p` and `touch -d` do.
        let is_fresh = |file: &Written| {
            self.started <= file.stamp.mtime && file.stamp.mtime <= file.stamp.ctime
        };
        let mut ignores = Ignores::new(&self.tree.profile.places.workspace);
        let sources = files.iter().filter(|file| {
            is_fresh(file)
                && !new_tool_folders.iter().any(|folder| path(file).starts_with(folder))
                && !ignores.is_tool_output(path(file), false)
        });
        let first_source = sources.map(|file| file.stamp.mtime).min();
        let moves = |file: &Written| {
            is_fresh(file) && first_source.is_some_and(|first| file.stamp.mtime >= first)
        };
        let distinct: BTreeSet<Timestamp> =
            files.iter().filter(|file| moves(file)).map(|file| file.stamp.mtime).collect();
        let ranks: std::collections::BTreeMap<Timestamp, u32> =
            distinct.into_iter().rev().zip(0..).collect();
        let mtime = |file: &&Written| {
            if moves(file) { Mtime::Claim { less: ranks[&file.stamp.mtime] } } else { Mtime::Kept }
        };
        files.iter().map(mtime).collect()
    }

    fn effect(&self, id: NodeId, change: Change) -> Effect {
        let node = &self.tree[id];
        let new_folder = node.live().is_none() && matches!(change, Change::Directory { .. });
        // A `.git` that is a file or a link brings hooks and settings from elsewhere.
        let redirects_git = node.path().ends_with(".git")
            && node.path().starts_with(&self.tree.profile.places.workspace)
            && !matches!(change, Change::Directory { .. } | Change::Removed);
        let class = if redirects_git { Class::Protected } else { node.class };
        if let Some(taint) = forbidden_write(self.tree, node.path(), class, new_folder) {
            self.findings.taint(taint);
        }
        Effect { path: node.path().to_owned(), change }
    }
}

/// The taint of writing at `path`, if any.
pub fn forbidden_write(tree: &Tree, path: &Path, class: Class, new_folder: bool) -> Option<Taint> {
    let shown = || path.display().to_string();
    match class {
        Class::Exact | Class::Scratch | Class::ContentAddressed | Class::Volatile => None,
        Class::ReadOnly if new_folder && tree.profile.leads_to_writable(path) => None,
        Class::ReadOnly => Some(Taint::WroteOutside(shown())),
        Class::Protected | Class::Secret | Class::Redacted => Some(Taint::WroteProtected(shown())),
    }
}

/// How many bytes at the start of two files are the same; too few is always safe.
fn common_prefix(one: &Path, other: &Path) -> u64 {
    let open = |path| File::open(path).map(|file| BufReader::with_capacity(1 << 16, file));
    let (Ok(mut one), Ok(mut other)) = (open(one), open(other)) else { return 0 };
    let mut common = 0;
    while let (Ok(these), Ok(those)) = (one.fill_buf(), other.fill_buf()) {
        let count = these.len().min(those.len());
        if count == 0 || these[..count] != those[..count] {
            break;
        }
        one.consume(count);
        other.consume(count);
        common += count as u64;
    }
    common
}

fn same_attributes(live: &Path, staged: &Path) -> bool {
    let attributes = |path: &Path| {
        let names = xattr::list(path).into_iter().flatten();
        let own = names.filter(|name| !name.as_encoded_bytes().starts_with(b"security."));
        let values: BTreeSet<_> = own.map(|name| (xattr::get(path, &name).ok(), name)).collect();
        (values, fs::symlink_metadata(path).ok().map(|found| (found.uid(), found.gid())))
    };
    attributes(live) == attributes(staged)
}
