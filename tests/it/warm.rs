//! Warm-ups: what they leave, and when.

use serde_json::Value;

use crate::prediction::hook;
use crate::support::{Gate, Host, Run, World, wait_for};

/// `build/dep` is made from what `dep.c` held before `slow`.
fn project(host: &Host, slow: &str) -> World {
    let world = World::on(host);
    world.sh("git init -q; echo build > .gitignore; echo dep > dep.c; echo app > app.c");
    world.write(
        "Makefile",
        format!(
            "build/dep: dep.c\n\t@read old < dep.c; echo slow; mkdir -p build; {slow}; echo $$old > $@\n\
             build/app: app.c build/dep\n\t@cat $^ > $@\nall: build/app\ntest: all\n\t@cat build/app\n"
        ),
    );
    world
}

fn begin(world: &World, command: &str) {
    world.toolahead(&["warm", command]).ok();
    hook(world, "SessionStart", "");
}

/// What became of the latest of so many runs.
#[track_caller]
fn outcome(world: &World, runs: u64) -> String {
    let record = |status: &Value| status["warm"]["commands"][0].clone();
    world.wait_until("the warm-up to end", |now| record(now)["runs"].as_u64() >= Some(runs));
    record(&world.status())["last"].as_str().unwrap().to_owned()
}

/// Returns once the daemon has acted on an event that was sent after all earlier ones.
fn is_running_after_a_prompt(world: &World) -> bool {
    let turns = |now: &Value| now["latency"]["distributions"]["turn_wall_ms"]["count"].as_u64();
    let before = turns(&world.status());
    world.wait_until("a turn to count", |now| {
        hook(world, "UserPromptSubmit", "");
        hook(world, "Stop", "");
        turns(now) > before
    });
    world.status()["warm"]["commands"][0]["running"] == true
}

fn an_edit_meanwhile_keeps_what_does_not_depend_on_it(host: &Host) {
    for (edited, expected) in [("app.c", "new\ndep\n"), ("dep.c", "slow\napp\nnew\n")] {
        let gate = Gate::new();
        let world = project(host, &format!("test -e fast.c || {}", gate.command()));
        let _daemon = world.serve();
        begin(&world, "make all");
        gate.wait_reached();
        world.sh(&format!("echo new > fast.c; cp fast.c next; mv next {edited}"));
        assert!(!world.path("build").exists());
        gate.open();
        assert_eq!(outcome(&world, 1), "kept");
        assert_eq!(world.run(&["make", "test"]).out(), expected);
    }
}

on_every_host!(an_edit_meanwhile_keeps_what_does_not_depend_on_it);

#[test]
fn it_starts_again_after_an_edit_that_the_next_build_would_not_notice() {
    let others = [
        "touch -d 2001-01-01 dep.c",
        "echo >> Makefile",
        "echo > config.mak",
        "rm spare.c",
        "ln -sfn app.c link.c",
        "git checkout -qb other",
    ];
    for other in others {
        let gate = Gate::new();
        let slow = format!("cat link.c .git/HEAD; test $$old = new || {}", gate.command());
        let world = project(&Host::default(), &slow);
        world.sh("touch spare.c; ln -s dep.c link.c; echo -include config.mak >> Makefile");
        let _daemon = world.serve();
        begin(&world, "make all");
        gate.wait_reached();
        world.sh(&format!("echo new > dep.c; {other}"));
        gate.open();
        assert_eq!(outcome(&world, 2), "kept");
        assert_eq!(world.sh("make test"), "app\nnew\n");
    }
}

#[test]
fn ninja_finds_an_edit_where_it_goes_by_its_log() {
    let (gate, world) = (Gate::new(), World::on(&Host::default()));
    let command =
        format!("read old < $in; test $$old != old || {}; echo $$old > $out", gate.command());
    let rule = format!("builddir = build\nrule make\n  command = {command}\n  restat = 1\n");
    world.write("build.ninja", rule + "build build/a: make a\nbuild build/b: make b\n");
    world.sh("echo old > a; echo kept > b");
    let _daemon = world.serve();
    begin(&world, "ninja");
    gate.wait_reached();
    world.sh("echo new > a");
    gate.open();
    assert_eq!(outcome(&world, 1), "kept");
    assert!(world.sh("ninja").starts_with("[1/1]"));
    assert_eq!(world.sh("cat build/a build/b"), "new\nkept\n");
}

#[test]
fn one_that_fails_or_writes_anything_else_leaves_nothing() {
    let cases = [
        ("echo half > build/dep; exit 3", "it failed with status 2"),
        ("echo key > .env", "it changed .env, which is in no build folder"),
        ("echo formatted > app.c", "it changed app.c"),
        ("touch $$TMPDIR/made; ln -s $$TMPDIR/made build", "a product links to"),
        ("touch ../outside/mark", "it wrote outside the workspace"),
    ];
    for (step, why) in cases {
        let world = project(&Host::default(), step);
        world.sh("echo .env >> .gitignore");
        let listing = || world.sh("ls -A . ../outside; cat app.c");
        let (before, _daemon) = (listing(), world.serve());
        begin(&world, "make all");
        let last = outcome(&world, 1);
        assert!(last.starts_with("not kept") && last.contains(why), "{last}");
        assert_eq!(listing(), before);
        assert!(world.toolahead(&["status"]).ok().contains(why));
    }
}

#[test]
fn it_ends_for_the_agents_build_for_the_sessions_end_and_with_its_approval() {
    type Ending = fn(&World);
    let endings: [(&str, Ending); 3] = [
        ("it gave way", |world| {
            assert_eq!(world.run(&["make", "test", "FAST=1"]).out(), "slow\napp\ndep\n");
        }),
        ("the session ended", |world| hook(world, "SessionEnd", "")),
        ("denied", |world| drop(world.toolahead(&["deny", "make"]).ok())),
    ];
    for (why, end) in endings {
        let gate = Gate::new();
        let world = project(&Host::default(), &format!("test $(FAST) || {}", gate.command()));
        let _daemon = world.serve();
        begin(&world, "make all");
        gate.wait_reached();
        end(&world);
        assert!(outcome(&world, 1).starts_with("not kept"));
        wait_for("its processes to end", || !gate.is_reached());
        let list = world.toolahead(&["warm", "--list"]).ok();
        assert!(list.contains(why), "{list}");
        assert_eq!(world.path("build").exists(), why == "it gave way");
    }
}

#[test]
fn the_products_wait_for_the_agents_command_and_never_replace_its_files() {
    let gate = Gate::new();
    let world = project(&Host::default(), &gate.command());
    let _daemon = world.serve();
    begin(&world, "make all");
    gate.wait_reached();
    hook(&world, "PreToolUse", "unknown");
    gate.open();
    let shelved = "cat ~/.toolahead/run/*/runs/*/shelf/0/dep || true";
    wait_for("the products to be ready", || world.sh(shelved) == "dep\n");
    world.sh("mkdir build; echo own > build/dep");
    hook(&world, "PostToolUse", "unknown");
    assert!(outcome(&world, 1).contains("built by someone else"));
    assert_eq!(world.sh("cat build/*"), "own\n");
}

#[test]
fn a_repository_names_one_only_once_it_is_trusted_and_a_warm_folder_needs_none() {
    let gate = Gate::new();
    let world = project(&Host::default(), &gate.command());
    world.write("toolahead.toml", "\u{feff}[warm]\r\ncommands = [\"make all\"]\r\n");
    let _daemon = world.serve();
    assert!(!is_running_after_a_prompt(&world));
    assert!(world.toolahead(&["warm"]).ok().contains("not trusted"));
    assert!(world.toolahead(&["trust"]).ok().contains("  make all\n"));
    assert!(is_running_after_a_prompt(&world));
    gate.wait_reached();
    gate.open();
    assert_eq!(outcome(&world, 1), "kept");
    hook(&world, "SessionStart", "");
    assert!(!is_running_after_a_prompt(&world));
    assert_eq!(world.status()["warm"]["commands"][0]["runs"], 1);
}

#[test]
fn a_worktree_has_the_approvals_of_its_checkout() {
    let world = project(&Host::default(), "true");
    world.sh("git add .; git commit -qm first; git worktree add -q ../outside/tree");
    let warm = |arguments: &[&str]| world.toolahead(&[&["warm"], arguments].concat()).ran();
    assert_eq!(warm(&["make all"]).code(), Some(0));
    assert!(warm(&["--list", "--project", "../outside/tree"]).out().starts_with("make all\n"));
    for refused in [&["make 'all"][..], &[" "], &["TOKEN=hunter2 make"], &["--remove", "make"]] {
        assert_eq!(warm(refused).code(), Some(2), "{refused:?}");
    }
    assert_eq!(warm(&["--remove", "make all"]).code(), Some(0));
    assert!(warm(&["--project", "../outside/tree"]).out().starts_with("No warm-up"));
}

#[test]
fn status_suggests_one_after_a_cold_build_and_then_shows_what_it_saved() {
    let world = project(&Host::default(), "sleep 2.1");
    let _daemon = world.serve();
    hook(&world, "SessionStart", "");
    assert!(!is_running_after_a_prompt(&world));
    // The agent's time for reading, without which no warm-up would have paid.
    world.sh("sleep 2");
    world.run(&["make", "test"]);
    world.wait_until("a suggestion", |now| now["warm"]["suggestion"].is_object());
    assert!(world.toolahead(&["status"]).ok().contains("`toolahead warm 'make test'` would"));
    world.sh("rm -r build");
    begin(&world, "make test");
    assert_eq!(outcome(&world, 1), "kept");
    assert_eq!(world.run(&["make", "test"]).out(), "app\ndep\n");
    world.wait_until("the saving", |now| now["warm"]["saved_s"].as_f64() > Some(0.0));
    assert_eq!(world.status()["warm"]["suggestion"], Value::Null);
}

fn cargo_goes_on_where_the_warm_up_gave_way(host: &Host) {
    let (world, gate) = (World::on(host), Gate::new());
    let package = |name: &str| format!("[package]\nname = \"{name}\"\nedition = \"2021\"\n");
    world.write("dep/Cargo.toml", package("dep"));
    world.write("dep/src/lib.rs", "");
    let manifest = "[build-dependencies]\ndep.path = \"dep\"\n[workspace]\n";
    world.write("Cargo.toml", package("app") + manifest);
    world.write("src/lib.rs", "");
    let script = format!("test -e fast || {{ sleep 2; {}; }}", gate.command());
    let run = format!("std::process::Command::new(\"sh\").args([\"-c\", {script:?}]).status()");
    world.write("build.rs", format!("fn main() {{ {run}.unwrap(); }}"));
    world.sh("git init -q");
    let _daemon = world.serve();
    begin(&world, "cargo build");
    gate.wait_reached();
    world.write("fast", "");
    let ran = world.run(&["cargo", "build"]);
    assert_eq!(outcome(&world, 1), "kept in part: it gave way");
    assert!(ran.code() == Some(0) && !ran.err().contains("Compiling dep"), "{}", ran.err());
    assert!(ran.err().contains("Compiling app"), "{}", ran.err());
}

/// A dependency from outside the workspace is built at its own path.
fn cargo_keeps_its_dependencies(host: &Host) {
    let world = World::on(host);
    let package = |name: &str| format!("[package]\nname = \"{name}\"\nversion = \"1.0.0\"\n");
    let vendor = world.home().join("vendor");
    world.write(vendor.join("dep/Cargo.toml"), package("dep"));
    world.write(vendor.join("dep/.cargo-checksum.json"), r#"{"files":{}}"#);
    world.write(vendor.join("dep/src/lib.rs"), "");
    let source = format!("crates-io.replace-with = \"own\"\nown.directory = {vendor:?}\n");
    world.write(world.home().join(".cargo/config.toml"), format!("[source]\n{source}"));
    world.write("Cargo.toml", package("app") + "[dependencies]\ndep = \"1\"\n[workspace]\n");
    world.write("src/main.rs", r#"fn main() { print!(env!("CARGO_MANIFEST_DIR")) }"#);
    // As on any machine that has run cargo, its locks and its record of cache use are there.
    world.sh("git init -q; cargo generate-lockfile");
    let _daemon = world.serve();
    begin(&world, "cargo build");
    assert_eq!(outcome(&world, 1), "kept");
    assert_eq!(world.sh("grep -rl .toolahead target || true"), "");
    let ran = world.command("cargo").arg("run").ran();
    assert_eq!(ran.out(), world.workspace().to_str().unwrap());
    assert!(!ran.err().contains("Compiling dep"), "{}", ran.err());
}

on_host!(clone: cargo_keeps_its_dependencies, an_edit_meanwhile_keeps_what_does_not_depend_on_it);

mod with_cargo {
    use super::cargo_goes_on_where_the_warm_up_gave_way;

    on_every_host_slowly!(cargo_goes_on_where_the_warm_up_gave_way);
}
