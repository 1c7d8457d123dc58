//! What runtimes do by the way, which changes no result. Each has a near twin that must miss.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use nix::sched::{CloneFlags, unshare};

use super::helpers::with_sockets;
use super::{T, never_replays, prepare, python, replays};
use crate::support::{Gate, Host, Run, differential};

/// A run that falls back to the shadow has no internet sockets, so this shows that it did not.
fn in_its_first_view(host: &Host, script: &str) -> String {
    let listen = "import socket; socket.create_server(('127.0.0.1', 0))\n";
    python(&format!("{}{script}", if host.private_network { listen } else { "" }))
}

fn a_shared_lock_on_a_file_that_it_may_not_write(host: &Host) {
    let script = "from fcntl import *\nfile = open('../outside/a')
for lock in flock, lockf: lock(file, LOCK_SH | LOCK_NB); lock(file, LOCK_UN)";
    differential(host, |play| {
        prepare(play, "touch ../outside/a", &in_its_first_view(host, script));
        play.ahead(T);
        assert!(play.hit(T).status.success());
        play.ahead(T);
        let gate = Gate::new();
        let holding = format!("flock ../outside/a {}", gate.command());
        let _holder = play.command("sh").args(["-c", &holding]).capture();
        gate.wait_reached();
        assert!(!play.miss(T).status.success());
    });
}

fn a_file_is_opened_to_append_and_left_as_it_was(host: &Host) {
    replays(host, "echo one | tee ~/a > ../outside/a", ": >> ~/a; : >> ../outside/a");
    never_replays(host, "echo one > ~/a", "echo two >> ~/a");
    never_replays(host, "echo one > ~/a", "printf one 1<> ~/a");
}

fn a_sweep_of_other_processes_files(host: &Host) {
    let folder = tempfile::Builder::new().prefix("hsperfdata_").tempdir_in("/tmp").unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    std::os::unix::fs::chown(&folder, host.switches_to(), host.switches_to()).unwrap();
    fs::write(folder.path().join(std::process::id().to_string()), "").unwrap();
    let start = format!("import os; os.chdir({:?}); own = str(os.getpid())", folder.path());
    let sweep = "for name in os.listdir(): os.path.exists('/proc/' + name)\nopen(own, 'w')";
    let count = "print(len(os.listdir()))";
    replays(host, "", &python(&format!("{start}\n{sweep}; os.remove(own)")));
    never_replays(host, "", &python(&format!("{start}\n{count}")));
    never_replays(host, "", &python(&format!("{start}\n{sweep}; {count}; os.remove(own)")));
}

fn asking_about_each_interface(host: &Host) {
    let script = "import array, fcntl, socket, struct
print([socket.if_nametoindex(name) for _, name in socket.if_nameindex()])
found = array.array('B', bytes(4000))
asked = fcntl.ioctl(socket.socket(socket.AF_UNIX), 0x8912, struct.pack('iP', 4000, found.buffer_info()[0]))
print(found[:struct.unpack('iP', asked)[0]])";
    replays(host, "", &in_its_first_view(host, script));
}

fn a_process_sets_its_own_score(host: &Host) {
    let set = |score| format!("echo {score} > /proc/$$/oom_score_adj");
    replays(host, "", &set(1000));
    never_replays(host, "", &format!("{} || echo refused", set(1001)));
    never_replays(host, "", &format!("{}; cat /proc/$$/oom_score_adj", set(1000)));
}

fn a_file_of_proc_is_open_only_to_read(host: &Host) {
    let script = "from fcntl import *; print(fcntl(open('/proc/self/status'), F_GETFL) & 3)";
    replays(host, "", &python(script));
}

fn a_child_has_ended_when_its_pidfd_says_so(host: &Host) {
    let script = "import os, select
for turn in range(100):
    if not (child := os.fork()): os._exit(0)
    handle = os.pidfd_open(child); select.select([handle], [], []); os.close(handle)
    assert turn % 2 or os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    assert os.waitpid(child, os.WNOHANG)[0] == child";
    replays(host, "", &python(script));
}

fn an_address_that_its_caller_cannot_reach_either(host: &Host) {
    unshare(CloneFlags::CLONE_NEWNET).expect("this test needs root, for a network namespace");
    let ip = |words: &str| Command::new("ip").args(words.split(' ')).ok();
    ip("link set lo up");
    let script = python("import socket; print(socket.socket().connect_ex(('192.0.2.1', 80)))");
    differential(&with_sockets(host), |play| {
        prepare(play, "", &script);
        play.ahead(T);
        let unreachable = play.hit(T);
        play.ahead(T);
        ip("address add 192.0.2.1/32 dev lo");
        assert_ne!(play.miss(T), unreachable);
        ip("address delete 192.0.2.1/32 dev lo");
    });
}

on_every_host!(
    a_shared_lock_on_a_file_that_it_may_not_write,
    a_file_is_opened_to_append_and_left_as_it_was,
    a_sweep_of_other_processes_files,
    asking_about_each_interface,
    a_process_sets_its_own_score,
    a_file_of_proc_is_open_only_to_read,
    a_child_has_ended_when_its_pidfd_says_so,
    an_address_that_its_caller_cannot_reach_either,
);
