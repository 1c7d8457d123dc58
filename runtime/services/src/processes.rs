//! Finds the processes of a service.

use std::collections::HashSet;

use nix::unistd::Pid;

struct Process {
    pid: i32,
    parent: i32,
    group: i32,
}

/// The living descendants of this process, and the members of `group` with theirs.
pub fn descendants(group: Pid) -> Vec<Pid> {
    let (own, mut others) = (Pid::this().as_raw(), living());
    let mut found = HashSet::new();
    loop {
        let belongs = |process: &mut Process| {
            process.parent == own
                || process.group == group.as_raw()
                || found.contains(&process.parent)
        };
        let next: Vec<_> = others.extract_if(.., belongs).map(|process| process.pid).collect();
        if next.is_empty() {
            return found.into_iter().map(Pid::from_raw).collect();
        }
        found.extend(next);
    }
}

/// Reads `STATE PARENT GROUP`, and leaves out zombies.
fn process<'a>(pid: &str, mut fields: impl Iterator<Item = &'a str>) -> Option<Process> {
    fields.next().filter(|state| !state.starts_with('Z'))?;
    let mut number = || fields.next()?.parse().ok();
    Some(Process { pid: pid.parse().ok()?, parent: number()?, group: number()? })
}

#[cfg(target_os = "linux")]
fn living() -> Vec<Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let read = |entry: std::fs::DirEntry| {
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The program's name comes before, in brackets, and may hold anything.
        process(entry.file_name().to_str()?, stat.rsplit_once(')')?.1.split_whitespace())
    };
    entries.filter_map(read).collect()
}

#[cfg(not(target_os = "linux"))]
fn living() -> Vec<Process> {
    use std::process::{Command, Stdio};

    let mut ps = Command::new("/bin/ps");
    ps.args(["-axo", "pid=,state=,ppid=,pgid="]).stdin(Stdio::null()).stdout(Stdio::piped());
    let Ok(mut ps) = ps.spawn() else { return Vec::new() };
    let text = ps.stdout.take().and_then(|output| std::io::read_to_string(output).ok());
    // The keeper's reaper may have been first.
    _ = ps.wait();
    let read = |line: &str| {
        let mut fields = line.split_whitespace();
        process(fields.next()?, fields).filter(|process| process.pid as u32 != ps.id())
    };
    text.unwrap_or_default().lines().filter_map(read).collect()
}
