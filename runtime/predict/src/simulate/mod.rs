//! Plays recorded sessions through the predictor and the scheduler. Nothing is executed.

mod checkout;
mod claude;
mod codex;
mod lessons;
mod play;
mod reader;
mod shell_call;
mod slowdown;
mod timeline;
mod trace;

use toolahead_model::Check;

#[cfg(test)]
mod play_tests;

pub use crate::rank::Model;
pub use lessons::{Lesson, Lessons, lessons};
pub use play::{Clock, Options, Totals, play};
pub use reader::{Reader, Recording};
pub use slowdown::{MEASURED, Slowdown, add_unmeasured};

/// One tool call, reduced to what matters for running ahead.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    /// Seconds from the previous result, or the prompt, to this call.
    pub think: f64,
    /// Seconds for which the agent waited.
    pub took: f64,
    /// Seconds before that, in which a prompt waited for the user's approval. They are idle time.
    pub approval: f64,
    /// It is a sub-agent's, so its time lies within that of the call which started the sub-agent.
    pub is_nested: bool,
    pub turn_start: bool,
    pub ok: bool,
    /// The worktree that it shows the agent to work in, which its paths are relative to.
    pub checkout: Option<String>,
    /// The checks in it, in order. They share `took` evenly.
    pub checks: Vec<Check>,
    /// Whether the call edits between two checks, or has a form that the shim stays out of. It then
    /// never hits.
    pub mixed: bool,
    pub prelude: Option<Prelude>,
    /// The files that it may have changed at its end; an empty list if they are not known.
    pub change: Option<Vec<String>>,
}

/// What a call does to the files before its first check. It is taken to need no time.
#[derive(Clone, Debug, PartialEq)]
pub enum Prelude {
    /// It is taken to change nothing that the call's own checks read, and to void any other run.
    Format,
    Edit(Vec<String>),
}
