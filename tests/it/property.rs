//! Random scripts, edits, cancellations and claims, beside a twin world that has no ToolAhead.

use std::cell::Cell;
use std::ops::Range;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::{Gate, Host, Run, Tree, Varying, World, number_from, wait_for};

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
];

/// Changes that only the user makes.
const EDITS: &[&str] =
    &["echo N > ../outside/x", "echo N > unread", "mv -T P aside && mv -T aside P"];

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
    polls: Cell<u32>,
    /// What has been done, for the message of a failure.
    log: Vec<String>,
}

impl Twins {
    fn edit(&mut self, lines: String) {
        for world in [&self.subject, &self.bare] {
            world.command("sh").args(["-c", &lines]).ran();
        }
        self.log.push(format!("edit:\n{lines}"));
    }

    /// Looking for the gate is costly, and most scripts have none.
    fn open_gate(&self) {
        let polls = self.polls.replace(self.polls.get() + 1);
        if polls % 4 == 3 {
            self.gate.open();
        }
    }

    fn settle(&self) {
        self.subject.wait_until("the runs to end", |status| {
            self.open_gate();
            status["inflight"].as_array().unwrap().is_empty()
        });
    }

    /// Returns whether the round's claim hit.
    fn round(&mut self, dice: &mut Dice) -> bool {
        let script = dice.pick(&SCRIPTS);
        let mut half = || dice.lines(1..4, &[READS, READS, WRITES]);
        let text = format!("#!/bin/sh\n{}$PAUSE\n{}", half(), half());
        let timing = dice.below(5);
        let text = text.replace("$PAUSE", if timing == 0 { "$GATE; true" } else { "" });
        // The kernel refuses to write a file while a run ahead is starting it.
        let _ = std::fs::remove_file(self.subject.path(script));
        self.subject.write(script, &text);
        self.bare.write(script, &text);
        self.log.push(format!("timing {timing} of {script}:\n{text}"));

        self.edit(dice.lines(1..3, &[WRITES]));
        let wait: &[&str] = if timing < 2 { &[] } else { &["--wait"] };
        self.subject.toolahead(&["ahead"]).args(wait).args(["--", script]).ran();
        if timing == 0 {
            self.subject.wait_until("the run to reach the gate or end", |status| {
                self.gate.is_reached() || status["inflight"].as_array().unwrap().is_empty()
            });
        }
        self.edit(dice.lines(0..3, &[WRITES, EDITS]));
        match dice.below(8) {
            0 => {
                // The agent does something else, and leaves the run to be cancelled or to expire.
                self.log.push("not claimed".into());
                return false;
            }
            1..4 => self.settle(),
            _ => {}
        }

        let (ran, hit) = self.subject.counting(|| {
            let mut running = self.subject.toolahead(&["run", "--", script]).capture();
            wait_for("the call to end", || {
                self.open_gate();
                running.process.has_ended()
            });
            running.finish()
        });
        self.log.push(format!("claimed, hit: {hit}"));
        assert_eq!(ran, self.bare.command(script).ran());
        hit
    }

    fn assert_same_files(&self) {
        let [subject, bare] = [&self.subject, &self.bare]
            .map(|world| Tree::contents(world.root(), &Varying::default()));
        assert_eq!(subject.differences(&bare), "");
    }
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

/// Plays `rounds` rounds from `seed` in a fresh pair of worlds, and counts the hits.
fn play(host: &Host, seed: u64, rounds: u64) -> u64 {
    eprintln!("TOOLAHEAD_TEST_SEED={seed}");
    // The seed also chooses whether changes are watched, and whether the daemon predicts by itself.
    let host = host.with("PREFETCH_MIN_COMMAND_MS", [0, 1000][seed as usize % 2]);
    let host = if seed % 4 < 2 { host } else { host.with("TOOLAHEAD_MAX_WATCHES", 0) };
    let mut twins = Twins {
        subject: World::on(&host),
        bare: World::on(&host),
        gate: Gate::new(),
        polls: Cell::new(0),
        log: Vec::new(),
    };
    twins.subject.set("GATE", twins.gate.command());
    twins.edit("mkdir -p d/e; ln -s d l; echo 10 | tee a b d/a d/e/a ../outside/x".into());
    for script in SCRIPTS {
        twins.subject.allow(script);
        twins.bare.allow(script);
    }
    let _daemon = twins.subject.serve();
    let mut dice = Dice::new(seed);
    let mut hits = 0;
    for _ in 0..rounds {
        hits += u64::from(twins.round(&mut dice));
        twins.assert_same_files();
    }
    hits
}

fn no_replay_is_wrong(host: &Host) {
    const ROUNDS_PER_SEED: u64 = 25;
    let usual = if host.thorough { 300 } else { 100 };
    let seeds =
        number_from("TOOLAHEAD_TEST_PROPERTY_ROUNDS").unwrap_or(usual).div_ceil(ROUNDS_PER_SEED);
    let first = number_from("TOOLAHEAD_TEST_SEED").unwrap_or(0);
    let hits: u64 = (first..first + seeds).map(|seed| play(host, seed, ROUNDS_PER_SEED)).sum();
    let rounds = seeds * ROUNDS_PER_SEED;
    eprintln!("{hits} hits in {rounds} rounds");
    assert!(hits * 4 >= rounds, "only {hits} of {rounds} rounds hit, which proves little");
}

on_every_host!(no_replay_is_wrong,);
