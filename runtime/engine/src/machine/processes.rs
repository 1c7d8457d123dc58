//! What `/proc` says of the machine's threads. Elsewhere nothing is known, so nobody is taken to be
//! waiting for a CPU or stuck.

#[cfg(not(target_os = "linux"))]
pub use self::elsewhere::{Census, Vitals};
#[cfg(target_os = "linux")]
pub use self::linux::{Census, Vitals};

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::HashMap;
    use std::iter::successors;

    use nix::sched::sched_getaffinity;
    use nix::unistd::Pid;
    use procfs::process::{Process, Stat, Task, all_processes};
    use procfs::{Current, LoadAverage};

    use crate::machine::crowding::Demand;

    /// A traced process is stopped for a moment at many of its system calls.
    const LOOKS_UNTIL_STUCK: u32 = 3;
    /// Process numbers are reused during a count, so parents can form a circle.
    const DEEPEST: usize = 64;

    /// Counts the threads that want a CPU.
    #[derive(Default)]
    pub struct Census {
        /// The parent of each process, and the CPU time that it had used at the last count.
        known: HashMap<i32, (i32, u64)>,
    }

    impl Census {
        /// Whether the kernel's own count shows a core for everyone, which spares us ours.
        pub fn is_needless(cores: usize) -> bool {
            // One of them is the thread that asks.
            LoadAverage::current().is_ok_and(|load| load.cur as usize <= cores + 1)
        }

        /// Whether nothing else wants a CPU, by the kernel's own count.
        pub fn is_idle() -> bool {
            Self::is_needless(0)
        }

        /// Threads at or below one of the `supervisors` are guesses.
        pub fn count(&mut self, supervisors: &[u32]) -> Demand {
            let cpus = sched_getaffinity(Pid::from_raw(0));
            let wants_ours = |thread: &Stat| {
                let cpu = thread.processor.unwrap_or(0) as usize;
                thread.state == 'R' && cpus.and_then(|cpus| cpus.is_set(cpu)).unwrap_or(true)
            };
            let (before, mut wanting) = (std::mem::take(&mut self.known), Vec::new());
            for process in all_processes().into_iter().flatten().flatten() {
                let Ok(stat) = process.stat() else { continue };
                let seen = (stat.ppid, stat.utime + stat.stime);
                self.known.insert(stat.pid, seen);
                // Most of a desktop's thousands of threads are in processes that have not run since.
                let count = if stat.num_threads > 1 && before.get(&stat.pid) != Some(&seen) {
                    threads(&process).filter_map(|it| it.stat().ok()).filter(wants_ours).count()
                } else {
                    usize::from(wants_ours(&stat))
                };
                if count > 0 && stat.pid as u32 != std::process::id() {
                    wanting.push((stat.pid, count));
                }
            }
            let mut demand = Demand::default();
            for (pid, count) in wanting {
                let line = successors(Some(pid), |pid| Some(self.known.get(pid)?.0));
                match line.take(DEEPEST).any(|pid| supervisors.contains(&(pid as u32))) {
                    true => demand.guesses += count,
                    false => demand.others += count,
                }
            }
            demand
        }
    }

    /// Tells a run that is stopped or stuck from one that is slow.
    #[derive(Default)]
    pub struct Vitals {
        wakes: u64,
        bad_looks: u32,
    }

    impl Vitals {
        /// Call it at intervals in which a sound supervisor wakes, as it does to watch its limits.
        pub fn is_stuck(&mut self, supervisor: u32) -> bool {
            let Ok(process) = Process::new(supervisor as i32) else { return false };
            let wakes =
                threads(&process).filter_map(|it| it.status().ok()?.voluntary_ctxt_switches);
            let wakes = wakes.sum();
            let has_woken = std::mem::replace(&mut self.wakes, wakes) != wakes;
            let is_bad = process.stat().is_ok_and(|stat| stat.state == 'T')
                || match motion(process) {
                    Motion::Working => false,
                    Motion::Stopped => true,
                    Motion::Asleep => !has_woken,
                };
            self.bad_looks = if is_bad { self.bad_looks + 1 } else { 0 };
            self.bad_looks >= LOOKS_UNTIL_STUCK
        }
    }

    enum Motion {
        /// Some thread wants a CPU or waits for a disk.
        Working,
        /// None does, and one is stopped.
        Stopped,
        Asleep,
    }

    fn motion(root: Process) -> Motion {
        let (mut motion, mut pending) = (Motion::Asleep, vec![root.pid]);
        while let Some(pid) = pending.pop() {
            for thread in Process::new(pid).iter().flat_map(threads) {
                match thread.stat().map(|stat| stat.state) {
                    // One that has just ended was working.
                    Ok('R' | 'D') | Err(_) => return Motion::Working,
                    Ok('T' | 't') => motion = Motion::Stopped,
                    Ok(_) => {}
                }
                pending.extend(thread.children().into_iter().flatten().map(|pid| pid as i32));
            }
        }
        // A tracer that has let a stopped thread go on meanwhile is working too.
        let is_awake = threads(&root).any(|it| it.stat().is_ok_and(|stat| stat.state == 'R'));
        if is_awake { Motion::Working } else { motion }
    }

    fn threads(process: &Process) -> impl Iterator<Item = Task> + use<> {
        process.tasks().into_iter().flatten().flatten()
    }
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    use crate::machine::crowding::Demand;

    #[derive(Default)]
    pub struct Census {}

    impl Census {
        pub fn is_needless(_: usize) -> bool {
            true
        }

        pub fn is_idle() -> bool {
            true
        }

        pub fn count(&mut self, _: &[u32]) -> Demand {
            Demand::default()
        }
    }

    #[derive(Default)]
    pub struct Vitals {}

    impl Vitals {
        pub fn is_stuck(&mut self, _: u32) -> bool {
            false
        }
    }
}
