//! The table of docs/toolchains.md, cell by cell. `scripts/test-toolchains` installs what it needs.

use std::process::Command;
use std::{env, fs};

use nix::sched::{CloneFlags, unshare};

use super::projects::{self, Project};
use crate::hosts;
use crate::support::{Host, Run, World, mounts, repository, tools};

/// The hosts of the table's columns, each with an ordinary user.
fn columns() -> [Host; 4] {
    let (overlay, shadow) = (hosts::overlay_user(), hosts::shadow_user());
    let fuse = Host { view: Some("fuse"), ..overlay.clone() };
    [overlay, fuse, Host { isolation: "auto", ..shadow.clone() }, shadow]
}

/// The cells of each row that says hit or miss.
fn rows() -> Vec<Vec<String>> {
    let page = fs::read_to_string(repository().join("docs/toolchains.md")).unwrap();
    let cells = |line: &str| line.trim_matches('|').split('|').map(|it| it.trim().into()).collect();
    let rows = page.lines().filter(|line| line.contains("| hit |") || line.contains("| miss |"));
    rows.map(cells).collect()
}

/// Gives this thread its own /tmp and network, so that its helpers meet no others and nothing gets out.
fn isolate(project: &Project) {
    mounts::tmpfs("/tmp".as_ref(), "mode=1777");
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    Command::new("ip").args(["link", "set", "lo", "up"]).ok();
    if !project.is_offline {
        Command::new("ip").args("link add one type veth peer name two".split(' ')).ok();
    }
}

/// Stops the project's live helper, however the test ends.
struct Stopping(Command);

impl Drop for Stopping {
    fn drop(&mut self) {
        let _ = self.0.output();
    }
}

fn play(project: &Project) {
    isolate(project);
    let mut world = World::on(&hosts::overlay_user());
    let heavy = tools().join("heavy");
    let added = ["conda/bin", "conda/lib/dotnet", "watchman/usr/bin", "node/node_modules/.bin"];
    let path: Vec<_> =
        env::split_paths(&world.env["PATH"]).chain(added.map(|it| heavy.join(it))).collect();
    world.set("PATH", env::join_paths(path).unwrap());
    world.set("TOOLS", tools());
    // A JVM takes its home from /etc/passwd, where the test's user is not.
    world.set("GRADLE_USER_HOME", world.home().join(".gradle"));
    world.set("PREFETCH_MAX_EXPENSIVE", "0");
    world.set("PREFETCH_COMMAND_TIMEOUT", "600");
    project.variables.iter().for_each(|(name, value)| world.set(name, value));
    if project.row == projects::GO.row {
        world.sh(&format!("mkdir ~/.cache; cp -r {:?} ~/.cache", super::compiled::warm_go_cache()));
    }
    let mut stopping = Stopping(world.command("sh"));
    stopping.0.args(["-c", project.stop]);
    world.sh(project.set_up);
    world.allow(project.call);

    let (mut number, mut found, mut reasons) = (7700, Vec::new(), String::new());
    // Each round must show its own edit, whether it is real or replayed.
    let mut edit = |world: &World| {
        number = number * 10 + 2;
        world.sh(&format!("N={number}; {}", project.edit));
        number
    };
    let call = |world: &World, prefix: &str, number: u64| {
        let ran = world.sh(&format!("exec {prefix} {} 2>&1", project.call));
        assert!(ran.contains(&number.to_string()), "{ran}");
    };
    call(&world, "", edit(&world));
    for host in columns() {
        world.host = host;
        let (_daemon, number) = (world.serve(), edit(&world));
        world.sh(&format!("toolahead ahead --wait -- {} 2>&1 || :", project.call));
        let ((), hit) = world.counting(|| call(&world, "toolahead run --", number));
        found.push(if hit { "hit" } else { "miss" });
        let why = world.why();
        let why = why.rsplit(" ago ").next().unwrap();
        assert!(hit || why.contains(project.remedy), "{why}");
        reasons.extend((!hit).then_some(why));
    }
    // The live helper still works after the replays, and a real run gives what a run ahead does.
    world.host = hosts::overlay_user().with("TOOLAHEAD_VERIFY", 1);
    let (_daemon, number) = (world.serve(), edit(&world));
    world.sh(&format!("toolahead ahead --wait -- {} 2>&1 || :", project.call));
    world.counting(|| call(&world, "toolahead run --", number));

    eprintln!("{}: {found:?}\n{reasons}", project.row);
    let row = rows().into_iter().find(|row| row[0] == project.row).unwrap();
    assert_eq!(found, row[1..5]);
    let verified = (world.stat("verified"), world.stat("verify_differences"));
    assert_eq!(verified, (u64::from(found[0] == "hit"), 0), "{}", world.why());
}

macro_rules! table {
    ($($test:ident: $project:ident),+ $(,)?) => {
        $(
            #[test]
            #[ignore = "heavy: run scripts/test-toolchains"]
            fn $test() {
                Host::default().play(|_| play(&projects::$project));
            }
        )+

        #[test]
        fn each_row_has_its_test() {
            let names: Vec<_> = rows().into_iter().map(|row| row[0].clone()).collect();
            assert_eq!(names, [$(projects::$project.row),+]);
        }
    };
}

table!(
    pytest: PYTEST,
    cargo: CARGO,
    go: GO,
    vitest: VITEST,
    jest_with_watchman: JEST,
    nx_with_its_daemon: NX,
    nx_alone: NX_ALONE,
    playwright: PLAYWRIGHT,
    ccache: CCACHE,
    sccache_on_a_port: SCCACHE,
    sccache_at_a_path: SCCACHE_AT_A_PATH,
    javac: JAVAC,
    maven: MAVEN,
    gradle_with_its_daemon: GRADLE,
    gradle_quietly: GRADLE_QUIETLY,
    gradle_alone: GRADLE_ALONE,
    dotnet: DOTNET,
);
