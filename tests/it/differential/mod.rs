//! Scenarios played without and with ToolAhead. Each says whether its calls must hit or must miss
//! on each host; whichever they do, output, status and files must be those of a real run.

mod admission;
mod calls;
pub mod chains;
mod effects;
mod git;
mod habits;
mod helpers;
mod inodes;
mod inputs;
mod ipc;
mod outputs;
mod processes;
mod readers;
mod repeats;
mod sandbox;
mod sockets;
mod spares;
mod surroundings;
mod timing;

pub use self::timing::learned;
use crate::support::{Host, Play, differential};

/// The command of most scenarios.
pub const T: &str = "./t.sh";

/// Runs the shell script `setup`, and makes `script` the command `T`.
pub fn prepare(play: &mut Play, setup: &str, script: &str) {
    let shell = if script.starts_with("#!") { "" } else { "#!/bin/sh\n" };
    play.write(T, format!("{shell}{script}\n"));
    play.sh(setup);
}

/// A script for `prepare`, in Python.
pub fn python(source: &str) -> String {
    format!("#!/usr/bin/env -S python3 -BS\n{source}")
}

/// The script succeeds, and must hit.
#[track_caller]
pub fn replays(host: &Host, setup: &str, script: &str) {
    differential(host, |play| {
        prepare(play, setup, script);
        play.ahead(T);
        let ran = play.hit(T);
        assert!(ran.status.success(), "the scenario is broken: {ran:?}");
    });
}

/// The script succeeds, and must hit on some hosts and miss on the others.
#[track_caller]
fn replays_if(hits: bool, host: &Host, setup: &str, script: &str) {
    if hits { replays(host, setup, script) } else { never_replays(host, setup, script) }
}

/// The script succeeds, and must miss.
#[track_caller]
fn never_replays(host: &Host, setup: &str, script: &str) {
    differential(host, |play| {
        prepare(play, setup, script);
        play.ahead(T);
        let ran = play.miss(T);
        assert!(ran.status.success(), "the scenario is broken: {ran:?}");
    });
}

/// The script hits on an unchanged tree, and must miss after `change`, which alters what it prints.
#[track_caller]
fn voided_by(host: &Host, setup: &str, script: &str, change: &str) {
    // With no watcher to discard the result first, the claim itself has to notice.
    let blind = host.with("TOOLAHEAD_MAX_WATCHES", 0);
    for host in [Some(&blind), host.thorough.then_some(host)].into_iter().flatten() {
        differential(host, |play| {
            prepare(play, setup, script);
            play.ahead(T);
            let before = play.hit(T);
            play.ahead(T);
            play.sh(change);
            assert_ne!(play.miss(T), before, "the scenario is broken: the change does not show");
        });
    }
}

/// The script must hit in spite of `change`.
#[track_caller]
fn survives(host: &Host, setup: &str, script: &str, change: &str) {
    differential(host, |play| {
        prepare(play, setup, script);
        play.ahead(T);
        play.sh(change);
        play.hit(T);
        play.with_toolahead(|play| assert_eq!(play.stat("sandbox_runs"), 1));
    });
}
