//! What is kept outside the repository.
//!
//! Internal to ToolAhead: this API may change in any release.

mod door;
mod history;
mod project;

pub use door::Door;
pub use history::{HistoryError, HistoryFile};
pub use project::{Project, ProjectError};
