//! The server with a daemon: hits, fresh results and the sandbox.

use serde_json::json;

use super::client::{Answer, Client, world};
use crate::support::{Run, World, tools, wait_for};

/// Takes long enough to be worth running ahead, and shows what it depends on.
const CHECK: &str =
    "#!/bin/sh\nsleep 0.4\ncat data current/name\nls -d out/*/\n./helper || echo refused >&2\n";

fn project() -> World {
    let world = world();
    world.write("t.sh", CHECK);
    world.sh("mkdir v1 v2 out out/a; echo 1 >v1/name; echo 2 >v2/name; ln -s v1 current");
    world.sh("echo aaa >data; printf '#!/bin/sh\\necho helped\\n' >helper");
    world.allow("./t.sh");
    world
}

/// Edits, and waits for the run ahead that follows.
#[track_caller]
fn prepare(world: &World, client: &mut Client, [path, old, new]: [&str; 3]) {
    // Counted while none is in progress, since one might outlive the edit and leave no need for another.
    let mut runs = None;
    world.wait_until("earlier runs to end", |now| {
        runs = now["stats"]["sandbox_runs"].as_u64();
        now["inflight"] == json!([])
    });
    client.edit(path, old, new);
    world.wait_until("a run ahead", |now| now["stats"]["sandbox_runs"].as_u64() > runs);
    world.wait_prepared();
}

#[track_caller]
fn hit_after_edit(world: &World, client: &mut Client, edit: [&str; 3], command: &str) -> Answer {
    prepare(world, client, edit);
    let answer = client.run(command);
    assert!(answer.is_hit(), "{answer:?}\n{}", world.why());
    answer
}

#[test]
fn pytest_in_a_venv_inside_the_project_hits_through_the_sdk() {
    let mut world = world();
    let python = tools().join("python/bin/python");
    world.command(&python).args(["-m", "venv", "--without-pip", ".venv"]).ok();
    let packages = "import site; print(site.getsitepackages()[0])";
    let shared = world.command(&python).args(["-c", packages]).ok();
    let own = world.command(world.path(".venv/bin/python")).args(["-c", packages]).ok();
    world.write(format!("{}/pytest.pth", own.trim()), shared);
    let path = world.env["PATH"].to_str().unwrap().to_owned();
    world.set("PATH", format!("{}:{path}", world.path(".venv/bin").display()));
    world.write("calc.py", "def add(a, b):\n    return a - b - 0\n");
    world.write(
        "test_calc.py",
        "import sys\nfrom calc import add\n\ndef test_add():\n    assert '.venv' in sys.prefix\n    assert add(2, 3) == 5\n",
    );
    let command = "python3 -m pytest --junitxml=report.xml";
    world.allow(command);
    let _daemon = world.serve();
    let (mut client, found) = Client::sdk(&world, "auto");
    assert_eq!(found["version"], "2026-07-28");
    assert!(client.run(command).text.contains("1 failed"));
    world.sh("rm -r report.xml __pycache__ .pytest_cache");

    let answer = hit_after_edit(&world, &mut client, ["calc.py", "a - b - 0", "a + b"], command);

    assert!(answer.text.contains(&format!("rootdir: {}\n", world.workspace().display())));
    assert!(answer.text.contains("1 passed"), "{answer:?}");
    assert!(["saved_s", "waited_s", "native_s"].iter().all(|key| answer.meta[key].is_f64()));
    assert!(world.read("report.xml").contains(r#"failures="0""#));
    let replayed = world.sh("find . | sort");
    world.sh(&format!("rm -r report.xml __pycache__ .pytest_cache; {command}"));
    assert_eq!(replayed, world.sh("find . | sort"));
}

#[test]
fn cargo_hits_through_the_sdk_and_leaves_a_finished_build() {
    let world = world();
    world.write(
        "Cargo.toml",
        "[package]\nname = \"calc\"\nedition = \"2021\"\n[lib]\ndoctest = false\n",
    );
    world.write("src/lib.rs", "#[test]\nfn adds() {\n    assert_eq!(2 - 3, 5);\n}\n");
    world.allow("cargo test");
    let _daemon = world.serve();
    let (mut client, found) = Client::sdk(&world, "legacy");
    assert_eq!(
        found["tools"],
        json!(["read_file", "search", "list_files", "edit_file", "write_file", "run"])
    );
    assert_eq!(client.run("cargo test").meta["exit_code"], 101);

    let answer =
        hit_after_edit(&world, &mut client, ["src/lib.rs", "2 - 3", "2 + 3"], "cargo test");

    let compiling = format!("Compiling calc v0.0.0 ({})", world.workspace().display());
    assert!(answer.text.contains(&compiling) && answer.text.contains("1 passed"), "{answer:?}");
    let real = world.command("cargo").arg("test").ran();
    assert!(real.status.success() && !real.err().contains("Compiling"), "{real:?}");
}

#[test]
fn a_change_behind_the_servers_back_gives_a_fresh_result() {
    let world = project();
    let _daemon = world.serve();
    let (mut client, _) = Client::sdk(&world, "auto");
    let mut shown = client.run("./t.sh").text;
    for (change, news) in [
        ("echo bbb >data", "bbb"),
        ("chmod +x helper", "helped"),
        ("mkdir out/b", "out/b"),
        ("ln -sfn v2 current", "\n2\n"),
    ] {
        prepare(&world, &mut client, ["t.sh", "sleep ", "sleep  "]);
        world.sh(change);
        let text = client.run("./t.sh").text;
        let real = world.command("./t.sh").ran();
        assert_eq!(text, real.out() + &real.err());
        assert!(text.contains(news) && !shown.contains(news), "{change}: {text}");
        shown = text;
    }
    hit_after_edit(&world, &mut client, ["t.sh", "sleep ", "sleep  "], "./t.sh");
}

#[test]
fn a_hit_reads_like_a_miss() {
    let world = world();
    world.write(
        "t.sh",
        "#!/bin/sh\nsleep 0.4 # a\necho e >&2\nseq 100000\nprintf '\\351'\nkill -9 $$\n",
    );
    world.allow("./t.sh");
    let missed = Client::start(&world, &[]).run("./t.sh");
    let _daemon = world.serve();
    let mut client = Client::start(&world, &[]);
    client.run("./t.sh");

    let hit = hit_after_edit(&world, &mut client, ["t.sh", "# a", "# b"], "./t.sh");

    assert!(!missed.is_hit() && missed.text.contains("truncated"));
    assert_eq!((hit.text, &hit.meta["exit_code"]), (missed.text, &json!(137)));
}

#[test]
fn a_check_hits_whatever_stands_around_it_and_reads_as_in_a_shell() {
    let world = world();
    world.write("sub/Makefile", "test:\n\t@sleep 0.3; seq 30000; echo round 0 >&2; exit 3\n");
    let _daemon = world.serve();
    let mut client = Client::start(&world, &[]);
    client.run("cd sub && make test 2>&1 | tail -20");
    for (round, line) in [
        "echo again && cd sub && make test 2>&1 | tail -3",
        "cd sub; make test 2>&1 | grep -c absent",
        "cd sub && make test 2>&1 | grep 999 | head -n 2",
    ]
    .into_iter()
    .enumerate()
    {
        let [old, new] = [round, round + 1].map(|number| format!("round {number}"));
        let hit = hit_after_edit(&world, &mut client, ["sub/Makefile", &old, &new], line);
        let real = world.command("sh").args(["-c", line]).ran();
        assert_eq!(hit.meta["exit_code"], real.code().unwrap());
        assert_eq!(hit.text.replace("Process exited with code 1.\n", ""), real.out(), "{line}");
    }
}

#[test]
fn a_family_runs_in_the_sandbox_and_a_denial_is_an_error() {
    let world = world();
    world.write("Makefile", "test:\n\t@sleep 0.4; echo one >made; echo done\n");
    let _daemon = world.serve();
    let mut client = Client::start(&world, &[]);
    assert_eq!(client.run("make test 2>&1 | tail -1").text, "done\n");
    assert_eq!(world.read("made"), "one\n");

    hit_after_edit(
        &world,
        &mut client,
        ["Makefile", "echo one", "echo two"],
        "make test 2>&1 | tail -1",
    );
    assert_eq!(world.read("made"), "two\n");

    client.edit("Makefile", ">made", ">../outside/made");
    let denied = client.run("make test");
    assert!(denied.is_error && denied.text.contains("outside/made"), "{denied:?}");
    assert!(!world.outside().join("made").exists());
    world.allow("make test");
    assert_eq!(client.run("make test").text, "done\n");
    assert_eq!(world.read("../outside/made"), "two\n");
}

#[test]
fn the_server_starts_the_daemon_and_reports_its_calls() {
    let world = World::new();
    let events = |world: &World| {
        let status = world.toolahead(&["status", "--json"]).ran().out();
        let status: serde_json::Value = serde_json::from_str(&status).ok()?;
        status["latency"]["distributions"]["tool_phase_ms"]["count"].as_u64()
    };
    let mut silent = Client::start(&world, &["--no-events"]);
    wait_for("the daemon", || events(&world).is_some());
    silent.call("list_files", json!({"pattern": "*"}));
    silent.close_stdin();
    silent.process.wait();

    let mut client = Client::start(&world, &[]);
    client.call("list_files", json!({"pattern": "*"}));
    wait_for("the call to be reported", || events(&world) > Some(0));
    assert_eq!(events(&world), Some(1));
}

#[test]
fn a_declared_command_waits_for_its_service_and_is_never_replayed() {
    let world = world();
    world.write(
        "toolahead.toml",
        r#"
        [services.web]
        command = "sleep 0.3; echo up >state; exec sleep 600"
        ready.command = "test -s state"
        prewarm = "manual"
        [services.broken]
        command = "exit 1"
        ready.command = "false"
        prewarm = "manual"
        [commands.e2e]
        match = "cat state"
        requires = ["web"]
        [commands.other]
        match = "cat other"
        requires = ["broken"]
        "#,
    );
    let _daemon = world.serve();
    let mut client = Client::start(&world, &[]);
    assert!(client.run("cat state").is_error);
    world.toolahead(&["trust"]).ok();

    let answer = client.run("cat state");
    assert!(answer.text.starts_with("up\n") && !answer.is_hit(), "{answer:?}");
    assert_eq!(
        (&answer.meta["external"], &answer.meta["services"]),
        (&json!(true), &json!(["web"]))
    );
    let down = client.run("cat other");
    assert!(
        down.is_error && down.text.starts_with("declared service(s) not ready: broken="),
        "{down:?}"
    );
}
