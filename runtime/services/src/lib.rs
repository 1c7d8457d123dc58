//! Dev servers and route warming.
//!
//! Internal to ToolAhead: this API may change in any release.

mod fetched;
mod http;
mod keeper;
mod log;
mod pages;
mod processes;
mod services;
mod supervisor;
mod warmer;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use keeper::keep;
pub use services::Services;

/// Every update here leaves its state whole, so a panic elsewhere need not spread.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
