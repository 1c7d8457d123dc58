//! `run` on a miss: what it may run, what it shows, and how it ends.

use nix::sys::signal::Signal;
use serde_json::json;

use super::client::{Answer, Client, world};
use crate::support::{Run, World, wait_for};

/// Starts a child that ignores SIGTERM, records its id, and waits.
const STUBBORN: &str =
    "#!/bin/sh\necho started\n(trap '' TERM; exec sleep 600) &\necho $! >new\nmv new pid\nwait\n";

fn approved(script: &str) -> World {
    let world = world();
    world.write("t.sh", script);
    world.allow("./t.sh");
    world
}

fn child_is_alive(world: &World) -> bool {
    let state =
        world.command("ps").args(["-o", "stat=", "-p", world.read("pid").trim()]).ran().out();
    !state.trim().is_empty() && !state.trim().starts_with('Z')
}

#[test]
fn stdout_comes_first_then_stderr_then_the_status() {
    let world =
        approved("#!/bin/sh\necho e >&2\ncat\nprintf 'o\\351\\r\\n'\nprintf tail >&2\nexit 3\n");
    let answer = Client::start(&world, &[]).run("./t.sh");
    assert_eq!(answer.text, "o\u{fffd}\r\ne\ntail\nProcess exited with code 3.\n");
    assert_eq!((answer.is_error, &answer.meta["exit_code"]), (false, &json!(3)));
}

#[test]
fn a_command_behaves_as_it_does_in_a_shell() {
    let world = world();
    world.write("plain", "echo no interpreter named\n");
    world.write("both", "#!/bin/sh\necho o1; echo e >&2; echo o2; exit 3\n");
    world.sh("chmod +x plain; mkdir sub");
    let mut client = Client::start(&world, &[]);
    for (command, text) in [
        ("./plain", "no interpreter named\n".to_owned()),
        ("printenv PWD", format!("{}\n", world.workspace().display())),
        ("cd sub && pwd | tail -1", format!("{}\n", world.path("sub").display())),
        ("cd sub && printenv PWD 2>&1", format!("{}\n", world.path("sub").display())),
        ("echo a; ./both | tail -1", "a\no2\ne\n".to_owned()),
        ("echo a && ./both 2>&1", "a\no1\ne\no2\nProcess exited with code 3.\n".to_owned()),
        ("yes | head -1", "y\n".to_owned()),
        ("sh -c 'yes | head -1'", "y\n".to_owned()),
        ("sh -c 'kill -9 $$'", "Process exited with code 137.\n".to_owned()),
    ] {
        world.allow(command);
        assert_eq!(client.run(command).text, text);
    }
    world.allow("no-such-program");
    assert_eq!(client.run("no-such-program").meta["exit_code"], 127);
}

#[test]
fn long_output_keeps_its_start_and_its_end() {
    let world = approved(
        "#!/bin/sh\necho first\nhead -c 50000000 /dev/zero | tr '\\0' x\necho last\necho oops >&2\n",
    );
    let text = Client::start(&world, &[]).run("./t.sh").text;
    assert_eq!(
        text.replace('x', ""),
        "first\n\n[ToolAhead] Output truncated: 49868939 bytes of stdout left out.\nlast\noops\n"
    );
    assert!(text.len() < 132_000);
}

#[test]
fn only_an_approved_command_runs_unconfined() {
    let world = world();
    world.write("t.sh", "#!/bin/sh\ntouch ../outside/ran\n");
    world.write("Makefile", "test:\n\t@touch ../outside/ran\n");
    world.write(".prefetch-replay.json", r#"{"commands": ["./t.sh"]}"#);
    let mut client = Client::start(&world, &[]);
    let mut refused = |command: &str| {
        let Answer { text, is_error, .. } = client.run(command);
        assert!(is_error && text.starts_with("command is not replayable; "), "{command}: {text}");
        assert!(!world.outside().join("ran").exists());
    };
    // The first is admitted by nothing; the others only to the sandbox, which stops the write.
    ["touch ../outside/ran", "make test", "./t.sh"].into_iter().for_each(&mut refused);
    world.allow("./t.sh");
    ["./t.sh; touch ../outside/ran", "./t.sh x", "A=1 ./t.sh"].into_iter().for_each(&mut refused);
    world.toolahead(&["deny", "./t.sh"]).ok();
    refused("./t.sh");

    world.allow("make test");
    assert!(!client.run("make test").is_error && world.outside().join("ran").exists());
}

#[test]
fn a_timeout_ends_the_whole_group() {
    let world = approved(STUBBORN);
    let answer = Client::start(&world, &["--command-timeout", "2"]).run("./t.sh");
    assert_eq!(
        answer.text,
        "started\ntoolahead: command timed out after 2.0s\nProcess exited with code 124.\n"
    );
    wait_for("the child to end", || !child_is_alive(&world));
}

#[test]
fn a_long_call_reports_progress_blocks_nothing_and_can_be_cancelled() {
    let world = approved(STUBBORN);
    let mut client = Client::start(&world, &[]);
    let call =
        json!({"name": "run", "arguments": {"command": "./t.sh"}, "_meta": {"progressToken": "p"}});
    let id = client.send("tools/call", call);
    let progress = client.receive();
    assert_eq!(progress["method"], "notifications/progress");
    assert_eq!(progress["params"]["progressToken"], "p");

    let write = client.begin("write_file", json!({"path": "f", "content": ""}));
    while client.receive()["id"] != write {}
    wait_for("the child to start", || world.path("pid").exists());
    assert!(child_is_alive(&world));

    client.notify("notifications/cancelled", json!({"requestId": id}));
    wait_for("the child to end", || !child_is_alive(&world));
    let ping = client.send("ping", json!({}));
    let mut replies = std::iter::repeat_with(|| client.receive()).filter(|it| !it["id"].is_null());
    assert_eq!(replies.next().unwrap()["id"], ping, "a cancelled call gets no reply");
}

#[test]
fn a_command_ends_with_the_server() {
    for signal in [None, Some(Signal::SIGTERM), Some(Signal::SIGKILL)] {
        let world = approved(STUBBORN);
        let mut client = Client::start(&world, &[]);
        client.begin("run", json!({"command": "./t.sh"}));
        wait_for("the child to start", || world.path("pid").exists());
        assert!(child_is_alive(&world));
        match signal {
            Some(signal) => client.process.signal(signal),
            None => client.close_stdin(),
        }
        client.process.wait();
        wait_for("the child to end", || !child_is_alive(&world));
    }
}
