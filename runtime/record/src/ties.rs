//! Scratch folders and caches are neither validated nor applied as they are, until something exact
//! is tied to them. Then they are exact too.

use std::ops::RangeInclusive;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use toolahead_model::{FileKind, Taint, Timestamp};
use toolahead_profiles::{Class, Mark};

use crate::QuickMap;
use crate::found::Found;
use crate::node::NodeId;
use crate::record::Record;

impl Record {
    /// `output` is the file that holds what the run printed.
    pub(crate) fn tie(&mut self, found: &QuickMap<NodeId, Found>, output: &Path) -> io::Result<()> {
        let mut tied = Vec::new();
        for id in self.ids() {
            let (node, parent) = (&self[id], &self[self[id].parent]);
            let is_gone =
                node.live().is_some() && node.origin.is_none() && !found.contains_key(&id);
            let is_top = node.class != parent.class;
            match (node.class, node.origin) {
                (class, Some(origin)) if origin != id && class != Class::Scratch => {
                    tied.extend([id, origin])
                }
                (_, Some(origin)) if self[origin].class != Class::Scratch && origin != id => {
                    tied.extend([id, origin]);
                }
                // What is removed is validated, so that it is what the run removed.
                (Class::ContentAddressed, _) if is_gone => tied.push(id),
                (Class::Scratch, _)
                    if is_top && parent.live().is_some() && !self.is_in_place(node.parent) =>
                {
                    tied.push(id);
                }
                // Whoever reads the output may go and look at a path that it names.
                (Class::Scratch, _) if is_top && !node.apart && found.contains_key(&id) => {
                    let name = node.path().file_name().unwrap_or_default();
                    let is_named = toolahead_fs::mentions(output, name.as_encoded_bytes())?
                        || (found[&id].stamp.is_folder() && self.is_reported(node.path(), found));
                    tied.extend(is_named.then_some(id));
                }
                _ => {}
            }
        }
        for (id, link) in found.iter().filter(|(_, it)| it.stamp.kind == FileKind::Link) {
            if self[*id].class == Class::Exact {
                let target = plain(&self[self[*id].parent].path().join(link.staged.read_link()?));
                tied.extend(self.known(&target).filter(|id| self[*id].class == Class::Scratch));
            }
        }
        tied.into_iter().for_each(|id| self.make_exact(id));
        // An exact file needs its folder in time, which a cache's own entries do not.
        for id in found.keys().filter(|id| self[**id].class == Class::Exact).collect::<Vec<_>>() {
            for above in self.lineage(*id).collect::<Vec<_>>() {
                if self[above].class == Class::ContentAddressed {
                    self.node(above).class = Class::Exact;
                }
            }
        }
        Ok(())
    }

    /// Whether a file that the run left in the workspace, such as a test report, names `path`.
    fn is_reported(&self, path: &Path, found: &QuickMap<NodeId, Found>) -> bool {
        let workspace = &self.profile.places.workspace;
        let mut files = found.iter().filter(|(id, it)| {
            it.stamp.kind == FileKind::File && self[**id].path().starts_with(workspace)
        });
        let path = path.as_os_str().as_encoded_bytes();
        files.any(|(_, it)| toolahead_fs::mentions(&it.staged, path).unwrap_or(true))
    }

    /// The innermost node that is known on the way to `path`.
    fn known(&self, path: &Path) -> Option<NodeId> {
        let mut names = path.iter().skip(1);
        std::iter::successors(Some(crate::node::ROOT), |id| {
            self[*id].children.get(names.next()?).copied()
        })
        .last()
    }

    fn make_exact(&mut self, id: NodeId) {
        if let Some(helper) = self.helper_of(id).filter(|_| self[id].apart) {
            let taint =
                helper.taint(format_args!("it moved or linked {}", self[id].path().display()));
            return self.taint(taint);
        }
        let lineage = self.lineage(id).take_while(|above| self[*above].class == Class::Scratch);
        let nodes = lineage.last().map_or(vec![id], |top| self.subtree(top));
        for id in nodes {
            if matches!(self[id].class, Class::Scratch | Class::ContentAddressed) {
                self.node(id).class = Class::Exact;
            }
        }
    }

    /// Git's index holds the ctimes of sources. If one is from this run, which a replay cannot
    /// set, git's plumbing would take that source for modified afterwards.
    pub(crate) fn check_recorded_stamps(
        &mut self,
        found: &QuickMap<NodeId, Found>,
        started: Timestamp,
    ) -> io::Result<()> {
        let during = started..=toolahead_fs::now();
        for (id, file) in found.iter().filter(|(_, it)| it.stamp.kind == FileKind::File) {
            if self[*id].class == Class::Exact
                && self.classes.has(Mark::RecordsStamps, self[*id].path())
                && is_index_with_a_time(&file.staged, &during)?
            {
                let what =
                    format!("it changed a file and noted that in {}", self[*id].path().display());
                self.taint(Taint::Differs(what));
            }
        }
        Ok(())
    }
}

/// Each version of the format has a time as two big-endian words, so none needs to be parsed.
fn is_index_with_a_time(file: &Path, during: &RangeInclusive<Timestamp>) -> io::Result<bool> {
    if toolahead_fs::read_range(&toolahead_fs::open_to_read(file)?, 0..4)? != b"DIRC" {
        return Ok(false);
    }
    let time = |bytes: &[u8; 8]| {
        let both = u64::from_be_bytes(*bytes);
        Timestamp::new((both >> 32) as i64, i64::from(both as u32))
    };
    Ok(fs::read(file)?.array_windows().any(|bytes| during.contains(&time(bytes))))
}

/// `path` with no `..` in it.
fn plain(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        match part {
            Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
        plain
    })
}
