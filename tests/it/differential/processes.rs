//! What ordinary tools do with processes works in the sandbox; what cannot work there is a miss.

use super::{T, never_replays, prepare, python, replays};
use crate::support::{Gate, Host, Run, differential};

fn a_process_pool(host: &Host) {
    let script = "import multiprocessing\nwith multiprocessing.get_context('fork').Pool(2) as pool: print(pool.map(abs, [-1, -2]))";
    replays(host, "", &python(script));
}

fn an_event_loop_woken_by_a_slow_thread(host: &Host) {
    let script = "import asyncio, time\nprint(asyncio.run(asyncio.to_thread(lambda: time.sleep(0.2) or 'woken')))";
    replays(host, "", &python(script));
}

fn node_captures_the_output_of_node(host: &Host) {
    let child = r#"require("child_process").execFileSync(process.execPath, ["-p", "6 * 7"])"#;
    replays(host, "", &format!("node -p '{child}.toString()' | grep 42"));
}

fn a_pseudo_terminal(host: &Host) {
    let script = "import os\nmaster, slave = os.openpty()\nos.write(slave, b'typed')\nprint(os.isatty(slave), os.read(master, 5))";
    // Without namespaces there is no private devpts.
    let play = |host: &Host, setup: &str, script: &str| {
        super::replays_if(host.private_network, host, setup, script)
    };
    play(host, "", &python(script));
}

fn devices_and_the_shells_plumbing(host: &Host) {
    let script = "#!/bin/bash\nset -e; head -c 4 /dev/urandom | wc -c; head -c 2 /dev/zero; diff <(echo a) <(echo a)
        cat <<< here; nproc; mkfifo p; echo through > p & cat p; wait; rm p";
    replays(host, "", script);
}

fn signals_between_its_own_processes(host: &Host) {
    let script = "sleep 60 & kill -STOP $!; kill -CONT $!; kill -PIPE $!; wait $!; echo $?; timeout 0.05 sleep 60; echo $?";
    replays(host, "", script);
}

/// A tracer that interrupts system calls makes `[ -e ]` fail now and then.
fn signals_do_not_disturb_system_calls(host: &Host) {
    replays(host, "touch a", "for i in $(seq 300); do true & [ -e a ] || echo lost; done; wait");
}

/// Python's handlers do not restart calls, and through ctypes nothing retries them.
fn a_storm_of_signals_fails_no_call(host: &Host) {
    let script = "import ctypes, os, signal
libc, room, failed = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(512), set()
open('new', 'w').close()
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.003, 0.003)
for path in [b'a', b'new', b'absent', b'/proc/self/exe', b'/dev/null'] * 150:
    for call in lambda: libc.access(path, 0), lambda: libc.readlink(path, room, 512), lambda: libc.open(path, 0):
        if call() < 0: failed.add((path, ctypes.get_errno()))
signal.setitimer(signal.ITIMER_REAL, 0)
print(sorted(failed), os.open('new', 0))";
    replays(host, "touch a", &python(script));
}

/// In a shadow, the tracer opens and stats such a file in the run's place.
fn a_new_file_opens_and_stats_as_any_other(host: &Host) {
    let script = "import ctypes, fcntl, os, resource
libc, room = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(512)
show = lambda result: print(result, ctypes.get_errno() if result < 0 else '')
print('text', file=open('new', 'w'), flush=True)
os.symlink('new', 'link')
for flags in 0, os.O_CLOEXEC, os.O_NOFOLLOW, os.O_NONBLOCK, os.O_APPEND, os.O_NOATIME:
    fd = libc.open(b'new', flags)
    print(fd, fcntl.fcntl(fd, fcntl.F_GETFL), fcntl.fcntl(fd, fcntl.F_GETFD), os.read(fd, 9), os.readlink(f'/proc/self/fd/{fd}'))
for path in b'new', b'new/', b'new/x', b'link', b'.', b'gone':
    show(libc.open(path, os.O_NOFOLLOW))
    show(libc.open(path, os.O_DIRECTORY))
    show(libc.stat(path, None))
    show(libc.fstatat(-100, path, room, 1))
    show(libc.statx(-100, path, 0x100, 0xfff, room))
    print(room.raw[28:30])
print(os.stat('link').st_size, os.lstat('link').st_size)
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
show(libc.open(b'new', 0))";
    replays(host, "", &python(script));
}

fn a_signal_still_ends_the_wait_for_a_fifo(host: &Host) {
    let script = "import ctypes, os, signal
libc = ctypes.CDLL(None, use_errno=True)
os.mkfifo('p')
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
print([(libc.open(b'p', flags), ctypes.get_errno()) for flags in (os.O_RDONLY, os.O_WRONLY)])
signal.setitimer(signal.ITIMER_REAL, 0)
os.unlink('p')";
    replays(host, "", &python(script));
}

/// Landlock shows in no stamp and, for root, in no line of `/proc/self/status`.
fn a_caller_that_may_not_read_an_input(host: &Host) {
    let confine = "import ctypes, os, pathlib, signal, struct, sys
libc, read, closed = ctypes.CDLL(None), 4, pathlib.Path('a').resolve()
rules = libc.syscall(444, struct.pack('Q', read), 8, 0)
for path in (path for folder in closed.parents for path in folder.iterdir()):
    if not closed.is_relative_to(path) and not path.is_symlink() and path.exists():
        libc.syscall(445, rules, 1, struct.pack('=Qi', read, os.open(path, os.O_PATH)), 0)
if libc.syscall(446, rules, 0): assert libc.prctl(38, 1, 0, 0, 0) == libc.syscall(446, rules, 0) == 0
for ignored in signal.SIGPIPE, signal.SIGXFSZ: signal.signal(ignored, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])";
    differential(host, |play| {
        play.write("../outside/confine", python(confine));
        prepare(play, "echo one > a; echo two > b", "cat $1");
        let confined = |call| format!("exec ../outside/confine sh -c '@ {call}'");
        play.ahead("./t.sh b");
        assert_eq!(play.hit(&confined("./t.sh b")).out(), "two\n");
        play.ahead("./t.sh a");
        assert_eq!(play.miss(&confined("./t.sh a")).code(), Some(1));
    });
}

fn a_probe_for_io_uring(host: &Host) {
    let script = "import ctypes\nctypes.CDLL(None).syscall(425, 1, ctypes.create_string_buffer(120))\nprint('probed')";
    replays(host, "", &python(script));
}

fn a_tracer_of_its_own(host: &Host) {
    let script = "import ctypes, os\nif os.fork() == 0: print(ctypes.CDLL(None).ptrace(0, 0, 0, 0), flush=True); os._exit(0)\nos.wait()";
    never_replays(host, "", &python(script));
}

fn a_namespace_of_its_own(host: &Host) {
    never_replays(
        host,
        "echo one > a; echo two > b",
        "unshare -rm sh -c 'mount --bind b a; cat a'; true",
    );
}

/// Builds `../outside/filter`, which runs a command with `socket` refused, and with a seccomp
/// listener if `LISTEN` is set.
const FILTER: &str = r#"cc -x c -o ../outside/filter - <<'END'
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int argc, char **argv) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {4, code};
    int flags = getenv("LISTEN") ? SECCOMP_FILTER_FLAG_NEW_LISTENER : 0;
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program) < 0) return 99;
    return execvp(argv[1], argv + 1);
}
END"#;

/// A listener outranks a tracer, so it could hide reads.
fn a_seccomp_listener_of_its_own(host: &Host) {
    never_replays(host, FILTER, "LISTEN=1 ../outside/filter echo filtered");
}

/// As under WSL 2, where a second listener is refused and so every call must stop.
fn a_daemon_below_a_seccomp_listener(host: &Host) {
    let listen = "import ctypes, os, platform, signal, struct, sys
libc, allow = ctypes.CDLL(None), ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000))
call, program = {'x86_64': 317, 'aarch64': 277}[platform.machine()], struct.pack('HP', 1, ctypes.addressof(allow))
libc.prctl(38, 1, 0, 0, 0)
assert libc.syscall(call, 1, 8, program) > 0 and libc.syscall(call, 1, 8, program) < 0
if os.fork() == 0:
    libc.prctl(1, signal.SIGKILL)
    signal.pause()
for ignored in signal.SIGPIPE, signal.SIGXFSZ: signal.signal(ignored, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])";
    let mut host = host.clone();
    host.wrapper.extend(["python3", "-BSc", listen].map(Into::into));
    super::voided_by(&host, "echo one > a", "cat a; realpath .", "echo two > a");
}

fn a_caller_that_may_not_open_sockets(host: &Host) {
    differential(host, |play| {
        prepare(
            play,
            FILTER,
            &python(
                "import socket, sys\nif sys.argv[1:]: socket.socket(socket.AF_UNIX)\nprint('ran')",
            ),
        );
        let confined = |call| format!("exec ../outside/filter sh -c '@ {call}'");
        play.ahead(T);
        assert_eq!(play.hit(&confined(T)).out(), "ran\n");
        play.ahead("./t.sh socket");
        assert_eq!(play.miss(&confined("./t.sh socket")).code(), Some(1));
    });
}

fn a_process_that_hides_its_memory(host: &Host) {
    differential(&host.with("TOOLAHEAD_MAX_WATCHES", 0), |play| {
        let script =
            "import ctypes\nctypes.CDLL(None).prctl(4, 0, 0, 0, 0)\nprint(open('a').read())";
        prepare(play, "echo one > a", &python(script));
        play.ahead(T);
        play.sh("echo two > a");
        play.miss(T);
    });
}

fn a_write_to_its_own_settings_in_proc(host: &Host) {
    never_replays(host, "", "echo 100 > /proc/self/timerslack_ns; echo $?");
}

fn looking_at_other_processes(host: &Host) {
    differential(host, |play| {
        let gate = Gate::new();
        let other = play.command("sh").args(["-c", &format!("exec {}", gate.command())]).start();
        gate.wait_reached();
        play.set("OTHER", other.pid().to_string());
        for look in ["ls /proc | grep -x $OTHER", "kill -0 $OTHER", "cat /proc/$OTHER/comm"] {
            prepare(play, "", &format!("{look} > /dev/null && echo running"));
            play.ahead(T);
            assert_eq!(play.miss(T).out(), "running\n");
        }
    });
}

/// A real run leaves the child running, and a replay could not.
fn a_child_that_outlives_the_command(host: &Host) {
    for detach in ["", "setsid"] {
        differential(host, |play| {
            let child = Gate::new();
            play.set("CHILD", child.command());
            prepare(play, "", &format!("{detach} $CHILD & echo started"));
            play.ahead(T);
            assert!(!child.is_reached(), "the run ahead left its child");
            play.miss(T);
            child.wait_reached();
        });
    }
}

fn secrets_are_read_by_real_runs_only(host: &Host) {
    let setup = "mkdir ~/.ssh; echo made-up > ~/.ssh/id_test";
    never_replays(host, setup, "cat ~/.ssh/id_test");
    never_replays(host, setup, "ls -A ~/.ssh; test -f ~/.ssh/id_test && echo there");
    never_replays(host, "echo '//localhost/:_authToken=made-up' > ~/.npmrc", "cat ~/.npmrc");
}

fn a_secret_that_does_not_exist_is_an_ordinary_input(host: &Host) {
    super::voided_by(
        host,
        "",
        "cat ~/.aws/credentials",
        "mkdir ~/.aws; echo made-up > ~/.aws/credentials",
    );
}

on_every_host!(
    a_process_pool,
    an_event_loop_woken_by_a_slow_thread,
    node_captures_the_output_of_node,
    a_pseudo_terminal,
    devices_and_the_shells_plumbing,
    signals_between_its_own_processes,
    signals_do_not_disturb_system_calls,
    a_storm_of_signals_fails_no_call,
    a_new_file_opens_and_stats_as_any_other,
    a_signal_still_ends_the_wait_for_a_fifo,
    a_caller_that_may_not_read_an_input,
    a_probe_for_io_uring,
    a_tracer_of_its_own,
    a_namespace_of_its_own,
    a_seccomp_listener_of_its_own,
    a_daemon_below_a_seccomp_listener,
    a_caller_that_may_not_open_sockets,
    a_process_that_hides_its_memory,
    a_write_to_its_own_settings_in_proc,
    looking_at_other_processes,
    a_child_that_outlives_the_command,
    secrets_are_read_by_real_runs_only,
    a_secret_that_does_not_exist_is_an_ordinary_input,
);
