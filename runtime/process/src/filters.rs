//! The seccomp filters that a process is under.

/// How many this thread has; 0 where there is no `/proc`.
pub fn seccomp_filters() -> u32 {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
    let count = status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:"));
    count.and_then(|count| count.trim().parse().ok()).unwrap_or(0)
}
