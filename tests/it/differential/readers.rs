//! What becomes of a call's output: a reader that leaves, or a file in the workspace.

use super::{T, prepare, python};
use crate::support::{Host, Play, Run, differential};

/// The pauses outlast the start and the end of any reader.
const BURSTS: &str = "echo 1; echo warned >&2; touch early; sleep 0.3; echo 2; sleep 1; echo 3; echo done >&2; touch late";

fn a_reader_that_leaves_ends_the_command_at_its_next_write(host: &Host) {
    differential(host, |play| {
        prepare(play, "", BURSTS);
        play.ahead("@ ./t.sh | cat");
        assert_eq!(play.miss("@ ./t.sh 2> ../errors | head -2").out(), "1\n2\n");
        assert_eq!(play.read("../errors"), "warned\n");
        assert!(play.path("early").exists() && !play.path("late").exists());
    });
}

fn so_does_one_of_more_than_a_pipe_holds(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "touch early; seq 200000 >&2 && touch late");
        play.ahead("@ ./t.sh | cat");
        assert_eq!(play.miss("@ ./t.sh 2>&1 > ../out | head -1").out(), "1\n");
        assert!(play.path("early").exists() && !play.path("late").exists());
    });
}

fn so_does_one_behind_a_filter(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "for step in 1 2 3 4; do echo $step; touch $step; sleep 0.4; done");
        play.ahead("@ ./t.sh | cat");
        play.miss("@ ./t.sh | cat | head -1");
        assert!(play.path("2").exists() && !play.path("3").exists());
    });
}

fn one_that_leaves_after_the_last_write_does_not(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "echo 1; sleep 0.1; seq 2 9; touch late");
        play.ahead("@ ./t.sh | cat");
        assert_eq!(play.hit("@ ./t.sh | head -2").out(), "1\n2\n");
    });
}

fn a_parent_may_read_only_after_the_end(host: &Host) {
    // The first word is the `exec` that stands before each call.
    let parent = "import subprocess, sys
child = subprocess.Popen(sys.argv[2:], stdout=subprocess.PIPE); child.wait(); print(child.stdout.read())";
    differential(host, |play| {
        prepare(play, "", "echo 1; sleep 0.1; echo 2");
        play.write("../parent.py", parent);
        play.ahead(T);
        assert_eq!(play.hit("python3 -I ../parent.py @ ./t.sh").out(), "b'1\\n2\\n'\n");
    });
}

/// Gives up at a full pipe, as Node does when it exits with output pending.
const IMPATIENT: &str = "import os, time
os.set_blocking(1, False); open('made', 'x')
try:
    for _ in range(20): os.write(1, bytes(4096)); time.sleep(0.01)
except BlockingIOError: pass";

/// Calls `T` from a parent that does `reading` with its `child`, whose pipe holds `early` already.
fn read_by_parent(play: &mut Play, reading: &str) -> &'static str {
    let parent = "import os, subprocess, sys, time
reader, writer = os.pipe(); os.write(writer, b'early'); pipe = open(reader, 'rb')
child = subprocess.Popen(sys.argv[2:], stdout=writer); os.close(writer)";
    play.write("../parent.py", format!("{parent}\n{reading}"));
    "python3 -I ../parent.py @ ./t.sh"
}

fn a_reader_that_lags_loses_what_the_command_would_not_wait_for(host: &Host) {
    let lagging = "{ head -c 1; until test -e ../ended; do sleep 0.05; done; rm ../ended; cat; }";
    for first in ["", "import os, time; os.write(2, b'warned'); time.sleep(0.05)\n"] {
        differential(host, |play| {
            prepare(play, "", &python(&format!("{first}{IMPATIENT}")));
            play.ahead("@ ./t.sh | cat");
            let call = format!("{{ (@ ./t.sh); touch ../ended; }} | {lagging} | wc -c");
            assert_eq!(play.miss(&call).out(), format!("{}\n", 16 * 4096));
        });
    }
}

fn so_does_a_parent_that_reads_after_the_end(host: &Host) {
    differential(host, |play| {
        prepare(play, "", &python(IMPATIENT));
        play.ahead("@ ./t.sh | cat");
        let call =
            read_by_parent(play, "child.wait(); got = pipe.read(); print(got[:5], len(got))");
        assert_eq!(play.miss(call).out(), format!("b'early' {}\n", 5 + 15 * 4096));
    });
}

fn one_that_lags_gets_all_from_a_command_that_waits(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "seq 100000; touch late");
        play.ahead("@ ./t.sh | cat");
        assert_eq!(play.hit("@ ./t.sh | { sleep 0.6; wc -l; }").out(), "100000\n");
    });
}

/// A second run could have its lines in another order, so the two must not be joined.
fn one_that_lags_after_its_start_gets_the_rest_of_the_replay(host: &Host) {
    differential(host, |play| {
        prepare(play, "", &python("print(*{f'{it:05}' for it in range(40000)}, sep='\\n')"));
        play.ahead("@ ./t.sh | cat");
        let reading = "got = pipe.read(60000); time.sleep(0.6); got += pipe.read()
child.wait(); print(len(set(got[5:].split())))";
        let call = read_by_parent(play, reading);
        assert_eq!(play.hit(call).out(), "40000\n");
        play.ahead("@ ./t.sh | cat");
        assert_eq!(play.hit("@ ./t.sh | sort -u | wc -l").out(), "40000\n");
    });
}

fn outlets_that_no_run_has(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "echo a long line; echo $? >&2");
        play.ahead("@ ./t.sh 2>&1");
        play.miss("@ ./t.sh > ../out 2> ../out");
        play.ahead("@ ./t.sh | cat");
        play.miss("@ ./t.sh > /dev/full");
    });
}

/// Runs ahead a call whose output goes to `test.log`, which an earlier call has left.
fn with_a_log(host: &Host, script: &str, then: impl Fn(&mut Play, &str)) {
    differential(&host.with("PREFETCH_MAX_EXPENSIVE", 0), |play| {
        let call = "@ ./t.sh > test.log 2>&1";
        prepare(play, "echo 'def test(): pass' > test_a.py; echo earlier > test.log", script);
        play.allow(T);
        // Not `play.ahead`, since the shell itself changes a live file.
        play.with_toolahead(|play| {
            play.daemon();
            play.shell("toolahead ahead --wait --", call).ran();
        });
        then(play, call);
    });
}

fn a_log_in_the_workspace_has_the_size_of_the_output_so_far(host: &Host) {
    let sizes = "import os\nfor _ in range(2): print(os.stat('test.log').st_size, flush=True)";
    with_a_log(host, &python(sizes), |play, call| {
        play.hit(call);
        assert_eq!(play.read("test.log"), "0\n2\n");
    });
}

fn a_log_in_the_workspace_is_the_file_that_takes_the_output(host: &Host) {
    let script = "import os
log = os.stat('test.log')
print(os.path.samestat(log, os.fstat(1)), os.path.samefile('test.log', '/dev/stderr'), log.st_dev == os.stat('.').st_dev)";
    with_a_log(host, &python(script), |play, call| {
        play.hit(call);
        assert_eq!(play.read("test.log"), "True True True\n");
    });
}

fn an_empty_log_that_takes_nothing_stays_empty(host: &Host) {
    with_a_log(host, "echo 1; stat -c %s test.log", |play, _| {
        assert_eq!(play.attempt(": > test.log; @ ./t.sh 2>&1").0.out(), "1\n0\n");
    });
}

fn pytest_hits_with_its_log_in_the_workspace(host: &Host) {
    let script = "python3 -B -m pytest -qq -p no:cacheprovider";
    with_a_log(host, script, |play, call| assert!(play.hit(call).status.success()));
}

fn a_command_that_reads_its_own_log_does_not(host: &Host) {
    with_a_log(host, "echo 1; wc -l < test.log", |play, call| {
        assert_ne!(play.attempt(call).1, Some(true));
        assert_eq!(play.read("test.log"), "1\n1\n");
    });
}

on_every_traced_host!(
    a_reader_that_leaves_ends_the_command_at_its_next_write,
    so_does_one_of_more_than_a_pipe_holds,
    so_does_one_behind_a_filter,
    one_that_leaves_after_the_last_write_does_not,
    a_parent_may_read_only_after_the_end,
    a_reader_that_lags_loses_what_the_command_would_not_wait_for,
    so_does_a_parent_that_reads_after_the_end,
    one_that_lags_gets_all_from_a_command_that_waits,
    one_that_lags_after_its_start_gets_the_rest_of_the_replay,
    outlets_that_no_run_has,
    a_log_in_the_workspace_has_the_size_of_the_output_so_far,
    a_log_in_the_workspace_is_the_file_that_takes_the_output,
    an_empty_log_that_takes_nothing_stays_empty,
    pytest_hits_with_its_log_in_the_workspace,
    a_command_that_reads_its_own_log_does_not,
);
