//! What outlasts the daemon: the totals, the reasons for misses, the audit log and the history.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Host, Run, World};

fn json_of(world: &World, arguments: &[&str]) -> Value {
    serde_json::from_str(&world.toolahead(arguments).ok()).unwrap()
}

#[test]
fn the_totals_outlast_the_daemon_and_add_up_over_projects() {
    let world = World::new();
    assert!(world.toolahead(&["status", "--line"]).ok().contains("0 s saved today (0/0 hits)"));
    for folder in [world.workspace(), world.workspace(), world.outside()] {
        let there = |arguments: &[&str]| world.toolahead(arguments).current_dir(&folder).ok();
        there(&["allow", "echo one"]);
        let _daemon = world.serve_with(world.serve_command().current_dir(&folder));
        there(&["ahead", "--wait", "--", "echo", "one"]);
        there(&["run", "--", "echo", "one"]);
        crate::support::wait_for("the verdict", || there(&["status"]).contains("hit, saved"));
    }
    let status = json_of(&world, &["status", "--json"]);
    assert_eq!([&status["pid"], &status["totals"]["all"]["hits"]], [&json!(null), &json!(2)]);
    assert_eq!(status["totals"]["checks"][0]["check"], "echo one");
    assert!(world.toolahead(&["status"]).ok().contains("2 of 2 calls replayed"));
    assert!(world.toolahead(&["status", "--line"]).ok().ends_with(" in all\n"));
    assert_eq!(json_of(&world, &["status", "--all", "--json"])["all"]["hits"], 3);
    let table = world.toolahead(&["status", "--all"]).ok();
    assert!(
        table.lines().count() == 4 && table.lines().last().unwrap().contains(" 3/3 "),
        "{table}"
    );
}

#[test]
fn why_tells_the_reasons_apart_and_needs_no_daemon() {
    let mut world = World::new();
    world.set("PREFETCH_MAX_EXPENSIVE", "0");
    let mut kinds = Vec::new();
    world.write("mine", "#!/bin/sh\n");
    world.write("Makefile", "test:\n\t@:\n");
    for (least_ms, edits) in [("60000", [true, true]), ("0", [true, false])] {
        let _daemon =
            world.serve_with(world.serve_command().env("PREFETCH_MIN_COMMAND_MS", least_ms));
        world.toolahead(&["run", "--setting"]).ok();
        world.counting(|| world.run(&["./mine", "--token", "hunter2"]));
        for (round, edits) in edits.into_iter().enumerate() {
            if edits {
                world.write("edited", format!("{least_ms} {round}"));
                world.wait_until("the edit", |now| {
                    now["stats"]["mutations"].as_u64() > Some(round as u64)
                });
            }
            let before = world.status()["table"].clone();
            world.counting(|| world.run(&["make", "test"]));
            world.wait_until("the call to end", |now| now["table"] != before);
        }
    }
    for record in json_of(&world, &["why", "--json"]).as_array().unwrap() {
        kinds.push(record["kind"].as_str().unwrap().to_owned());
    }
    let expected = "not_admitted first_sighting too_cheap not_admitted no_slot rerun";
    assert_eq!(kinds.join(" "), expected);
    let text = world.toolahead(&["why"]).ok();
    for remedy in ["allow --pattern './mine ", "PREFETCH_MIN_COMMAND_MS", "PREFETCH_MAX_EXPENSIVE"]
    {
        assert_eq!(text.matches(remedy).count(), 1, "{remedy} in {text}");
    }
    assert_eq!(world.sh("grep -rl hunter2 ~/.toolahead || :"), "");
}

#[test]
fn audit_filters_new_records_and_old() {
    let world = World::new();
    world.allow("echo one");
    let old = json!({"version": 1, "time": 1.7e9, "argv": ["make", "a\x1b[2J"], "dir": "web", "fate": "tainted",
        "denials": ["it tried the network"], "wall_s": 1.5});
    let state = world.sh("printf %s ~/.toolahead/projects/*");
    world.write(format!("{state}/audit.1.jsonl"), format!("\u{feff}{old}\r\n\r\n{{\"cut\r\n"));
    let daemon = world.serve();
    let payload = json!({"session_id": "s-1", "cwd": world.workspace(), "hook_event_name": "UserPromptSubmit"});
    world.sh(&format!("echo '{payload}' | toolahead hook claude"));
    world.wait_until("the prompt", |now| now["latency"].is_object());
    world.ahead(&["echo", "one"]);
    assert!(world.counting(|| world.run(&["echo", "one"])).1);
    drop(daemon);

    let programs = |filter: &str| {
        let lines = world.toolahead(&["audit", "--json"]).args(filter.split_whitespace()).ok();
        let first = |line| serde_json::from_str::<Value>(line).unwrap()["argv"][0].take();
        Value::from_iter(lines.lines().map(first))
    };
    let own = format!("--user {} --agent claude --session s-", world.sh("id -un").trim());
    for filter in [&own, "--since 1h", "--since 2024-01-01", "--fate Replayed", "--last 1"] {
        assert_eq!(programs(filter), json!(["echo"]), "{filter}");
    }
    assert_eq!(programs("--all"), json!(["make", "echo"]));
    let ran = world.toolahead(&["audit", "--command", "make"]).env("TZ", "UTC").ran();
    let shown = "2023-11-14 22:13:20  tainted       1.5 s  - - -  make a\\u{1b}[2J (in web)\n    it tried the network\n";
    assert_eq!(ran.out(), shown);
    assert!(ran.err().contains("skipped 1 damaged"), "{ran:?}");
}

#[test]
fn a_cached_history_serves_a_checkout_at_another_path() {
    let mut world = World::new();
    world.set("PREFETCH_TABLE", world.temp().join("history.json"));
    world.set("PREFETCH_MIN_COMMAND_MS", "0");
    for (job, folder) in [world.workspace(), world.outside()].into_iter().enumerate() {
        let there = |arguments: &[&str]| world.toolahead(arguments).current_dir(&folder).ok();
        world.write(folder.join("Makefile"), "test:\n\t@cat input\n");
        let daemon = world.serve_with(world.serve_command().current_dir(&folder));
        there(&["run", "--setting"]);
        world.write(folder.join("input"), job.to_string());
        let shows = |key: &str| {
            let status: Value = serde_json::from_str(&there(&["status", "--json"])).unwrap();
            status[key].to_string().contains(&format!("make -C {} test", folder.display()))
        };
        if job == 0 {
            there(&["run", "--", "make", "-C", folder.to_str().unwrap(), "test"]);
        }
        crate::support::wait_for("the check", || shows(if job == 0 { "table" } else { "cache" }));
        drop(daemon);
        fs::remove_dir_all(world.home().join(".toolahead")).unwrap();
    }
}

#[cfg(target_os = "linux")]
mod machine_policy {
    use std::os::unix::fs::PermissionsExt;

    use nix::mount::{MsFlags, mount};

    use super::*;
    use crate::support::{Host, mounts};

    const PATH: &str = toolahead_store::MachinePolicy::PATH;

    /// Gives this thread and its children an `/etc` of their own.
    fn private_etc(world: &World) {
        let layers = world.outside().join("etc");
        fs::create_dir(&layers).unwrap();
        mounts::tmpfs(&layers, "mode=755");
        let [upper, work] = ["upper", "work"].map(|name| layers.join(name));
        fs::create_dir_all(upper.join("toolahead")).and_then(|()| fs::create_dir(&work)).unwrap();
        let options =
            format!("lowerdir=/etc,upperdir={},workdir={}", upper.display(), work.display());
        mount(Some("overlay"), "/etc", Some("overlay"), MsFlags::empty(), Some(&*options)).unwrap();
        nix::mount::umount2(&layers, nix::mount::MntFlags::MNT_DETACH).unwrap();
    }

    fn it_narrows_whatever_the_user_says_and_a_broken_one_stops_all(host: &Host) {
        let world = World::on(host);
        private_etc(&world);
        let policy = "verify = true\n[rules]\ndeny = ['echo denied']\n[sandbox]\nisolation = 'strict'\nsecret = ['key']\n";
        ["echo denied", "echo one", "cat key"].iter().for_each(|line| world.allow(line));
        fs::write(PATH, policy).unwrap();
        world.write("key", "secret");
        let mut serve = world.toolahead(&["serve", "--isolation", "auto", "--port", "0"]);
        let _daemon = world.serve_with(serve.env("TOOLAHEAD_VERIFY", "0"));
        let status = world.status();
        assert_eq!(
            [&status["isolation"]["level"], &status["config"]["verify"]],
            [&json!("strict"), &json!(true)]
        );
        assert!(world.ahead(&["echo", "denied"]).err().contains(PATH));
        world.ahead(&["cat", "key"]);
        assert_eq!(world.stat("tainted_runs"), 1);
        assert!(world.ahead(&["echo", "one"]).status.success());

        fs::set_permissions(PATH, fs::Permissions::from_mode(0o666)).unwrap();
        let refused = world.ahead(&["echo", "one"]);
        assert!(refused.err().contains("writable only by root"), "{refused:?}");
        assert_eq!(world.status()["cache"], json!([]));
        assert!(world.toolahead(&["status"]).ok().contains("writable only by root"));
        assert_eq!(world.run(&["echo", "one"]).out(), "one\n");
    }

    on_host!(overlay: it_narrows_whatever_the_user_says_and_a_broken_one_stops_all);
}

#[test]
fn a_slow_script_that_the_shim_does_not_see_is_named_once_it_is_repeated() {
    let world = World::on(&Host::default());
    world.write("smoke.sh", "#!/bin/sh\nsleep 1.1\n");
    let _daemon = world.serve();
    for is_repeated in [false, true] {
        world.hook("PreToolUse", "./smoke.sh | tail");
        world.sh("./smoke.sh");
        world.hook("PostToolUse", "./smoke.sh | tail");
        assert_eq!(world.why().contains("toolahead allow --pattern ./smoke.sh"), is_repeated);
    }
}
