//! A long session leaves the daemon no larger than a short one.

use std::fs;

use crate::differential::T;
use crate::support::gate::{descendants, process_field};
use crate::support::{Daemon, Host, Run, World, number_from, wait_for};

#[derive(Debug)]
struct Footprint {
    memory_kb: i64,
    /// Without the audit log, which grows until it is rotated.
    disk_kb: i64,
    descriptors: usize,
    threads: i64,
    processes: usize,
}

fn footprint(world: &World, daemon: &Daemon) -> Footprint {
    world.wait_until("the runs to end", |status| status["inflight"].as_array().unwrap().is_empty());
    let pid = daemon.process.pid();
    Footprint {
        memory_kb: process_field(pid, "VmRSS").unwrap(),
        disk_kb: world
            .sh("du -sk --exclude='audit*.jsonl' ~/.toolahead 2>/dev/null | cut -f1")
            .trim()
            .parse()
            .unwrap(),
        descriptors: fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
        threads: process_field(pid, "Threads").unwrap(),
        processes: descendants(pid).len(),
    }
}

#[test]
fn memory_descriptors_and_disk_stay_flat() {
    let rounds = number_from("TOOLAHEAD_TEST_SOAK_ROUNDS").unwrap_or(100);
    let world = World::on(&Host::default().with("PREFETCH_MIN_COMMAND_MS", 0));
    world.write(T, "#!/bin/sh\ncat a; mkdir -p out; cp a out/a; rm $(mktemp); [ ! -e taint ] || touch ../outside/x\n");
    world.allow(T);
    let daemon = world.serve();
    let mut samples = Vec::new();
    for round in 1..=rounds {
        // Hits, with stale, tainted and unclaimed runs and new folders among them.
        let taint = if round % 17 == 0 { "touch" } else { "rm -f" };
        world.sh(&format!("echo {round} > a; {taint} taint; rm -rf dir*; mkdir dir{round}"));
        world.ahead(&[T]);
        if round % 5 == 0 {
            world.sh(&format!("echo {round} > a"));
        }
        if round % 7 != 0 {
            assert_eq!(world.toolahead(&["run", "--", T]).ok(), format!("{round}\n"));
        }
        if round % (rounds / 10) == 0 {
            samples.push(footprint(&world, &daemon));
            eprintln!("round {round}: {} hits, {:?}", world.stat("hits"), samples.last().unwrap());
        }
    }
    assert!(world.stat("hits") > rounds / 2);
    let early = &samples[1];
    // The last runs may still be leaving.
    wait_for("a footprint like the early one", || {
        let late = footprint(&world, &daemon);
        late.memory_kb <= early.memory_kb + 2048
            && late.disk_kb <= early.disk_kb + 128
            && late.descriptors <= early.descriptors + 4
            && late.threads <= early.threads + 4
            && late.processes <= early.processes + 1
    });
}
