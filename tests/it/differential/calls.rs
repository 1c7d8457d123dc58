//! Everything that a caller hands to a command is part of the call, and all that it gets back is replayed.

use std::os::unix::process::ExitStatusExt;

use serde_json::json;

use super::{T, prepare, python, replays};
use crate::support::{Host, Run, differential};

/// `second` must not get the result of `first`, and must hit by itself.
#[track_caller]
fn told_apart(host: &Host, script: &str, first: &str, second: &str) {
    differential(host, |play| {
        prepare(play, "mkdir sub; ln -s sub link; cp t.sh sub", script);
        let before = play.real(first);
        play.allow(second);
        play.ahead(first);
        assert_ne!(play.miss(second), before, "the scenario is broken: the calls do the same");
        play.ahead(second);
        play.hit(second);
    });
}

fn the_working_folder(host: &Host) {
    differential(host, |play| {
        play.write("Makefile", "test:\n\t@echo ROOT passes\n");
        play.write("sub/Makefile", "test:\n\t@echo SUB fails; false\n");
        play.ahead("make test");
        assert_eq!(play.miss("cd sub && @ make test").code(), Some(2));
        play.ahead("cd sub && @ make test");
        assert_eq!(play.hit("cd sub && @ make test").out(), "SUB fails\n");
    });
}

fn the_way_to_the_working_folder(host: &Host) {
    told_apart(host, "pwd; pwd -P", "cd sub && @ ./t.sh", "cd link && @ ./t.sh");
}

fn arguments(host: &Host) {
    told_apart(host, r#"printf '[%s]' "$@""#, "./t.sh a b", "./t.sh 'a b'");
}

fn variables(host: &Host) {
    let script = r#"echo "MODE=${MODE-unset}""#;
    told_apart(host, script, "MODE=old @ ./t.sh", "MODE=new @ ./t.sh");
    told_apart(host, script, "MODE= @ ./t.sh", T);
}

fn a_variable_that_is_not_utf8(host: &Host) {
    differential(host, |play| {
        prepare(play, "", r#"echo "$MODE""#);
        play.allow(T);
        play.with_toolahead(|play| {
            play.shell("toolahead ahead --wait --", r#"MODE=$(printf '\351') @ ./t.sh"#).ran();
        });
        assert_eq!(play.miss(r#"MODE=$(printf '\352') @ ./t.sh"#).stdout, b"\xea\n");
    });
}

fn the_environment_is_the_callers_and_not_the_daemons(host: &Host) {
    replays(&host.with("MODE", "daemon"), "", "env | sort");
}

fn a_per_call_variable_counts_only_if_it_shows(host: &Host) {
    differential(host, |play| {
        prepare(play, "", r#"[ -z "$1" ] || echo "$CODEX_TOOL_CALL_ID""#);
        play.ahead("CODEX_TOOL_CALL_ID=call_first_0001 @ ./t.sh");
        play.hit("CODEX_TOOL_CALL_ID=call_second_002 @ ./t.sh");
        play.ahead("CODEX_TOOL_CALL_ID=call_first_0001 @ ./t.sh show");
        play.miss("CODEX_TOOL_CALL_ID=call_second_002 @ ./t.sh show");
    });
}

fn the_umask(host: &Host) {
    let script = "rm -rf d; mkdir d; touch d/a; stat -c %a d d/a";
    told_apart(host, script, "umask 022; @ ./t.sh", "umask 077; @ ./t.sh");
}

fn a_resource_limit(host: &Host) {
    told_apart(host, "ulimit -n", "ulimit -Sn 300; @ ./t.sh", "ulimit -Sn 200; @ ./t.sh");
}

fn the_stream_layout_and_order(host: &Host) {
    differential(host, |play| {
        // Too quick for anyone to see which stream each line came after.
        prepare(play, "", r#"for i in $(seq $1); do echo o$i; echo e$i >&2; done; echo end"#);
        for merged in ["@ ./t.sh N 2>&1", "@ ./t.sh N 2>&1 | cat"] {
            let merged = |count| merged.replace('N', count);
            play.ahead("@ ./t.sh 0");
            assert_eq!(play.hit(&merged("0")).out(), "end\n");
            play.ahead("@ ./t.sh 2000");
            play.miss(&merged("2000"));
            play.ahead(&merged("2000"));
            play.hit(&merged("2000"));
            play.ahead(&merged("0"));
            play.miss("@ ./t.sh 0");
        }
    });
}

fn streams_opened_by_name(host: &Host) {
    differential(host, |play| {
        prepare(
            play,
            "",
            "echo a; echo b > /dev/stderr; echo c > /dev/stdout; echo d > /proc/self/fd/1",
        );
        play.ahead("@ ./t.sh 2>&1 | cat");
        assert_eq!(play.hit("@ ./t.sh 2>&1 | cat").out(), "a\nb\nc\nd\n");
    });
}

fn input_on_stdin(host: &Host) {
    differential(host, |play| {
        prepare(play, "echo given > input", "cat");
        play.ahead(T);
        assert_eq!(play.miss("@ ./t.sh < input").out(), "given\n");
        assert_eq!(play.miss("echo piped | @ ./t.sh").out(), "piped\n");
    });
}

fn an_inherited_descriptor(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "echo extra >&3");
        play.ahead(T);
        assert_eq!(play.miss("exec 3>&1; @ ./t.sh").out(), "extra\n");
    });
}

fn a_leaked_descriptor_that_is_never_used(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "echo plain");
        play.ahead("./t.sh 9</dev/null");
        assert_eq!(play.hit("@ ./t.sh 9</dev/null").out(), "plain\n");
    });
}

fn a_leaked_descriptor_that_is_used(host: &Host) {
    for script in
        ["echo extra >&3", "read line <&3; echo $line", "cat /dev/fd/3", "flock -n 3; echo $?"]
    {
        differential(host, |play| {
            prepare(play, "echo data > data", script);
            play.ahead("./t.sh 3<>/dev/null");
            play.miss("@ ./t.sh 3<>data");
        });
    }
}

fn a_terminal_that_only_the_caller_has(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "if (: > /dev/tty) 2>/dev/null; then echo terminal; else echo none; fi");
        let in_terminal = "import fcntl, os, subprocess, sys, termios
_, terminal = os.openpty()
own = lambda: (os.setsid(), fcntl.ioctl(terminal, termios.TIOCSCTTY, 0))
subprocess.run(sys.argv[1:], preexec_fn=own)";
        play.write("in_terminal.py", in_terminal);
        play.allow(T);
        play.with_toolahead(|play| {
            let through =
                |call: &str| play.sh(&format!("python3 in_terminal.py toolahead {call} -- ./t.sh"));
            through("ahead --wait");
            assert_eq!(through("run"), "terminal\n");
            assert_eq!((play.stat("sandbox_runs") > 0, play.stat("hits")), (true, 0));
        });
        play.ahead(T);
        assert_eq!(play.hit("./t.sh").out(), "none\n");
    });
}

fn an_ignored_signal(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "kill -HUP $$; echo alive");
        play.ahead(T);
        assert_eq!(play.miss("trap '' HUP; @ ./t.sh").out(), "alive\n");
    });
}

/// The shell makes it just before the call, so the run is shown the one of the call before.
fn the_callers_own_redirect_target(host: &Host) {
    differential(&host.with("PREFETCH_MIN_COMMAND_MS", 0), |play| {
        prepare(play, "echo 1 > a", "cat a; echo *");
        play.allow(T);
        let call = "@ ./t.sh > out.log 2>&1";
        play.miss(call);
        // A guess that began while the file was there lacks it, and the edit must void that one.
        play.sh("rm out.log");
        play.settle();
        let mut stale = None;
        play.with_toolahead(|play| {
            let now = play.status();
            stale = (!now["cache"][0].is_null()).then(|| now["stats"]["sandbox_runs"].as_u64());
        });
        play.sh("echo 22 > a");
        play.with_toolahead(|play| {
            play.wait_until("another guess", |now| {
                Some(now["stats"]["sandbox_runs"].as_u64()) > stale
            });
            play.wait_prepared();
        });
        play.hit(call);
        assert_eq!(play.read("out.log"), "22\na out.log t.sh\n");
        play.sh("rm out.log");
        play.ahead("@ ./t.sh 2>&1");
        play.miss("@ ./t.sh > other.log 2>&1");
    });
}

fn output_bytes_are_unchanged(host: &Host) {
    replays(host, "", r"printf 'a\rb\r\n\351\000\033[31m'; printf 'no newline\377' >&2");
}

fn output_larger_than_a_pipe(host: &Host) {
    replays(host, "", "seq 60000; seq 50000 >&2");
}

fn mcp_gives_output_that_is_not_utf8(host: &Host) {
    differential(host, |play| {
        prepare(play, "", r"printf 'caf\351\n'; exit 3");
        play.ahead(T);
        play.with_toolahead(|play| {
            let result = play.call_tool("run", json!({"command": T}));
            assert_eq!(result["_meta"]["toolahead"]["exit_code"], 3, "{result}");
            assert!(result["content"][0]["text"].as_str().unwrap().starts_with("caf\u{fffd}\n"));
        });
        play.checkpoint();
    });
}

fn exit_codes(host: &Host) {
    differential(host, |play| {
        prepare(play, "", r#"exit "$1""#);
        for code in [1, 124, 126, 127, 134, 255] {
            play.ahead(&format!("./t.sh {code}"));
            assert_eq!(play.hit(&format!("./t.sh {code}")).code(), Some(code));
        }
    });
}

fn death_by_a_signal(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "echo before; kill -$1 $$");
        for signal in [6, 11, 15] {
            let call = format!("ulimit -c 0; @ ./t.sh {signal}");
            play.ahead(&call);
            assert_eq!(play.hit(&call).status.signal(), Some(signal));
        }
    });
}

fn a_script_without_an_interpreter_line(host: &Host) {
    differential(host, |play| {
        play.sh("echo 'echo plain' > t.sh; chmod +x t.sh");
        play.ahead(T);
        assert_eq!(play.hit(T).out(), "plain\n");
    });
}

fn a_command_that_cannot_start(host: &Host) {
    differential(host, |play| {
        // The shell and ToolAhead each say so in their own words.
        play.vary_output(r"(?s)^.*t\.sh.*$");
        play.allow(T);
        for (setup, code) in [("", 127), ("echo true > t.sh", 126)] {
            play.sh(setup);
            play.with_toolahead(|play| drop(play.shell("toolahead ahead --wait --", T).ran()));
            assert_eq!(play.miss(T).code(), Some(code));
        }
    });
}

fn paths_are_the_real_ones(host: &Host) {
    let script = r#"pwd; /bin/pwd -P; realpath . d/../d ~ "$TMPDIR"; readlink /proc/self/cwd; "$PWD/d/name"
        cd ..; /bin/pwd; cd ws/d; /bin/pwd; exec 3< name; readlink /proc/self/fd/3"#;
    replays(host, r#"mkdir d; printf '#!/bin/sh\necho "$0"\n' > d/name; chmod +x d/name"#, script);
}

fn identity_is_the_callers(host: &Host) {
    replays(host, "touch a", "id -u; id -g; uname -n; stat -c '%u %g' a .");
}

fn owners_and_rights_are_the_real_ones(host: &Host) {
    replays(host, "", "stat -c '%u %g' /bin/sh");
    replays(host, "echo one > a; chmod 0 a", "cat a; true");
    replays(host, "echo one > a; chmod 444 a", "echo two > a; cat a");
    replays(host, "touch a", "chown 1234 a; true");
    replays(host, "", &python("import os; print(os.getgroups(), os.nice(0))"));
}

on_every_host!(
    the_working_folder,
    the_way_to_the_working_folder,
    arguments,
    variables,
    a_variable_that_is_not_utf8,
    the_environment_is_the_callers_and_not_the_daemons,
    a_per_call_variable_counts_only_if_it_shows,
    the_umask,
    a_resource_limit,
    the_stream_layout_and_order,
    streams_opened_by_name,
    input_on_stdin,
    an_inherited_descriptor,
    a_leaked_descriptor_that_is_never_used,
    a_leaked_descriptor_that_is_used,
    a_terminal_that_only_the_caller_has,
    an_ignored_signal,
    the_callers_own_redirect_target,
    output_bytes_are_unchanged,
    output_larger_than_a_pipe,
    mcp_gives_output_that_is_not_utf8,
    exit_codes,
    death_by_a_signal,
    a_script_without_an_interpreter_line,
    a_command_that_cannot_start,
    paths_are_the_real_ones,
    identity_is_the_callers,
    owners_and_rights_are_the_real_ones,
);
