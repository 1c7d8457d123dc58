//! The fenced clone: under Seatbelt on a Mac, and under Landlock on Linux.

mod fence;
mod loops;

use crate::support::{Host, Ran, World, wait_for};

const T: &str = "./t.sh";

/// As users have it, so first results are verified.
fn host() -> Host {
    Host { isolation: "auto", view: Some("clone"), ..Host::default() }
}

fn world_with(script: &str) -> World {
    let world = World::on(&host());
    world.write(T, format!("#!/bin/sh\n{script}\n"));
    world.allow(T);
    world
}

/// Runs `argv` ahead, lets `meanwhile` happen, and makes the call. Also says why it missed, if it did.
#[track_caller]
fn round(world: &World, argv: &[&str], meanwhile: &str) -> (Ran, Option<String>) {
    world.ahead(argv);
    world.sh(meanwhile);
    let counts = || {
        let status = world.status();
        ["hits", "misses", "verified"].map(|name| status["stats"][name].as_u64().unwrap())
    };
    let (before, ran) = (counts(), world.run(argv));
    wait_for("the call to be counted", || counts() != before);
    let why = match counts() {
        [hits, ..] if hits > before[0] => None,
        [.., verified] if verified > before[2] => Some(format!("{VERIFIED}\n{}", world.why())),
        _ => Some(world.why().rsplit(" ago ").next().unwrap().to_owned()),
    };
    (ran, why)
}

#[track_caller]
fn assert_misses(round: (Ran, Option<String>), why: &str) -> Ran {
    assert!(round.1.as_ref().is_some_and(|it| it.contains(why)), "no miss for `{why}`: {round:?}");
    round.0
}

#[track_caller]
fn assert_hits(round: (Ran, Option<String>)) -> Ran {
    assert!(round.1.is_none(), "it must hit: {round:?}");
    round.0
}

const VERIFIED: &str = "it was verified";
