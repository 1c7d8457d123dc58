//! What is kept outside the repository.
//!
//! Internal to ToolAhead: this API may change in any release.

mod history;
mod project;

pub use history::{HistoryError, HistoryFile};
pub use project::{Project, ProjectError};
