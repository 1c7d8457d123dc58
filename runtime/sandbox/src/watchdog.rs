//! Beside a run: capturing its output, keeping it within its limits, and hearing the daemon.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use nix::poll::{PollFd, PollFlags, poll};
use toolahead_model::{Output, wire};

use crate::findings::{Family, Findings};
use crate::folder::output_in;
use crate::job::{Limits, Order, RunKind};
use crate::output::{BURST_MS, Capture, Source, rewritten_output};
use crate::rechecks::Rechecks;
use crate::room;

const TICK_MS: u8 = 50;
/// How long a run has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_millis(300);
/// A wait that test frameworks may take for a hang: mocha's limit is 2 s.
const STARVATION: Duration = Duration::from_millis(1800);

pub struct Watchdog<'a> {
    pub limits: Limits,
    pub folder: &'a Path,
    pub findings: &'a Findings,
    pub family: &'a dyn Family,
    pub orders: &'a File,
    pub sources: Vec<Source>,
    /// Closed when the last process of the run is gone.
    pub alive: PipeReader,
}

pub struct Watched {
    pub output: Output,
    /// Some process spent long enough waiting for a CPU to run into a timeout of its own.
    pub starved: bool,
    /// The machine slept, or we were stopped, for as long.
    pub paused: bool,
}

impl Watchdog<'_> {
    pub fn run(mut self) -> io::Result<Watched> {
        let watched = self.watch();
        if watched.is_err() {
            self.family.kill();
        }
        watched
    }

    fn watch(&mut self) -> io::Result<Watched> {
        let mut capture = Capture::create(&output_in(self.folder))?;
        let (mut meter, mut rechecks) = (Meter::new(), Rechecks::default());
        let mut terminated: Option<Instant> = None;
        loop {
            let (ended, ordered, readable) = self.wait()?;
            // Where both have some, stdout comes first: its reader's leaving may have ended the command.
            let mut closed = Vec::new();
            for index in &readable {
                if !capture.take(&mut self.sources, *index, self.limits.output_bytes)? {
                    closed.push(*index);
                }
            }
            closed.iter().rev().for_each(|index| drop(self.sources.remove(*index)));
            if capture.length > self.limits.output_bytes {
                self.over(format!("output ({} MB)", self.limits.output_bytes >> 20));
            }
            if ordered {
                self.obey(&mut rechecks);
            }
            if let Some(why) = rechecks.run(ended, || self.findings.changed_input()) {
                self.findings.void(why);
            }
            if ended && (readable.is_empty() || capture.length > self.limits.output_bytes) {
                for source in &self.sources {
                    if capture.is_outdated_by(source)? {
                        self.findings.taint(rewritten_output());
                    }
                }
                return Ok(Watched {
                    output: capture.output,
                    starved: meter.starved,
                    paused: meter.paused,
                });
            }
            if let Some(limit) = meter.measure(self) {
                self.over(limit);
            }
            if self.findings.verdicts().cut_short {
                match terminated {
                    None => self.family.terminate(),
                    Some(since) if since.elapsed() > GRACE => self.family.kill(),
                    Some(_) => {}
                }
                terminated.get_or_insert_with(Instant::now);
            }
        }
    }

    /// Whether the run has ended, whether the daemon has spoken, and which sources can be read.
    fn wait(&self) -> io::Result<(bool, bool, Vec<usize>)> {
        let listening = !self.findings.verdicts().cancelled;
        let orders = if listening { self.orders.as_fd() } else { self.alive.as_fd() };
        // A file is looked at often enough to tell its bursts apart, and at once while it has more.
        let has_file = self.sources.iter().any(|source| source.has_grown().is_some());
        let ends = self.sources.iter().map(|source| match source.has_grown() {
            Some(false) => self.alive.as_fd(),
            _ => source.end.as_fd(),
        });
        let all = [self.alive.as_fd(), orders].into_iter().chain(ends);
        let mut polled: Vec<PollFd> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match poll(&mut polled, if has_file { BURST_MS } else { TICK_MS }) {
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        let ready = |index: usize| polled[index].any().unwrap_or(true);
        let is_readable =
            |index: &usize| self.sources[*index].has_grown().unwrap_or(ready(index + 2));
        let readable = (0..self.sources.len()).filter(is_readable).collect();
        Ok((ready(0), listening && ready(1), readable))
    }

    fn obey(&mut self, rechecks: &mut Rechecks) {
        match wire::receive(&mut self.orders) {
            Ok(Order::Start(_)) => {}
            Ok(Order::Recheck) => rechecks.ask(),
            Ok(Order::Allow(time)) => self.limits.time = time.max(self.limits.time),
            Ok(Order::Interrupt) => self.family.terminate(),
            Ok(Order::Rebase) | Err(_) => self.findings.cancel(),
        }
    }

    fn over(&self, limit: String) {
        self.findings.over_limit(limit, self.family);
    }
}

struct Meter {
    started: Instant,
    /// By the wall clock, which goes on while a laptop sleeps.
    last_tick: SystemTime,
    next_weighing: Instant,
    unnamed: Unnamed,
    starved: bool,
    paused: bool,
}

/// The bytes of open files that no folder holds.
#[derive(Default)]
struct Unnamed {
    memory: u64,
    disk: u64,
}

impl Unnamed {
    fn held_by(members: &[PathBuf]) -> Self {
        let (mut bytes, mut counted) = (Self::default(), HashSet::new());
        for open in
            members.iter().flat_map(|member| fs::read_dir(member.join("fd"))).flatten().flatten()
        {
            let Ok(target) = fs::read_link(open.path()) else { continue };
            let target = target.as_os_str().as_encoded_bytes();
            if target.ends_with(b" (deleted)")
                && let Ok(file) = fs::metadata(open.path())
                && counted.insert((file.dev(), file.ino()))
            {
                *(if target.starts_with(b"/memfd:") {
                    &mut bytes.memory
                } else {
                    &mut bytes.disk
                }) += file.blocks() * 512;
            }
        }
        bytes
    }
}

impl Meter {
    fn new() -> Self {
        let started = Instant::now();
        Self {
            started,
            last_tick: SystemTime::now(),
            next_weighing: started,
            unnamed: Unnamed::default(),
            starved: false,
            paused: false,
        }
    }

    /// Names a limit that the run is over. Does nothing between ticks.
    fn measure(&mut self, watchdog: &Watchdog) -> Option<String> {
        let Watchdog { limits, folder, family, .. } = watchdog;
        let gap = self.last_tick.elapsed().unwrap_or(STARVATION);
        if gap < Duration::from_millis(TICK_MS.into()) {
            return None;
        }
        self.paused |= gap >= STARVATION;
        self.last_tick = SystemTime::now();
        if self.started.elapsed() > limits.time {
            return Some(format!("time ({} s)", limits.time.as_secs_f64()));
        }
        let members = family.members();
        if members.len() > limits.processes {
            return Some(format!("processes ({})", limits.processes));
        }
        self.starved |=
            self.started.elapsed() > STARVATION && members.iter().any(|member| is_starved(member));
        let resident: u64 = members.iter().filter_map(|member| resident_bytes(member)).sum();
        let used = resident + family.shared_memory() + self.unnamed.memory;
        if used > limits.memory_bytes {
            return Some(format!("memory ({} MB)", limits.memory_bytes >> 20));
        }
        let meminfo = || fs::read_to_string("/proc/meminfo").unwrap_or_default();
        if watchdog.findings.kind != RunKind::Confined && takes_the_last(used, meminfo) {
            return Some("memory: the machine has little left".to_owned());
        }
        if Instant::now() < self.next_weighing {
            return None;
        }
        let began = Instant::now();
        self.unnamed = Unnamed::held_by(&members);
        let over = over_disk_limit(folder, limits, self.unnamed.disk);
        // A build's files take a while to count; this keeps that to a hundredth of a core.
        self.next_weighing = Instant::now() + began.elapsed() * 100;
        over
    }
}

pub fn over_disk_limit(folder: &Path, limits: &Limits, unnamed: u64) -> Option<String> {
    let weight = bytes_below(folder) + unnamed;
    room::publish_weight(folder, weight);
    full_disk(folder).or_else(|| {
        (weight > limits.disk_bytes).then(|| format!("disk ({} MB)", limits.disk_bytes >> 20))
    })
}

pub fn full_disk(folder: &Path) -> Option<String> {
    room::is_full(folder).then(|| format!("disk: the one that holds {} is full", folder.display()))
}

fn bytes_below(folder: &Path) -> u64 {
    let mut pending = vec![folder.to_owned()];
    let mut total = 0;
    while let Some(next) = pending.pop() {
        for entry in fs::read_dir(next).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            if metadata.is_dir() {
                pending.push(entry.path());
            }
            total += metadata.blocks() * 512;
        }
    }
    total
}

/// Whether a run that has `used` so much leaves the machine less than that, and less than a twentieth.
/// The kernel would soon kill a process, and perhaps one of the user's.
fn takes_the_last(used: u64, meminfo: impl FnOnce() -> String) -> bool {
    /// Ending a smaller run would not help.
    const LEAST: u64 = 128 << 20;
    let Some(meminfo) = (used > LEAST).then(meminfo) else { return false };
    let bytes = |name: &str| {
        let line = meminfo.lines().find_map(|line| line.strip_prefix(name))?;
        Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
    };
    let figures = bytes("MemAvailable:").zip(bytes("MemTotal:"));
    figures.is_some_and(|(left, total)| left < used.min(total / 20))
}

fn field(file: &Path, index: usize) -> Option<u64> {
    fs::read_to_string(file).ok()?.split_whitespace().nth(index)?.parse().ok()
}

fn resident_bytes(member: &Path) -> Option<u64> {
    let page = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).ok()??;
    Some(field(&member.join("statm"), 1)? * page as u64)
}

/// Whether a process has waited for a CPU for long, and three times as long as it has had one.
fn is_starved(member: &Path) -> bool {
    let file = member.join("schedstat");
    field(&file, 1).is_some_and(|waited| {
        Duration::from_nanos(waited) > STARVATION
            && field(&file, 0).is_some_and(|ran| waited > 3 * ran)
    })
}

#[cfg(test)]
mod tests {
    use super::takes_the_last;

    #[test]
    fn a_run_gives_way_only_if_memory_is_short_and_it_holds_much() {
        let judge = |used_mb: u64, left_mb: u64| {
            takes_the_last(used_mb << 20, || {
                format!("MemTotal: 16000000 kB\nMemAvailable: {} kB\n", left_mb << 10)
            })
        };
        assert!(judge(2000, 500));
        assert!(!judge(2000, 1500) && !judge(300, 500) && !judge(100, 50));
    }
}
