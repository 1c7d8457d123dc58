//! What the fence validates and contains. Each denial has a control that succeeds unconfined.

use std::net::TcpListener;

use super::{T, VERIFIED, assert_hits, assert_misses, host, round, world_with};
use crate::support::{Host, Run, User, World};

/// Runs the script in the clone, and returns the report on it.
fn tried(world: &World) -> String {
    let ran = world.toolahead(&["try", "--view", "clone", "--", T]).ran();
    assert!(ran.out().contains("started"), "the sandbox did not start: {ran:?}");
    ran.out()
}

#[test]
fn the_first_success_and_the_first_failure_are_verified_and_later_ones_replayed() {
    let world = world_with("pwd; cat <<END > out\nmade\nEND\nexit $(cat status)");
    let _daemon = world.serve();
    for status in [0, 3] {
        world.sh(&format!("echo {status} > status"));
        assert_misses(round(&world, &[T], ""), VERIFIED);
        world.sh("rm out");
        let ran = assert_hits(round(&world, &[T], "[ ! -e out ]"));
        assert_eq!(
            (ran.code(), ran.out()),
            (Some(status), format!("{}\n", world.workspace().display()))
        );
        assert_eq!(world.read("out"), "made\n");
    }
}

#[test]
fn a_check_that_can_tell_the_clone_from_the_workspace_is_never_replayed() {
    let world = world_with("pwd | wc -c");
    let _daemon = world.serve();
    for _ in 0..2 {
        assert_eq!(assert_misses(round(&world, &[T], ""), "").out(), world.sh(T));
    }
}

#[test]
fn what_it_read_or_missed_outside_the_workspace_counts() {
    let world = world_with(
        "cat ../outside/a; [ -e ~/flag ] && echo flag; ls ../outside/d; cat $TMPDIR/t; true",
    );
    world.sh("echo one > ../outside/a; mkdir ../outside/d unread; git init -q");
    let _daemon = world.serve();
    assert_misses(round(&world, &[T], ""), VERIFIED);
    assert_hits(round(&world, &[T], "echo x > unread/file; git commit -q --allow-empty -m empty"));
    for change in
        ["echo two > ../outside/a", "touch ~/flag", "touch ../outside/d/new", "echo t > ../tmp/t"]
    {
        let before = assert_hits(round(&world, &[T], ""));
        // The daemon may have run it again by now.
        let (after, _) = round(&world, &[T], change);
        assert!(after != before && after == world.command(T).ran(), "{change}: {after:?}");
    }
}

/// The script hides the denial, and would print `none` on its word.
#[test]
fn a_run_that_crosses_its_fence_is_made_again_inside_a_wider_one() {
    let world = world_with("cat \"$(cat which)\" 2> /dev/null || echo none");
    world.sh("echo one > a; echo two > ~/b; echo a > which");
    let _daemon = world.serve();
    assert_misses(round(&world, &[T], ""), VERIFIED);
    world.sh("echo ~/b > which");
    assert_eq!(assert_hits(round(&world, &[T], "")).out(), "two\n");
}

#[test]
fn a_user_is_looked_up_and_a_script_in_bin_is_as_it_is() {
    let world = world_with("ls -l t.sh > /dev/null; cksum bin/tool");
    world.sh("mkdir bin; echo cd $PWD > bin/tool");
    let _daemon = world.serve();
    assert_misses(round(&world, &[T], ""), VERIFIED);
    assert_eq!(assert_hits(round(&world, &[T], "")).out(), world.sh(T));
}

#[test]
fn a_link_that_climbs_out_of_the_clone_is_not_replayed() {
    let world = world_with("echo started; ln -s ../../../../../../../../../../../etc up");
    assert!(tried(&world).contains("leads out of its clone"));
}

#[test]
fn a_file_of_another_user_is_not_taken_for_ones_own() {
    let world = World::on(&Host { user: User::Ordinary, ..host() });
    world.write(T, "#!/bin/sh\necho started; test -w theirs\n");
    std::fs::write(world.path("theirs"), "").unwrap();
    let is_theirs = world.host.switches_to().is_some();
    assert_eq!(tried(&world).contains("whose owner a clone cannot keep"), is_theirs);
}

#[test]
fn live_files_stay_as_they_are() {
    let world = world_with("echo started; ln ../outside/a hard; echo x >> hard; echo x >> soft");
    world.sh("echo live > ../outside/a; ln -s \"$PWD/../outside/a\" soft");
    assert!(tried(&world).contains("it wrote outside"));
    assert_eq!(world.read("../outside/a"), "live\n");
    world.sh(T);
    assert_eq!(world.read("../outside/a"), "live\nx\nx\n");
}

#[test]
fn credentials_are_unreadable_and_stay_out_of_the_report() {
    let world = world_with("echo started; cat ~/.ssh/id; true");
    world.write(world.home().join(".ssh/id"), "the-key");
    assert!(!tried(&world).contains("the-key"));
    assert!(world.sh(T).contains("the-key"));

    let _daemon = world.serve();
    world.allow("./t.sh --token hunter2");
    world.ahead(&[T, "--token", "hunter2"]);
    let mut report = String::new();
    crate::support::wait_for("the taint to be on record", || {
        report = world.toolahead(&["doctor", "--report", "--view", "clone"]).ok();
        report.contains("t.sh: it read a secret")
    });
    assert_eq!(report.matches("self-test passed").count(), 8, "{report}");
    for private in ["the-key", "hunter2", world.root().to_str().unwrap()] {
        assert!(!report.contains(private), "{report}");
    }
}

#[test]
fn loopback_is_closed() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let world = world_with(&format!("echo started; bash -c ': > /dev/tcp/127.0.0.1/{port}'; true"));
    assert!(tried(&world).contains("it tried the network"));
    assert!(listener.accept().is_err());
    world.sh(T);
    assert!(listener.accept().is_ok());
}
