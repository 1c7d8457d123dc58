//! However a run ends, no process, mount or file of it remains.

use std::fs;
use std::net::TcpListener;

use nix::sys::signal::Signal;

use super::Cell;
use crate::support::gate::{descendants, is_alive};
use crate::support::{Gate, Host, Run, Tree, World, wait_for};

/// Children that a signal to the process group would not reach, or not end.
fn scatter(children: &Gate) -> String {
    let wait = children.command();
    format!("setsid {wait} & (setsid sh -c 'trap \"\" TERM HUP; {wait} &' &) & {wait} &")
}

#[track_caller]
fn wait_scattered(children: &Gate) {
    wait_for("three children", || children.waiting().len() == 3);
}

/// What holds the text that the run wrote, the script aside.
fn copies(world: &World) -> String {
    let search = ["-rlsD", "skip", "left-behind", "."];
    world.command("grep").args(search).current_dir(world.root()).ran().out()
}

/// Starts a run that tries a little of everything, and lets `end` end it.
#[track_caller]
fn leaves_nothing(host: &Host, end: impl FnOnce(&mut Cell)) {
    let mut cell = Cell::new(host);
    let (children, last) = (Gate::new(), Gate::new());
    let script = format!(
        r#"printf 'left-%s\n' behind | tee new live "$TMPDIR/new"; {} {}"#,
        scatter(&children),
        last.command()
    );
    cell.world.write("live", "live");
    let gate = cell.start(&script);
    let before = Tree::stamps(cell.world.root());
    gate.open();
    last.wait_reached();
    wait_scattered(&children);
    let processes = descendants(cell.daemon.process.pid());
    assert!(children.waiting().iter().all(|child| processes.contains(child)));

    end(&mut cell);
    wait_for("every process to end", || !processes.iter().any(|&pid| is_alive(pid)));
    assert_eq!(Tree::stamps(cell.world.root()).differences(&before), "");
    let mounts = fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
    assert!(!mounts.contains(cell.world.root().to_str().unwrap()), "{mounts}");
    if cell.daemon.process.wait().code().is_none() {
        // What a killed daemon leaves on disk is for the next one to remove.
        cell.daemon = cell.world.serve();
        wait_for("the next daemon to remove the run's files", || copies(&cell.world).is_empty());
    }
    assert_eq!(copies(&cell.world), "");

    let _control = cell.world.command("sh").args(["-c", &script]).capture();
    wait_scattered(&children);
    last.wait_reached();
    assert_ne!(copies(&cell.world), "");
}

fn after_kill_9_of_the_daemon(host: &Host) {
    leaves_nothing(host, |cell| cell.daemon.end_with(Signal::SIGKILL));
}

fn after_a_signal_to_end(host: &Host) {
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
        leaves_nothing(host, |cell| {
            cell.daemon.end_with(signal);
            assert!(cell.daemon.process.wait().success(), "{signal} did not stop it cleanly");
        });
    }
}

fn after_stop(host: &Host) {
    leaves_nothing(host, |cell| drop(cell.world.toolahead(&["stop"]).ok()));
}

fn after_the_command_exits(host: &Host) {
    let cell = Cell::new(host);
    let (children, last) = (Gate::new(), Gate::new());
    cell.start(&format!("{} {}", scatter(&children), last.command())).open();
    wait_scattered(&children);
    cell.finish(&last);
    wait_for("the children to end", || !children.is_reached());
}

fn after_an_edit_cancels_the_run(host: &Host) {
    let cell = Cell::new(host);
    let children = Gate::new();
    cell.start(&format!("{} wait", scatter(&children))).open();
    wait_scattered(&children);
    cell.world.write("t.sh", "#!/bin/sh\n");
    wait_for("the children to end", || !children.is_reached());
}

/// With its supervisor gone, a run must not find itself free.
fn a_busy_run_gets_nothing_out_while_the_daemon_dies(host: &Host) {
    let mut cell = Cell::new(host);
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let port = server.local_addr().unwrap().port();
    let attempt = format!(
        "echo x >> live; chmod 600 live; touch ../outside/new; socat -u /dev/null TCP:127.0.0.1:{port}"
    );
    cell.world.write("live", "live");
    let gate =
        cell.start(&format!("setsid sh -c 'for i in $(seq 200); do {attempt}; done' & wait"));
    let before = Tree::stamps(cell.world.root());
    gate.open();
    let processes = descendants(cell.daemon.process.pid());
    cell.daemon.end_with(Signal::SIGKILL);
    wait_for("every process to end", || !processes.iter().any(|&pid| is_alive(pid)));
    assert_eq!(Tree::stamps(cell.world.root()).differences(&before), "");
    assert!(server.accept().is_err());

    cell.world.sh(&attempt);
    assert_eq!(Tree::stamps(cell.world.root()).differences(&before).matches("expected").count(), 2);
    assert!(server.accept().is_ok());
}

on_every_kernel!(
    after_kill_9_of_the_daemon,
    after_a_signal_to_end,
    after_stop,
    after_the_command_exits,
    after_an_edit_cancels_the_run,
    a_busy_run_gets_nothing_out_while_the_daemon_dies,
);
