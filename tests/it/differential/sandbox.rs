//! Ways in which the tracer, the namespaces or the daemon's own attributes could show.

use super::{T, never_replays, prepare, python, replays, replays_if};
use crate::support::{Host, differential};

fn the_callers_attributes(host: &Host) {
    differential(host, |play| {
        for (script, wrapper) in [
            ("nice", "nice -n 3"),
            ("chrt -p $$ | cut -d: -f2", "chrt -b 0"),
            ("ionice", "ionice -c 3"),
            ("cat /proc/self/oom_score_adj", "choom -n 777 --"),
        ] {
            prepare(play, "", script);
            play.ahead(T);
            let usual = play.hit(T);
            play.ahead(T);
            assert_ne!(play.miss(&format!("{wrapper} sh -c '@ ./t.sh'")), usual, "{script}");
        }
    });
}

fn the_callers_privileges(host: &Host) {
    let script = "import ctypes
print(ctypes.CDLL(None).prctl(39, 0, 0, 0, 0), [it for it in open('/proc/self/status') if 'NoNew' in it])";
    differential(host, |play| {
        let confined = "setpriv --nnp sh -c '@ ./t.sh'";
        prepare(play, "", &python(script));
        play.ahead(confined);
        let theirs = play.hit(confined);
        play.ahead(confined);
        assert_ne!(play.miss(T), theirs);
    });
}

fn the_machines_own_files(host: &Host) {
    let script = "stat -c '%u %g' /proc/cpuinfo /proc/sys/kernel /sys/devices/system/cpu/online
stat -fc %b /dev/shm; grep ^State /proc/self/status
for path in /dev /proc/sys/vm/swappiness; do test -w $path; echo $?; done";
    replays(host, "", script);
}

fn its_terminals(host: &Host) {
    let script = "import os
master, terminal = os.openpty()
for it in os.fstat(master), os.fstat(terminal), os.lstat('/dev/ptmx'), os.stat('/dev/pts/ptmx'):
    print(oct(it.st_mode), it.st_uid, it.st_gid)
print(os.path.realpath('/dev/ptmx'), os.ttyname(master))
print([os.stat(a).st_dev == os.stat(b).st_dev for a, b in [(master, '/dev'), (terminal, '/dev/pts')]])
os.fchmod(terminal, 0o620); print(oct(os.fstat(terminal).st_mode))
master, terminal = os.openpty(); os.close(master); print(oct(os.fstat(terminal).st_mode))";
    // Without namespaces there is no private devpts.
    replays_if(host.private_network, host, "", &python(script));
}

fn its_namespaces(host: &Host) {
    replays(host, "", "readlink /proc/self/ns/mnt /proc/self/ns/pid");
}

/// A child that ends raises a signal which is ignored, and so wakes only a traced process.
fn a_child_ends_during_a_wait(host: &Host) {
    let start = "import ctypes, os, select, time
events, buffer = select.epoll(), ctypes.create_string_buffer(99)
if not os.fork(): time.sleep(0.3); os._exit(0)\n";
    let once = "print(ctypes.CDLL(None).epoll_wait(events.fileno(), buffer, 1, 1500))";
    never_replays(host, "", &python(&format!("{start}{once}")));
    replays(host, "", &python(&format!("{start}print(events.poll(0.5))")));
}

fn a_timeout_ends_a_process_that_tracing_has_held_back(host: &Host) {
    let busy = "python3 -BSc 'import os\nwhile True: os.getppid()'";
    never_replays(host, "", &format!("timeout 1 {busy} || echo skipped"));
    replays(host, "", "timeout 0.1 sleep 60 || echo skipped");
}

on_every_traced_host!(
    the_callers_attributes,
    the_callers_privileges,
    the_machines_own_files,
    its_terminals,
    its_namespaces,
    a_child_ends_during_a_wait,
    a_timeout_ends_a_process_that_tracing_has_held_back,
);
