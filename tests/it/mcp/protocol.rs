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
        assert_eq!(hello["capabilities"], json!({"tools": {"listChanged": false}}));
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
