//! `toolahead codex` around a script in Codex's place. `tests/agents` has the real one.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;

use crate::support::{Run, World, wait_for};

fn relay(world: &World, script: &str, arguments: &[&str]) -> Command {
    world.write("bin/codex", format!("#!/bin/sh\n{script}\n"));
    let mut command = world.toolahead(&["codex"]);
    command.args(arguments).env("PATH", format!("{}:/usr/bin:/bin", world.path("bin").display()));
    command
}

#[test]
fn arguments_bytes_and_status_pass_unchanged() {
    let world = World::new();
    let script = r#"printf '%s|' "$@"; printf '\r\n\377{'; echo warning >&2; exit 7"#;
    for (arguments, given) in [
        (&["--", "-m", "a b"][..], "exec|--json|-m|a b|"),
        (&["--event-timeout", "1", "-m", "x", "--", "-y"], "exec|--json|-m|x|--|-y|"),
        (&["--event-url", "unused", "--json", "fix"], "exec|--json|fix|"),
    ] {
        let ran = relay(&world, script, arguments).ran();
        assert_eq!(ran.stdout, [given.as_bytes(), b"\r\n\xff{"].concat(), "{ran:?}");
        assert_eq!((ran.code(), ran.err().as_str()), (Some(7), "warning\n"));
    }
}

#[test]
fn a_signal_reaches_codex_and_its_death_is_ours() {
    let world = World::new();
    let mut process = relay(&world, "touch up; exec sleep 600", &[]).start();
    wait_for("codex to start", || world.path("up").exists());
    process.signal(Signal::SIGTERM);
    assert_eq!(process.wait().signal(), Some(Signal::SIGTERM as i32));
}

#[test]
fn codex_sees_that_our_reader_has_left() {
    let world = World::new();
    let mut process = relay(&world, "exec yes", &[]).stdout(Stdio::piped()).start();
    process.0.stdout = None;
    assert_eq!(process.wait().code(), Some(128 + Signal::SIGPIPE as i32));
}

#[test]
fn a_missing_codex_is_named() {
    let world = World::new();
    let ran = world.toolahead(&["codex", "fix"]).env("PATH", world.outside()).ran();
    assert!(ran.code() == Some(2) && ran.err().contains("cannot start codex"), "{ran:?}");
}
