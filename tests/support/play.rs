//! The differential harness: one scenario, played without and then with ToolAhead at the same path.

use std::collections::{BTreeSet, VecDeque};
use std::ops::{Deref, DerefMut};
use std::process::Command;
use std::time::{Duration, Instant};

use regex::Regex;

use super::process::holds_within;
use super::tree::{Inodes, Varying};
use super::{Daemon, Gate, Host, Ran, Run, Running, Tree, World, wait_for};

/// Plays `scenario` twice. After each of its calls, the output bytes, the status and all files must
/// be as they were at that point without ToolAhead.
pub fn differential(host: &Host, scenario: impl Fn(&mut Play)) {
    let mut play = Play {
        world: World::on(host),
        daemon: None,
        side: Side::Without,
        gate: Gate::new(),
        recorded: VecDeque::new(),
        varying: Varying::default(),
        varying_output: Vec::new(),
        inodes: Inodes::default(),
        notes_inodes: true,
        allowed: BTreeSet::new(),
        runs_so_far: 0,
    };
    play.world.set("GATE", play.gate.command());
    let env = play.env.clone();
    scenario(&mut play);
    assert!(!play.recorded.is_empty(), "the scenario compares nothing");

    play.world.reset();
    play.world.env = env;
    play.side = Side::With;
    play.varying = Varying::default();
    play.varying_output.clear();
    play.allowed.clear();
    scenario(&mut play);
    assert!(play.recorded.is_empty(), "the two plays made different calls");
}

/// Why a call that hits in the other views may miss in a fenced clone, as `docs/isolation.md` lists it.
const BEYOND_A_CLONE: &[&str] = &[
    "the path of its clone",
    "which is set only in its clone",
    "in the live workspace and not in its clone",
    "every file of a clone looks changed",
    "whose hard links a clone does not have",
    "it tried the network",
    "tmp, which it listed",
    "known caches: /tmp/",
    "known caches: /dev/shm/",
    "the sandbox denied a lock on",
    "the sandbox denied root's rights over",
    "the sandbox denied clone",
    "the sandbox denied msgget",
    "the sandbox denied shmget",
    "a signal may have failed a call",
];

fn is_debug_build() -> bool {
    std::env::var("TOOLAHEAD_BIN").map_or(cfg!(debug_assertions), |path| path.contains("/debug/"))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Without,
    With,
}

/// A world, and the calls of a scenario.
///
/// A call is a shell line in which `@` stands before the command, as in `cd sub && @ make 2>&1`.
/// Without an `@` the whole line is the command. A script waits for the test with `$GATE`.
pub struct Play {
    // Dropped in this order: the daemon stops before its folders go.
    daemon: Option<Daemon>,
    pub gate: Gate,
    world: World,
    side: Side,
    recorded: VecDeque<(Option<Ran>, Tree)>,
    varying: Varying,
    varying_output: Vec<regex::bytes::Regex>,
    /// From just before the latest call.
    inodes: Inodes,
    notes_inodes: bool,
    allowed: BTreeSet<String>,
    /// How many runs had started by the end of the last call or `ahead`.
    runs_so_far: u64,
}

impl Deref for Play {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Play {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

impl Play {
    /// Output that two real runs do not agree on, such as a duration.
    pub fn vary_output(&mut self, pattern: &str) {
        self.varying_output.push(regex::bytes::Regex::new(pattern).unwrap());
    }

    /// Paths, starting `ws/`, `home/`, `tmp/` or `outside/`, that are a tool's own bookkeeping.
    pub fn vary_paths(&mut self, pattern: &str) {
        self.varying.paths.push(Regex::new(pattern).unwrap());
    }

    /// Files that must exist, but hold a time or a random number.
    pub fn vary_contents(&mut self, pattern: &str) {
        self.varying.contents.push(Regex::new(pattern).unwrap());
    }

    /// Runs `step` in the play with ToolAhead only, with the daemon started.
    pub fn with_toolahead(&mut self, step: impl FnOnce(&mut Self)) {
        if self.side == Side::With {
            self.daemon();
            step(self);
        }
    }

    /// The daemon, which starts at its first use.
    #[track_caller]
    pub fn daemon(&mut self) -> &mut Daemon {
        assert!(self.side == Side::With, "there is no daemon outside `with_toolahead`");
        if self.daemon.is_none() {
            // A call that found no daemon has started one of its own.
            self.toolahead(&["stop"]).ran();
            self.daemon = Some(self.world.serve());
        }
        self.daemon.as_mut().unwrap()
    }

    /// Stops the daemon, or forgets a dead one. The next use starts another.
    pub fn drop_daemon(&mut self) {
        self.daemon = None;
        self.runs_so_far = 0;
    }

    /// Allows the call's command. Both plays do, since that writes a file in the workspace.
    #[track_caller]
    pub fn allow(&mut self, call: &str) {
        let after = call.split_once("@ ").map_or(call, |(_, after)| after);
        let command = [" 2>", " >", " |", " <"]
            .iter()
            .fold(after, |text, end| text.split(end).next().unwrap());
        // The call may be the end of a quoted `sh -c`.
        let command = command.strip_suffix('\'').filter(|it| !it.contains('\'')).unwrap_or(command);
        if self.allowed.insert(command.to_owned()) {
            self.world.allow(command);
        }
    }

    /// The call, with `prefix` before its command.
    pub fn shell(&self, prefix: &str, call: &str) -> Command {
        let (before, command) = call.split_once("@ ").unwrap_or(("", call));
        let mut shell = self.command("sh");
        shell.args(["-c", &format!("{before}exec {prefix} {command}")]);
        shell
    }

    /// Runs the call ahead to its end, which must leave every live file untouched.
    #[track_caller]
    pub fn ahead(&mut self, call: &str) {
        self.allow(call);
        if self.side == Side::Without {
            return;
        }
        self.daemon();
        let (before, runs) = (Tree::stamps(self.root()), self.stat("sandbox_runs"));
        let ran = self.finish(self.shell("toolahead ahead --wait --", call).capture());
        self.runs_so_far = self.stat("sandbox_runs");
        let started = self.runs_so_far > runs || ran.status.success();
        assert!(
            started && !ran.err().contains("sandbox failed"),
            "`{call}` did not run ahead: {ran:?}"
        );
        let touched = Tree::stamps(self.root()).differences(&before);
        assert!(touched.is_empty(), "running `{call}` ahead touched live files:\n{touched}");
    }

    /// Starts the call ahead, and returns when it waits at `$GATE`.
    #[track_caller]
    pub fn ahead_to_gate(&mut self, call: &str) {
        self.allow(call);
        self.with_toolahead(|play| {
            // Otherwise it would be the survey that waits there.
            if play.host.is_fenced {
                play.ahead(call);
            }
            play.shell("toolahead ahead --", call).ok();
            play.gate.wait_reached();
            play.runs_so_far = play.stat("sandbox_runs");
        });
    }

    /// Lets every run in progress go to its end.
    #[track_caller]
    pub fn settle(&mut self) {
        self.with_toolahead(|play| {
            play.wait_until("the runs to end", |status| {
                play.gate.open();
                status["inflight"].as_array().unwrap().is_empty()
            });
        });
    }

    /// Gives the daemon the time to start a run by itself, then lets it end.
    #[track_caller]
    pub fn think(&mut self) {
        self.think_until(|_| false);
    }

    /// The same after another call, when the next result may be prepared already.
    #[track_caller]
    pub fn think_on(&mut self) {
        let started = Instant::now();
        self.think_until(|status| {
            !status["cache"][0].is_null() && started.elapsed() > Duration::from_secs(1)
        });
    }

    #[track_caller]
    fn think_until(&mut self, is_enough: impl Fn(&serde_json::Value) -> bool) {
        self.with_toolahead(|play| {
            holds_within(Duration::from_secs(15), || {
                let status = play.status();
                status["stats"]["sandbox_runs"].as_u64().unwrap() > play.runs_so_far
                    || is_enough(&status)
            });
        });
        self.settle();
    }

    /// Makes the call, which must be replayed.
    #[track_caller]
    pub fn hit(&mut self, call: &str) -> Ran {
        let (ran, hit) = self.attempt(call);
        let is_beyond_a_clone = || {
            let why = self.why();
            let last = why.rsplit(" ago ").next().unwrap();
            self.host.is_fenced && BEYOND_A_CLONE.iter().any(|reason| last.contains(reason))
        };
        assert!(
            hit != Some(false) || is_beyond_a_clone(),
            "`{call}` must hit, but: {}",
            self.why()
        );
        ran
    }

    /// Makes the call, which must not get what was prepared so far. The daemon is free to have
    /// started a newer run, and to replay that. A clone has real files, so it may also replay what
    /// only a tracer or an overlay would spoil. Either way the result is compared.
    #[track_caller]
    pub fn miss(&mut self, call: &str) -> Ran {
        let earlier_runs = self.runs_so_far;
        let (ran, hit) = self.attempt(call);
        assert!(
            hit != Some(true) || self.runs_so_far > earlier_runs || self.host.is_fenced,
            "`{call}` must miss, but hit"
        );
        ran
    }

    /// Makes the call, which must hit on some hosts and miss on the others.
    #[track_caller]
    pub fn hit_if(&mut self, hits: bool, call: &str) -> Ran {
        if hits { self.hit(call) } else { self.miss(call) }
    }

    /// Makes the call after a fault that was injected into a run, and may or may not have been in
    /// time to spoil it.
    #[track_caller]
    pub fn after_fault(&mut self, call: &str) -> Ran {
        // The fault may have come after a commit, whose files the call then finds.
        self.notes_inodes = false;
        let ran = self.attempt(call).0;
        self.notes_inodes = true;
        ran
    }

    /// Makes the call and, in the play with ToolAhead, says whether it hit. It does not say for a
    /// failing run that an overloaded machine starved, since that is rightly never replayed.
    #[track_caller]
    pub fn attempt(&mut self, call: &str) -> (Ran, Option<bool>) {
        if self.side == Side::Without {
            return (self.real(call), None);
        }
        self.daemon();
        self.note_inodes();
        let (ran, hit) =
            self.counting(|| self.finish(self.shell("toolahead run --", call).capture()));
        self.runs_so_far = self.stat("sandbox_runs");
        self.compare(&format!("`{call}` ({})", if hit { "a hit" } else { "a miss" }), Some(&ran));
        let last_miss = || self.why().rsplit(" ago ").next().unwrap().to_owned();
        // An unoptimised tracer delays a compiler several times as much as the one that users have.
        let is_slow = |why: String| {
            why.contains("starved of CPU")
                || (is_debug_build() && why.contains("tracing had delayed it"))
        };
        if !hit && !ran.status.success() && is_slow(last_miss()) {
            eprintln!("`{call}` failed slowly, and counts as neither hit nor miss");
            return (ran, None);
        }
        (ran, Some(hit))
    }

    /// Makes the call past ToolAhead in both plays.
    #[track_caller]
    pub fn real(&mut self, call: &str) -> Ran {
        self.note_inodes();
        let ran = self.finish(self.shell("", call).capture());
        self.compare(&format!("a real `{call}`"), Some(&ran));
        ran
    }

    /// Makes the call while `meddle` does something to the daemon or to the waiting client. Nothing
    /// is asked of the daemon, which may be dead.
    #[track_caller]
    pub fn during(&mut self, call: &str, meddle: impl FnOnce(&mut Self, &mut Running)) -> Ran {
        if self.side == Side::Without {
            return self.real(call);
        }
        self.note_inodes();
        let mut running = self.shell("toolahead run --", call).capture();
        meddle(self, &mut running);
        let ran = self.finish(running);
        self.compare(&format!("`{call}`"), Some(&ran));
        ran
    }

    /// Compares the files now.
    #[track_caller]
    pub fn checkpoint(&mut self) {
        self.compare("a checkpoint", None);
    }

    fn note_inodes(&mut self) {
        self.inodes = match self.notes_inodes {
            true => Inodes::now(self.root(), &self.varying),
            false => Inodes::default(),
        };
    }

    #[track_caller]
    fn finish(&self, mut running: Running) -> Ran {
        let mut polls = 0;
        wait_for("a call to end", || {
            // Looking for the gate is costly, and most calls never get there.
            polls += 1;
            if polls % 4 == 0 {
                self.gate.open();
            }
            running.process.has_ended()
        });
        running.finish()
    }

    #[track_caller]
    fn compare(&mut self, what: &str, ran: Option<&Ran>) {
        let mask = |bytes: &Vec<u8>| {
            let blank = |bytes: Vec<u8>, pattern: &regex::bytes::Regex| {
                pattern.replace_all(&bytes, &b""[..]).into_owned()
            };
            self.varying_output.iter().fold(bytes.clone(), blank)
        };
        let ran = ran.map(|ran| Ran {
            status: ran.status,
            stdout: mask(&ran.stdout),
            stderr: mask(&ran.stderr),
        });
        let before = std::mem::take(&mut self.inodes);
        let tree = Tree::contents(self.root(), &self.varying, &before);
        if self.side == Side::Without {
            return self.recorded.push_back((ran, tree));
        }
        let (expected, expected_tree) =
            self.recorded.pop_front().expect("the plays made different calls");
        assert!(ran == expected, "{what} gave\n{ran:?}\nbut without ToolAhead\n{expected:?}");
        let differences = tree.differences(&expected_tree);
        assert!(differences.is_empty(), "after {what} the files differ:\n{differences}");
    }
}
