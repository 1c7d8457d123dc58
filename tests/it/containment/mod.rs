//! A run ahead changes nothing, reaches nothing and leaves nothing.
//!
//! Each attempt is aimed at a file, listener or process that the test made, and has a control: the
//! same script, unconfined, does succeed.

mod files;
mod leftovers;
mod peers;

use crate::differential::T;
use crate::support::{Daemon, Gate, Host, Run, World};

/// A world whose daemon runs scripts ahead that nobody claims.
struct Cell {
    daemon: Daemon,
    world: World,
}

impl Cell {
    #[track_caller]
    fn new(host: &Host) -> Self {
        let world = World::on(host);
        world.allow(T);
        Self { daemon: world.serve(), world }
    }

    /// Starts `script` ahead, and returns when it is seen to run: it first waits at the gate.
    #[track_caller]
    fn start(&self, script: &str) -> Gate {
        let gate = Gate::new();
        self.world.write(T, format!("#!/bin/sh\n{}\n{script}\n", gate.command()));
        self.world.toolahead(&["ahead", "--", T]).ok();
        gate.wait_reached();
        gate
    }

    /// Lets a started script do what it does, to its end.
    #[track_caller]
    fn finish(&self, gate: &Gate) {
        self.world.wait_until("the run to end", |status| {
            gate.open();
            status["inflight"].as_array().unwrap().is_empty()
        });
    }
}
