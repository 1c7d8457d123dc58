//! System V objects, and programs that trace themselves.

use super::{T, never_replays, prepare, python, replays, replays_if};
use crate::support::{Host, differential};

/// The key comes from the folder, so that tests side by side have different ones.
const PRELUDE: &str = "import ctypes, os, zlib
c = ctypes.CDLL(None, use_errno=True); key = zlib.crc32(os.getcwdb()) >> 1
CREATE, EXCLUSIVE, REMOVE, STATUS = 0o1600, 0o2000, 0, 2
";

fn with_prelude(script: &str) -> String {
    python(&format!("{PRELUDE}{script}"))
}

fn objects_of_its_own(host: &Host) {
    let script = "print(c.shmget(key, 0, 0), ctypes.get_errno())
memory = c.shmget(key, 64, CREATE); status = (ctypes.c_int * 64)()
print(c.shmget(key, 64, CREATE | EXCLUSIVE), c.shmget(key, 0, 0) == memory)
print(c.shmctl(memory, STATUS, status), status[0] == key, c.shmctl(memory, REMOVE, None))
semaphores = c.semget(0, 1, CREATE); print(c.semop(semaphores, (ctypes.c_short * 3)(0, 2, 0), 1))
print(c.semctl(semaphores, 0, 12), c.semctl(semaphores, 0, REMOVE))";
    replays(host, "", &with_prelude(script));
}

fn the_key_of_a_mapping(host: &Host) {
    let script = "memory = c.shmget(key, 64, CREATE); c.shmat(memory, None, 0); c.shmctl(memory, REMOVE, None)
print(f'SYSV{key:08x}' in open('/proc/self/maps').read())";
    replays_if(host.private_network, host, "", &with_prelude(script));
}

fn an_object_that_is_left_or_found(host: &Host) {
    differential(host, |play| {
        let script = "found = c.msgget(key, 0); print(found >= 0)
if os.path.exists('make'): c.msgget(key, CREATE)
elif found >= 0: c.msgctl(found, REMOVE, None)";
        prepare(play, "touch make", &with_prelude(script));
        play.ahead(T);
        assert_eq!(play.miss(T).out(), "False\n");
        play.sh("rm make");
        play.ahead(T);
        assert_eq!(play.miss(T).out(), "True\n");
        play.ahead(T);
        assert_eq!(play.hit(T).out(), "False\n");
    });
}

fn the_objects_of_the_machine(host: &Host) {
    never_replays(host, "", &with_prelude("c.shmctl(0, 14, (ctypes.c_int * 64)())"));
}

/// The leak is found by reading the registers of a thread that still runs.
fn a_leak_check_stops_its_threads(host: &Host) {
    let source = "#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
void *idle(void *_) { for (;;) pause(); }
int main(void) { pthread_t it; pthread_create(&it, 0, idle, 0); if (!access(\"leak\", 0)) for (int i = 0; i < 9; i++) malloc(7); }";
    differential(host, |play| {
        play.write("t.c", source);
        prepare(
            play,
            "cc -w -fsanitize=leak -o t t.c",
            "./t 2>&1 | grep -c 'detected memory leaks'; true",
        );
        for (change, found) in [("true", "0\n"), ("touch leak", "1\n")] {
            play.sh(change);
            play.ahead(T);
            assert_eq!(play.hit(T).out(), found);
        }
    });
}

on_every_host!(
    objects_of_its_own,
    the_key_of_a_mapping,
    an_object_that_is_left_or_found,
    the_objects_of_the_machine,
    a_leak_check_stops_its_threads,
);
