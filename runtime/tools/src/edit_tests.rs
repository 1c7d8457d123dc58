use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::EDIT_LIMIT;
use crate::fixture::Fixture;

fn edit(fixture: &Fixture, old: &str, new: &str) -> String {
    fixture.call("edit_file", json!({"file_path": "f", "old_string": old, "new_string": new}))
}

#[test]
fn line_ends_and_the_byte_order_mark_are_kept() {
    for (before, old, new, after) in [
        ("a\nb\nc\n", "a\nb", "x\ny\nz", "x\ny\nz\nc\n"),
        ("a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc\r\n"),
        ("a\r\nb\r\n", "a\r\n", "x\r\ny\n", "x\r\ny\r\nb\r\n"),
        ("a\r\nb\r\n", "\nb", "\nc", "a\r\nc\r\n"),
        ("a\nb\n", "a\r\nb", "x\r\ny", "x\ny\n"),
        ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
        ("a\nb\r\nc\n", "b", "b\né", "a\nb\r\né\r\nc\n"),
        ("\u{feff}é\r\n", "é\n", "x\n", "\u{feff}x\r\n"),
        ("\u{feff}a\n", "\u{feff}a", "\u{feff}b", "\u{feff}b\n"),
    ] {
        let fixture = Fixture::with(&[("f", before)]);
        assert_eq!(edit(&fixture, old, new), "Updated f.\n", "{before:?}");
        assert_eq!(fixture.content("f"), after);
    }
}

#[test]
fn replace_all_follows_each_line() {
    let fixture = Fixture::with(&[("f", "a a\r\na\n")]);
    fixture.call("edit_file", json!({"path": "f", "old": "a", "new": "\n", "replace_all": true}));
    assert_eq!(fixture.content("f"), "\r\n \r\n\r\n\n\n");
}

#[test]
fn a_refused_edit_changes_nothing() {
    for (content, message) in [
        (&b"b\n"[..], "old_string was not found in the file"),
        (b"a a\n", "old_string occurs 2 times; provide more context or set replace_all"),
        (b"a\0", "binary files are not supported: f"),
        (b"a\n\xe9", "file is not valid UTF-8: f, line 2; convert it to UTF-8 first"),
    ] {
        let fixture = Fixture::with(&[]);
        fixture.put("f", content);
        assert_eq!(edit(&fixture, "a", "x"), format!("error: {message}"));
        assert_eq!(fs::read(fixture.path("f")).unwrap(), content);
    }
}

#[test]
fn invisible_differences_are_named() {
    for content in ["a  \nb\n", "a\rb\r", "a\n\tb\n"] {
        let text = edit(&Fixture::with(&[("f", content)]), "a\nb", "x");
        assert!(
            text.contains("not found in the file; it is there with other whitespace"),
            "{text}"
        );
    }
}

#[test]
fn a_file_over_the_limit_is_refused_unread() {
    let fixture = Fixture::with(&[]);
    File::create(fixture.path("f")).unwrap().set_len(EDIT_LIMIT as u64 + 1).unwrap();
    assert_eq!(
        edit(&fixture, "a", "x"),
        "error: file would be over the limit of 64 MiB for edits: f"
    );
}

#[test]
fn an_edit_is_atomic_and_keeps_the_mode_and_the_link() {
    let fixture = Fixture::with(&[("bin/t.sh", "old\n")]);
    fs::set_permissions(fixture.path("bin/t.sh"), Permissions::from_mode(0o751)).unwrap();
    symlink("bin/t.sh", fixture.path("f")).unwrap();
    let mut earlier_reader = File::open(fixture.path("f")).unwrap();

    assert_eq!(edit(&fixture, "old", "new"), "Updated bin/t.sh.\n");

    let mut seen = String::new();
    earlier_reader.read_to_string(&mut seen).unwrap();
    assert_eq!((seen.as_str(), fixture.content("f").as_str()), ("old\n", "new\n"));
    assert!(fixture.path("f").is_symlink());
    assert_eq!(fs::metadata(fixture.path("f")).unwrap().permissions().mode() & 0o7777, 0o751);
    assert_eq!(fs::read_dir(fixture.path("bin")).unwrap().count(), 1);
}

#[test]
fn write_creates_updates_and_makes_no_folders() {
    let fixture = Fixture::with(&[("d/usual", "")]);
    let write = |path: &str| fixture.call("write_file", json!({"path": path, "content": "a\r\n"}));
    let mode = |path: &str| fs::metadata(fixture.path(path)).unwrap().permissions().mode();

    assert_eq!(write("d/new"), "Created d/new.\n");
    assert_eq!((fixture.content("d/new").as_str(), mode("d/new")), ("a\r\n", mode("d/usual")));
    fs::set_permissions(fixture.path("d/new"), Permissions::from_mode(0o700)).unwrap();
    assert_eq!(write("d/new"), "Updated d/new.\n");
    assert_eq!(mode("d/new") & 0o777, 0o700);
    assert_eq!(write("d"), "error: path is a directory: d");
    assert_eq!(write("x/y/z"), "error: parent directory does not exist: x/y");
}
