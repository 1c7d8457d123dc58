//! The record of a later step of a chain, which runs on the effects of an earlier one.
//!
//! Those effects are first made in the view, as if by the run itself. Once they have been committed
//! for real, the record is *rebased*: what they changed is observed anew, must be as the step found
//! it, and the step's own operations are played again on that. From then on it is like any other.

use std::io;
use std::path::{Path, PathBuf};

use toolahead_fs as fs;
use toolahead_model::{FileKind, Listing, Miss, Seen, Stamp, Timestamp};
use toolahead_profiles::Class;

use crate::QuickMap;
use crate::chain::{Chain, Left, Likeness};
use crate::found::{Changed, Found};
use crate::inodes::Inodes;
use crate::node::NodeId;
use crate::operation::Operation;
use crate::record::Record;
use crate::times::NEAR;

impl Record {
    /// Lets the run read `folder`, which holds the earlier step's files, until its command starts.
    pub fn follow(&mut self, folder: &Path) {
        let id = self.at(folder);
        (self.node(id).class, self.chain) = (Class::Volatile, Chain::Copying(id));
    }

    /// A program is about to be executed. `locate` finds what the run sees at a path.
    pub fn start_command(&mut self, locate: impl Fn(&Path) -> PathBuf) -> io::Result<()> {
        let Chain::Copying(folder) = self.chain else { return Ok(()) };
        for id in self.subtree(folder) {
            let node = self.node(id);
            (node.class, node.implied) = (Class::Secret, true);
        }
        let mut left = QuickMap::default();
        for id in self.ids().filter(|id| self.may_have_changed(*id)) {
            let origin = self[id].origin;
            let as_live = |shown| origin.map_or(shown, |origin| self.as_live(origin, shown));
            let file = match self[id].class {
                Class::ContentAddressed => None,
                _ => Likeness::at(&locate(self[id].path()), as_live)?,
            };
            let identity = origin.and_then(|origin| Some(self[origin].live()?.identity()));
            left.insert(id, Left { file, identity, is_in_place: self.is_in_place(id) });
        }
        self.chain = Chain::Running { left, operations: Vec::new() };
        Ok(())
    }

    /// To be called once the earlier step is committed. Takes that step's own out of `changes`.
    pub fn rebase(&mut self, changes: &mut Vec<Changed>) -> Result<(), Miss> {
        let Chain::Running { mut left, operations } = std::mem::take(&mut self.chain) else {
            return Err(Miss::SandboxFailed("its command never started".to_owned()));
        };
        let mut listings = QuickMap::default();
        for id in self.ids() {
            // A name that the step was the first to try, in a folder that is new or has moved.
            if left.get(&self[id].parent).is_some_and(|above| !above.is_in_place) {
                left.entry(id).or_insert(Left { file: None, identity: None, is_in_place: false });
            }
            if let Some(Left { is_in_place, .. }) = left.get(&id) {
                let listed = self[id].input.seen.listing().cloned();
                listings.extend(
                    if *is_in_place { listed } else { Some(Listing::default()) }.map(|it| (id, it)),
                );
                self.observe_anew(id);
            }
            self.node(id).forget_use(id);
        }
        (self.inodes, self.sets_times) = (Inodes::default(), false);
        self.asked.leases.clear();
        listings.keys().for_each(|id| self.list(*id, false));
        operations.into_iter().for_each(|operation| self.repeat(operation));

        for id in self.ids().filter(|id| left.contains_key(id) && self.is_input(*id)) {
            let is_listed_alike = |then| self.is_listed_as_left(id, then, &left);
            if !self.is_as_left(id, &left[&id]) || !listings.get(&id).is_none_or(is_listed_alike) {
                let path = self[id].path().display();
                return Err(Miss::InputChanged(format!(
                    "{path} is not as the step before left it"
                )));
            }
        }
        let moved = self.moved_times(&left)?;
        changes.retain_mut(|change| {
            let id = self.at(&change.path);
            if let Some(Found { stamp, .. }) = &mut change.found {
                stamp.mtime = moved.get(&stamp.mtime).copied().unwrap_or(stamp.mtime);
            }
            !left.contains_key(&id) || self.is_in_view(id)
        });
        Ok(())
    }

    /// What each mtime that the step saw has become. The commit has given the earlier step's files
    /// its own time of day, which must leave all inputs in the order that they had.
    fn moved_times(
        &self,
        left: &QuickMap<NodeId, Left>,
    ) -> Result<QuickMap<Timestamp, Timestamp>, Miss> {
        let times = self.ids().filter(|id| self.is_input(*id)).filter_map(|id| {
            let Seen::Present { stamp, folder, .. } = &self[id].input.seen else { return None };
            let then =
                left.get(&id).and_then(|it| it.file.as_ref()).map_or(stamp.mtime, |it| it.mtime);
            let is_seen = matches!(stamp.kind, FileKind::File | FileKind::Link)
                || folder.as_ref().is_some_and(|it| it.dated);
            is_seen.then_some((then, stamp.mtime, id))
        });
        let mut times: Vec<_> = times.collect();
        times.sort_unstable();
        let present = fs::now();
        let is_time_of_day = |(then, now, _): &&(Timestamp, Timestamp, _)| {
            present.0 - NEAR < then.0 && (*then..present).contains(now)
        };
        let set = times.iter().filter(|(then, now, _)| then != now).find(|it| !is_time_of_day(it));
        let overtaken =
            times.windows(2).find(|pair| pair[0].0.cmp(&pair[1].0) != pair[0].1.cmp(&pair[1].1));
        match set.or(overtaken.map(|pair| &pair[1])) {
            Some((.., id)) => Err(Miss::InputChanged(format!(
                "{} has another place among the mtimes that the step before left",
                self[*id].path().display()
            ))),
            None => Ok(times.into_iter().map(|(then, now, _)| (then, now)).collect()),
        }
    }

    fn may_have_changed(&self, id: NodeId) -> bool {
        let node = &self[id];
        let is_handled = node.live().is_some_and(|live| self.inodes.get(live).is_some());
        !matches!(node.class, Class::Volatile | Class::Secret)
            && !node.is_foreseen()
            && (is_handled || self.is_in_view(id))
    }

    /// Whether the run has given the view something of its own at this path.
    fn is_in_view(&self, id: NodeId) -> bool {
        self[id].busy || self.lineage(id).any(|above| self[above].touched)
    }

    fn repeat(&mut self, operation: Operation) {
        match operation {
            Operation::Read(id, read) => self.read(id, read),
            Operation::Begin(write) => self.begin(write),
            Operation::End(write, succeeded) => self.end(write, succeeded),
            Operation::CountSubfolders(id, gained) => self.count_subfolders(id, gained),
            Operation::Reserve(id) => self.reserve(id),
            Operation::Touch(id) => self.touch(id),
        }
    }

    /// The claim then validates the stamp, which was taken before this look.
    fn is_as_left(&self, id: NodeId, left: &Left) -> bool {
        let node = &self[id];
        let then = left.file.as_ref().map(|it| &it.lasting);
        // At the other end of a live FIFO or socket there may be anyone.
        !matches!(node.live_kind(), Some(FileKind::Fifo | FileKind::Socket))
            && left.identity.is_none_or(|it| node.live().map(Stamp::identity) == Some(it))
            && Likeness::at(node.path(), |it| it)
                .is_ok_and(|now| now.map(|it| it.lasting).as_ref() == then)
    }

    /// `then` is what the folder held before the earlier step.
    fn is_listed_as_left(&self, id: NodeId, then: &Listing, left: &QuickMap<NodeId, Left>) -> bool {
        let node = &self[id];
        let kept = then
            .entries()
            .filter(|(name, _)| node.child(name).is_none_or(|it| !left.contains_key(&it)));
        let made = node.children.iter().filter_map(|(name, child)| {
            Some((name.as_os_str(), left.get(child)?.file.as_ref()?.lasting.meta.kind))
        });
        node.input.seen.listing().is_none_or(|now| *now == Listing::new(kept.chain(made)))
    }
}
