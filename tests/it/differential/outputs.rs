//! A run's stdout is a pipe or a file, as in the check's last call. The next call may have the other.

use super::{T, never_replays, prepare, python};
use crate::support::{Host, differential};

const PIPED: &str = "@ ./t.sh | cat";

/// Each script hits with the kind that it ran ahead with, and with the other if `is_blind`.
fn with_each_kind(host: &Host, is_blind: bool, scripts: &[&str]) {
    differential(host, |play| {
        for (script, [call, other]) in scripts.iter().zip([[T, PIPED], [PIPED, T]].iter().cycle()) {
            prepare(play, "", script);
            play.ahead(call);
            let first = play.hit(call);
            play.ahead(call);
            let second = play.hit_if(is_blind, other);
            assert!(
                first.status.success() && (first.out() == second.out()) == is_blind,
                "{script}"
            );
        }
    });
}

fn asking_for_the_kind_counts(host: &Host) {
    let scripts = [
        &python("import os; print(os.fstat(1).st_mode >> 12)"),
        &python("import os; os.wait() if os.fork() else print(os.fstat(1).st_mode >> 12)"),
        &python("import os\ntry: os.fsync(1)\nexcept OSError: print('no file')"),
        r#"node -p 'require("fs").fstatSync(1).isFIFO()'"#,
        "perl -e 'print -p STDOUT ? 1 : 0'",
        "stat -c %F - <&1",
        &python("import os\ntry: os.lseek(1, 0, 1)\nexcept OSError: print('no file')"),
        &python("import select\ntry: select.epoll().register(1)\nexcept OSError: print('a file')"),
        &python("import os\ntry: os.fsync(os.dup(1))\nexcept OSError: print('no file')"),
    ];
    with_each_kind(host, false, &scripts);
}

fn setting_up_a_buffer_does_not(host: &Host) {
    let scripts = [
        "#!/bin/bash\necho 1; cat t.sh; grep grep t.sh; git --version; perl -e 'print 1'",
        "node -e 'console.log(1)'; python3 -BSc 'print(1)'",
        "echo 'def test(): pass' > test_a.py; python3 -B -m pytest -qq -p no:cacheprovider",
    ];
    with_each_kind(host, true, &scripts);
}

/// Node drops what a pipe has not taken when it exits.
fn more_than_a_pipe_holds_counts_for_node(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "node -e 'console.log(`x`.repeat(300000)); process.exit()'");
        play.ahead(PIPED);
        assert_eq!(play.miss(T).out().len(), 300_001);
    });
}

fn the_name_of_its_output(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "readlink /proc/$$/fd/1 | grep -c pipe:; true");
        play.ahead(PIPED);
        assert_eq!(play.miss(T).out(), "0\n");
    });
}

fn its_output_is_cut_short(host: &Host) {
    never_replays(host, "", &python("import os; os.write(1, b'first'); os.ftruncate(1, 2)"));
}

on_every_traced_host!(
    asking_for_the_kind_counts,
    setting_up_a_buffer_does_not,
    more_than_a_pipe_holds_counts_for_node,
    the_name_of_its_output,
    its_output_is_cut_short
);
