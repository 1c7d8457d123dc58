//! Edit-test loops of real toolchains, with nothing allowed by name.

use regex::Regex;

use super::{VERIFIED, assert_hits, assert_misses, host, round};
use crate::support::{Ran, Run, World, tools};

/// After one verified result each, a passing and a failing edit must hit, and read as real runs do.
#[track_caller]
fn edit_test_loop(world: &World, argv: &[&str], edit: impl Fn(u64)) {
    let timing =
        Regex::new(r"(Start at|Duration) .*| ?\(?\d+(\.\d+)?m?s\b\)?|={3,}|/pytest-\d+/").unwrap();
    let plain =
        |ran: Ran| (ran.code(), timing.replace_all(&(ran.out() + &ran.err()), "").into_owned());
    let real = || world.command(argv[0]).args(&argv[1..]).ran();
    edit(0);
    assert!(real().status.success());
    let _daemon = world.serve();
    for (index, number) in [10, 101, 1000, 10001].into_iter().enumerate() {
        edit(number);
        let played = round(world, argv, "");
        // A failure is rightly not replayed where load, or our unoptimised build, may have caused it.
        let is_slow =
            |why: &String| why.contains("starved of CPU") || why.contains("had delayed it");
        if played.1.as_ref().is_some_and(is_slow) {
            return eprintln!("{argv:?} failed slowly, and counts as neither hit nor miss");
        }
        if index < 2 {
            assert_misses(played, VERIFIED);
            continue;
        }
        let (code, printed) = plain(assert_hits(played));
        assert!((code == Some(0)) == (number % 2 == 0) && printed.contains(&number.to_string()));
        assert_eq!((code, printed), plain(real()));
    }
}

#[test]
fn pytest_with_an_editable_install() {
    let mut world = World::on(&host());
    let test = "import sample\n\ndef test_even(tmp_path):\n    (tmp_path / 'a').touch()\n    sample.check()\n";
    world.write("tests/test_sample.py", test);
    world.sh(&format!(
        "python3 -m venv --without-pip .venv; cd .venv/lib/python3*/site-packages
        echo {}/python/lib/python3*/site-packages > tools.pth; echo {}/src > __editable__.sample.pth",
        tools().display(),
        world.workspace().display()
    ));
    let path = format!("{}:{}", world.path(".venv/bin").display(), world.env["PATH"].display());
    world.set("PATH", path);
    edit_test_loop(&world, &["python3", "-m", "pytest", "-s"], |number| {
        let source = format!("def check():\n    print({number})\n    assert {number} % 2 == 0\n");
        world.write("src/sample/__init__.py", source);
    });
}

#[test]
fn npm_test_with_vitest() {
    let mut world = World::on(&host());
    world.set("NO_COLOR", "1");
    world.write("package.json", r#"{"name": "sample", "scripts": {"test": "vitest run"}}"#);
    // It would name a test that a busy machine made slow.
    world.write("vitest.config.mjs", "export default { test: { slowTestThreshold: 1e9 } };\n");
    let test = r#"import { expect, test } from "vitest";
import { number } from "./number.mjs";
test("even", () => { console.log(number); expect(number % 2).toBe(0); });
"#;
    world.write("number.test.mjs", test);
    // npm would ask its registry for a newer version of itself.
    world.write(
        world.home().join(".npmrc"),
        "update-notifier=false\n//registry.invalid/:_authToken=none\n",
    );
    let modules = tools().join("node/node_modules");
    world.sh(&format!("mkdir node_modules; ln -s {0}/* {0}/.bin node_modules", modules.display()));
    edit_test_loop(&world, &["npm", "test"], |number| {
        world.write("number.mjs", format!("export const number = {number};\n"));
    });
}

#[test]
fn go_test() {
    let mut world = World::on(&host());
    // The other tests of Go fill it with the standard library too, which takes long to compile.
    world.set("GOCACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/go-build"));
    world.set("GOFLAGS", "-trimpath");
    // Two plays of this test must not find each other's results there.
    let module = world.root().file_name().unwrap().display().to_string();
    world.write("go.mod", format!("module {module}\n\ngo 1.19\n"));
    let test = "package sample\n\nimport \"testing\"\n\nfunc TestEven(t *testing.T) {
        t.TempDir()\n t.Log(Number)\n if Number%2 == 1 {\n t.Fail()\n }\n}\n";
    world.write("number_test.go", test);
    edit_test_loop(&world, &["go", "test", "-v", "./..."], |number| {
        world.write("number.go", format!("package sample\n\nvar Number = {number}\n"));
    });
}

/// Refused its own files, cargo would print a warning. And rustc writes its path into what it builds.
#[test]
fn cargo_test_misses_and_says_why() {
    let mut world = World::on(&host());
    world.write(
        "Cargo.toml",
        "[package]\nname = \"sample\"\nedition = \"2021\"\n[lib]\ndoctest = false\n",
    );
    // Its incremental files have hard links, which would be the first reason.
    world.set("CARGO_INCREMENTAL", "0");
    let outside = (world.home().join(".cargo"), "known caches");
    let inside = (world.path(".cargo-home"), "holds the path of its clone");
    for (number, (cargo_home, why)) in [outside, inside].into_iter().enumerate() {
        world.set("CARGO_HOME", cargo_home);
        world.write("src/lib.rs", "");
        world.sh("cargo test");
        let _daemon = world.serve();
        world.write("src/lib.rs", format!("#[test]\nfn passes_{number}() {{}}\n"));
        assert_misses(round(&world, &["cargo", "test"], ""), why);
        assert_eq!(world.sh("grep -rl /clones/ . | wc -l").trim(), "0");
    }
}
