//! `toolahead demo`.

use crate::support::{Run, World};

#[test]
fn the_demo_replays_both_reruns_and_leaves_nothing() {
    let world = World::new();
    let shown = world.toolahead(&["demo"]).ok();
    assert!(shown.contains("15996 passed, 0 failed  (replayed)"), "{shown}");
    assert!(shown.contains("\nwithout ") && shown.contains("\nwith "), "{shown}");
    assert_eq!(world.sh("find . ../home ../tmp -mindepth 1"), "");
}

#[test]
fn the_demo_says_so_where_nothing_may_run_ahead() {
    let shown = World::new().toolahead(&["demo"]).env("TOOLAHEAD_ISOLATION", "off").ok();
    assert!(shown.contains("all that this host can show: isolation is off"), "{shown}");
    assert!(!shown.contains("(replayed)"), "{shown}");
}
