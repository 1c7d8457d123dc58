//! The harness gives what the other tests rely on.

use crate::support::{Host, Run, User, World};

fn commands_see_only_the_scratch_home_and_the_toolchains(host: &Host) {
    let world = World::on(host);
    world.write("deep/file", "text");
    assert_eq!(world.sh("echo more >> deep/file; cat deep/file"), "textmore\n");
    assert_eq!(world.sh("printf %s \"$HOME$CARGO_MANIFEST_DIR\""), world.home().to_str().unwrap());
    if host.user == User::Ordinary {
        assert_ne!(world.sh("id -u"), "0\n");
    }
    assert!(world.toolahead(&["--version"]).ok().starts_with("toolahead "));
    world.sh("pytest --version && cargo --version && node --version && go version");
}

on_every_host!(commands_see_only_the_scratch_home_and_the_toolchains);

#[cfg(target_os = "linux")]
#[test]
fn strict_chooses_the_expected_view() {
    let expected = std::env::var("TOOLAHEAD_EXPECT_VIEW").unwrap_or("overlay".into());
    let world = World::new();
    let _daemon = world.serve();
    let isolation = &world.status()["isolation"];
    assert_eq!(isolation["view"], expected, "{isolation}");
}
