//! Only what the user has admitted runs ahead; everything else just runs.

use serde_json::json;

use super::{T, prepare};
use crate::support::{Host, Play, Run, differential};

/// The call is made and followed by an edit, and even asked for, yet never runs ahead.
#[track_caller]
fn assert_never_runs_ahead(play: &mut Play, call: &str) {
    play.miss(call);
    play.sh("echo edit >> a");
    play.with_toolahead(|play| {
        let asked = play.shell("toolahead ahead --wait --", call).ran();
        assert!(!asked.status.success(), "{asked:?}");
    });
    play.miss(call);
    play.with_toolahead(|play| assert_eq!(play.stat("sandbox_runs"), 0));
}

fn eager(host: &Host) -> Host {
    host.with("PREFETCH_MIN_COMMAND_MS", 0)
}

fn a_command_that_nothing_admits(host: &Host) {
    differential(&eager(host), |play| {
        play.write("deploy", "#!/bin/sh\necho deployed >> log\n");
        assert_never_runs_ahead(play, "./deploy");
    });
}

fn a_denied_command(host: &Host) {
    differential(&eager(host), |play| {
        play.write("Makefile", "test:\n\techo tested\n");
        play.toolahead(&["deny", "make test"]).ok();
        assert_never_runs_ahead(play, "make test");
    });
}

fn a_declared_command(host: &Host) {
    differential(&eager(host), |play| {
        play.write("Makefile", "test:\n\techo tested\n");
        play.write("toolahead.toml", "[commands.t]\nmatch = \"make test\"\n");
        assert_never_runs_ahead(play, "make test");
    });
}

fn an_entry_that_came_with_the_repository_grants_nothing_unconfined(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "touch ../outside/escaped");
        play.write(".prefetch-replay.json", json!({"commands": [T]}).to_string());
        play.with_toolahead(|play| {
            let result = play.call_tool("run", json!({"command": T}));
            assert_eq!(result["isError"], true, "{result}");
        });
        play.checkpoint();
    });
}

fn a_listing_is_never_stale(host: &Host) {
    differential(host, |play| {
        play.sh("touch m.py m.pyc");
        play.with_toolahead(|_| ());
        let list = |play: &Play| {
            play.call_tool("list_files", json!({"pattern": "m.*"}))["content"][0]["text"].clone()
        };
        assert_eq!(list(play), "m.py\nm.pyc\n");
        play.sh("rm m.pyc");
        assert_eq!(list(play), "m.py\n");
        play.checkpoint();
    });
}

on_every_host!(
    a_command_that_nothing_admits,
    a_denied_command,
    a_declared_command,
    an_entry_that_came_with_the_repository_grants_nothing_unconfined,
    a_listing_is_never_stale,
);
