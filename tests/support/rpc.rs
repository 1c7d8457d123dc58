//! One call of an MCP tool, over the server's stdio.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use super::{Run, World};

impl World {
    /// Starts `toolahead mcp`, calls one tool and returns its result.
    #[track_caller]
    pub fn call_tool(&self, name: &str, arguments: Value) -> Value {
        let mut server =
            self.toolahead(&["mcp"]).stdin(Stdio::piped()).stdout(Stdio::piped()).start();
        let mut requests = server.0.stdin.take().unwrap();
        let mut replies = BufReader::new(server.0.stdout.take().unwrap()).lines();
        let mut exchange = |mut message: Value| {
            message["jsonrpc"] = json!("2.0");
            writeln!(requests, "{message}").unwrap();
            let id = message.get("id")?;
            let parse = |line: std::io::Result<String>| {
                serde_json::from_str::<Value>(&line.unwrap()).unwrap()
            };
            replies.by_ref().map(parse).find(|reply| reply["id"] == *id)
        };
        let client = json!({"name": "tests", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        exchange(json!({"id": 1, "method": "initialize", "params": hello}));
        exchange(json!({"method": "notifications/initialized"}));
        let params = json!({"name": name, "arguments": arguments});
        let reply = exchange(json!({"id": 2, "method": "tools/call", "params": params}));
        let result = reply.as_ref().and_then(|reply| reply.get("result")).cloned();
        drop(requests);
        server.wait();
        result.unwrap_or_else(|| panic!("{name} gave no result: {reply:?}"))
    }
}
