//! Edits and claims that meet a run in progress, and the life of a prepared result.

use std::thread;
use std::time::Duration;

use serde_json::json;

use super::{T, prepare};
use crate::support::{Host, Play, differential, wait_for};

/// `change` comes while the run waits at the gate, and must void it.
#[track_caller]
fn voided_midway(host: &Host, setup: &str, script: &str, change: &str, undo: &str) {
    for host in [&host.with("TOOLAHEAD_MAX_WATCHES", 0), host] {
        differential(host, |play| {
            prepare(play, setup, script);
            play.ahead_to_gate(T);
            play.sh(change);
            play.settle();
            play.sh(undo);
            play.miss(T);
        });
    }
}

/// A daemon that has seen `T` once, and so runs it after the next change.
pub fn learned(host: &Host, script: &str, scenario: impl Fn(&mut Play)) {
    differential(&host.with("PREFETCH_MIN_COMMAND_MS", 0), |play| {
        prepare(play, "echo 0 > a", script);
        play.allow(T);
        play.miss(T);
        scenario(play);
    });
}

fn an_input_edited_after_it_was_read(host: &Host) {
    voided_midway(host, "echo one > a", "cat a; $GATE; true", "echo two > a", "");
}

fn an_input_edited_and_restored_during_the_run(host: &Host) {
    let change = "echo two > a; echo one > a; touch -d 2001-01-01 a";
    voided_midway(host, "echo one > a; touch -d 2001-01-01 a", "cat a; $GATE; cat a", change, "");
}

fn an_input_restored_after_the_run_saw_the_edit(host: &Host) {
    differential(host, |play| {
        prepare(play, "echo one > a; touch -d 2001-01-01 a", "$GATE; cat a");
        play.ahead_to_gate(T);
        play.sh("echo two > a");
        play.settle();
        play.sh("echo one > a; touch -d 2001-01-01 a");
        assert_eq!(play.miss(T).out(), "one\n");
    });
}

fn a_parent_moved_away_and_back_around_a_read(host: &Host) {
    differential(&host.with("TOOLAHEAD_MAX_WATCHES", 0), |play| {
        prepare(play, "mkdir d; echo one > d/a", "cat d/a; $GATE; cat d/a");
        play.ahead_to_gate(T);
        play.sh("mv d aside");
        play.settle();
        play.sh("mv aside d");
        assert_eq!(play.miss(T).out(), "one\none\n");
    });
}

/// The path is absolute, so that the stub may make the second open.
fn a_parent_swapped_and_back_around_a_read(host: &Host) {
    differential(&host.with("TOOLAHEAD_MAX_WATCHES", 0), |play| {
        let setup = "cd ../outside; mkdir d e; echo one > d/a; echo two > e/a";
        prepare(play, setup, "cd ../outside; cat $PWD/d/a; $GATE; cat $PWD/d/a");
        let swap = "cd ../outside; mv d aside; mv e d; mv aside e";
        play.ahead_to_gate(T);
        play.sh(swap);
        play.settle();
        play.sh(swap);
        assert_eq!(play.miss(T).out(), "one\none\n");
    });
}

fn an_absent_file_that_comes_and_goes_around_a_read(host: &Host) {
    differential(&host.with("TOOLAHEAD_MAX_WATCHES", 0), |play| {
        prepare(play, "", "cat ../outside/a; $GATE; cat ../outside/a; ls ../outside");
        play.ahead_to_gate(T);
        play.sh("echo passing > ../outside/a");
        play.settle();
        play.sh("rm ../outside/a");
        assert_eq!(play.miss(T).out(), "");
    });
}

/// The stub may make the second listing. A write below a folder gives it the times of a copy.
fn a_name_that_comes_and_goes_around_a_second_listing(host: &Host) {
    for (folder, write) in [("d/e", ":"), (".", ":"), ("d/e", "echo > d/e/f/deep")] {
        differential(&host.with("TOOLAHEAD_MAX_WATCHES", 0), |play| {
            let list = format!("echo $PWD/{folder}/pass*");
            prepare(play, "mkdir -p d/e/f", &format!("{write}; {list}; {list}; $GATE; {list}"));
            play.ahead_to_gate(T);
            play.sh(&format!("touch {folder}/passing"));
            play.settle();
            play.sh(&format!("rm {folder}/passing"));
            assert!(!play.miss(T).out().contains("passing"));
        });
    }
}

/// The name comes at any moment, and so also between our look and the kernel's.
fn a_name_that_comes_and_goes_during_a_listing(host: &Host) {
    let source = r#"#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int count, char **words) {
    char entries[4096];
    int folder = open(words[1], O_DIRECTORY), usual = syscall(SYS_getdents64, folder, entries, 4096);
    if (!fork()) _exit(system("$GATE") != 0);
    for (int has_ended = 0; !has_ended;) {
        has_ended = waitpid(-1, 0, WNOHANG);
        for (int round = 0; round < 1000; round++) {
            lseek(folder, 0, SEEK_SET);
            if (syscall(SYS_getdents64, folder, entries, 4096) != usual) return wait(0), 1;
        }
    }
}"#;
    for folder in ["d/e", "."] {
        differential(&host.with("TOOLAHEAD_MAX_WATCHES", 0), |play| {
            let setup = format!("mkdir -p d/e; echo '{source}' | cc -x c -o list -");
            prepare(play, &setup, &format!("./list {folder}"));
            play.ahead_to_gate(T);
            play.sh(&format!(": > {folder}/passing"));
            play.settle();
            play.sh(&format!("rm {folder}/passing"));
            assert!(play.miss(T).status.success());
        });
    }
}

/// A view may still show what was there when the run began.
fn a_file_edited_before_the_run_first_reads_it(host: &Host) {
    for (change, hits) in [
        ("echo two > d/a", true),
        ("echo two > n; mv n d/a", true),
        ("mv d old; mkdir d; echo two > d/a", false),
        ("touch d/b", true),
    ] {
        differential(&host.with("TOOLAHEAD_MAX_WATCHES", 0), |play| {
            prepare(
                play,
                "mkdir d; echo one > d/a",
                "(cd d); $GATE; cat d/a; test -e d/b; echo $?",
            );
            play.ahead_to_gate(T);
            play.sh(change);
            play.settle();
            play.hit_if(hits, T);
        });
    }
}

fn an_output_edited_during_the_run(host: &Host) {
    voided_midway(host, "echo one > log", "echo run >> log; $GATE; true", "echo user >> log", "");
}

fn an_unread_edit_leaves_the_run_alive(host: &Host) {
    differential(host, |play| {
        prepare(play, "echo one | tee a README", "cat a; $GATE; true");
        play.ahead_to_gate(T);
        play.with_toolahead(|play| {
            let generation = play.status()["config"]["mutation_generation"].clone();
            play.sh("echo more >> README");
            play.wait_until("the edit to be seen", |now| {
                now["config"]["mutation_generation"] != generation
            });
        });
        play.sh("printf 'one\nmore\n' > README");
        play.settle();
        play.hit(T);
        if host.private_network {
            // A shadow copy has to start again.
            play.with_toolahead(|play| assert_eq!(play.stat("sandbox_runs"), 1));
        }
    });
}

fn a_call_joins_a_run_in_progress(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "echo begun; $GATE; echo done > out");
        play.ahead_to_gate(T);
        play.during(T, |_, client| client.wait_connected());
        play.with_toolahead(|play| play.wait_until("a hit", |now| now["stats"]["hits"] == 1));
    });
}

fn an_edit_voids_the_run_that_a_call_has_joined(host: &Host) {
    differential(host, |play| {
        prepare(play, "echo one > a", "exec 3< a; $GATE; cat a");
        play.ahead_to_gate(T);
        play.sh("echo two > n; mv n a");
        assert_eq!(play.miss(T).out(), "two\n");
    });
}

fn a_result_is_used_once(host: &Host) {
    differential(host, |play| {
        play.vary_output("[0-9a-f-]{36}");
        prepare(play, "", "cat /proc/sys/kernel/random/uuid; exit 1");
        play.ahead(T);
        let first = play.hit(T);
        assert_ne!(play.miss(T), first);
    });
}

fn a_result_expires(host: &Host) {
    differential(&host.with("TOOLAHEAD_RESULT_TTL", 1), |play| {
        prepare(play, "", "echo ok");
        play.ahead(T);
        play.with_toolahead(|_| thread::sleep(Duration::from_millis(1100)));
        play.miss(T);
    });
}

fn a_timeout_is_no_result(host: &Host) {
    differential(&host.with("PREFETCH_COMMAND_TIMEOUT", 1), |play| {
        prepare(play, "", "echo begun; $GATE; echo ok");
        play.ahead_to_gate(T);
        wait_for("the run to be ended", || !play.gate.is_reached());
        assert_eq!(play.miss(T).out(), "begun\nok\n");
    });
}

fn a_call_made_once_runs_ahead_after_each_edit(host: &Host) {
    learned(host, "cat a", |play| {
        for edit in [
            "echo 1 > a",
            "echo 2 > new; mv new a",
            "rm a; mkdir -p d/e; echo 3 > d/e/a; ln -s d/e/a a",
            "echo 4 > d/e/a",
        ] {
            play.sh(edit);
            play.think();
            play.hit(T);
        }
    });
}

fn the_latest_change_wins(host: &Host) {
    // The first run ignores SIGTERM, so it takes SIGKILL to end it.
    learned(host, "trap '' TERM; cat a; $GATE; true", |play| {
        play.sh("echo 1 > a");
        let mut stale = Vec::new();
        play.with_toolahead(|play| {
            play.gate.wait_reached();
            stale = play.gate.waiting();
        });
        play.sh("echo 2 > a");
        play.with_toolahead(|play| {
            wait_for("a new run in place of the stale one", || {
                let waiting = play.gate.waiting();
                !waiting.is_empty() && waiting.iter().all(|pid| !stale.contains(pid))
            });
        });
        play.settle();
        assert_eq!(play.hit(T).out(), "2\n");
    });
}

fn edits_close_together_start_one_run(host: &Host) {
    learned(&host.with("PREFETCH_MUTATION_DEBOUNCE_MS", 1500), "cat a", |play| {
        play.sh("for i in 1 2 3 4 5; do echo $i > a; sleep 0.02; done");
        play.think();
        assert_eq!(play.hit(T).out(), "5\n");
        play.with_toolahead(|play| assert_eq!(play.stat("sandbox_runs"), 1));
    });
}

fn only_a_successful_edit_raises_the_generation(host: &Host) {
    learned(host, "cat a", |play| {
        let edit = |old| json!({"file_path": "a", "old_string": old, "new_string": "1"});
        // With no change since the first call, the hit would be a repeat, and start a guess of another.
        play.sh("echo 2 > a");
        play.think();
        play.with_toolahead(|play| {
            let generation = || play.status()["config"]["mutation_generation"].as_u64().unwrap();
            let before = generation();
            assert_eq!(play.call_tool("edit_file", edit("not there"))["isError"], true);
            assert_eq!(generation(), before);
        });
        play.hit(T);
        assert_ne!(play.call_tool("edit_file", edit("2"))["isError"], true);
        play.think();
        assert_eq!(play.hit(T).out(), "1\n");
    });
}

fn a_replays_own_effects_do_not_start_runs_without_end(host: &Host) {
    learned(host, "cat a > out; echo line >> log", |play| {
        play.sh("echo 1 > a");
        play.think();
        play.hit(T);
        play.with_toolahead(|play| {
            thread::sleep(Duration::from_millis(500));
            assert!(play.stat("sandbox_runs") <= 2, "{}", play.status());
        });
        play.miss(T);
    });
}

on_every_host!(
    an_input_edited_after_it_was_read,
    an_input_edited_and_restored_during_the_run,
    an_input_restored_after_the_run_saw_the_edit,
    a_parent_moved_away_and_back_around_a_read,
    a_parent_swapped_and_back_around_a_read,
    an_absent_file_that_comes_and_goes_around_a_read,
    a_name_that_comes_and_goes_around_a_second_listing,
    a_name_that_comes_and_goes_during_a_listing,
    a_file_edited_before_the_run_first_reads_it,
    an_output_edited_during_the_run,
    an_unread_edit_leaves_the_run_alive,
    a_call_joins_a_run_in_progress,
    an_edit_voids_the_run_that_a_call_has_joined,
    a_result_is_used_once,
    a_result_expires,
    a_timeout_is_no_result,
    a_call_made_once_runs_ahead_after_each_edit,
    the_latest_change_wins,
    edits_close_together_start_one_run,
    only_a_successful_edit_raises_the_generation,
    a_replays_own_effects_do_not_start_runs_without_end,
);
