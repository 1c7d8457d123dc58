//! Verify mode: a call that would hit runs for real, and the two are compared.

use crate::support::{Daemon, Ran, Run, World, wait_for};

const T: &str = "./t.sh";

fn project(script: &str) -> (World, Daemon) {
    let mut world = World::new();
    world.set("TOOLAHEAD_VERIFY", "1");
    world.set("PREFETCH_MAX_EXPENSIVE", "0");
    world.write(T, format!("#!/bin/sh\n{script}\n"));
    world.allow(T);
    let daemon = world.serve();
    (world, daemon)
}

fn verified(world: &World, line: &str) -> Ran {
    let before = world.stat("verified");
    let call = |verb: &str| world.command("sh").args(["-c", &line.replace('@', verb)]).ran();
    call("toolahead ahead --wait --");
    let ran = call("toolahead run --");
    world.wait_until("the comparison", |now| now["stats"]["verified"] == before + 1);
    ran
}

#[test]
fn the_agent_gets_the_real_run_and_durations_are_no_difference() {
    let script = "echo once >> log; echo took $(date +%N)ns | tee report; echo warned >&2; exit 3";
    let (world, _daemon) = project(script);
    for line in ["@ ./t.sh", "@ ./t.sh > ../outside/all 2>&1"] {
        assert_eq!(verified(&world, line).code(), Some(3));
    }
    assert_eq!(world.read("../outside/all"), world.read("report") + "warned\n");
    assert_eq!(world.read("log"), "once\nonce\n");
    assert_eq!([world.stat("verify_differences"), world.stat("hits")], [0, 0], "{}", world.why());
    assert!(world.toolahead(&["status"]).ok().contains("2 calls, of which 0 differed"));
}

#[test]
fn other_output_is_shown_and_other_files_suspend_the_check() {
    let random = "$(tr -dc g-z < /dev/urandom | head -c 12)";
    let cases = [
        (format!("echo {random}"), "lines on stdout differ", false),
        (format!("echo {random} > made"), "made has other content", true),
        (format!("touch new-{random}"), "was written only during the real run", true),
    ];
    for (script, told, suspends) in cases {
        let (world, daemon) = project(&script);
        let ran = verified(&world, "@ ./t.sh");
        let why = world.why();
        assert!(why.contains(told) && why.contains(ran.out().trim()), "{why}");
        drop(daemon);

        let _daemon = world.serve();
        assert_eq!(world.ahead(&[T]).status.success(), !suspends);
        assert_eq!(world.toolahead(&["verify", "--resume"]).ok().contains(T), suspends);
        assert!(world.ahead(&[T]).status.success());
    }
}

#[test]
fn what_only_the_real_run_does_to_the_names_is_a_difference() {
    // This variable may differ between the two.
    let (world, _daemon) = project(r#"[ "$CODEX_TOOL_CALL_ID" = ahead ] || eval "$1""#);
    world.sh("touch a b; mkdir d e");
    for (change, told) in [
        ("rm a", "a was removed"),
        ("mv d moved", "d was removed"),
        ("mkdir new", "new was written"),
        ("ln b second", "second was written"),
        ("chmod 700 e", "e was written"),
    ] {
        world.toolahead(&["allow", &format!("{T} '{change}'")]).ok();
        let ahead = format!("CODEX_TOOL_CALL_ID=ahead toolahead ahead --wait -- {T} '{change}'");
        world.sh(&format!("{ahead}; CODEX_TOOL_CALL_ID=real toolahead run -- {T} '{change}'"));
        wait_for(told, || world.why().contains(told));
    }
}

#[test]
fn the_log_of_tee_and_a_chmod_that_changes_nothing_are_none() {
    let (world, _daemon) = project("chmod +x t.sh; echo built");
    verified(&world, "@ ./t.sh | tee build.log");
    assert_eq!(world.stat("verify_differences"), 0, "{}", world.why());
}

#[test]
fn the_real_run_has_a_socket_if_its_caller_has() {
    let (world, _daemon) = project("test -S /dev/stdout && touch socket");
    let parent = "import socket, subprocess, sys
ours, theirs = socket.socketpair(); subprocess.run(sys.argv[1:], stdout=theirs)";
    world.write("../outside/parent.py", parent);
    verified(&world, "python3 -I ../outside/parent.py @ ./t.sh");
    assert_eq!((world.read("socket"), world.stat("verify_differences")), (String::new(), 0));
}

#[test]
fn another_status_suspends_it_too() {
    let (world, _daemon) = project("exit $(od -An -N1 -tu1 /dev/urandom)");
    while world.stat("verify_differences") == 0 {
        verified(&world, "@ ./t.sh");
    }
    world.counting(|| world.run(&[T]));
    assert!(world.why().contains("verify mode once found that the status was"), "{}", world.why());
}

#[test]
fn a_real_run_whose_reader_leaves_is_not_compared() {
    let (world, _daemon) = project("seq 200000 || exit 9");
    let call = |verb: &str| world.sh(&format!("toolahead {verb} -- ./t.sh 2>&1 | head -1"));
    call("ahead --wait");
    assert_eq!(call("run"), "1\n");
    world.wait_until("the result to go", |now| now["cache"][0].is_null());
    assert_eq!([world.stat("reservations"), world.stat("verified")], [1, 0]);
}
