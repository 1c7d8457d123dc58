//! What the daemon learns and runs ahead by itself, and the reports `status` and `simulate`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Run, World};

const TEST: &[&str] = &["make", "test"];

/// `make test` takes long enough to be worth running ahead, reads `input` and then does `more`.
fn project(more: &str) -> World {
    let world = World::new();
    world.write("Makefile", format!("test:\n\t@sleep 0.25; cat input; {more}\n"));
    world.write("input", "0");
    world
}

fn edit(world: &World, text: impl ToString) {
    let before = world.stat("mutations");
    world.write("input", text.to_string());
    world.wait_until("the edit to count", |now| now["stats"]["mutations"].as_u64() > Some(before));
}

/// Sends one of Claude Code's events. `command` is that of a shell call.
pub fn hook(world: &World, event: &str, command: &str) {
    let payload = json!({
        "hook_event_name": event, "session_id": "s", "cwd": world.workspace(),
        "tool_name": "Bash", "tool_use_id": command, "tool_input": {"command": command},
    });
    let mut hook = world.toolahead(&["hook", "claude"]).stdin(Stdio::piped()).start();
    hook.0.stdin.take().unwrap().write_all(payload.to_string().as_bytes()).unwrap();
    assert!(hook.wait().success());
}

#[test]
fn an_unlikely_check_starts_during_its_approval_prompt_or_after_an_unknown_program() {
    let mut world = project("true");
    // No guess has this much of the chances.
    world.set("PREFETCH_BASH_CONF", "2");
    world.sh("git init -q");
    let _daemon = world.serve();
    world.run(TEST);
    for (round, line) in ["make test", "unknown && make test"].into_iter().enumerate() {
        edit(&world, round + 1);
        hook(&world, "PreToolUse", line);
        if line == "make test" {
            // The two events would race for the daemon.
            world.wait_until("a run", |now| {
                hook(&world, "PermissionRequest", line);
                now["stats"]["sandbox_runs"] == 1
            });
        }
        world.wait_prepared();
        assert!(world.counting(|| world.run(TEST)).1, "{}", world.why());
        hook(&world, "PostToolUse", line);
    }
}

#[test]
fn a_check_run_once_is_replayed_in_every_later_round_and_status_shows_it() {
    let world = project("true");
    let _daemon = world.serve();
    assert!(!world.counting(|| world.run(TEST)).1);
    for round in 1..=3 {
        edit(&world, round);
        world.wait_prepared();
        let (ran, hit) = world.counting(|| world.run(TEST));
        assert_eq!((ran.out(), hit), (round.to_string(), true), "{}", world.why());
    }
    assert_eq!(world.status()["table"][0].as_array().unwrap()[..2], ["edit", "make test"]);
    let text = world.toolahead(&["status"]).ok();
    assert!(text.starts_with("Saved "), "{text}");
    for expected in ["3 of 4 calls replayed", "1 first sighting", "hit, saved", " view\n", "✓ "] {
        assert!(text.contains(expected), "{expected} in {text}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn one_run_serves_any_timeout_that_it_ended_within() {
    let mut world = project("true");
    world.set("PREFETCH_MAX_EXPENSIVE", "0");
    world.write("own/timeout", "#!/bin/sh\necho own\n");
    let _daemon = world.serve();
    let call = |words: &[&str]| {
        world.ahead(TEST);
        let (ran, hit) = world.counting(|| world.run(&[words, TEST].concat()));
        (ran.out(), ran.code(), hit)
    };
    assert_eq!(call(&["timeout", "-k", "5", "10m"]), ("0".to_owned(), Some(0), true));
    assert_eq!(call(&["timeout", "0.1"]), (String::new(), Some(124), false));
    assert_eq!(call(&["own/timeout", "600"]), ("own\n".to_owned(), Some(0), false));
}

#[test]
fn the_check_of_the_file_just_edited_is_replayed_on_its_first_call() {
    let world = World::new();
    world.write("check", "sleep 0.25; cat $1\n");
    world.toolahead(&["allow", "--pattern", "sh check *"]).ok();
    let _daemon = world.serve();
    // A call that was never made needs the shell's setting, which the shim hands over.
    world.toolahead(&["run", "--setting"]).ok();
    for name in ["a.txt", "b.txt", "c.txt", "d.txt"] {
        let before = world.stat("mutations");
        world.write(name, name);
        world.wait_until("the edit", |now| now["stats"]["mutations"].as_u64() > Some(before));
        if name == "d.txt" {
            let call = format!("sh check {name}");
            world.wait_until("its check", |now| now["cache"].to_string().contains(&call));
        }
        let (ran, hit) = world.counting(|| world.run(&["sh", "check", name]));
        assert!(ran.out().ends_with(name), "{}", ran.out());
        assert!(hit || name != "d.txt", "{}", world.why());
    }
}

#[test]
fn a_guess_starts_again_when_a_new_sessions_variables_arrive() {
    let mut world = project("true");
    let _daemon = world.serve();
    world.set("PROXY", "old");
    world.toolahead(&["run", "--setting"]).ok();
    world.run(TEST);
    world.wait_until("the call to be learned", |now| now["table"] != json!([]));
    edit(&world, 1);
    world.wait_prepared();
    world.set("PROXY", "new");
    world.toolahead(&["run", "--setting"]).ok();
    world.wait_until("another run", |now| now["stats"]["sandbox_runs"] == 2);
    world.wait_prepared();
    assert!(world.counting(|| world.run(TEST)).1, "{}", world.why());
}

#[test]
fn a_call_that_keeps_tainting_is_no_longer_run_ahead() {
    let world = project("test -z \"$$(cat target)\" || touch \"$$(cat target)\"");
    world.write("target", world.outside().join("mark").to_str().unwrap());
    let _daemon = world.serve();
    world.run(TEST);
    for round in 1..=3 {
        edit(&world, round);
        world.wait_until("a tainted run", |now| now["stats"]["tainted_runs"] == round);
        assert!(!world.counting(|| world.run(TEST)).1);
    }
    let runs = world.stat("sandbox_runs");
    for round in 4..=6 {
        edit(&world, round);
        let (ran, hit) = world.counting(|| world.run(TEST));
        assert_eq!((ran.out(), ran.code(), hit), (round.to_string(), Some(0), false));
    }
    assert_eq!(world.stat("sandbox_runs"), runs);
}

#[test]
fn history_outlasts_the_daemon_and_a_damaged_one_is_set_aside() {
    let mut world = project("true");
    let table = world.outside().join("table.json");
    world.set("PREFETCH_TABLE", &table);
    world.set("TOKEN", "hunter2");
    let learned_after = |step: &dyn Fn()| {
        let daemon = world.serve();
        step();
        let table = world.status()["table"].to_string();
        world.toolahead(&["stop"]).ok();
        (table.contains("make test"), daemon.log())
    };
    learned_after(&|| {
        world.run(TEST);
        world.wait_until("the call to be learned", |now| now["table"] != json!([]));
    });
    assert!(learned_after(&|| ()).0);
    assert!(!fs::read_to_string(&table).unwrap().contains("hunter2"));

    fs::write(&table, "{\"version\":1,").unwrap();
    let (learned, log) = learned_after(&|| ());
    assert!(!learned && log.contains("table.json.damaged"), "{log}");
}

#[test]
fn status_without_a_daemon_names_the_remedy() {
    let world = World::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || drop(listener.accept()));
    for arguments in [&["status"][..], &["status", "--json", "--url", &url]] {
        let ran = world.toolahead(arguments).ran();
        assert_eq!((ran.code(), ran.out().as_str()), (Some(1), ""));
        assert!(ran.err().contains("toolahead serve"), "{}", ran.err());
    }
    assert_eq!(world.toolahead(&["status", "--url", "4242"]).ran().code(), Some(2));
}

#[test]
fn status_watch_prints_an_object_a_line_until_its_reader_leaves() {
    let world = World::new();
    let _daemon = world.serve();
    let mut watch =
        world.toolahead(&["status", "--json", "--watch"]).stdout(Stdio::piped()).spawn().unwrap();
    let lines: Vec<_> = BufReader::new(watch.stdout.take().unwrap()).lines().take(2).collect();
    let hits = |line| serde_json::from_str::<Value>(line).unwrap()["stats"]["hits"].clone();
    assert!(watch.wait().unwrap().success());
    assert_eq!(lines.iter().flatten().map(|line| hits(line)).collect::<Vec<_>>(), [0, 0]);
}

#[test]
fn simulate_learns_each_project_apart_and_runs_nothing() {
    let world = project("touch ran");
    let edit =
        json!({"tool": "edit", "path": "/w/a.c", "ok": true, "think_ms": 6000, "tool_ms": 0});
    let test = json!({"tool": "run", "command": "make test 2>&1 | tail", "ok": true, "think_ms": 4000, "tool_ms": 10000});
    for file in ["a/1.jsonl", "a/2.JSONL", "b/1.jsonl"] {
        world.write(format!("traces/{file}"), format!("{edit}\n{test}\n{edit}\n{test}\n"));
    }
    world.write("traces/b/notes.jsonl", "{}\n");

    let text =
        world.toolahead(&["simulate", "traces", "--slots", "1", "--slowdown", "1", "--json"]).ok();
    let report: Value = serde_json::from_str(&text).unwrap();
    let figures =
        ["wall_s", "saved_s", "oracle_s", "skipped_files"].map(|key| report[key].as_f64().unwrap());
    assert_eq!(figures, [120.0, 16.0, 24.0, 1.0], "{text}");
    assert_eq!([&report["projects"]["a"]["hits"], &report["projects"]["b"]["hits"]], [3, 1]);
    // Tracing then takes 2 s of each lead of 4 s.
    let text = world.toolahead(&["simulate", "traces"]).ok();
    assert!(text.contains("6.67% of wall time") && text.contains("never measured: make"), "{text}");
    assert!(!world.path("ran").exists());
}

#[test]
fn simulate_refuses_a_folder_without_sessions() {
    let world = World::new();
    for (folder, cause) in [(".", "no .jsonl file below ."), ("absent", "cannot read absent")] {
        let ran = world.toolahead(&["simulate", folder]).ran();
        assert_eq!(ran.code(), Some(2));
        assert!(ran.err().contains(cause), "{}", ran.err());
    }
}
