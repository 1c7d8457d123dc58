//! The files of a helper daemon, which stay in the run since the live helper goes on using its own.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use toolahead_model::FileKind;
use toolahead_profiles::{Class, Helper};

use crate::QuickMap;
use crate::found::Found;
use crate::node::NodeId;
use crate::record::Record;

impl Record {
    /// Makes a helper's path scratch, with all below it, and keeps anything from being tied to it.
    pub fn set_apart(&mut self, id: NodeId) {
        for id in self.subtree(id) {
            let node = self.node(id);
            (node.class, node.apart) = (node.class.max(Class::Scratch), true);
        }
    }

    /// The helper whose address or state is at this path or above it.
    pub fn helper_of(&self, id: NodeId) -> Option<&Helper> {
        let path = self.lineage(id).find_map(|above| self[above].helper_path)?;
        Some(&self.profile.helpers[path.helper])
    }

    /// A real run, which finds the live helper, would not say that it starts one.
    pub(crate) fn check_announcements(
        &mut self,
        found: &QuickMap<NodeId, Found>,
        output: &Path,
    ) -> io::Result<()> {
        let apart = self.ids().filter(|id| self[*id].apart);
        let used: BTreeSet<_> = apart.filter_map(|id| Some(self[id].helper_path?.helper)).collect();
        let is_written = |id: NodeId| self[id].origin.is_none_or(|origin| self[origin].written);
        let left = found.iter().filter(|(id, it)| {
            it.stamp.kind == FileKind::File && self[**id].class == Class::Exact && is_written(**id)
        });
        let texts: Vec<&Path> =
            [output].into_iter().chain(left.map(|(_, it)| &*it.staged)).collect();
        let mut taints = Vec::new();
        for helper in used.into_iter().map(|index| &self.profile.helpers[index]) {
            for words in &helper.announces {
                for text in &texts {
                    if toolahead_fs::mentions(text, words.as_bytes())? {
                        taints
                            .push(helper.taint(format_args!("a new one makes it say \"{words}\"")));
                        break;
                    }
                }
            }
        }
        taints.into_iter().for_each(|taint| self.taint(taint));
        Ok(())
    }
}
