//! Just enough of an MCP client to call tools one at a time.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use toolahead_model::VERSION;

pub struct Client {
    server: Child,
    replies: BufReader<ChildStdout>,
    requests: u64,
}

pub struct Answer {
    pub text: String,
    pub hit: bool,
}

impl Client {
    pub fn start(mut server: Command) -> anyhow::Result<Self> {
        let started = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut server = started.context("cannot start the MCP server")?;
        let replies = BufReader::new(server.stdout.take().expect("stdout is piped"));
        let mut client = Self { server, replies, requests: 0 };
        let hello = json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "toolahead-demo", "version": VERSION},
        });
        client.ask("initialize", hello)?;
        client.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))?;
        Ok(client)
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> anyhow::Result<Answer> {
        let result = self.ask("tools/call", json!({"name": tool, "arguments": arguments}))?;
        let text = result["content"][0]["text"].as_str().unwrap_or_default().to_owned();
        ensure!(result["isError"] == false, "{tool} failed: {text}");
        Ok(Answer { text, hit: result["_meta"]["toolahead"]["cache"] == "hit" })
    }

    fn ask(&mut self, method: &str, params: Value) -> anyhow::Result<Value> {
        self.requests += 1;
        self.send(
            json!({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params}),
        )?;
        let mut line = String::new();
        ensure!(self.replies.read_line(&mut line)? > 0, "the MCP server ended");
        let mut reply: Value = serde_json::from_str(&line)?;
        reply.get_mut("result").map(Value::take).with_context(|| format!("{method} failed: {line}"))
    }

    fn send(&mut self, message: Value) -> anyhow::Result<()> {
        let input = self.server.stdin.as_mut().expect("stdin is piped");
        input.write_all(format!("{message}\n").as_bytes()).context("the MCP server ended")
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // This closes the server's stdin first, which ends it.
        let _ = self.server.wait();
    }
}
