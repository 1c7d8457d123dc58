//! Random scripts, edits, cancellations and claims, beside a twin world that has no ToolAhead.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::Value;
use toolahead_client::Daemon;
use toolahead_model::{Reply, Request};
use toolahead_store::{Door, Project};

use crate::support::{Gate, Host, Inodes, Run, Tree, Varying, World, number_from, wait_for};

/// So few names that operations keep meeting.
const PATHS: &[&str] =
    &["a", "a", "b", "b", "c", "d", "d", "d/a", "d/a", "d/e", "d/e/a", "l", "l/a", "../tmp/t"];

const READS: &[&str] = &[
    "cat P",
    "cat P",
    "cat ../outside/x",
    "ls -AF P",
    "echo P/*",
    "test -e P; echo $?",
    "test -x P; echo $?",
    "readlink P",
    "find -L P -maxdepth 0 -type f -printf '%m %s %n,'",
    "find P | sort",
    "(cd P && cat a ../b)",
    "stat -c '%a %u %g %h' P",
    "test P -ef Q; echo $?",
    "getfattr -hd P",
];

const WRITES: &[&str] = &[
    "echo N > P",
    "echo N > P",
    "echo N >> P",
    "echo N > new && mv -T new P",
    "cat P > new; mv -T new Q",
    "touch P",
    "rm P",
    "rm -r P",
    "mkdir P",
    "mkdir -p d/e",
    "rmdir P",
    "mv -T P Q",
    "ln -sfT L l",
    "test -f P && ln -LT P Q",
    "chmod 755 P",
    "chmod 700 P",
    "chgrp -h G P",
    "setfattr -n user.mark -v N P",
    "touch -hd @1000 P",
    "test -f P && truncate -s +200K P",
    // Descriptors that outlive their names.
    "test -f a && { mv -T a Q ; echo N >&3 ; } 3>> a",
    "test -f b && { rm b ; cat ; } < b",
];

/// Changes that only the user makes.
const EDITS: &[&str] =
    &["echo N > ../outside/x", "echo N > unread", "mv -T P aside && mv -T aside P"];

/// Each script appends to it, and so does someone else while the call is being made.
const RACED: &str = "raced";

const SCRIPTS: [&str; 2] = ["../outside/one", "../outside/two"];

struct Dice(TestRng);

impl Dice {
    fn new(seed: u64) -> Self {
        Self(TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4)))
    }

    fn below(&mut self, limit: usize) -> usize {
        self.0.next_u32() as usize % limit
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len())]
    }

    /// Some lines from the pools, with their capitals filled in.
    fn lines(&mut self, count: Range<usize>, pools: &[&[&str]]) -> String {
        let mut lines = String::new();
        for _ in 0..count.start + self.below(count.len()) {
            let pool = pools[self.below(pools.len())];
            for word in self.pick(pool).split(' ') {
                lines += &match word.chars().next() {
                    Some('P' | 'Q') => format!("{}{}", self.pick(PATHS), &word[1..]),
                    Some('L') => self.pick(&["a", "d", "d/e", "nowhere"]).to_owned(),
                    Some('G') => self.pick(&["0", "54321"]).to_owned(),
                    Some('N') => (10 + self.below(90)).to_string(),
                    _ => word.to_owned(),
                };
                lines += " ";
            }
            lines += "\n";
        }
        lines
    }
}

struct Twins {
    subject: World,
    bare: World,
    gate: Gate,
    /// Whether this round's script waits at the gate. A guess from an earlier round may too.
    has_gate: bool,
    polls: Cell<u32>,
    /// The daemon's counts of hits and misses.
    counts: Cell<(u64, u64)>,
    /// What has been done, for the message of a failure.
    log: Vec<String>,
}

/// What became of a round's claim.
#[derive(Default)]
struct Tally {
    rounds: u64,
    hits: u64,
    /// Rounds in which nothing changed between the start of the run and the claim.
    quiet_rounds: u64,
    quiet_hits: u64,
}

impl Tally {
    fn note(&mut self, is_quiet: bool, hit: bool) {
        self.hits += u64::from(hit);
        self.quiet_rounds += u64::from(is_quiet);
        self.quiet_hits += u64::from(is_quiet && hit);
    }
}

type Round = fn(&mut Twins, &mut Dice, &mut Tally);

impl Twins {
    fn worlds(&self) -> [&World; 2] {
        [&self.subject, &self.bare]
    }

    fn edit(&mut self, lines: String) {
        for world in self.worlds().into_iter().filter(|_| !lines.is_empty()) {
            world.command("sh").args(["-c", &lines]).ran();
        }
        self.log.push(format!("edit:\n{lines}"));
    }

    /// Looking for the gate is costly, and most scripts have none.
    fn open_gate(&self) {
        let polls = self.polls.replace(self.polls.get() + 1);
        if polls % (if self.has_gate { 4 } else { 32 }) == 3 {
            self.gate.open();
        }
    }

    /// Polls the daemon's status. Starting the binary for that would take a fifth of a round.
    fn wait_until(&self, what: &str, mut done: impl FnMut(&Value) -> bool) {
        let (workspace, home) = (self.subject.workspace(), self.subject.home().join(".toolahead"));
        let socket = Door::of(&Project::with_home(&workspace, home).unwrap()).socket();
        wait_for(what, || {
            let daemon = Daemon::at(&socket, Duration::from_secs(60));
            match daemon.and_then(|mut daemon| daemon.ask(&Request::Stats)).unwrap() {
                Reply::Stats(status) => done(&serde_json::from_str(&status).unwrap()),
                other => panic!("no status: {other:?}"),
            }
        });
    }

    fn settle(&self) {
        self.wait_until("the runs to end", |status| {
            self.open_gate();
            status["inflight"].as_array().unwrap().is_empty()
        });
    }

    fn round(&mut self, dice: &mut Dice, tally: &mut Tally) {
        let script = dice.pick(&SCRIPTS);
        let mut half = || dice.lines(1..4, &[READS, READS, WRITES]);
        let text = format!("{}$PAUSE\necho run >> {RACED}\n{}", half(), half());
        let timing = dice.below(6);
        self.has_gate = timing == 0;
        let text = text.replace("$PAUSE", if self.has_gate { "$GATE; true" } else { "" });
        self.write_script(script, &text);
        self.log.push(format!("timing {timing} of {script}:\n{text}"));

        self.edit(dice.lines(0..3, &[WRITES]));
        let wait: &[&str] = if timing < 2 { &[] } else { &["--wait"] };
        self.subject.toolahead(&["ahead"]).args(wait).args(["--", script]).ran();
        if timing == 0 {
            self.wait_until("the run to reach the gate or end", |status| {
                self.gate.is_reached() || status["inflight"].as_array().unwrap().is_empty()
            });
        }
        let edits = dice.lines(0..3, &[WRITES, EDITS]);
        let is_raced = dice.below(4) == 0;
        let is_quiet = edits.is_empty() && !is_raced;
        self.edit(edits);
        tally.rounds += 1;
        match dice.below(8) {
            // The agent does something else, and leaves the run to be cancelled or to expire.
            0 => return self.log.push("not claimed".into()),
            1..4 if timing < 2 => self.settle(),
            _ => {}
        }
        let held = dice.pick(PATHS);
        tally.note(is_quiet, self.call(script, held, dice, is_raced));
    }

    /// Both scripts as one line. The second always depends on the first, through [`RACED`].
    fn chain_round(&mut self, dice: &mut Dice, tally: &mut Tally) {
        for script in SCRIPTS {
            let text = format!("{}echo run >> {RACED}\n", dice.lines(2..7, &[READS, WRITES]));
            self.write_script(script, &text);
            self.log.push(format!("{script}:\n{text}"));
        }
        self.edit(dice.lines(0..3, &[WRITES]));
        SCRIPTS.into_iter().for_each(|script| drop(self.subject.ahead(&[script])));
        let line = SCRIPTS.join(" && ");
        self.subject.hook("PreToolUse", &line);
        let (mut is_quiet, mut hit) = (true, true);
        for script in SCRIPTS {
            if dice.below(4) == 0 {
                is_quiet = false;
                self.edit(dice.lines(1..3, &[WRITES, EDITS]));
            }
            // What the holder of a file writes after the first step is an edit too.
            let held =
                if is_quiet && script == SCRIPTS[0] { "nowhere/a" } else { dice.pick(PATHS) };
            hit &= self.call(script, held, dice, false);
        }
        self.subject.hook("PostToolUse", &line);
        tally.rounds += 1;
        tally.note(is_quiet, hit);
    }

    fn write_script(&self, script: &str, text: &str) {
        for world in self.worlds() {
            fs::write(world.path(format!("{script}.lines")), text).unwrap();
        }
    }

    /// Makes the call in both worlds, compares them, and returns whether it hit.
    fn call(&mut self, script: &str, held: &str, dice: &mut Dice, is_raced: bool) -> bool {
        let varying = Varying::default();
        let before = self.worlds().map(|world| Inodes::now(world.root(), &varying));
        // As a server holds its log.
        let holders = self.worlds().map(|world| append_to(world, held));
        let mut running = self.subject.toolahead(&["run", "--", script]).capture();
        let race = |world: &World| append_to(world, RACED).unwrap().write_all(b"run\n").unwrap();
        if is_raced {
            // No wait: it only moves the edit to another point of the claim.
            std::thread::sleep(Duration::from_micros(dice.below(6000) as u64));
            race(&self.subject);
        }
        wait_for("the call to end", || {
            self.open_gate();
            running.process.has_ended()
        });
        let (ran, hit) = (running.finish(), self.has_hit());
        self.log.push(format!("claimed with {held} held, raced: {is_raced}, hit: {hit}"));
        assert_eq!(ran, self.bare.command(script).ran());
        if is_raced {
            race(&self.bare);
            race(&self.bare);
            race(&self.subject);
        }
        let compare = || {
            let tree = |index: usize| {
                Tree::contents(self.worlds()[index].root(), &varying, &before[index])
            };
            assert_eq!(tree(0).differences(&tree(1)), "");
        };
        compare();
        holders.into_iter().flatten().for_each(|mut file| file.write_all(b"held\n").unwrap());
        compare();
        hit
    }

    /// The verdict can reach the daemon after the caller has exited.
    fn has_hit(&self) -> bool {
        let before = self.counts.get();
        self.wait_until("the call to be counted", |status| {
            let count = |name: &str| status["stats"][name].as_u64().unwrap();
            self.counts.set((count("hits"), count("misses")));
            self.counts.get() != before
        });
        self.counts.get().0 > before.0
    }
}

fn append_to(world: &World, path: &str) -> Option<File> {
    File::options().append(true).custom_flags(nix::libc::O_NONBLOCK).open(world.path(path)).ok()
}

impl Drop for Twins {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "--- the last steps\n{}",
                self.log[self.log.len().saturating_sub(12)..].join("\n")
            );
        }
    }
}

/// Plays `rounds` rounds from `seed` in a fresh pair of worlds.
fn play(host: &Host, seed: u64, rounds: u64, round: Round, tally: &mut Tally) {
    eprintln!("TOOLAHEAD_TEST_SEED={seed}");
    // The seed also chooses whether changes are watched, and whether the daemon predicts by itself.
    let host = host.with("PREFETCH_MIN_COMMAND_MS", [0, 1000][seed as usize % 2]);
    let host = if seed % 4 < 2 { host } else { host.with("TOOLAHEAD_MAX_WATCHES", 0) };
    let mut twins = Twins {
        subject: World::on(&host),
        bare: World::on(&host),
        gate: Gate::new(),
        has_gate: false,
        polls: Cell::new(0),
        counts: Cell::default(),
        log: Vec::new(),
    };
    // Loading a locale is half of what these programs do.
    twins.subject.set("LANG", "C");
    twins.bare.set("LANG", "C");
    twins.subject.set("GATE", twins.gate.command());
    twins.edit("mkdir -p d/e; ln -s d l; echo 10 | tee a b d/a d/e/a raced ../outside/x".into());
    for (world, script) in
        twins.worlds().into_iter().flat_map(|world| SCRIPTS.map(|it| (world, it)))
    {
        world.write(script, "#!/bin/sh\n. \"$0.lines\"\n");
        world.write(format!("{script}.lines"), "");
        world.allow(script);
    }
    let _daemon = twins.subject.serve();
    let mut dice = Dice::new(seed);
    (0..rounds).for_each(|_| round(&mut twins, &mut dice, tally));
}

fn no_replay_is_wrong(host: &Host) {
    play_seeds(host, if host.thorough { 100 } else { 50 }, Twins::round);
}

fn no_chain_is_wrong(host: &Host) {
    play_seeds(&host.with("PREFETCH_MAX_EXPENSIVE", 0), 20, Twins::chain_round);
}

fn play_seeds(host: &Host, usual_rounds: u64, round: Round) {
    const ROUNDS_PER_SEED: u64 = 50;
    let rounds = number_from("TOOLAHEAD_TEST_PROPERTY_ROUNDS").unwrap_or(usual_rounds);
    let (seeds, each) = (rounds.div_ceil(ROUNDS_PER_SEED), rounds.min(ROUNDS_PER_SEED));
    let first = number_from("TOOLAHEAD_TEST_SEED").unwrap_or(0);
    let mut tally = Tally::default();
    (first..first + seeds).for_each(|seed| play(host, seed, each, round, &mut tally));
    let Tally { rounds, hits, quiet_rounds, quiet_hits } = tally;
    eprintln!(
        "{hits} hits in {rounds} rounds; {quiet_hits} in the {quiet_rounds} that changed no input"
    );
    assert!(quiet_hits * 2 > quiet_rounds, "so few hits prove little");
}

on_host!(overlay: no_replay_is_wrong, no_chain_is_wrong);
on_host!(overlay_user: no_replay_is_wrong, no_chain_is_wrong);
on_host!(fuse: no_replay_is_wrong, no_chain_is_wrong);
on_host!(clone: no_replay_is_wrong);
on_hosts!(shadow [shadow, shadow_user, shadow_abi2, shadow_abi4] [] no_replay_is_wrong, no_chain_is_wrong);
