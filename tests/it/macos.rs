//! The clone under the real `sandbox-exec`. Each denial has a control that succeeds unconfined.

use std::net::TcpListener;

use crate::support::{Run, World};

const T: &str = "./t.sh";

fn world_with(script: &str) -> World {
    let world = World::new();
    world.write(T, format!("#!/bin/sh\n{script}\n"));
    world.allow(T);
    world
}

/// Runs the script in the sandbox, and returns what it printed.
fn confined(world: &World) -> String {
    let output = world.toolahead(&["try", "--isolation", "strict", "--", T]).ran().out();
    assert!(output.contains("started"), "the sandbox did not start: {output}");
    output
}

#[test]
fn a_replay_shows_real_paths_and_leaves_its_files() {
    let world = world_with("pwd; echo made > out");
    let _daemon = world.serve();
    world.ahead(&[T]);
    assert!(!world.path("out").exists());
    let (ran, hit) = world.counting(|| world.run(&[T]));
    assert!(hit, "{}", world.why());
    assert_eq!(ran.out(), format!("{}\n", world.workspace().display()));
    assert_eq!(world.read("out"), "made\n");
}

#[test]
fn live_files_stay_as_they_are() {
    let world = world_with("echo started; ln ../outside/a hard; echo x >> hard; echo x >> soft");
    world.sh("echo live > ../outside/a; ln -s \"$PWD/../outside/a\" soft");
    confined(&world);
    assert_eq!(world.read("../outside/a"), "live\n");
    world.sh(T);
    assert_eq!(world.read("../outside/a"), "live\nx\nx\n");
}

#[test]
fn credentials_are_unreadable() {
    let world = world_with("echo started; cat ~/.ssh/id");
    world.write(world.home().join(".ssh/id"), "the-key");
    assert!(!confined(&world).contains("the-key"));
    assert!(world.sh(T).contains("the-key"));
}

#[test]
fn loopback_is_closed() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let world = world_with(&format!("echo started; bash -c ': > /dev/tcp/127.0.0.1/{port}'"));
    confined(&world);
    assert!(listener.accept().is_err());
    world.sh(T);
    assert!(listener.accept().is_ok());
}
