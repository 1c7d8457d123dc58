//! A run's stdout has the outlet of the check's last call. The next call may have another.

use super::{T, never_replays, prepare, python};
use crate::support::{Host, Play, differential};

const PIPED: &str = "@ ./t.sh | cat";
/// Runs a call with a socket for its stdout. The first word is the `exec` that stands before each call.
const IN_SOCKET: &str = "import socket, subprocess, sys
ours, theirs = socket.socketpair()
subprocess.run(sys.argv[2:], stdout=theirs); theirs.close(); print(ours.recv(99)[:1] == b'1')";

fn with_each_kind(host: &Host, is_blind: bool, scripts: &[&str]) {
    differential(host, |play| {
        each_with_each_kind(play, is_blind, scripts.iter().map(|it| it.to_string()))
    });
}

/// Each script hits with the kind that it ran ahead with, and with the other if `is_blind`.
fn each_with_each_kind(play: &mut Play, is_blind: bool, scripts: impl Iterator<Item = String>) {
    for (script, [call, other]) in scripts.zip([[T, PIPED], [PIPED, T]].iter().cycle()) {
        prepare(play, "", &script);
        play.ahead(call);
        let first = play.hit(call);
        play.ahead(call);
        let second = play.hit_if(is_blind, other);
        assert!(first.status.success() && (first.out() == second.out()) == is_blind, "{script}");
    }
}

fn asking_for_the_kind_counts(host: &Host) {
    let scripts = [
        &python("import os; print(os.fstat(1).st_mode >> 12)"),
        &python("import os; os.wait() if os.fork() else print(os.fstat(1).st_mode >> 12)"),
        &python("import os\ntry: os.fsync(1)\nexcept OSError: print('no file')"),
        r#"node -p 'require("fs").fstatSync(1).isFIFO()'"#,
        "perl -e 'print -p STDOUT ? 1 : 0'",
        "stat -c '%F %h' - <&1",
        "exec 3>&1; echo $(python3 -BSc 'import os; print(os.lseek(3, 0, 1))' 2>&1 | wc -l)",
        &python("import os\ntry: os.lseek(1, 0, 1)\nexcept OSError: print('no file')"),
        &python("import select\ntry: select.epoll().register(1)\nexcept OSError: print('a file')"),
        &python("import os\ntry: os.fsync(os.dup(1))\nexcept OSError: print('no file')"),
    ];
    with_each_kind(host, false, &scripts);
}

/// The runtime asked as it started, and tells the script with no further call.
fn what_a_runtime_has_kept_counts(host: &Host) {
    let scripts = [
        &python("import sys; print(sys.stdout.seekable())"),
        "node -p 'process.stdout.constructor.name'",
    ];
    with_each_kind(host, false, &scripts);
}

fn so_does_each_call_that_only_one_kind_takes(host: &Host) {
    let asks = [
        "fcntl(1, F_GETPIPE_SZ) < 0",
        "fcntl(1, F_GETFL)",
        "lseek(dup(1), 0, SEEK_CUR) < 0",
        "lseek(fcntl(1, F_DUPFD_CLOEXEC, 7), 0, SEEK_CUR) < 0",
        "lseek(dup2(1, 7), 0, SEEK_CUR) < 0",
        "posix_fadvise(1, 0, 0, POSIX_FADV_NORMAL)",
        r#"splice(open("t.sh", 0), 0, 1, 0, 1, 0)"#,
    ];
    let cases =
        asks.iter().enumerate().map(|(index, ask)| format!("case {index}: n = {ask}; break;"));
    let source = format!(
        "#define _GNU_SOURCE\n#include <fcntl.h>\n#include <stdio.h>\n#include <unistd.h>
int main(int n, char **words) {{ switch (*words[1] - '0') {{ {} }} printf(\"%d\", n); }}",
        String::from_iter(cases)
    );
    differential(host, |play| {
        play.write("ask.c", &source);
        play.sh("cc ask.c -o ask");
        each_with_each_kind(play, false, (0..asks.len()).map(|index| format!("./ask {index}")));
    });
}

fn setting_up_a_buffer_does_not(host: &Host) {
    let scripts = [
        "#!/bin/bash\necho 1; echo 2 >/dev/null; cat t.sh",
        "echo 'all: ; @echo made' | make -f -; echo 'var  a int' | HOME= gofmt",
    ];
    with_each_kind(host, true, &scripts);
}

fn a_runtime_cannot_tell_whether_its_outputs_are_one(host: &Host) {
    differential(host, |play| {
        let script = "node -e 'console.log(1)'; echo 'def test(): pass' > test_a.py
python3 -B -m pytest -qq -p no:cacheprovider";
        prepare(play, "", script);
        play.ahead("{ @ ./t.sh | cat; } 2>&1 | cat");
        play.hit("@ ./t.sh 2>&1 | cat");
    });
}

fn each_outlet_is_played_as_it_is(host: &Host) {
    let script = "import fcntl, os
open('seen', 'w').write(f'{os.fstat(1).st_mode >> 12} {fcntl.fcntl(1, fcntl.F_GETFL)}'); print(1)";
    differential(host, |play| {
        prepare(play, "", &python(script));
        play.write("../socket.py", IN_SOCKET);
        for call in ["@ ./t.sh > ../out", "@ ./t.sh >> ../log", "python3 -I ../socket.py @ ./t.sh"]
        {
            play.ahead(call);
            play.hit(call);
        }
        // `ahead` takes /dev/null for the check's outlet only once a call has had it.
        let silenced = "@ ./t.sh > /dev/null";
        play.ahead(silenced);
        play.miss(silenced);
        play.ahead(silenced);
        play.hit(silenced);
    });
}

fn what_went_to_dev_null_is_not_shown_as_nothing(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "echo shown");
        play.ahead("@ ./t.sh > /dev/null");
        assert_eq!(play.hit(T).out(), "shown\n");
        play.miss("@ ./t.sh > /dev/null");
        play.ahead("@ ./t.sh > /dev/null");
        assert_eq!(play.miss(T).out(), "shown\n");
    });
}

fn a_limit_on_files_is_none_on_a_pipe(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "trap '' XFSZ; ulimit -f 1; seq 1000 2> /dev/null");
        play.ahead(PIPED);
        assert!(!play.miss(T).status.success());
    });
}

fn a_pipe_is_no_socket(host: &Host) {
    differential(host, |play| {
        let source = "#include <errno.h>\n#include <sys/socket.h>
int main() { getsockname(1, 0, 0); return errno == ENOTSOCK; }";
        play.write("ask.c", source);
        prepare(play, "cc ask.c -o ask", "./ask");
        play.write("../socket.py", IN_SOCKET);
        play.ahead(PIPED);
        play.miss("python3 -I ../socket.py @ ./t.sh");
    });
}

fn grep_says_less_to_dev_null(host: &Host) {
    differential(host, |play| {
        prepare(play, r"printf 'a\0' > binary", "grep a binary");
        play.ahead(PIPED);
        assert_eq!(play.miss("@ ./t.sh > /dev/null").out(), "");
    });
}

fn its_position_counts_what_was_printed_before(host: &Host) {
    differential(host, |play| {
        for script in [
            &python("import sys; print(sys.stdout.tell())"),
            &python("import os; print(os.fstat(1).st_size)"),
            "perl -le 'print tell STDOUT'",
        ] {
            prepare(play, "", script);
            play.ahead(T);
            assert_eq!(play.miss("echo a; @ ./t.sh").out(), "a\n2\n");
        }
    });
}

fn a_byte_order_mark_comes_only_at_the_start_of_a_file(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "PYTHONIOENCODING=utf-8-sig python3 -BSc 'print(1)'");
        play.ahead(T);
        assert_eq!(play.hit(T).out(), "\u{feff}1\n");
        play.ahead(T);
        assert_eq!(play.miss("echo a; @ ./t.sh").out(), "a\n1\n");
    });
}

fn the_file_that_takes_its_output_is_the_callers(host: &Host) {
    let script = "import os
for out in os.fstat(1), os.stat('/dev/stdout'):
    is_it = [os.path.samestat(out, os.stat(log)) for log in os.environ['LOG'].split()]
    print(is_it, out.st_dev == os.stat('.').st_dev, oct(out.st_mode), out.st_nlink)";
    differential(host, |play| {
        prepare(play, "touch ../log; touch ../own; chmod 600 ../own", &python(script));
        play.ahead("LOG= @ ./t.sh > ../out");
        play.hit("LOG= @ ./t.sh > ../out");
        play.ahead("LOG= @ ./t.sh > ../out");
        play.miss("LOG= @ ./t.sh > ../own");
        let appends = "LOG=../log @ ./t.sh >> ../log";
        play.ahead(appends);
        play.miss(appends);
        assert!(play.sh("cat ../log").lines().all(|it| it.starts_with("[True] True 0o100")));
    });
}

fn a_change_by_descriptor_to_the_file_that_takes_its_output(host: &Host) {
    for call in [
        "os.fchmod(1, 0o600)",
        "os.utime(1, (0, 0))",
        "fcntl.flock(1, fcntl.LOCK_EX)",
        "os.fstatvfs(1)",
    ] {
        // The file may be another user's.
        let script =
            format!("import fcntl, os\ntry: {call}\nexcept PermissionError: print('refused')");
        never_replays(host, "", &python(&script));
    }
}

fn a_record_lock_on_its_output_holds_unless_another_has_one(host: &Host) {
    let script = "import fcntl
try: fcntl.lockf(1, fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError: print('held')";
    let holder = "import fcntl, subprocess, sys
fcntl.lockf(1, fcntl.LOCK_EX); subprocess.run(sys.argv[2:])";
    differential(host, |play| {
        prepare(play, "", &python(script));
        play.write("../holder.py", holder);
        play.ahead(T);
        assert_eq!(play.hit(T).out(), "");
        play.ahead("python3 -I ../holder.py @ ./t.sh");
        assert_eq!(play.miss("python3 -I ../holder.py @ ./t.sh").out(), "held\n");
    });
}

fn a_closed_stream_stays_closed(host: &Host) {
    differential(host, |play| {
        prepare(
            play,
            "",
            "exec 2> /dev/null; echo 1; echo $? > status; head -c0 < /dev/stdin; echo $? >> status",
        );
        for call in ["@ ./t.sh >&-", "@ ./t.sh <&-"] {
            play.ahead(T);
            play.real(call);
            let real = play.sh("cat status");
            play.with_toolahead(|play| {
                let through = call.replace('@', "toolahead run --");
                assert_eq!(play.sh(&format!("{through} | cat > /dev/null; cat status")), real);
            });
            assert_ne!(real, "0\n0\n");
        }
    });
}

/// The agent's shell has a file, so the daemon expects `2>&1 | tail` too.
fn a_twin_serves_the_other_outlets(host: &Host) {
    let host = host.with("PREFETCH_MAX_EXPENSIVE", 1).with("PREFETCH_MIN_COMMAND_MS", 0);
    differential(&host, |play| {
        let script = python("import sys; print(open('input').read(), sys.stdout.seekable())");
        prepare(play, "echo 0 > input", &script);
        play.allow(T);
        play.attempt(T);
        let piped = "@ ./t.sh 2>&1 | cat";
        for (round, call) in [piped, piped, T].into_iter().enumerate() {
            play.write("input", round.to_string());
            play.with_toolahead(|play| {
                play.wait_until("a twin", |now| now["cache"].as_array().unwrap().len() == 2);
            });
            let is_file = if call == T { "True" } else { "False" };
            assert_eq!(play.hit(call).out(), format!("{round} {is_file}\n"));
        }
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
    let by_a_copy = "import os, time
copy = os.dup(1); os.write(copy, b'first'); time.sleep(0.3); os.pwrite(copy, b'F', 0)";
    never_replays(host, "", &python(by_a_copy));
}

on_every_traced_host!(
    asking_for_the_kind_counts,
    setting_up_a_buffer_does_not,
    what_a_runtime_has_kept_counts,
    so_does_each_call_that_only_one_kind_takes,
    a_runtime_cannot_tell_whether_its_outputs_are_one,
    each_outlet_is_played_as_it_is,
    what_went_to_dev_null_is_not_shown_as_nothing,
    a_limit_on_files_is_none_on_a_pipe,
    a_pipe_is_no_socket,
    grep_says_less_to_dev_null,
    its_position_counts_what_was_printed_before,
    a_byte_order_mark_comes_only_at_the_start_of_a_file,
    the_file_that_takes_its_output_is_the_callers,
    a_change_by_descriptor_to_the_file_that_takes_its_output,
    a_record_lock_on_its_output_holds_unless_another_has_one,
    a_closed_stream_stays_closed,
    a_twin_serves_the_other_outlets,
    the_name_of_its_output,
    its_output_is_cut_short
);
