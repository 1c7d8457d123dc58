use serde_json::{Value, json};

use crate::ToolCall;

fn parse(tool: &str, arguments: Value) -> Result<ToolCall, String> {
    ToolCall::parse(tool, arguments.as_object().unwrap()).map_err(|error| error.to_string())
}

#[test]
fn aliases_defaults_and_loose_spellings_give_the_same_call() {
    for (tool, plain, loose) in [
        (
            "read_file",
            json!({"file_path": "a", "offset": 1, "limit": 2000}),
            json!({"path": "a", "offset": null, "extra": true}),
        ),
        (
            "search",
            json!({"pattern": "x", "glob": ["*.rs"], "case_insensitive": true, "head_limit": 5}),
            json!({"query": "x", "path": ".", "glob": "*.rs", "-i": "True", "limit": "5"}),
        ),
        (
            "edit_file",
            json!({"file_path": "a", "old_string": "b", "new_string": ""}),
            json!({"path": "a", "old": "b", "new": "", "replace_all": "false"}),
        ),
        ("run", json!({"command": "make test"}), json!({"command": " make test\n"})),
    ] {
        assert_eq!(parse(tool, plain).unwrap(), parse(tool, loose).unwrap());
    }
}

#[test]
fn bad_arguments_are_named() {
    let read = |key: &str, value: Value| ("read_file", json!({"file_path": "a", key: value}));
    let search = |key: &str, value: Value| ("search", json!({"pattern": "a", key: value}));
    for ((tool, arguments), message) in [
        (("read_file", json!({})), "file_path is required"),
        (("list_files", json!({"pattern": ""})), "pattern is required"),
        (("run", json!({"command": "  "})), "command is required"),
        (("write_file", json!({"path": "a", "content": 1})), "content must be a string"),
        (("edit_file", json!({"path": "a", "old": ""})), "old_string must be a non-empty string"),
        (("edit_file", json!({"path": "a", "old": "b"})), "new_string must be a string"),
        (("bash", json!({})), "unknown tool: bash"),
        (read("offset", json!(true)), "offset must be an integer"),
        (read("offset", json!(1.5)), "offset must be an integer"),
        (read("offset", json!(0)), "offset must be between 1 and 2147483647"),
        (read("limit", json!("10001")), "limit must be between 1 and 10000"),
        (search("limit", json!(-1)), "head_limit must be between 1 and 2000"),
        (search("path", json!("")), "path must be a non-empty string"),
        (search("glob", json!(["a", 1])), "glob must be a string or an array of strings"),
        (search("multiline", json!("maybe")), "multiline must be a boolean"),
        (
            search("output_mode", json!("all")),
            "output_mode must be content, files_with_matches, or count",
        ),
    ] {
        assert_eq!(parse(tool, arguments), Err(message.to_owned()));
    }
}
