//! What is kept outside the repository.
//!
//! Internal to ToolAhead: this API may change in any release.

mod agreed;
mod audit;
mod day;
mod door;
mod files;
mod history;
mod history_merge;
mod loader;
mod machine;
mod project;
mod redact;
mod rules;
mod setting;
mod suspended;
mod totals;
mod trust;
mod warm;

pub use agreed::{AgreedFile, system};
pub use audit::{AuditEntry, AuditLog, Fate};
pub use day::Day;
pub use door::Door;
pub use files::FileError;
pub use history::{HistoryError, HistoryFile};
pub use loader::{LoadedPolicy, ensure_wait};
pub use machine::MachinePolicy;
pub use project::{Project, ProjectError};
pub use rules::{ReplayList, RulesFile};
pub use setting::{SettingError, number_setting, time_setting};
pub use suspended::{SuspendedFile, Suspension};
pub use totals::{CheckTotals, Sums, Totals};
pub use trust::{ConfigBytes, Trust};
pub use warm::{Suggestion, WarmLog, WarmUp, WarmUps};
