//! Handshakes, the file tools and bad input, with no daemon.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::client::{Answer, Client, world};
use crate::support::{Run, World, binary};

#[test]
fn initialize_echoes_the_versions_that_agents_ask_for() {
    let world = world();
    for version in ["2025-06-18", "2025-11-25"] {
        let mut client =
            Client::silent(&mut world.command(binary().with_file_name("toolahead-mcp")));
        let hello = client.initialize(version);
        assert_eq!(hello["protocolVersion"], version);
        assert_eq!(hello["serverInfo"]["name"], "toolahead");
        assert_eq!(hello["capabilities"]["tools"], json!({"listChanged": false}));
        client.close_stdin();
        assert!(client.process.wait().success());
    }
}

#[test]
fn other_methods_and_malformed_lines_leave_the_server_working() {
    let world = world();
    let mut client = Client::start(&world, &[]);
    client.write("{not json");
    client.send("tools/call", json!(["read_file"]));
    assert_eq!(client.receive()["error"]["code"], -32600);
    for (method, params, result) in [
        ("ping", json!({}), json!({})),
        ("logging/setLevel", json!({"level": "info"}), json!({})),
        ("prompts/list", json!({}), json!({"prompts": []})),
        ("resources/list", json!({}), json!({"resources": []})),
    ] {
        assert_eq!(client.ask(method, params)["result"], result);
    }
    assert_eq!(client.ask("tools/invent", json!({}))["error"]["code"], -32601);
    for (params, text) in [
        (json!({"name": "bash", "arguments": {}}), "unknown tool: bash"),
        (json!({"name": "read_file"}), "file_path is required"),
        (json!({"arguments": {}}), "tools/call requires name and arguments"),
        (json!({"name": "run", "arguments": []}), "tools/call requires name and arguments"),
    ] {
        let answer = Answer::of(&client.ask("tools/call", params));
        assert_eq!((&*answer.text, answer.is_error), (text, true));
        assert_eq!(answer.meta, json!({"cache": "error"}));
    }
}

#[test]
fn every_request_gets_an_answer() {
    let world = world();
    let mut client = Client::start(&world, &[]);
    let write = |content: &str| {
        let params =
            format!(r#"{{"name":"write_file","arguments":{{"path":"f","content":"{content}"}}}}"#);
        format!(r#"{{"method":"tools/call","params":{params},"jsonrpc":"2.0","id":"last"}}"#)
    };
    let deep =
        format!(r#"{{"params":{}{},"method":"ping","id":1}}"#, "[".repeat(999), "]".repeat(999));
    for (line, id, code) in [
        (write(r"half an emoji \ud83d"), json!("last"), -32700),
        (write(&"x".repeat(17 << 20)), json!("last"), -32600),
        (deep, json!(1), -32700),
        (r#"{"jsonrpc":"2.0","id":2,"method":"pi"#.to_owned(), json!(2), -32700),
        (r#"{"jsonrpc":"2.0","id":2.5,"method":"ping"}"#.to_owned(), json!(2.5), -32600),
        (r#"{"id":3,"method":"ping"}"#.to_owned(), json!(3), -32600),
        (r#"[{"jsonrpc":"2.0","id":4,"method":"ping"}]"#.to_owned(), json!(4), -32600),
    ] {
        client.write(&line);
        let reply = client.receive();
        assert_eq!((&reply["id"], &reply["error"]["code"]), (&id, &json!(code)), "{reply}");
    }
    client.write("\u{feff}{\"jsonrpc\":\"2.0\",\"id\":5,\"method\":\"ping\"}\r\n");
    assert_eq!(client.receive()["result"], json!({}));
    assert!(!world.path("f").exists());
}

#[test]
fn only_the_reading_tools_claim_to_be_harmless() {
    let world = world();
    let tools = Client::start(&world, &[]).ask("tools/list", json!({}))["result"]["tools"].take();
    for tool in tools.as_array().unwrap() {
        let (name, hints) = (tool["name"].as_str().unwrap(), &tool["annotations"]);
        let reads = ["read_file", "search", "list_files"].contains(&name);
        let found = ["readOnlyHint", "destructiveHint", "openWorldHint"].map(|hint| &hints[hint]);
        assert_eq!(found, [reads, !reads, name == "run"], "{name}");
    }
}

#[test]
fn strict_mode_keeps_the_users_rules_and_not_its_own() {
    let world = world();
    world.write(".env", "key\n");
    world.write(".claude/settings.json", r#"{"permissions": {"deny": ["Read(./.env)", "Write"]}}"#);
    world.toolahead(&["init-claude", "--strict"]).ok();
    world.write("f", "old\n");
    let mut client = Client::start(&world, &[]);
    client.edit("f", "old", "new");
    for (tool, path, rule) in
        [("read_file", ".env", "`Read(./.env)`"), ("write_file", "f", "`Write`")]
    {
        let answer = client.call(tool, json!({"path": path, "content": ""}));
        assert!(answer.is_error && answer.text.contains(rule), "{answer:?}");
    }
}

#[test]
fn codex_is_asked_by_a_request_in_the_older_protocol() {
    let world = world();
    let mut client = Client::start(&world, &[]);
    let all = json!({"path": {"value": {"kind": "root"}}, "access": "read"});
    let read_only = json!({"permissionProfile": {"file_system": {"entries": [all]}}});
    for action in ["decline", "accept"] {
        let call = json!({
            "name": "write_file", "arguments": {"path": "new", "content": ""},
            "_meta": {"codex/sandbox-state-meta": read_only},
        });
        client.send("tools/call", call);
        let question = client.receive();
        assert_eq!(question["method"], "elicitation/create", "{question}");
        assert!(!world.workspace().join("new").exists());
        let answer = json!({"jsonrpc": "2.0", "id": question["id"], "result": {"action": action}});
        client.write(&answer.to_string());
        assert_eq!(client.receive()["result"]["isError"], action == "decline");
    }
    assert_eq!(world.read("new"), "");
}

#[test]
fn strict_mode_is_refused_where_it_would_lose_a_rule() {
    let world = world();
    let settings = r#"{"permissions": {"deny": ["Edit(!db/**)"]}}"#;
    world.write(".claude/settings.json", settings);
    let ran = world.toolahead(&["init-claude", "--strict"]).ran();
    assert!(ran.code() == Some(2) && ran.err().contains("deny rule `Edit(!db/**)`"), "{ran:?}");
    assert_eq!(world.read(".claude/settings.json"), settings);
    world.toolahead(&["init-claude", "--replay-tools"]).ok();
}

#[cfg(target_os = "linux")]
#[test]
fn an_edit_that_finds_no_match_needs_under_three_times_the_file() {
    let world = world();
    let content = "a b c\r\n".repeat(1 << 20);
    world.write("big", &content);
    let mut client = Client::start(&world, &[]);
    let status = format!("/proc/{}/status", client.process.0.id());
    let mut peak_after_editing = |path: &str| {
        assert!(client.call("edit_file", json!({"path": path, "old": "x y", "new": ""})).is_error);
        let status = fs::read_to_string(&status).unwrap();
        let kib = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
        kib.parse::<usize>().unwrap() << 10
    };
    let idle = peak_after_editing("absent");
    assert!(peak_after_editing("big") - idle < 3 * content.len());
}

#[test]
fn the_advertised_defaults_and_ranges_are_the_real_ones() {
    let world = world();
    let tools = Client::start(&world, &[]).ask("tools/list", json!({}))["result"]["tools"].take();
    assert_eq!(tools.as_array().unwrap().len(), 6);
    for tool in tools.as_array().unwrap() {
        let parse = |name: &str, value: &Value| {
            let mut arguments = json!({
                "file_path": "f", "pattern": "p", "old": "o", "new": "n", "content": "", "command": "c",
            });
            arguments[name] = value.clone();
            let tool = tool["name"].as_str().unwrap();
            toolahead_tools::ToolCall::parse(tool, arguments.as_object().unwrap()).ok()
        };
        for (name, schema) in tool["inputSchema"]["properties"].as_object().unwrap() {
            if let Some(default) = schema.get("default") {
                assert_eq!(parse(name, default).unwrap(), parse(name, &Value::Null).unwrap());
            }
            if let Some(maximum) = schema["maximum"].as_u64() {
                assert!(parse(name, &json!(maximum)).is_some(), "{name}");
                assert!(parse(name, &json!(maximum + 1)).is_none(), "{name}");
            }
        }
    }
}

fn use_the_file_tools(world: &World) {
    let mut client = Client::start(world, &["--url", "http://127.0.0.1:4242"]);
    for (tool, arguments, text) in [
        ("write_file", json!({"file_path": "a.txt", "content": "one\n"}), "Created a.txt.\n"),
        ("edit_file", json!({"path": "a.txt", "old": "one", "new": "two"}), "Updated a.txt.\n"),
        ("read_file", json!({"file_path": world.path("a.txt")}), "     1\ttwo\n"),
        ("search", json!({"query": "t.o"}), "a.txt:1:two\n"),
        ("list_files", json!({"pattern": "*.txt"}), "a.txt\n"),
    ] {
        let answer = client.call(tool, arguments);
        assert_eq!((&*answer.text, answer.is_error), (text, false));
        assert_eq!((&answer.meta["cache"], &answer.meta["exit_code"]), (&json!("miss"), &json!(0)));
        assert!(answer.meta["direct_execution_s"].is_f64());
    }
    world.allow("cat a.txt");
    assert_eq!(client.run("cat a.txt").text, "two\n");
}

#[test]
fn every_tool_works_with_no_daemon() {
    use_the_file_tools(&world());
}

#[test]
fn every_tool_works_with_a_hung_daemon() {
    let world = world();
    let daemon = world.serve();
    daemon.process.signal(Signal::SIGSTOP);
    use_the_file_tools(&world);
    daemon.process.signal(Signal::SIGCONT);
}

#[test]
fn calls_that_are_sent_together_take_effect_in_order() {
    let world = world();
    world.write("n", "0\n");
    let mut client = Client::start(&world, &[]);
    for n in 0..50 {
        client.begin(
            "edit_file",
            json!({"path": "n", "old": n.to_string(), "new": (n + 1).to_string()}),
        );
    }
    let read = client.begin("read_file", json!({"path": "n"}));
    client.close_stdin();
    for reply in (0..51).map(|_| client.receive()) {
        let text = if reply["id"] == read { "     1\t50\n" } else { "Updated n.\n" };
        assert_eq!(Answer::of(&reply).text, text);
    }
}

#[test]
fn the_workspace_defaults_to_the_project_around_the_current_folder() {
    let world = world();
    world.write("sub/f", "");
    fs::create_dir(world.path(".git")).unwrap();
    let mut client = Client::silent(world.toolahead(&["mcp"]).current_dir(world.path("sub")));
    client.initialize("2025-11-25");
    assert_eq!(client.call("list_files", json!({"pattern": "*"})).text, "sub/f\n");
}

#[test]
fn bad_settings_are_named() {
    let world = world();
    for (flags, cause) in [
        (["--workspace", "absent"], "cannot open the workspace absent"),
        (["--command-timeout", "0"], "expected more than 0 seconds"),
        (["--replay-wait", "inf"], "expected a number of seconds"),
    ] {
        let ran = world.toolahead(&["mcp"]).args(flags).ran();
        assert!(ran.code() == Some(2) && ran.err().contains(cause), "{ran:?}");
    }
}
