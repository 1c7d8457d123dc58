//! What a back end reports of a run: a crossing that widens the fence, or taint.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use toolahead_model::Taint;
use toolahead_profiles::Class;
use toolahead_profiles::clone::CloneRules;
use toolahead_profiles::fence::Access;
use toolahead_record::Read;

use super::back_end::Listener;
use super::layout::Side;
use super::plan::{Fence, Plan, TERMINAL};
use super::roots::{Crossing, Ground};
use crate::findings::Findings;
use crate::job::RunKind;

pub struct Crossings<'a> {
    findings: &'a Findings,
    ground: &'a Ground<'a>,
    plan: &'a Plan,
    heard: Mutex<Heard>,
}

#[derive(Default)]
pub struct Heard {
    pub crossings: Vec<Crossing>,
    /// The run has been refused something or shown a stand-in, so it no longer does as a real one would.
    pub is_astray: bool,
    /// It has followed a link out of the clone of temp.
    has_left: bool,
    seen: HashSet<(PathBuf, Access)>,
}

impl<'a> Crossings<'a> {
    pub fn new(findings: &'a Findings, ground: &'a Ground<'a>, plan: &'a Plan) -> Self {
        Self { findings, ground, plan, heard: Mutex::default() }
    }

    /// A run that has crossed is not replayed, wherever it went.
    pub fn finish(self) -> Heard {
        let heard = std::mem::take(&mut *self.heard());
        heard.crossings.first().into_iter().for_each(|first| self.end_run(first));
        heard
    }

    fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn end_run(&self, crossing: &Crossing) {
        self.findings.taint(Taint::Fence(crossing.live.display().to_string()));
    }
}

impl Listener for Crossings<'_> {
    fn crossed(&self, seen: &Path, access: Access) {
        let mut heard = self.heard();
        if heard.has_left || !heard.seen.insert((seen.to_owned(), access)) {
            return;
        }
        let (side, live) = self.ground.layout.locate(seen);
        let mut record = self.findings.record();
        if seen == Path::new(TERMINAL) {
            return record.asked.terminal |= access > Access::Look;
        }
        if (side, access) == (Side::Live, Access::Write)
            && (CloneRules::built_in().refusable.matches(&live) || self.can_do_without(&live))
        {
            return;
        }
        let obstacle = self.ground.obstacle(side, &live, &mut record);
        drop(record);
        if let Some((_, taint)) = obstacle.filter(|(refused, _)| access >= *refused) {
            drop(heard);
            return self.denied(taint);
        }
        // A warm-up has all of the workspace as its input, and needs no other.
        let is_whole = side == Side::Clone && live.starts_with(self.ground.layout.workspace());
        if self.findings.kind == RunKind::WarmUp
            && (is_whole || matches!(side, Side::Live | Side::Beside))
        {
            return;
        }
        let top = self.ground.layout.top_of(side, &live);
        let is_at_the_top = top.is_some_and(|top| live.parent() == Some(&top.live));
        // As the record has it, against which the claim is checked.
        let exists = top.is_some() && {
            let mut record = self.findings.record();
            let id = record.at(&live);
            record[id].live().is_some()
        };
        if side == Side::Temp && is_at_the_top && !exists {
            return;
        }
        let is_stand_in = exists && !self.plan.has(self.ground.layout, side, &live);
        let crossing = Crossing { side, live, access };
        heard.has_left = side == Side::Temp && is_stand_in && is_at_the_top;
        if self.plan.fence == Fence::Closed || heard.has_left {
            heard.is_astray = true;
            self.end_run(&crossing);
        }
        heard.is_astray |= is_stand_in && !(is_at_the_top && access == Access::Look);
        heard.crossings.push(crossing);
    }

    fn denied(&self, taint: Taint) {
        let heard = self.heard();
        // A survey's many reports may overflow the log. Its run is made again in any case.
        let is_moot = matches!(taint, Taint::Hole(_)) && !heard.crossings.is_empty();
        if !heard.is_astray && !is_moot {
            self.findings.taint(taint);
        }
    }

    /// Refused its bookkeeping, a tool warns, and nobody reads a warm-up's output.
    fn can_do_without(&self, live: &Path) -> bool {
        self.findings.kind == RunKind::WarmUp && self.ground.classes.of(live) == Class::Scratch
    }

    fn used(&self, seen: &Path, how: Read) {
        let (_, live) = self.ground.layout.locate(seen);
        let mut record = self.findings.record();
        let id = record.at(&live);
        record.read(id, how);
    }
}
