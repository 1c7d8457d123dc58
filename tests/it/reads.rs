//! Reads ahead, from a model's stream through the proxy and the daemon to the MCP server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::mcp::client::{Client, world};
use crate::support::{Daemon, Run, World, wait_for};

/// A daemon whose upstream is played by the test.
struct Proxied<'a> {
    world: &'a World,
    daemon: Daemon,
    address: String,
    upstream: TcpListener,
}

impl<'a> Proxied<'a> {
    fn start(world: &'a World, flags: &[&str]) -> Self {
        let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", upstream.local_addr().unwrap());
        let serve = ["serve", "--isolation", "off", "--port", "0", "--upstream", &url];
        let daemon = world.serve_with(world.toolahead(&serve).args(flags));
        wait_for("the proxy's address", || daemon.log().contains(&url));
        let log = daemon.log();
        let address = log.split(" ->").next().unwrap().rsplit("http://").next().unwrap().to_owned();
        Self { world, daemon, address, upstream }
    }

    fn request(&self, line: &str) -> TcpStream {
        let mut client = TcpStream::connect(&self.address).unwrap();
        let head = "Host: localhost\r\nX-Api-Key: dummy-key\r\nConnection: close";
        write!(client, "{line} HTTP/1.1\r\n{head}\r\n\r\n").unwrap();
        client
    }

    /// One whole response of the model, which calls each of our `tools` with its arguments.
    fn respond(&self, tools: &[(&str, Value)]) {
        let mut client = self.request("POST /v1/messages");
        let upstream = self.upstream.accept().unwrap().0;
        BufReader::new(&upstream).lines().find(|line| line.as_ref().unwrap().is_empty());
        let mut stream = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n".to_owned();
        for (index, (tool, arguments)) in tools.iter().enumerate() {
            let block = json!({"type": "tool_use", "name": format!("mcp__toolahead__{tool}")});
            let delta = json!({"partial_json": arguments.to_string()});
            for event in [
                json!({"type": "content_block_start", "index": index, "content_block": block}),
                json!({"type": "content_block_delta", "index": index, "delta": delta}),
                json!({"type": "content_block_stop", "index": index}),
            ] {
                stream += &format!("data: {event}\n\n");
            }
        }
        stream += "data: {\"type\": \"message_stop\"}\n\n";
        (&upstream).write_all(stream.as_bytes()).unwrap();
        drop(upstream);
        client.read_to_end(&mut Vec::new()).unwrap();
    }

    fn wait_for(&self, counter: &str, count: u64) {
        self.world.wait_until(counter, |status| status["reads"][counter] == count);
    }
}

fn read(path: &str) -> (&'static str, Value) {
    ("read_file", json!({"file_path": path}))
}

#[test]
fn streamed_reads_hit_while_their_files_hold_and_nothing_else_starts() {
    let world = world();
    world.write("kept.py", "one\n");
    world.write("changed.py", "two\n");
    let proxied = Proxied::start(&world, &["--stream-prefetch"]);
    let mut client = Client::start(&world, &[]);
    proxied.respond(&[
        ("write_file", json!({"file_path": "written.py", "content": "x"})),
        ("edit_file", json!({"file_path": "kept.py", "old_string": "one", "new_string": "x"})),
        ("run", json!({"command": "touch ran"})),
        read("kept.py"),
        read("changed.py"),
    ]);
    proxied.wait_for("ready", 2);
    world.write("changed.py", "new\n");

    let answers = [read("./kept.py"), read("changed.py")].map(|(tool, it)| client.call(tool, it));
    let seen = answers.each_ref().map(|answer| (answer.text.as_str(), answer.is_hit()));
    assert_eq!(seen, [("     1\tone\n", true), ("     1\tnew\n", false)]);
    assert_eq!(world.sh("ls"), "changed.py\nkept.py\n");
    let status = world.status();
    assert_eq!([&status["per_tool"]["read"]["served"], &status["reads"]["invalidated"]], [1, 1]);

    let mut counters = String::new();
    proxied.request("GET /__prefetch/stats").read_to_string(&mut counters).unwrap();
    assert!(counters.contains(r#""from_stream":2"#), "{counters}");
    let workspace = world.workspace();
    for private in ["kept.py", "touch ran", "dummy-key", workspace.to_str().unwrap()] {
        assert!(!counters.contains(private), "{counters}");
    }
    let log = proxied.daemon.log();
    assert!(!log.contains("dummy-key") && !log.contains("touch ran"), "{log}");
}

#[test]
fn turns_are_always_measured_and_the_stream_is_used_only_behind_an_open_gate() {
    for (setting, decision, started) in [("0", "off", 0), ("1", "resting", 1)] {
        let mut world = world();
        world.set("TOOLAHEAD_STREAM_PREFETCH", setting);
        world.write("a.py", "a\n");
        // No turn is all tool time.
        let proxied = Proxied::start(&world, &["--stream-threshold", "1"]);
        // Each response is parsed on a thread of its own, and these take no time at all.
        wait_for("a measured turn", || {
            proxied.respond(&[read("a.py")]);
            proxied.respond(&[]);
            world.status()["reads"]["gate"]["ratio"].is_f64()
        });
        world.write("b.py", "b\n");
        let before = world.status()["reads"]["gated"].as_u64();
        proxied.respond(&[read("b.py")]);
        world.wait_until("the gate", |status| status["reads"]["gated"].as_u64() > before);

        let reads = &world.status()["reads"];
        assert_eq!(reads["from_stream"], started);
        assert_eq!(reads["turn.latency"][0]["tool_names"], json!(["mcp__toolahead__read_file"]));
        assert!(world.toolahead(&["status"]).ok().contains(&format!("{decision}: ")));
    }
}

#[test]
fn a_read_works_with_a_daemon_that_hangs_or_dies_holding_its_result() {
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        let world = world();
        world.write("a.py", "a\n");
        let mut proxied = Proxied::start(&world, &["--stream-prefetch"]);
        let mut client = Client::start(&world, &[]);
        proxied.respond(&[read("a.py")]);
        proxied.wait_for("ready", 1);
        proxied.daemon.process.signal(signal);
        let answer = client.call("read_file", read("a.py").1);
        assert_eq!((answer.text.as_str(), answer.is_hit()), ("     1\ta\n", false));
        proxied.daemon.end_with(Signal::SIGKILL);
    }
}

#[test]
fn a_port_that_was_asked_for_and_is_taken_stops_serve() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let upstream = format!("http://127.0.0.1:{port}");
    let serve = ["serve", "--isolation", "off", "--port", &port, "--upstream", &upstream];
    let ran = world().toolahead(&serve).ran();
    assert!(ran.code() == Some(2) && ran.err().contains("choose another with --port"), "{ran:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn on_a_slow_file_system_a_call_joins_its_read_and_a_cached_stamp_hides_no_change() {
    use std::os::unix::fs::MetadataExt;
    use std::{env, fs};

    if !nix::unistd::geteuid().is_root() {
        return eprintln!("skipped: mounting needs root");
    }
    let world = world();
    let (source, log) = (world.outside(), world.root().join("reads.log"));
    fs::write(source.join("a.1500ms.txt"), "slow\n").unwrap();
    fs::write(source.join("b.txt"), "old\n").unwrap();
    crate::support::mounts::make_private();
    // `cargo test` builds it, as does `cargo build --example slow_fs`.
    let slow_fs = env::current_exe().unwrap().parent().unwrap().join("../examples/slow_fs");
    let mut slow_fs = world.command(slow_fs);
    slow_fs.arg(&source).arg(world.workspace()).stdout(fs::File::create(&log).unwrap());
    let _server = slow_fs.current_dir("/").start();
    let device = |path: &std::path::Path| path.metadata().unwrap().dev();
    wait_for("the mount", || device(&world.workspace()) != device(&source));

    let proxied = Proxied::start(&world, &["--stream-prefetch"]);
    let mut client = Client::start(&world, &[]);
    proxied.respond(&[read("a.1500ms.txt"), read("b.txt")]);
    world.wait_until("the quick read", |status| status["reads"]["ready"] != 0);
    fs::write(source.join("b.txt"), "new\n").unwrap();
    let answers = [read("b.txt"), read("a.1500ms.txt")].map(|(tool, it)| client.call(tool, it));
    drop((client, proxied));
    nix::mount::umount2(&world.workspace(), nix::mount::MntFlags::MNT_DETACH).unwrap();

    let seen = answers.each_ref().map(|answer| (answer.text.as_str(), answer.is_hit()));
    assert_eq!(seen, [("     1\tnew\n", false), ("     1\tslow\n", true)]);
    assert_eq!(fs::read_to_string(log).unwrap(), "a.1500ms.txt\n", "it was read once");
}
