//! From the roots of a fence to the run's inputs, the rules that keep it to them, and the parts of
//! the clone that must be in step.

use std::path::{Path, PathBuf};

use toolahead_model::{FileKind, Taint};
use toolahead_profiles::clone::CloneRules;
use toolahead_profiles::fence::{Access, Rules, Scope, Verdict};
use toolahead_profiles::seatbelt::System;
use toolahead_profiles::{Class, Classes};
use toolahead_record::{NodeId, Read, Record};

use super::layout::{Layout, Side, Top};
use super::mirror::Wanted;
use super::roots::{Ground, Reach, Roots, is_git_index, is_own};
use crate::stage::Stage;

const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
/// bash opens it at every start. A run has no terminal, so that fails as it does for an agent.
pub const TERMINAL: &str = "/dev/tty";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fence {
    /// Crossing it is denied.
    Closed,
    /// Reading across it is only reported, so that one run finds all that is missing.
    Survey,
}

pub struct Plan {
    pub fence: Fence,
    pub rules: Rules,
    /// From `/`, for the workspace and the caches.
    pub wanted: Wanted,
    pub wanted_in_temp: Wanted,
}

/// The rules that every run has. `beyond` is the verdict on reads that no other rule names.
pub fn basic_rules(beyond: Verdict) -> Rules {
    let (mut rules, reads) = (Rules::default(), Access::Read.and_less());
    rules.set(Path::new("/"), Scope::Tree, reads, beyond);
    rules.set(Path::new("/"), Scope::Tree, &[Access::Write], Verdict::Denied);
    rules.set(Path::new("/dev"), Scope::Tree, &[Access::Read], Verdict::Denied);
    for device in DEVICES {
        rules.set(Path::new(device), Scope::Itself, &Access::ALL, Verdict::Allowed);
    }
    rules.set(Path::new(TERMINAL), Scope::Itself, &Access::ALL, Verdict::Noted);
    if cfg!(target_os = "macos") {
        let System { sealed, unsealed, .. } = System::built_in();
        sealed.iter().for_each(|path| rules.set(path, Scope::Tree, reads, Verdict::Allowed));
        unsealed.iter().for_each(|path| rules.set(path, Scope::Tree, reads, beyond));
    }
    rules
}

impl Plan {
    /// Makes all inside the fence an input of `record`, before any of it is copied or read.
    pub fn new(stage: &Stage, ground: &Ground, roots: &Roots, record: &mut Record) -> Self {
        // Of a warm-up only the workspace is checked, so one run in an open fence will do.
        let is_warm_up = stage.job.kind == crate::job::RunKind::WarmUp;
        let (fence, beyond) = match roots.is_settled && !is_warm_up {
            true => (Fence::Closed, Verdict::Denied),
            false => (Fence::Survey, Verdict::Noted),
        };
        let (wanted, wanted_in_temp) = (Wanted::default(), Wanted::links());
        let plan = Self { fence, rules: basic_rules(beyond), wanted, wanted_in_temp };
        let mut planner = Planner { plan, beyond, stage, ground, record };
        planner.system();
        ground.layout.tops.iter().for_each(|top| planner.top(top, roots));
        let reach = if is_warm_up { Reach::Tree } else { Reach::Name };
        planner.root(Side::Clone, &stage.job.call.cwd, reach);
        roots.iter().for_each(|(side, live, reach)| planner.root(side, live, reach));
        planner.plan
    }

    /// Whether the clone has its copy of `live` in step.
    pub fn has(&self, layout: &Layout, side: Side, live: &Path) -> bool {
        let wanted = if side == Side::Temp { &self.wanted_in_temp } else { &self.wanted };
        wanted.has(rest_of(layout, side, live))
    }

    fn want(&mut self, layout: &Layout, side: Side, live: &Path, is_whole: bool) {
        let wanted = if side == Side::Temp { &mut self.wanted_in_temp } else { &mut self.wanted };
        wanted.add(rest_of(layout, side, live), is_whole);
    }
}

fn rest_of<'a>(layout: &Layout, side: Side, live: &'a Path) -> &'a Path {
    let temp = layout.temp().filter(|_| side == Side::Temp);
    live.strip_prefix(temp.map_or(Path::new("/"), |temp| &temp.live)).unwrap_or(live)
}

struct Planner<'a> {
    plan: Plan,
    beyond: Verdict,
    stage: &'a Stage<'a>,
    ground: &'a Ground<'a>,
    record: &'a mut Record,
}

impl Planner<'_> {
    fn system(&mut self) {
        let (rules, layout) = (&mut self.plan.rules, self.ground.layout);
        for secret in self.stage.secrets.unreadable() {
            rules.set(&secret, Scope::Tree, &[Access::Read], Verdict::Denied);
        }
        // The clones lie in our own state, which is a secret.
        rules.set(&layout.prefix, Scope::Tree, &[Access::Read], self.beyond);
        for above in layout.slot.ancestors().filter(|it| it.starts_with(&self.ground.places.state))
        {
            rules.set(above, Scope::Itself, Access::Read.and_less(), Verdict::Allowed);
        }
        rules.set(&layout.temp_link(), Scope::Tree, &[Access::Look], Verdict::Allowed);
        rules.set(&layout.own_files(), Scope::Tree, &Access::ALL, Verdict::Allowed);
        if cfg!(target_os = "macos") {
            self.record.at(&System::built_in().build);
        }
    }

    /// A run may make what it likes at the top of a clone, so there the fence goes round what is live.
    fn top(&mut self, Top { side, live, .. }: &Top, roots: &Roots) {
        let Ground { layout, classes, places } = self.ground;
        let (copy, id) = (layout.seen(*side, live), self.record.at(live));
        self.plan.rules.set(&copy, Scope::Tree, &Access::ALL, Verdict::Allowed);
        let inside = || roots.iter().filter(|root| root.0 == *side && root.1.starts_with(live));
        let entry_over = |path: &Path| Some(live.join(path.iter().nth(live.iter().count())?));
        let entries: Vec<PathBuf> = if *side == Side::Temp {
            // Its listing never holds for long, so each name that is used is reported instead.
            self.plan.rules.set(&copy, Scope::Entries, &Access::ALL, Verdict::Noted);
            self.plan.rules.set(&copy, Scope::Itself, &[Access::Read], Verdict::Noted);
            let used = inside().filter_map(|(_, path, _)| entry_over(path));
            used.filter(|path| path.symlink_metadata().is_ok()).collect()
        } else {
            self.plan.wanted.add_top(rest_of(layout, *side, live));
            if is_own(classes, live) {
                return;
            }
            self.record.read(id, Read::Entries);
            self.entries_of(id)
        };
        for entry in entries {
            self.plan.rules.set(
                &layout.seen(*side, &entry),
                Scope::Tree,
                &Access::ALL,
                self.beyond,
            );
        }
        if self.plan.fence == Fence::Closed {
            return;
        }
        // A survey must find true copies wherever it goes. It gets a large folder once it has entered it.
        let is_entered = |(_, path, reach): &(Side, &Path, Reach)| {
            (*reach > Reach::Name || path.parent() != Some(live)) && path.symlink_metadata().is_ok()
        };
        let mut whole: Vec<PathBuf> =
            inside().filter(is_entered).filter_map(|(_, path, _)| entry_over(path)).collect();
        whole.dedup();
        if let Some(git_dir) = places.git_dir.as_ref().filter(|it| whole.contains(it)) {
            whole.retain(|path| path != git_dir);
            whole.extend(self.ground.small_entries(git_dir));
        }
        if *side == Side::Clone && self.stage.job.kind != crate::job::RunKind::Probe {
            whole.extend(self.ground.small_entries(live));
        }
        whole.iter().for_each(|path| self.plan.want(layout, *side, path, true));
    }

    fn root(&mut self, side: Side, live: &Path, reach: Reach) {
        let layout = self.ground.layout;
        let (seen, top) = (layout.seen(side, live), layout.top_of(side, live));
        // It was learned with another TMPDIR, or other caches.
        if layout.locate(&seen) != (side, live.to_owned()) {
            return;
        }
        let most = match reach {
            Reach::Name => Access::Look,
            Reach::Tree if top.is_some() => Access::Write,
            Reach::Content | Reach::Tree => Access::Read,
        };
        let most =
            self.ground.obstacle(side, live, self.record).map_or(Some(most), |(refused, _)| {
                most.and_less().iter().copied().rfind(|access| *access < refused)
            });
        let Some(most) = most else { return };
        let is_tree = reach == Reach::Tree && most > Access::Look;
        let scope = if is_tree { Scope::Tree } else { Scope::Itself };
        self.plan.rules.set(&seen, scope, most.and_less(), Verdict::Allowed);
        if top.is_some() {
            self.plan.want(layout, side, live, is_tree);
        } else if live.starts_with(&self.ground.places.state) {
            return;
        }
        let id = self.record.at(live);
        // Nothing looks again when the run does, so a file that comes and goes must show in its folder.
        let present = self.record.lineage(id).find(|it| self.record[*it].live().is_some());
        self.record.read(present.unwrap_or(id), Read::Status);
        if is_tree {
            self.tree(side, id);
        } else if most > Access::Look {
            self.content(id);
        }
    }

    fn content(&mut self, id: NodeId) {
        let is_folder = self.record[id].live_kind() == Some(FileKind::Directory);
        self.record.read(id, if is_folder { Read::Entries } else { Read::Content });
    }

    fn tree(&mut self, side: Side, top: NodeId) {
        let Ground { layout, classes, .. } = self.ground;
        let mut pending = vec![top];
        while let Some(id) = pending.pop() {
            let node = &self.record[id];
            let is_folder = node.live_kind() == Some(FileKind::Directory);
            if node.class() == Class::Volatile
                || (is_folder && side != Side::Live && is_own(classes, node.path()))
                || (side == Side::Live && !self.record.is_input(id))
            {
                continue;
            }
            self.record.read(id, Read::Status);
            self.content(id);
            for entry in self.entries_of(id) {
                let refused = self.ground.obstacle(side, &entry, self.record).map(|it| it.0);
                if let Some(refused) =
                    refused.filter(|it| side != Side::Live || *it < Access::Write)
                {
                    let seen = layout.seen(side, &entry);
                    self.plan.rules.set(&seen, Scope::Tree, refused.and_more(), Verdict::Denied);
                } else if let Some(name) = entry.file_name() {
                    pending.push(self.record.child(id, name));
                }
            }
        }
    }

    /// Those of a folder that has been listed.
    fn entries_of(&self, id: NodeId) -> Vec<PathBuf> {
        let node = &self.record[id];
        let names = node.listing().into_iter().flat_map(|listing| listing.entries());
        names.map(|(name, _)| node.path().join(name)).collect()
    }
}

impl Ground<'_> {
    /// The least access to `live` that no fence may allow, and why. The path becomes an input.
    pub fn obstacle(
        &self,
        side: Side,
        live: &Path,
        record: &mut Record,
    ) -> Option<(Access, Taint)> {
        let shown = live.display();
        let differs = |access, why: &str| Some((access, Taint::Differs(format!("{shown}, {why}"))));
        let is_copied = matches!(side, Side::Clone | Side::Temp);
        if record.foreseen().iter().any(|entry| entry.redirect.is_some() && entry.path == live) {
            return differs(Access::Look, "where its output goes");
        }
        if live.starts_with(&self.places.state) && !is_copied {
            let is_passed = side == Side::Live && self.layout.slot.starts_with(live);
            let access = if is_passed { Access::Write } else { Access::Read };
            return Some((access, Taint::ReadSecret(shown.to_string())));
        }
        if side != Side::Clone
            && live.starts_with(self.layout.workspace())
            && !self.layout.slot.starts_with(live)
        {
            return differs(
                Access::Look,
                "which it reached in the live workspace and not in its clone",
            );
        }
        let id = record.at(live);
        let (node, classes): (_, &Classes) = (&record[id], self.classes);
        if node.is_foreseen() {
            return differs(Access::Write, "which is its caller's");
        }
        let Some(stamp) = node.live() else {
            return (!is_copied).then(|| (Access::Write, Taint::WroteOutside(shown.to_string())));
        };
        let is_redacted = || {
            let content = std::fs::read(live).unwrap_or_default();
            toolahead_profiles::redact(&content).is_some()
        };
        match (stamp.kind, node.class()) {
            (_, class) if class == Class::Secret || (class == Class::Redacted && is_redacted()) => {
                let access = if is_copied { Access::Look } else { Access::Read };
                Some((access, Taint::ReadSecret(shown.to_string())))
            }
            _ if is_git_index(classes, live) => {
                differs(Access::Look, "to which every file of a clone looks changed")
            }
            (FileKind::Fifo | FileKind::Socket | FileKind::Device, _) => {
                differs(Access::Read, "which is no regular file")
            }
            _ if live.starts_with("/dev/shm") && live != Path::new("/dev/shm") => {
                differs(Access::Look, "which is another process's")
            }
            _ if live == Path::new("/dev") || live == Path::new("/dev/shm") => {
                differs(Access::Read, "which shows the machine's other processes")
            }
            _ if !is_copied => Some((Access::Write, Taint::WroteOutside(shown.to_string()))),
            _ if is_foreign(stamp.owner)
                && self.layout.top_of(side, live).is_some_and(|top| top.live != live) =>
            {
                differs(Access::Look, "whose owner a clone cannot keep")
            }
            (FileKind::File | FileKind::Link, _)
                if stamp.links > 1 && !CloneRules::built_in().linked.matches(live) =>
            {
                differs(Access::Look, "whose hard links a clone does not have")
            }
            _ if self.layout.temp().is_some_and(|temp| side == Side::Temp && temp.live == live) => {
                differs(Access::Read, "which it listed")
            }
            _ => None,
        }
    }
}

fn is_foreign(owner: u32) -> bool {
    let user = nix::unistd::geteuid();
    !user.is_root() && owner != user.as_raw()
}
