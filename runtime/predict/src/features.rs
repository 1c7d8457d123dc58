//! The evidence that the model weighs, as named numbers.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::edited::Aim;
use crate::history::{History, Record, is_in_same_folder};
use crate::session::{Phase, Session};
use crate::tally::{Cue, Id, Tally};

/// About this share of all moments is followed by a check before a change.
const USUAL_CHANCE: f32 = 0.3;

/// Seconds of silence after each of which a check gets less likely: a model asks for a check
/// quickly, and takes long to write an edit.
pub(crate) const QUIET: [f32; 5] = [4.5, 6.0, 9.0, 15.0, 30.0];

pub type Features = Vec<(&'static str, f32)>;

fn flag(holds: bool) -> f32 {
    f32::from(u8::from(holds))
}

/// A share on a log scale, on which none is zero.
fn log_share(share: f32) -> f32 {
    (share * 30.0).ln_1p()
}

/// One moment of a session, with the tallies of its cues looked up.
pub(crate) struct Evidence<'a> {
    now: Duration,
    history: &'a History,
    session: &'a Session,
    calling: Option<Id>,
    latest: Option<&'a Record>,
    sequence: [Option<&'a Tally>; 3],
    opening: [Option<&'a Tally>; 4],
    beside: Option<&'a Tally>,
    frequencies: [f32; 2],
    /// The long frequency of all the checks of each form.
    forms: BTreeMap<u64, f32>,
}

impl<'a> Evidence<'a> {
    pub fn new(now: Duration, history: &'a History, session: &'a Session) -> Self {
        let called = session.calling.as_ref().map(|check| history.record(check));
        // A check that was never called before has no id yet, and no record has this one.
        let calling = called.map(|record| record.map_or(0, |record| record.id));
        let latest = calling.or(session.checked[0].map(|(id, _)| id));
        let look_up = |cue: Option<Cue>| cue.map(|cue| history.tallies.get(&cue));
        let mut forms = BTreeMap::new();
        for record in history.records.iter().filter(|record| record.shape().names_paths) {
            *forms.entry(record.shape().form).or_default() += record.frequency[1];
        }
        Self {
            now,
            history,
            session,
            calling,
            latest: latest.and_then(|id| history.by_id(id)),
            sequence: session.sequence_cues(calling).map(look_up),
            opening: session.opening_cues().map(look_up),
            beside: look_up(calling.or(session.round.last().copied()).map(Cue::Beside)),
            frequencies: [0, 1].map(|memory| history.total_frequency(memory)),
            forms,
        }
    }

    /// Whether any check comes before the next change.
    pub fn of_moment(&self) -> Features {
        let session = self.session;
        let calling = self.calling.is_some();
        let phase = |phase| !calling && session.phase == phase;
        let fresh = |wanted| phase(wanted) && !session.has_looked;
        let (edit, checked) = (flag(fresh(Phase::Edited)), flag(fresh(Phase::Checked)));
        let looked = flag(!calling && session.has_looked);
        let dirty = flag(!calling && session.edits > 0);
        let failed = flag(!calling && session.checked[0].is_some_and(|(_, ok)| !ok));
        let file = session.edited.as_ref();
        let odds = session.moments(self.calling).map(|moment| {
            let usual = (USUAL_CHANCE / (1.0 - USUAL_CHANCE)).ln();
            let tally = moment.map(|moment| self.history.tallies.get(&Cue::Moment(moment)));
            tally.map_or(0.0, |tally| tally.log_odds(USUAL_CHANCE) - usual)
        });
        let quiet = self.now.saturating_sub(session.active).as_secs_f32();
        let quiet = QUIET.iter().filter(|seconds| !calling && quiet >= **seconds).count() as f32;
        vec![
            ("bias", 1.0),
            ("just edited", edit),
            ("just changed", flag(fresh(Phase::Changed))),
            ("just checked", checked),
            ("just failed", checked * failed),
            ("calling", flag(calling)),
            ("prompted", flag(phase(Phase::Prompted))),
            ("looked since edit", looked * dirty),
            ("looked since failure", looked * failed * (1.0 - dirty)),
            ("looked since check", looked * flag(phase(Phase::Checked))),
            ("no check yet", flag(!calling && !session.has_checked())),
            ("edited in turn", flag(session.edited_in_turn)),
            ("edits", dirty * (session.edits as f32).ln_1p()),
            ("first edit", edit * flag(session.edits == 1)),
            ("fixing a failure", dirty * failed),
            ("edited prose", dirty * flag(file.is_some_and(|file| file.is_prose()))),
            ("edited a test", dirty * flag(file.is_some_and(|file| file.is_test()))),
            ("edited it again", edit * flag(session.edited_again)),
            ("looked before edit", edit * flag(session.looked_before_edit)),
            ("thought before edit", edit * session.thought.as_secs_f32().min(60.0).ln_1p()),
            ("quiet", quiet),
            ("quiet at all", quiet.min(1.0)),
            ("quiet after edit", edit * quiet),
            ("quiet after check", checked * quiet),
            ("odds of moment", odds[0]),
            ("odds of kind", odds[1]),
            ("odds of file", odds[2]),
        ]
    }

    /// Whether this check is among them. `rank` is its place by recency.
    pub fn of_check(&self, record: &Record, rank: usize) -> Features {
        let session = self.session;
        let id = record.id;
        let share = |tally: Option<&Tally>| tally.map_or(0.0, |tally| tally.share(id));
        let frequency = |memory: usize| record.frequency[memory] / (self.frequencies[memory] + 1.0);
        let dirty = flag(self.calling.is_none() && session.edits > 0);
        let in_session = session.has_checked() && record.session == self.history.session;
        let is_latest = flag(self.latest.is_some_and(|latest| latest.id == id));
        let failed = flag(in_session && record.failed);
        let latest_failed =
            flag(self.calling.is_none() && session.checked[0].is_some_and(|(_, ok)| !ok));
        let aim = session.edited.as_ref().map(|file| file.aim_of(&record.check));
        let known = |tally: Option<&Tally>| tally.map_or(0.0, |tally| tally.total().ln_1p());
        let like_latest = |same: fn(&Record, &Record) -> bool| {
            flag(self.latest.is_some_and(|latest| latest.id != id && same(latest, record)))
        };
        let shape = record.shape();
        let siblings = self.forms.get(&shape.form).map_or(0.0, |all| all - record.frequency[1]);
        let age = self.history.session.saturating_sub(record.session).min(50) as f32;
        let length = record.cost.estimate(1.0).native.ln_1p();
        let rerun = flag(session.round.contains(&id));
        vec![
            ("bias", 1.0),
            ("edited", dirty),
            ("no check yet", flag(!session.has_checked())),
            ("short frequency", log_share(frequency(0))),
            ("calls", (record.calls.min(30) as f32).ln_1p()),
            ("sessions", (record.sessions.min(10) as f32).ln_1p()),
            ("recency", (rank as f32).ln_1p()),
            ("in session", flag(in_session)),
            ("latest", is_latest),
            ("latest, edited", is_latest * dirty),
            ("latest, failed, edited", is_latest * failed * dirty),
            ("failed", failed),
            ("another failed", (1.0 - is_latest) * latest_failed),
            ("in this round", rerun),
            ("after check", log_share(share(self.sequence[0]))),
            ("after check, known", known(self.sequence[0])),
            ("after result", log_share(share(self.sequence[1]))),
            ("after pair", log_share(share(self.sequence[2]))),
            ("beside", log_share(share(self.beside))),
            ("beside, known", known(self.beside)),
            ("rounds", log_share(share(self.opening[0]))),
            ("opening", log_share(share(self.opening[1]))),
            ("folder", log_share(share(self.opening[2]))),
            ("folder, known", known(self.opening[2])),
            ("extension", log_share(share(self.opening[3]))),
            ("extension, known", known(self.opening[3])),
            ("aims at file", flag(aim == Some(Aim::File))),
            ("aims at folder", flag(aim == Some(Aim::Folder))),
            ("aims elsewhere", flag(aim == Some(Aim::Elsewhere))),
            ("words", (record.check.argv.len().min(16) as f32).ln()),
            ("in latest's folder", like_latest(|a, b| is_in_same_folder(&a.check, &b.check))),
            (
                "latest's program",
                like_latest(|a, b| a.check.argv.iter().take(2).eq(b.check.argv.iter().take(2))),
            ),
            ("latest's kind", like_latest(|a, b| a.shape().kind == b.shape().kind)),
            ("short frequency, edited", dirty * log_share(frequency(0))),
            ("frequency of form", log_share(siblings / (self.frequencies[1] + 1.0))),
            ("called once", flag(record.calls == 1)),
            ("calls in session", flag(in_session) * (record.session_calls.max(1) as f32).ln()),
            ("sessions since", flag(record.calls > 0) * age.ln_1p()),
            ("length", length),
            ("covered", record.covered),
            ("names paths", flag(shape.names_paths)),
            ("at the edit", flag(session.edited.as_ref().is_some_and(|file| shape.is_at(file)))),
            ("selects", flag(shape.selects)),
            ("selects, passed", flag(shape.selects && !record.failed)),
            ("filled", session.filled_as(&record.check).map_or(0.0, |it| log_share(it.chance))),
            ("rerun, latest", rerun * is_latest),
            ("rerun, again", rerun * is_latest * flag(session.repeated)),
            ("rerun, failed", rerun * failed),
            ("rerun, called once", rerun * flag(record.calls == 1)),
            ("rerun, length", rerun * length),
        ]
    }
}
