//! What a warm-up saved the agent's first build, or what one would have.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use toolahead_model::{Call, Check, Environment, Timestamp};
use toolahead_policy::family::{self, Kind};
use toolahead_policy::mask;
use toolahead_store::{Suggestion, WarmLog};

use super::Engine;
use super::clients::ClaimId;
use crate::warm::Build;

/// A smaller gain is not worth the user's approval.
const LEAST_GAIN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Gains {
    session_began: Option<Instant>,
    /// The programs whose folders this session has looked at.
    looked_at: HashSet<&'static str>,
    /// Warm-ups whose products no call has used yet, and how long they took to build.
    unused: Vec<(Arc<Build>, Duration)>,
    /// The first builds that are in progress.
    watched: Vec<(ClaimId, Instant, First)>,
}

enum First {
    Warm { line: String, built: Duration },
    Cold { build: Build, env: Environment, lead: Duration, called: Timestamp },
}

impl Gains {
    pub fn session_began(&mut self) {
        self.session_began = Some(Instant::now());
        self.looked_at.clear();
    }

    pub fn warmed(&mut self, build: &Arc<Build>, took: Duration) {
        match self.unused.iter_mut().find(|(known, _)| known.line == build.line) {
            Some((_, built)) => *built += took,
            None => self.unused.push((Arc::clone(build), took)),
        }
    }
}

impl Engine {
    /// Returns the call as a build, if it is one. The first is watched until it ends.
    pub(super) fn first_build(&mut self, id: ClaimId, check: &Check, call: &Call) -> Option<Build> {
        let family =
            family::of(&check.argv).filter(|it| matches!(it.kind, Kind::Test | Kind::Build))?;
        let (build, gains) = (Build::of_check(check), &mut self.warming.gains);
        let is_first = gains.looked_at.insert(family.program);
        let is_cold = is_first && build.is_cold(self.project.workspace(), &call.env, &[]);
        // A script or a task runner may stand for any tool.
        let place = (gains.unused.iter().position(|(warmed, _)| warmed.shares_a_tool(&build)))
            .or((is_first && !is_cold && !gains.unused.is_empty()).then_some(0));
        let first = match (place.map(|place| gains.unused.remove(place)), gains.session_began) {
            (Some((warmed, built)), _) => First::Warm { line: warmed.line.clone(), built },
            (None, Some(began)) if is_cold => First::Cold {
                build: Build::of_check(check),
                env: call.env.clone(),
                lead: began.elapsed(),
                called: toolahead_fs::now(),
            },
            (None, _) => return Some(build),
        };
        gains.watched.push((id, Instant::now(), first));
        Some(build)
    }

    pub(super) fn build_ended(&mut self, id: ClaimId) {
        let watched = &mut self.warming.gains.watched;
        let Some((_, arrived, first)) = watched.extract_if(.., |(it, ..)| *it == id).next() else {
            return;
        };
        let (took, workspace) = (arrived.elapsed(), self.project.workspace().to_owned());
        match first {
            // The call may have had to build some of it again, so all of its time is taken off.
            First::Warm { line, built } => self.note_warm_up(move |log| {
                log.record(&line).saved_s += built.saturating_sub(took).as_secs_f64();
            }),
            First::Cold { .. } if took < LEAST_GAIN => {}
            First::Cold { build, env, lead, called } => self.note_warm_up(move |log| {
                // What came after the last product was the tests.
                let nanos = build.last_built(&workspace, &env).map_or(0, |last| last.0 - called.0);
                let gain = Duration::from_nanos(nanos.try_into().unwrap_or(0)).min(lead);
                if gain >= LEAST_GAIN && mask::line(&build.line) == build.line {
                    let (command, would_save_s) = (build.line, gain.as_secs_f64());
                    log.suggestion = Some(Suggestion { command, would_save_s });
                }
            }),
        }
    }

    /// On a thread of its own, since it waits for the disk.
    pub(super) fn note_warm_up(&mut self, change: impl FnOnce(&mut WarmLog) + Send + 'static) {
        let (store, earlier) = (self.warming.store.clone(), self.warming.scribe.take());
        self.warming.scribe = Some(thread::spawn(move || {
            earlier.into_iter().for_each(|earlier| drop(earlier.join()));
            if let Err(error) = store.note(change) {
                tracing::warn!("{error}");
            }
        }));
    }
}
