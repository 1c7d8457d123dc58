//! What this process has inherited, and a command can ask for.

use std::fs;

use toolahead_model::Attribute;

/// How the lines of `status` begin that are [`Attribute::Privileges`].
pub const PRIVILEGE_LINES: [&str; 4] = ["NoNewPrivs:", "Seccomp", "Cap", "Speculation"];

/// As text, which is empty where the platform does not say.
pub fn attribute(attribute: Attribute) -> String {
    let own = |name| fs::read_to_string(format!("/proc/thread-self/{name}")).unwrap_or_default();
    match attribute {
        Attribute::HostName => {
            nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
        }
        Attribute::Scheduling => format!("{:?}", (niceness(), classes())),
        Attribute::OomScore => own("oom_score_adj"),
        Attribute::Privileges => {
            let is_one = |line: &&str| PRIVILEGE_LINES.iter().any(|it| line.starts_with(it));
            own("status").split_inclusive('\n').filter(is_one).collect()
        }
    }
}

/// How many this thread is under; 0 where there is no `/proc`.
pub fn seccomp_filters() -> u32 {
    let privileges = attribute(Attribute::Privileges);
    let count = privileges.lines().find_map(|line| line.strip_prefix("Seccomp_filters:"));
    count.and_then(|count| count.trim().parse().ok()).unwrap_or(0)
}

fn niceness() -> i32 {
    // SAFETY: the call takes no pointer, and cannot fail for the calling process.
    unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) }
}

/// For the CPU and for I/O.
#[cfg(target_os = "linux")]
fn classes() -> [libc::c_long; 2] {
    const IOPRIO_WHO_PROCESS: libc::c_int = 1;
    // SAFETY: neither call takes a pointer or changes anything.
    unsafe {
        [
            libc::syscall(libc::SYS_sched_getscheduler, 0),
            libc::syscall(libc::SYS_ioprio_get, IOPRIO_WHO_PROCESS, 0),
        ]
    }
}

#[cfg(not(target_os = "linux"))]
fn classes() -> [libc::c_long; 0] {
    []
}
