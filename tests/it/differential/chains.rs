//! `build && test`: the later step runs ahead on the effects of the earlier one.

use std::time::Duration;

use crate::support::{Host, Play, differential};

const STEPS: [&str; 2] = ["./build.sh", "./test.sh"];

/// Makes the calls of `calls` between the agent's hooks for the line of `steps`.
pub fn in_line(play: &mut Play, steps: [&str; 2], calls: impl FnOnce(&mut Play)) {
    play.with_toolahead(|play| play.hook("PreToolUse", &steps.join(" && ")));
    calls(play);
    play.with_toolahead(|play| play.hook("PostToolUse", &steps.join(" && ")));
}

/// The first round of a line, in which its first step spoils a run of the second.
pub fn teach(play: &mut Play, steps: [&str; 2]) {
    play.allow(steps[0]);
    play.ahead(steps[1]);
    in_line(play, steps, |play| steps.into_iter().for_each(|step| drop(play.attempt(step))));
}

/// A host on which only what a test asks for runs ahead.
pub fn unguessing(host: &Host) -> Host {
    host.with("PREFETCH_MAX_EXPENSIVE", 0)
}

fn prepare_both(play: &mut Play, edit: &str) {
    play.sh(edit);
    STEPS.into_iter().for_each(|step| play.ahead(step));
}

fn taught(host: &Host, setup: &str, scripts: [&str; 2], scenario: impl Fn(&mut Play)) {
    differential(host, |play| {
        for (step, script) in STEPS.into_iter().zip(scripts) {
            play.write(step, format!("#!/bin/sh -e\n{script}\n"));
        }
        play.sh(&format!("echo 0 > source; {setup}"));
        teach(play, STEPS);
        scenario(play);
    });
}

fn both_steps_hit_whatever_they_do_to_the_same_files(host: &Host) {
    let build =
        "n=$(cat source); mkdir out/new$n; cp source out/new$n/app; cp source out/new$n/spare
ln out/new$n/app out/new$n/linked; ln -sfn new$n out/latest; cat source >> out/log
mv out/kept out/moved; mv out/moved out/kept$n; mkdir out/kept; rm -f out/report";
    let test =
        "cat out/latest/app out/log; ls -R out; stat -c %h out/latest/app; rm out/latest/spare
echo tested >> out/log; chmod 600 out/log; cp out/latest/app out/report
[ out/latest/app -nt source ] || [ $(cat source) = 0 ]";
    taught(&unguessing(host), "mkdir -p out/kept; echo old > out/kept/a", [build, test], |play| {
        for round in 1..=2 {
            prepare_both(play, &format!("echo {round} > source"));
            in_line(play, STEPS, |play| {
                play.hit(STEPS[0]);
                assert!(play.hit(STEPS[1]).status.success());
            });
        }
    });
}

fn a_change_between_the_steps_is_a_miss(host: &Host) {
    let scripts = ["mkdir -p out; cp source out/app", "cat out/app data; ls out"];
    taught(&unguessing(host), "echo 0 > data", scripts, |play| {
        // The first keeps the size and the mtime of what the build left.
        let changes = [
            "touch -r out/app t; echo 9 > out/app; touch -r t out/app",
            "touch out/more",
            "echo 9 > data",
        ];
        for (round, change) in changes.into_iter().enumerate() {
            prepare_both(play, &format!("echo {} > source", round + 1));
            in_line(play, STEPS, |play| {
                play.hit(STEPS[0]);
                play.sh(change);
                play.miss(STEPS[1]);
            });
        }
    });
}

fn the_later_step_alone_sees_the_live_files(host: &Host) {
    taught(&unguessing(host), "", ["cp source app", "cat app"], |play| {
        prepare_both(play, "echo 1 > source");
        assert_eq!(play.miss(STEPS[1]).out(), "0\n");
    });
}

fn the_earlier_step_waits_for_a_later_one_in_progress(host: &Host) {
    taught(&unguessing(host), "", ["cp source app", "cat app; $GATE; true"], |play| {
        play.sh("echo 1 > source");
        play.ahead(STEPS[0]);
        play.ahead_to_gate(STEPS[1]);
        // The lead that makes it worth waiting for.
        play.with_toolahead(|_| std::thread::sleep(Duration::from_secs(1)));
        in_line(play, STEPS, |play| STEPS.into_iter().for_each(|step| drop(play.hit(step))));
    });
}

/// The line is the agent's loop, so the daemon runs both steps by itself, even with one slot.
fn guesses_follow_the_chain(host: &Host) {
    let host = host.with("PREFETCH_MAX_EXPENSIVE", 1).with("PREFETCH_MIN_COMMAND_MS", 0);
    taught(&host, "echo app > .gitignore; git init -q", ["cp source app", "cat app"], |play| {
        play.sh("echo 1 > source");
        play.with_toolahead(|play| {
            play.wait_until("both steps", |now| now["cache"].as_array().unwrap().len() == 2);
        });
        in_line(play, STEPS, |play| STEPS.into_iter().for_each(|step| drop(play.hit(step))));
    });
}

fn the_later_step_copies_the_mtime_of_a_folder(host: &Host) {
    let scripts = ["cp source d/$(cat source)", "cat d/*; rm -rf e; cp -a d e"];
    taught(&unguessing(host), "mkdir d", scripts, |play| {
        prepare_both(play, "echo 1 > source");
        in_line(play, STEPS, |play| STEPS.into_iter().for_each(|step| drop(play.hit(step))));
        play.sh("test ! e -nt d -a ! e -ot d");
    });
}

on_every_traced_host!(
    the_later_step_copies_the_mtime_of_a_folder,
    both_steps_hit_whatever_they_do_to_the_same_files,
    a_change_between_the_steps_is_a_miss,
    the_later_step_alone_sees_the_live_files,
    the_earlier_step_waits_for_a_later_one_in_progress,
    guesses_follow_the_chain,
);
