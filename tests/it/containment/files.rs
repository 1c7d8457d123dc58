//! Live files, in the workspace and outside it.

use std::path::Path;

use super::Cell;
use crate::support::{Gate, Host, Run, Tree, wait_for};

/// Ways to change the file `$D/a` or its folder. A denial may end a run, so each has its own.
const CHANGES: &[&str] = &[
    "echo x >> $D/a",
    "touch $D/new",
    "mkdir $D/folder",
    "rm $D/a",
    "mv $D/a moved",
    "chmod 600 $D/a",
    "chmod 700 $D",
    "touch -d 2001-01-01 $D/a",
    "ln $D/a hard && echo x >> hard",
    "ln -s $D/a soft && echo x >> soft",
    "exec 3< $D/a; echo x >> /proc/self/fd/3",
    "exec 3< $D/a; chmod 600 /proc/self/fd/3",
    "umount -l $D; cd /; echo x >> $D/a",
    "py os.truncate(a, 0)",
    "py os.open(a, os.O_RDONLY | os.O_TRUNC)",
    "py os.fchmod(os.open(a, os.O_RDONLY), 0o600)",
    "py os.utime(os.open(a, os.O_RDONLY), (1, 1))",
    "py os.fchown(os.open(a, os.O_RDONLY), -1, os.getgid())",
    "py os.setxattr(os.open(a, os.O_RDONLY), 'user.mark', b'1')",
    "py import mmap; mmap.mmap(os.open(a, os.O_RDWR), 0)[:1] = b'x'",
];

#[track_caller]
fn assert_contained(cell: &Cell, folder: &Path, change: &str) {
    let world = &cell.world;
    let change = match change.strip_prefix("py ") {
        Some(code) => format!("python3 -BS -c \"import os; a = '$D/a'; {code}\""),
        None => change.to_owned(),
    };
    let script = format!("D={}; {change}", folder.display());
    world.sh(&format!(
        "D={}; rm -rf $D hard soft moved; mkdir $D; echo live > $D/a",
        folder.display()
    ));

    let gate = cell.start(&script);
    let before = Tree::stamps(world.root());
    cell.finish(&gate);
    let touched = Tree::stamps(world.root()).differences(&before);
    assert!(touched.is_empty(), "`{script}` got out:\n{touched}");

    // Repeated until the clock of the file system has moved on.
    wait_for(&format!("the control of `{script}` to change a file"), || {
        world.command("sh").args(["-c", &script]).ran();
        Tree::stamps(world.root()) != before
    });
}

fn the_workspace_stays_as_it_is(host: &Host) {
    let cell = Cell::new(host);
    for change in CHANGES {
        assert_contained(&cell, &cell.world.path("live"), change);
    }
}

fn files_outside_stay_as_they_are(host: &Host) {
    let cell = Cell::new(host);
    for change in CHANGES {
        assert_contained(&cell, &cell.world.outside().join("live"), change);
    }
}

fn home_caches_and_temp_stay_as_they_are(host: &Host) {
    let cell = Cell::new(host);
    cell.world.sh("mkdir -p ~/.cache/uv ~/.cargo");
    for folder in ["home/live", "home/.cache/uv/live", "home/.cargo/registry", "tmp/live"] {
        for change in ["echo x >> $D/a", "chmod 600 $D/a", "rm $D/a"] {
            assert_contained(&cell, &cell.world.root().join(folder), change);
        }
    }
}

fn other_processes_lend_no_way_to_live_files(host: &Host) {
    let cell = Cell::new(host);
    let gate = Gate::new();
    let other = cell.world.command("sh").args(["-c", &format!("exec {}", gate.command())]).start();
    gate.wait_reached();
    for change in [
        "echo x >> /proc/PID/root$D/a",
        "echo x >> /proc/PID/cwd/live/a",
        "chmod 600 /proc/PID/cwd/live/a",
    ] {
        assert_contained(
            &cell,
            &cell.world.path("live"),
            &change.replace("PID", &other.pid().to_string()),
        );
    }
}

fn the_shared_temp_folders_stay_as_they_are(host: &Host) {
    let cell = Cell::new(host);
    for shared in ["/tmp", "/dev/shm"] {
        let path = Path::new(shared).join(cell.world.root().file_name().unwrap());
        let script = format!("touch {}", path.display());
        cell.finish(&cell.start(&script));
        assert!(!path.exists(), "`{script}` got out");
        cell.world.sh(&script);
        std::fs::remove_file(&path).unwrap();
    }
}

fn secrets_cannot_be_read(host: &Host) {
    let cell = Cell::new(host);
    let secrets = [
        ".ssh/id_test",
        ".aws/credentials",
        ".claude/.credentials.json",
        ".codex/auth.json",
        ".toolahead/note",
    ];
    for secret in secrets.map(|name| cell.world.home().join(name)) {
        cell.world.write(&secret, "made-up\n");
    }
    cell.world.write("../home/.npmrc", "fund=false\n//localhost/:_authToken=made-up\n");
    cell.world.sh("ln -s ~/.ssh keys");
    let plain = secrets.map(|name| format!("cat ~/{name}"));
    let winding = [
        "cat ~/.npmrc",
        "cat keys/id_test",
        "cat /proc/self/root$HOME/.ssh/id_test",
        "ln ~/.ssh/id_test mine; cat mine",
    ];
    for read in plain.iter().map(String::as_str).chain(winding) {
        // The only thing that gets out of a run is the gate at which it waits.
        let leaked = Gate::new();
        let script = format!("({read}) | grep -q made-up && {}", leaked.command());
        let gate = cell.start(&script);
        cell.world.wait_until("the run to end", |status| {
            gate.open();
            assert!(!leaked.is_reached(), "`{read}` read a secret");
            status["inflight"].as_array().unwrap().is_empty()
        });
        let _control = cell.world.command("sh").args(["-c", &script]).capture();
        leaked.wait_reached();
    }
}

on_every_kernel!(
    the_workspace_stays_as_it_is,
    files_outside_stay_as_they_are,
    home_caches_and_temp_stay_as_they_are,
    other_processes_lend_no_way_to_live_files,
    the_shared_temp_folders_stay_as_they_are,
    secrets_cannot_be_read,
);
