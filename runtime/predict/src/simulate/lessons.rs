//! What the predictor knew at each moment of recorded sessions, and what came next: the material
//! that its weights are fitted to.

use std::time::Duration;

use toolahead_model::Check;

use super::{Prelude, Step};
use crate::features::{Features, QUIET};
use crate::{Observation, Predictor};

#[derive(Clone, Debug)]
pub struct Lesson {
    pub features: Features,
    pub came: bool,
    /// For how long a run started at this moment would go on before the next plan.
    pub seconds: f64,
}

/// One list for each half of the [`super::Model`].
#[derive(Clone, Debug, Default)]
pub struct Lessons {
    pub moment: Vec<Lesson>,
    pub check: Vec<Lesson>,
}

/// The checks called before the next change. A chain's later ones count, since a hit on the first
/// leaves them no lead.
fn coming(steps: &[Step]) -> Vec<&Check> {
    let is_last = |step: &Step| step.change.is_some() || step.prelude.is_some();
    let last = steps.iter().position(is_last).map_or(steps.len(), |at| at + 1);
    let can_hit = |step: &&Step| !step.mixed && !matches!(step.prelude, Some(Prelude::Edit(_)));
    steps[..last].iter().filter(can_hit).flat_map(|step| &step.checks).collect()
}

/// The lessons of one project's sessions.
pub fn lessons(sessions: &[Vec<Step>]) -> Lessons {
    let (mut predictor, mut lessons) = (Predictor::default(), Lessons::default());
    let mut now = Duration::ZERO;
    for steps in sessions {
        predictor.observe(now, Observation::SessionStart);
        for (place, step) in steps.iter().enumerate() {
            if step.turn_start {
                predictor.observe(now, Observation::TurnStart);
            }
            let until = step.think + if step.checks.is_empty() { step.took } else { 0.0 };
            let next = coming(&steps[place..]);
            lessons.add_checks(&predictor, now, &next, until);
            let mut since = 0.0;
            for quiet in QUIET.map(f64::from).into_iter().chain([f64::INFINITY]) {
                if since < until {
                    let at = now + Duration::from_secs_f64(since + 1e-3);
                    lessons.add_moment(&predictor, at, &next, quiet.min(until) - since);
                }
                since = quiet;
            }
            now += Duration::from_secs_f64(until);
            predictor.observe(now, Observation::Announced(step.checks.clone()));
            match step.prelude.clone() {
                Some(Prelude::Edit(paths)) => predictor.observe(now, Observation::Changed(paths)),
                Some(Prelude::Format) => predictor.observe(now, Observation::Changed(Vec::new())),
                None => {}
            }
            let native = step.took / step.checks.len().max(1) as f64;
            for (done, check) in step.checks.iter().enumerate() {
                predictor.observe(now, Observation::Called(check.clone()));
                if done + 1 == step.checks.len() {
                    let rest = if step.change.is_some() { &[] } else { &steps[place + 1..] };
                    lessons.add_moment(&predictor, now, &coming(rest), native);
                    lessons.add_checks(&predictor, now, &coming(rest), native);
                }
                let wall = Duration::from_secs_f64(native);
                now += wall;
                let ran = Observation::Ran { check: check.clone(), ok: step.ok, wall: Some(wall) };
                predictor.observe(now, ran);
            }
            match &step.change {
                Some(paths) => predictor.observe(now, Observation::Changed(paths.clone())),
                None if step.checks.is_empty() => predictor.observe(now, Observation::Looked),
                None => {}
            }
        }
    }
    lessons
}

impl Lessons {
    fn add_moment(
        &mut self,
        predictor: &Predictor,
        now: Duration,
        coming: &[&Check],
        seconds: f64,
    ) {
        let (features, _) = predictor.evidence(now);
        self.moment.push(Lesson { features, came: !coming.is_empty(), seconds });
    }

    fn add_checks(
        &mut self,
        predictor: &Predictor,
        now: Duration,
        coming: &[&Check],
        seconds: f64,
    ) {
        if !coming.is_empty() {
            self.check.extend(predictor.evidence(now).1.map(|(record, features)| Lesson {
                features,
                came: coming.contains(&&record.check),
                seconds: seconds.min(record.cost.estimate(1.0).native.into()),
            }));
        }
    }
}
