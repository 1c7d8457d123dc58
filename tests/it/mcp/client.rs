//! A client that speaks JSON-RPC to the server, directly or through the official SDK.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Process, Run, World, binary, repository, tools};

pub struct Client {
    pub process: Process,
    lines: Receiver<String>,
    requests: u64,
}

#[derive(Debug)]
pub struct Answer {
    pub text: String,
    pub is_error: bool,
    /// `_meta.toolahead`.
    pub meta: Value,
}

impl Answer {
    pub fn of(reply: &Value) -> Self {
        let result = &reply["result"];
        Self {
            text: result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{reply}")).into(),
            is_error: result["isError"].as_bool().unwrap(),
            meta: result["_meta"]["toolahead"].clone(),
        }
    }

    pub fn is_hit(&self) -> bool {
        self.meta["cache"] == "hit"
    }
}

/// A world in which no daemon starts by itself.
pub fn world() -> World {
    let mut world = World::new();
    world.set("TOOLAHEAD_AUTOSTART", "0");
    world
}

impl Client {
    /// Starts `command` and says nothing yet.
    pub fn silent(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).start();
        let output = BufReader::new(process.0.stdout.take().unwrap());
        let (sender, lines) = channel();
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        Self { process, lines, requests: 0 }
    }

    pub fn start(world: &World, flags: &[&str]) -> Self {
        let mut client = Self::silent(world.toolahead(&["mcp"]).args(flags));
        client.initialize("2025-11-25");
        client
    }

    /// Through the official SDK. Also returns the `version` and the `tools` that it found.
    pub fn sdk(world: &World, mode: &str) -> (Self, Value) {
        let mut python = world.command(tools().join("python/bin/python"));
        python.arg(repository().join("tests/mcp/sdk_client.py")).arg(mode);
        let client = Self::silent(python.arg(binary()).args(["mcp", "--workspace", "."]));
        let found = client.receive();
        (client, found)
    }

    pub fn initialize(&mut self, version: &str) -> Value {
        let about = json!({"name": "test", "version": "1"});
        let hello = json!({"protocolVersion": version, "capabilities": {}, "clientInfo": about});
        let reply = self.ask("initialize", hello);
        self.notify("notifications/initialized", json!({}));
        reply["result"].clone()
    }

    pub fn write(&mut self, line: &str) {
        let input = self.process.0.stdin.as_mut().unwrap();
        input.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write(&json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
    }

    /// Sends a request without waiting, and returns its id.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.requests += 1;
        let request =
            json!({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params});
        self.write(&request.to_string());
        self.requests
    }

    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    #[track_caller]
    pub fn receive(&self) -> Value {
        let line =
            self.lines.recv_timeout(Duration::from_secs(180)).expect("a line from the server");
        serde_json::from_str(&line).unwrap()
    }

    /// Sends a request, whose reply must be the next message.
    #[track_caller]
    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        let reply = self.receive();
        assert_eq!(reply["id"], id, "{reply}");
        reply
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Answer {
        Answer::of(&self.ask("tools/call", json!({"name": tool, "arguments": arguments})))
    }

    #[track_caller]
    pub fn run(&mut self, command: &str) -> Answer {
        self.call("run", json!({"command": command}))
    }

    #[track_caller]
    pub fn edit(&mut self, path: &str, old: &str, new: &str) {
        let edit = json!({"file_path": path, "old_string": old, "new_string": new});
        assert_eq!(self.call("edit_file", edit).text, format!("Updated {path}.\n"));
    }

    pub fn close_stdin(&mut self) {
        self.process.0.stdin = None;
    }
}
