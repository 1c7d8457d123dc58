//! What is kept outside the repository.
//!
//! Internal to ToolAhead: this API may change in any release.

mod project;

pub use project::{Project, ProjectError};
