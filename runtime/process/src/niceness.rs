//! The scheduling priority.

/// This process's own.
pub fn niceness() -> i32 {
    // SAFETY: the call takes no pointer, and cannot fail for the calling process.
    unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) }
}
