use serde_json::json;

use crate::fixture::Fixture;
use crate::{LINE_LIMIT, OUTPUT_LIMIT};

fn read(content: impl AsRef<[u8]>, offset: u32, limit: u32) -> String {
    let fixture = Fixture::with(&[]);
    fixture.put("f", content);
    fixture.call("read_file", json!({"file_path": "f", "offset": offset, "limit": limit}))
}

#[test]
fn lines_are_numbered_alike_however_the_file_was_saved() {
    for content in ["a\n\nb\n", "a\n\nb", "a\r\n\r\nb\r\n", "\u{feff}a\r\n\nb"] {
        assert_eq!(read(content, 1, 2000), "     1\ta\n     2\t\n     3\tb\n");
    }
}

#[test]
fn only_lf_ends_a_line() {
    assert_eq!(read("a\x0cb\u{2028}c\rd\n", 1, 9), "     1\ta\x0cb\u{2028}c\rd\n");
}

#[test]
fn a_window_is_exact() {
    assert_eq!(read("a\nb\nc\n", 2, 1), "     2\tb\n");
    assert_eq!(read("a\n", 2, 1), "");
    assert_eq!(read("", 1, 1), "");
}

#[test]
fn invalid_bytes_are_replaced_and_binaries_refused() {
    assert_eq!(read(b"caf\xe9\n", 1, 1), "     1\tcaf\u{fffd}\n");
    assert_eq!(read(b"a\0", 1, 1), "error: binary files are not supported: f");
}

#[test]
fn a_cut_says_where_to_continue() {
    assert!(read("x\n".repeat(2000), 1, 2000).ends_with("  2000\tx\n"));
    assert!(read("x\n".repeat(2001), 1, 2000).ends_with(
        "  2000\tx\n\n[ToolAhead] Output truncated at the limit of 2000; continue with offset=2001.\n"
    ));

    let wide = read(("x".repeat(1016) + "\n").repeat(1000), 1, 1000);
    assert_eq!(
        &wide[OUTPUT_LIMIT..],
        "\n[ToolAhead] Output truncated at 256 KiB; continue with offset=257.\n"
    );
}

#[test]
fn a_long_line_is_cut_between_characters() {
    let kept = "€".repeat(LINE_LIMIT / 3);
    assert_eq!(
        read("€".repeat(100_000) + "\nnext\n", 1, 2),
        format!("     1\t{kept} [ToolAhead: line truncated at 8 KiB]\n     2\tnext\n")
    );
}
