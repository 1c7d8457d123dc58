//! What the agent has done lately, and the cues that it gives. None of it outlives the daemon.

use std::collections::BTreeSet;
use std::time::Duration;

use toolahead_model::Check;

use crate::edited::Edited;
use crate::history::{History, is_same};
use crate::narrowing::FailedTest;
use crate::tally::{Cue, Id, Moment};
use crate::template::Filled;

/// A hook and the watcher both report one edit; reports this close are taken as one.
const SAME_CHANGE: Duration = Duration::from_millis(200);
const LONGEST_PATH: usize = 512;
const MOST_FILLED: usize = 4;
/// Bounds what a session gathers when no change comes.
const MOST_PENDING: usize = 64;
/// Calls for which one repeat of a check on the same files lets us expect another.
const REPEATS_MEMORY: u32 = 200;

/// The latest thing that the agent did, looks aside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Prompted,
    Edited,
    /// Files changed, but nothing says which.
    Changed,
    Checked,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Session {
    pub phase: Phase,
    /// The checks of the shell call in progress that the agent has yet to reach.
    pub announced: Vec<Check>,
    /// Whether its first check has been called, which shows that the agent's rules let it through.
    pub chain_is_running: bool,
    announced_at: Duration,
    /// Its first check, if only the announcement keeps that from starting.
    put_off: Option<Check>,
    /// How long before its call the latest check was announced, if it was a chain's later one.
    notice: Duration,
    /// The check that the agent is waiting for.
    pub calling: Option<Check>,
    /// Checks that have run, ahead or for the agent, on the files as they are now.
    pub spent: BTreeSet<Check>,
    /// The latest two checks with their success, the latest first.
    pub checked: [Option<(Id, bool)>; 2],
    /// The checks called since the latest change.
    pub round: Vec<Id>,
    /// The checks called since the latest edit.
    pub since_edit: Vec<Id>,
    /// The file of the latest edit.
    pub edited: Option<Edited>,
    pub edited_again: bool,
    /// A check that failed and the test that it named, until its program is called again.
    pub failure: Option<(Check, FailedTest)>,
    /// What templates give for that file, and narrowings for that test.
    pub filled: Vec<Filled>,
    /// Edits since the latest check.
    pub edits: u32,
    pub changed_since_check: bool,
    /// The user has given this session a task.
    pub was_prompted: bool,
    pub edited_in_turn: bool,
    pub has_looked: bool,
    /// Whether the latest check had already been called on the same files.
    pub repeated: bool,
    pub looked_before_edit: bool,
    /// When the agent last did anything, and how long it had thought before its latest edit.
    pub active: Duration,
    pub thought: Duration,
    changed: Option<Duration>,
    /// Moments after which neither a check nor a change has come yet.
    moments: Vec<Cue>,
    /// Cues that every further check of this round is credited to.
    round_cues: Vec<Cue>,
}

impl Session {
    pub fn has_checked(&self) -> bool {
        self.checked[0].is_some()
    }

    pub fn turn_started(&mut self, now: Duration) {
        self.was_prompted = true;
        self.announce(now, Vec::new());
        self.spent.clear();
        (self.phase, self.has_looked, self.edited_in_turn) = (Phase::Prompted, false, false);
        self.arrive(now);
    }

    pub fn announce(&mut self, now: Duration, mut chain: Vec<Check>) {
        self.announced_at = now;
        chain.truncate(MOST_PENDING);
        self.chain_is_running = false;
        self.calling = chain.first().cloned();
        // Its call is due at once, so a run of it would have no lead.
        self.put_off = chain.first().filter(|first| !self.spent.contains(first)).cloned();
        if let Some(first) = chain.first() {
            self.spend(first.clone());
        }
        self.announced = chain;
    }

    pub fn delay(&mut self) {
        if let Some(first) = self.put_off.take().filter(|it| self.announced.first() == Some(it)) {
            self.spent.remove(&first);
        }
    }

    pub fn called(&mut self, now: Duration, check: Check) {
        let since = if self.is_in_running_chain(&check) { self.announced_at } else { now };
        self.notice = now.saturating_sub(since);
        self.chain_is_running |= self.announced.first() == Some(&check);
        self.announced.retain(|later| *later != check);
        self.spend(check.clone());
        self.calling = Some(check);
    }

    pub fn looked(&mut self, now: Duration) {
        self.calling = None;
        self.has_looked = true;
        self.arrive(now);
    }

    pub fn changed(&mut self, now: Duration, paths: Vec<String>, history: &mut History) {
        self.spent.clear();
        let echo = self.changed.replace(now).is_some_and(|at| now.saturating_sub(at) < SAME_CHANGE);
        if echo && self.phase == Phase::Edited {
            return self.note(paths, history);
        }
        for cue in self.moments.drain(..) {
            history.tallies.open(&cue);
        }
        self.round.clear();
        self.round_cues.clear();
        self.changed_since_check = true;
        self.phase = Phase::Changed;
        if !paths.is_empty() {
            self.phase = Phase::Edited;
            // A caller that went away never reports the end of its check.
            self.calling = None;
            self.edits = self.edits.saturating_add(1);
            self.edited_again = self.edited.as_ref().is_some_and(|last| paths.contains(&last.0));
            self.edited_in_turn = true;
            self.looked_before_edit = self.has_looked;
            self.thought = now.saturating_sub(self.active);
            self.since_edit.clear();
            self.note(paths, history);
        }
        self.has_looked = false;
        self.arrive(now);
    }

    fn note(&mut self, paths: Vec<String>, history: &History) {
        if let Some(path) = paths.into_iter().rfind(|path| path.len() <= LONGEST_PATH) {
            let edited = self.edited.insert(Edited(path));
            let narrowed = self.failure.iter().flat_map(|(_, test)| history.narrowings.fill(test));
            let filled = history.templates.fill(edited).take(MOST_FILLED);
            self.filled = narrowed.take(MOST_FILLED).chain(filled).collect();
        }
    }

    /// `wall` is the check's duration if it ran normally.
    pub fn ran(
        &mut self,
        now: Duration,
        check: &Check,
        ok: bool,
        wall: Option<Duration>,
        history: &mut History,
    ) {
        self.calling = None;
        self.announced.retain(|later| later != check);
        self.spend(check.clone());
        if !self.has_checked() {
            history.session = history.session.wrapping_add(1);
        }
        let notice = std::mem::take(&mut self.notice);
        let Some((id, is_covered)) = history.ran(check, ok, wall, notice) else { return };
        if let Some((_, test)) = self.failure.take_if(|(failed, _)| failed.argv[0] == check.argv[0])
        {
            history.narrowings.learn(check, &test);
        }
        self.repeated = self.round.contains(&id);
        history.repeats =
            if self.repeated { REPEATS_MEMORY } else { history.repeats.saturating_sub(1) };
        // It may want another part of the output.
        if history.repeats > 0 {
            self.spent.remove(check);
        }
        let tallies = &mut history.tallies;

        for cue in self.moments.drain(..) {
            tallies.open(&cue);
            tallies.follow(&cue);
        }
        for cue in self.sequence_cues(None).iter().flatten().filter(|_| !is_covered) {
            tallies.open(cue);
            tallies.credit(cue, id);
        }
        if let Some(edited) = self.edited.as_ref().filter(|_| !self.since_edit.contains(&id)) {
            if self.since_edit.is_empty() {
                history.templates.open_round(edited);
            }
            history.templates.credit(check, edited);
        }
        if self.round.is_empty() {
            self.round_cues = self.opening_cues().into_iter().flatten().collect();
            self.round_cues.iter().for_each(|cue| tallies.open(cue));
        }
        if !self.round.contains(&id) && self.round.len() < MOST_PENDING {
            self.round_cues.iter().filter(|_| !is_covered).for_each(|cue| tallies.credit(cue, id));
            tallies.open(&Cue::Beside(id));
            self.round_cues.push(Cue::Beside(id));
            self.round.push(id);
        }
        if !self.since_edit.contains(&id) && self.since_edit.len() < MOST_PENDING {
            self.since_edit.push(id);
        }
        self.checked = [Some((id, ok)), self.checked[0]];
        self.edits = 0;
        (self.phase, self.has_looked, self.changed_since_check) = (Phase::Checked, false, false);
        self.arrive(now);
    }

    /// Whether the check is a later segment of a shell call that has passed the agent's permission
    /// check and is running: one whose first check has been called, not merely announced.
    pub fn is_in_running_chain(&self, check: &Check) -> bool {
        self.chain_is_running && self.announced.contains(check)
    }

    pub fn filled_as(&self, check: &Check) -> Option<&Filled> {
        self.filled.iter().find(|filled| is_same(&filled.check, check))
    }

    pub fn spend(&mut self, check: Check) {
        if self.spent.len() < 4 * MOST_PENDING {
            self.spent.insert(check);
        }
    }

    /// Notes the moment, so that what follows it can be counted.
    fn arrive(&mut self, now: Duration) {
        self.active = now;
        for moment in self.moments(None).into_iter().flatten() {
            let cue = Cue::Moment(moment);
            if !self.moments.contains(&cue) && self.moments.len() < MOST_PENDING {
                self.moments.push(cue);
            }
        }
    }

    /// What says whether a check comes before the next change, from the general to the particular.
    pub fn moments(&self, calling: Option<Id>) -> [Option<Moment>; 3] {
        let only = |moment| [Some(moment), None, None];
        match (calling, self.phase, self.edited.as_ref(), self.checked[0]) {
            (Some(check), ..) => only(Moment::Checked { check, ok: None }),
            _ if self.has_looked => only(Moment::Looked { edited: self.edits > 0 }),
            (_, Phase::Edited, Some(file), _) => [
                Some(Moment::Edits(self.edits.min(6))),
                Some(Moment::Edited {
                    extension: file.extension().to_owned(),
                    is_test: file.is_test(),
                }),
                Some(Moment::EditedFile(file.0.clone())),
            ],
            (_, Phase::Checked, _, Some((check, ok))) => [
                Some(Moment::Checked { check, ok: None }),
                Some(Moment::Checked { check, ok: Some(ok) }),
                None,
            ],
            _ => only(Moment::Other),
        }
    }

    /// What says which check is next. `calling` is one that has been called and has not ended.
    pub fn sequence_cues(&self, calling: Option<Id>) -> [Option<Cue>; 3] {
        let [last, before] = self.checked;
        let id = |checked: Option<(Id, bool)>| checked.map(|(id, _)| id);
        let (check, ok, before, edited) = match calling {
            Some(check) => (Some(check), true, id(last), false),
            None => (id(last), last.is_some_and(|(_, ok)| ok), id(before), self.edits > 0),
        };
        [
            check.map(|check| Cue::After { check, edited }),
            check.map(|check| Cue::AfterResult { check, edited, ok }),
            before.zip(check).map(|checks| Cue::AfterPair { checks: checks.into(), edited }),
        ]
    }

    /// The folder of an edit that no check has followed yet, unless it mends a failure.
    pub fn edited_folder(&self) -> Option<Cue> {
        let is_new_work = self.edits > 0 && self.checked[0].is_none_or(|(_, ok)| ok);
        let file = self.edited.as_ref().filter(|_| is_new_work && self.calling.is_none())?;
        Some(Cue::Folder(file.folder().to_owned()))
    }

    /// What says which checks a round holds.
    pub fn opening_cues(&self) -> [Option<Cue>; 4] {
        let file = self.edited.as_ref();
        [
            Some(Cue::Round),
            (!self.has_checked()).then_some(Cue::Opening),
            file.map(|file| Cue::Folder(file.folder().to_owned())),
            file.map(|file| Cue::Extension(file.extension().to_owned())),
        ]
    }
}
