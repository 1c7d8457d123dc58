//! How many times as long a check takes when it runs ahead.

use std::collections::BTreeMap;

use toolahead_model::Check;
use toolahead_policy::family;

use super::Step;
use crate::shape::assignments;

/// The traced runs of `docs/benchmarks.md`. These tools are also known to hit.
pub const MEASURED: [(&str, f64); 6] = [
    ("cargo", 1.42),
    ("go", 1.25),
    ("mypy", 1.35),
    ("pytest", 1.03),
    ("tsc", 1.09),
    ("vitest", 1.03),
];
/// About the median of those, for every other tool.
const UNMEASURED: f64 = 1.2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slowdown {
    ByFamily,
    Fixed(f64),
}

impl Slowdown {
    /// For a tool that was not measured.
    pub fn usual(self) -> f64 {
        match self {
            Self::ByFamily => UNMEASURED,
            Self::Fixed(factor) => factor,
        }
    }

    pub(super) fn of(self, check: &Check) -> f64 {
        measured(program(check)).filter(|_| self == Self::ByFamily).unwrap_or(self.usual())
    }
}

fn measured(program: &str) -> Option<f64> {
    MEASURED.iter().find(|(name, _)| *name == program).map(|(_, factor)| *factor)
}

fn program(check: &Check) -> &'static str {
    family::of(&check.argv[assignments(&check.argv)..]).map_or("other", |family| family.program)
}

/// Adds the seconds of the checks whose tools are taken to hit, though none of them was measured.
pub fn add_unmeasured(steps: &[Step], seconds: &mut BTreeMap<&'static str, f64>) {
    for step in steps.iter().filter(|step| !step.mixed) {
        for program in step.checks.iter().map(program).filter(|it| measured(it).is_none()) {
            *seconds.entry(program).or_default() += step.took / step.checks.len() as f64;
        }
    }
}
