//! What is learned about a project, across agent sessions.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use toolahead_model::{Check, Streams};

use crate::budget::Ledger;
use crate::cost::{Cost, Estimate, UsualSlowdown};
use crate::narrowing::Narrowings;
use crate::shape::{LazyShape, Shape};
use crate::tally::{Cue, Id, Tallies};
use crate::template::{Filled, Templates};

const MOST_CHECKS: usize = 256;
/// Longer commands are scripts typed in place, which do not come back.
const LONGEST_CHECK: usize = 2048;
/// How much of a check's frequency is left after each call: a short and a long memory.
const DECAYS: [f32; 2] = [0.7, 0.995];
/// The weight of the latest call in [`Record::covered`].
const COVER_WEIGHT: f32 = 0.3;

/// One check, and how the agent has used it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub id: Id,
    pub check: Check,
    pub calls: u32,
    /// Decayed counts of its calls, one for each of `DECAYS`.
    pub frequency: [f32; 2],
    /// The number of the session of its latest call.
    pub session: u64,
    /// Sessions in which it was called.
    pub sessions: u32,
    /// Its calls in the latest of those.
    #[serde(default)]
    pub session_calls: u32,
    pub failed: bool,
    /// The share of its recent calls that needed no guess: it came late enough in a chain to finish
    /// while the earlier checks ran.
    #[serde(default)]
    pub covered: f32,
    /// The layout of its latest call.
    pub streams: Option<Streams>,
    /// Seconds run ahead for nothing since its latest call.
    pub wasted: f32,
    pub cost: Cost,
    #[serde(skip)]
    shape: LazyShape,
}

impl Record {
    pub fn shape(&self) -> &Shape {
        self.shape.get(&self.check)
    }
}

/// `==` starts with the folders, which are mostly empty, and glibc is slow to compare those.
pub(crate) fn is_same(a: &Check, b: &Check) -> bool {
    a.argv == b.argv && is_in_same_folder(a, b)
}

pub(crate) fn is_in_same_folder(a: &Check, b: &Check) -> bool {
    a.dir.bytes().eq(b.dir.bytes())
}

/// What is learned about a project. It is bounded, and holds no environment values and no output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// The most recently called comes first.
    pub(crate) records: Vec<Record>,
    pub(crate) tallies: Tallies,
    pub(crate) templates: Templates,
    #[serde(default)]
    pub(crate) narrowings: Narrowings,
    /// The number of the latest session that ran a check.
    pub(crate) session: u64,
    next_id: Id,
    /// Above zero while the agent is known to run checks twice on the same files.
    #[serde(default)]
    pub(crate) repeats: u32,
    pub(crate) slowdown: UsualSlowdown,
    pub(crate) ledger: Ledger,
    /// The workspace that the absolute paths in its checks lead into.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    workspace: Option<String>,
}

impl History {
    /// A history that knows only how often each check was called, from another tool's records.
    pub fn from_counts(counts: impl IntoIterator<Item = (Check, u32)>) -> Self {
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_by_key(|(_, calls)| *calls);
        let mut history = Self::default();
        for (check, calls) in &counts {
            for _ in 0..(*calls).min(8) {
                let Some(id) = history.called(check).map(|record| record.id) else { break };
                history.tallies.open(&Cue::Round);
                history.tallies.credit(&Cue::Round, id);
            }
        }
        history
    }

    /// Takes a history that was carried here from a checkout at another path.
    pub fn move_to(&mut self, workspace: &str) {
        let Some(old) = self.workspace.replace(workspace.to_owned()).filter(|old| old != workspace)
        else {
            return;
        };
        self.records.iter_mut().for_each(|record| record.shape = LazyShape::default());
        for word in self.records.iter_mut().flat_map(|record| &mut record.check.argv) {
            let start =
                if word.starts_with('/') { 0 } else { word.find('=').map_or(0, |at| at + 1) };
            let rest = word[start..].strip_prefix(&old);
            if rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/')) {
                word.replace_range(start..start + old.len(), workspace);
            }
        }
    }

    pub(crate) fn record(&self, check: &Check) -> Option<&Record> {
        self.records.iter().find(|record| is_same(&record.check, check))
    }

    pub(crate) fn record_mut(&mut self, check: &Check) -> Option<&mut Record> {
        self.records.iter_mut().find(|record| is_same(&record.check, check))
    }

    pub(crate) fn estimate(&self, check: &Check) -> Option<Estimate> {
        Some(self.record(check)?.cost.estimate(self.slowdown.get()))
    }

    pub(crate) fn total_frequency(&self, memory: usize) -> f32 {
        self.records.iter().map(|record| record.frequency[memory]).sum()
    }

    pub(crate) fn by_id(&self, id: Id) -> Option<&Record> {
        self.records.iter().find(|record| record.id == id)
    }

    /// The place of the check's record, which is made if need be.
    pub(crate) fn admit(&mut self, check: &Check) -> Option<usize> {
        if let Some(place) = self.records.iter().position(|record| is_same(&record.check, check)) {
            return Some(place);
        }
        let size: usize = check.argv.iter().map(|word| word.len() + 1).sum();
        if check.argv.is_empty() || size + check.dir.len() > LONGEST_CHECK {
            return None;
        }
        if self.records.len() >= MOST_CHECKS {
            self.forget_one();
        }
        self.next_id = self.next_id.wrapping_add(1);
        self.records.push(Record {
            id: self.next_id,
            check: check.clone(),
            calls: 0,
            frequency: [0.0; 2],
            session: 0,
            sessions: 0,
            session_calls: 0,
            failed: false,
            covered: 0.0,
            streams: None,
            wasted: 0.0,
            cost: Cost::default(),
            shape: LazyShape::default(),
        });
        Some(self.records.len() - 1)
    }

    /// Gives a check that was never called a record, taking it to cost what its example does.
    pub(crate) fn admit_filled(&mut self, filled: &Filled) {
        let example = self.record(&filled.example).map(|it| (it.streams, it.cost.clone()));
        if self.record(&filled.check).is_none()
            && let Some(example) = example
            && let Some(place) = self.admit(&filled.check)
        {
            let record = &mut self.records[place];
            (record.streams, record.cost) = example;
        }
    }

    /// By long-run frequency, so that a flood of one-off commands does not push out the suite.
    fn forget_one(&mut self) {
        let weight = |place: &usize| self.records[*place].frequency[1];
        let rarest = (0..self.records.len()).min_by(|a, b| weight(a).total_cmp(&weight(b)));
        if let Some(place) = rarest {
            self.records.remove(place);
        }
    }

    /// Learns from a call that was announced `notice` before it came. Says whether that covered it.
    pub(crate) fn ran(
        &mut self,
        check: &Check,
        ok: bool,
        wall: Option<Duration>,
        notice: Duration,
    ) -> Option<(Id, bool)> {
        let slowdown = self.slowdown.get();
        let record = self.called(check)?;
        record.failed = !ok;
        if let Some(wall) = wall {
            record.cost.ran_normally(wall.as_secs_f32());
        }
        let native = record.cost.estimate(slowdown).native;
        let is_covered = notice.as_secs_f32() > 0.9 * native;
        let weight = COVER_WEIGHT.max(1.0 / record.calls as f32);
        record.covered += weight * (f32::from(u8::from(is_covered)) - record.covered);
        let id = record.id;
        self.ledger.called(native);
        Some((id, is_covered))
    }

    /// Counts a call, and makes its check the most recent.
    fn called(&mut self, check: &Check) -> Option<&mut Record> {
        let place = self.admit(check)?;
        self.records[..=place].rotate_right(1);
        for record in &mut self.records {
            for (frequency, decay) in record.frequency.iter_mut().zip(DECAYS) {
                *frequency = if *frequency < 1e-4 { 0.0 } else { *frequency * decay };
            }
        }
        let record = &mut self.records[0];
        record.frequency = record.frequency.map(|frequency| frequency + 1.0);
        if record.calls == 0 || record.session != self.session {
            record.sessions = record.sessions.saturating_add(1);
            record.session_calls = 0;
        }
        record.session_calls = record.session_calls.saturating_add(1);
        record.calls = record.calls.saturating_add(1);
        record.session = self.session;
        record.wasted = 0.0;
        record.cost.called();
        Some(record)
    }

    /// `(previous, next, recent count)`, largest first. `edit` stands for any run of changes.
    pub(crate) fn transitions(&self) -> Vec<(String, String, u32)> {
        let name = |id| Some(self.by_id(id)?.check.to_string());
        let mut rows = Vec::new();
        for (cue, tally) in self.tallies.iter() {
            let previous = match cue {
                Cue::Round => Some("edit".to_owned()),
                Cue::Opening => Some("$START".to_owned()),
                Cue::After { check, edited: false } => name(*check),
                _ => None,
            };
            let Some(previous) = previous else { continue };
            rows.extend(tally.counts().filter_map(|(id, count)| {
                Some((previous.clone(), name(id)?, count.ceil() as u32))
            }));
        }
        rows.sort_by_key(|row| std::cmp::Reverse(row.2));
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_into_the_old_checkout_follow_it() {
        let check = |line: &str| Check {
            dir: String::new(),
            argv: line.split(' ').map(Into::into).collect(),
        };
        let mut history = History::from_counts([(check("/a/b/t --root=/a/b /a/bc /x/a/b"), 1)]);
        history.move_to("/a/b");
        history.move_to("/job");
        assert_eq!(history.records[0].check, check("/job/t --root=/job /a/bc /x/a/b"));
    }
}
