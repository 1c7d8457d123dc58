//! History in, ranked calls out. Pure: the caller passes the time in and does the I/O.
//!
//! Internal to ToolAhead: this API may change in any release.

mod budget;
mod cost;
mod edited;
mod features;
mod history;
mod narrowing;
mod predictor;
mod rank;
pub mod reads;
mod schedule;
mod session;
mod shape;
pub mod simulate;
mod tally;
mod template;
pub mod timeout;
mod weights;

pub use budget::Budget;
pub use history::History;
pub use narrowing::FailedTest;
pub use predictor::{Observation, Outcome, Predictor, Settings};
pub use schedule::{AgentLoad, Plan, Running, Situation};
