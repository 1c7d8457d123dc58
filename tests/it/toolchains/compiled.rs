//! make with a C compiler, cargo, Go and mise.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::{eager, edit_test_loop, hits_twice};
use crate::differential::chains::{in_line, teach, unguessing};
use crate::support::{Host, Play, Run, World, differential};

const MAKEFILE: &str = "test: check\n\t./check\ncheck: main.o number.o\n\tcc -o $@ $^\n";

const MAIN_C: &str = r#"#include <stdio.h>
extern long number;
int main(void) { printf("%ld\n", number); return number % 2; }
"#;

fn set_c_number(play: &Play, number: u64) {
    play.write("number.c", format!("long number = {number};\n"));
}

fn make_test_with_a_c_build(host: &Host) {
    differential(&eager(host), |play| {
        play.write("Makefile", MAKEFILE);
        play.write("main.c", MAIN_C);
        edit_test_loop(play, &["make test"], set_c_number);
    });
}

fn make_has_nothing_to_do_after_a_replay_until_an_edit(host: &Host) {
    for ignored in ["", "*.o\ncheck"] {
        differential(host, |play| {
            play.sh("git init -q");
            play.write(".gitignore", ignored);
            play.write("Makefile", MAKEFILE);
            play.write("main.c", MAIN_C);
            set_c_number(play, 2);
            play.ahead("make test");
            play.hit("make test");
            assert_eq!(play.real("make test").out(), "./check\n2\n");

            set_c_number(play, 4);
            assert!(play.real("make test").out().ends_with("./check\n4\n"));
            play.ahead("make test");
            play.sh("touch main.c");
            assert!(play.miss("make test").out().contains("main.c"));
        });
    }
}

fn cmake_project(play: &mut Play) {
    play.vary_paths(r"^ws/build/CMakeFiles$");
    play.vary_contents(r"^ws/build/\.ninja_");
    // Which of two objects is done first is chance.
    play.vary_output(r"\[\d/\d\] Building.*\n");
    let lists = "cmake_minimum_required(VERSION 3.13)\nproject(sample C)\nadd_executable(check main.c number.c)
            add_custom_target(run COMMAND check)\nenable_testing()\nadd_test(check check)\n";
    play.write("CMakeLists.txt", lists);
    play.write("main.c", MAIN_C);
    play.write(".gitignore", "/build\n");
    set_c_number(play, 0);
    play.sh("cmake -G Ninja -B build");
}

fn cmake_with_ninja(host: &Host) {
    differential(&eager(host), |play| {
        cmake_project(play);
        edit_test_loop(play, &["ninja -C build run"], set_c_number);
        assert!(play.real("ninja -C build check").out().contains("no work to do"));
    });
}

/// After an edit both steps hit, the second on the effects of the first.
fn chain(play: &mut Play, steps: [&str; 2], edit: impl Fn(&Play, u64)) {
    teach(play, steps);
    edit(play, 42);
    steps.into_iter().for_each(|step| play.ahead(step));
    in_line(play, steps, |play| {
        play.hit(steps[0]);
        assert!(play.hit(steps[1]).out().contains("42"));
    });
}

fn ctest_after_a_build(host: &Host) {
    differential(&unguessing(host), |play| {
        cmake_project(play);
        play.vary_contents("^ws/build/Testing/");
        play.vary_output(r" +\d+\.\d+ sec");
        chain(play, ["ninja -C build", "ctest --test-dir build -V"], set_c_number);
        assert!(play.real("ninja -C build").out().contains("no work to do"));
    });
}

fn cargo_test_after_cargo_build(host: &Host) {
    differential(&unguessing(host), |play| {
        cargo_project(play);
        chain(play, ["cargo build", CARGO_TEST], set_rust_number);
        assert!(!play.real(CARGO_TEST).err().contains("Compiling"));
    });
}

/// The application is linked against the old library after the run ahead has built the new one.
fn what_was_built_meanwhile_is_built_again(host: &Host) {
    differential(host, |play| {
        play.write(
            "Makefile",
            "out/app: out/lib main\n\tcat $^ > $@\nout/lib: source\n\tcp source $@\n",
        );
        play.sh(
            "mkdir out; echo out > .gitignore; echo one | tee source main; make; echo two > source",
        );
        play.ahead("make out/lib");
        play.sh("echo more >> main; make -o out/lib");
        play.hit("make out/lib");
        play.real("make");
        assert_eq!(play.read("out/app"), "two\none\nmore\n");
    });
}

const LIB_RS: &str = r#"pub mod number;

#[test]
fn even() {
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/fixture");
    println!("{} {}", number::NUMBER, std::fs::read_to_string(fixture).unwrap());
    if number::NUMBER % 2 == 1 {
        std::process::exit(1);
    }
}
"#;

fn set_rust_number(play: &Play, number: u64) {
    play.write("src/number.rs", format!("pub static NUMBER: u64 = {number};\n"));
}

fn cargo_project(play: &mut Play) {
    play.vary_output(r" in \d+\.\d+s");
    // Incremental sessions have random names, and so have the objects that are linked from them.
    play.vary_paths(r"^home/\.cargo$|target/(\.rustc_info\.json|debug/incremental/)");
    play.vary_contents("target/");
    play.write(
        "Cargo.toml",
        "[package]\nname = \"sample\"\nedition = \"2021\"\n[lib]\ndoctest = false\n",
    );
    play.write("src/lib.rs", LIB_RS);
    play.write("fixture", "from the fixture");
    play.write(".gitignore", "/target\n");
    play.sh("git init -q; mkdir ~/.cargo");
    set_rust_number(play, 0);
}

const CARGO_TEST: &str = "cargo test -- --nocapture";

fn cargo_test(host: &Host) {
    differential(&eager(host), |play| {
        cargo_project(play);
        edit_test_loop(play, &[CARGO_TEST], set_rust_number);
        assert!(!play.real(CARGO_TEST).err().contains("Compiling"));
        set_rust_number(play, 42);
        assert!(play.real(CARGO_TEST).out().contains("42 from the fixture"));
    });
}

fn cargo_clippy_then_cargo_test(host: &Host) {
    differential(&eager(host), |play| {
        cargo_project(play);
        edit_test_loop(play, &["cargo clippy", CARGO_TEST], set_rust_number);
        assert!(!play.real("cargo clippy").err().contains("Checking"));
    });
}

fn cargo_builds_a_library_from_cold(host: &Host) {
    differential(host, |play| {
        cargo_project(play);
        assert!(
            hits_twice(play, "cargo build", "echo '// more' >> src/lib.rs").contains("Compiling")
        );
        assert!(!play.real("cargo build").err().contains("Compiling"));
    });
}

fn cargo_with_its_target_folder_outside(host: &Host) {
    differential(host, |play| {
        cargo_project(play);
        let target = play.outside().join("target");
        play.set("CARGO_TARGET_DIR", target);
        play.real(CARGO_TEST);
        set_rust_number(play, 2);
        play.ahead(CARGO_TEST);
        play.hit(CARGO_TEST);
        assert!(play.real(CARGO_TEST).out().contains("2 from the fixture"));
    });
}

/// A formatter in the run rewrites a source that the run has already built from.
fn cargo_never_runs_a_stale_binary(host: &Host) {
    differential(host, |play| {
        cargo_project(play);
        play.write(
            "t.sh",
            "#!/bin/sh\ncargo test -q > /dev/null && sed -i 's/= 0/= 2/' src/number.rs\n",
        );
        play.ahead("./t.sh");
        play.hit("./t.sh");
        assert!(play.real(CARGO_TEST).out().contains("2 from the fixture"));
    });
}

const GO_TEST: &str = r#"package sample

import (
	"fmt"
	"testing"
)

func TestEven(t *testing.T) {
	t.TempDir()
	fmt.Println(Number)
	if Number%2 == 1 {
		t.Fail()
	}
}
"#;

fn set_go_number(world: &World, number: u64) {
    world.write("number.go", format!("package sample\n\nvar Number = {number}\n"));
}

fn go_project(world: &World) {
    world.write("go.mod", "module sample\n\ngo 1.19\n");
    world.write("number_test.go", GO_TEST);
    set_go_number(world, 0);
}

/// A build cache that holds the standard library, which takes too long to compile for each play.
pub fn warm_go_cache() -> &'static Path {
    static CACHE: OnceLock<PathBuf> = OnceLock::new();
    CACHE.get_or_init(|| {
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("go-build");
        let world = World::new();
        go_project(&world);
        let mut build = world.command("go");
        let built = build.args(["test", "-trimpath", "./..."]).env("GOCACHE", &cache).output();
        assert!(built.as_ref().is_ok_and(|it| it.status.success()), "{built:?}");
        cache
    })
}

fn go_test(host: &Host) {
    let cache = warm_go_cache();
    differential(&eager(host), |play| {
        play.vary_output(r"\d+\.\d+s");
        play.vary_paths(r"^home/\.(config|cache/go-build)$");
        play.set("GOFLAGS", "-trimpath");
        play.sh(&format!("mkdir ~/.cache; cp -r {} ~/.cache", cache.display()));
        go_project(play);
        edit_test_loop(play, &["go test -v ./..."], |play, number| set_go_number(play, number));
        set_go_number(play, 42);
        play.ahead("go vet ./...");
        play.hit("go vet ./...");
        play.ahead("go test ./...");
        play.hit("go test ./...");
        assert!(play.real("go test ./...").out().contains("(cached)"));
    });
}

fn mise_runs_a_task(host: &Host) {
    if World::new().command("sh").args(["-c", "command -v mise"]).ran().code() != Some(0) {
        assert!(!crate::support::tools().join("conda").exists());
        return eprintln!("mise comes from conda-forge, and micromamba is not installed");
    }
    differential(host, |play| {
        play.vary_paths(r"^home/\.(cache|local)$");
        play.write("mise.toml", "[tasks.test]\nrun = \"cat a\"\n");
        play.sh("echo first > a; mise trust -q");
        assert!(hits_twice(play, "mise run test", "echo second > a").contains("second"));
    });
}

fn ccache_in_a_login_session(host: &Host) {
    differential(host, |play| {
        // Its statistics go to a file that the process number picks.
        play.vary_paths(r"^home/\.cache|^outside");
        let runtime_dir = play.root().join("outside");
        play.set("XDG_RUNTIME_DIR", runtime_dir.to_str().unwrap());
        play.write("Makefile", "test:\n\tccache cc -c t.c && cc -o t t.o && ./t; echo $$?\n");
        play.write("t.c", "int main(void) { return 1; }\n");
        assert!(hits_twice(play, "make test", "sed -i s/1/22/ t.c").ends_with("22\n"));
    });
}

on_every_host!(
    ctest_after_a_build,
    make_test_with_a_c_build,
    cmake_with_ninja,
    cargo_test,
    go_test
);

mod more {
    use super::*;

    on_every_host_slowly!(
        make_has_nothing_to_do_after_a_replay_until_an_edit,
        what_was_built_meanwhile_is_built_again,
        cargo_clippy_then_cargo_test,
        cargo_test_after_cargo_build,
        ctest_after_a_build,
        cargo_builds_a_library_from_cold,
        cargo_with_its_target_folder_outside,
        cargo_never_runs_a_stale_binary,
        mise_runs_a_task,
        ccache_in_a_login_session
    );
}
