//! A tool with a helper daemon gets one of its own, and never reaches the live one.

use std::net::{Ipv4Addr, TcpListener};

use super::{T, prepare, python};
use crate::support::{Host, Play, Process, Run, differential, wait_for};

/// `acme build FILE` has the daemon read the file, and `acme stats` asks how many it has read.
const ACME: &str = "import os, socket, subprocess, sys, time
port, home = os.environ.get('PORT'), os.environ['HOME'] + '/.acme'
family, address = (socket.AF_INET, ('127.0.0.1', int(port))) if port else (socket.AF_UNIX, home + '/socket')
if sys.argv[1] == 'serve':
    if not port and os.path.exists(address): os.remove(address)
    server, count = socket.create_server(address, family=family), 0
    assert server.getsockname() == address
    print('started', file=open(home + '/log', 'a'), flush=True)
    while True:
        with server.accept()[0] as client:
            name = client.recv(99).decode(); count += name != 'stats'
            client.send((str(count) if name == 'stats' else open(name).read().upper()).encode())
daemon = None
while (client := socket.socket(family)).connect_ex(address):
    if not daemon and 'LOUD' in os.environ: print('Starting acme')
    daemon = daemon or subprocess.Popen([sys.argv[0], 'serve'], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    time.sleep(.01)
client.send(sys.argv[-1].encode()); print(client.recv(99).decode().strip())";

const CONFIG: &str = r#"[helpers.acme]
daemons = ["python3 -BS ./acme serve"]
clients = ["python3 -BS ./acme *"]
except = ["* stats"]
address = ["~/.acme/socket"]
state = ["~/.acme/log"]
announces = ["Starting acme"]
remedy = "pass --alone"
"#;

/// Returns the live helper, which listens on `port`, or else at a path.
fn project(play: &mut Play, port: Option<u16>, script: &str) -> Process {
    play.vary_contents(r"^home/\.acme/log");
    play.write("acme", python(ACME));
    let ports = port.map_or(String::new(), |port| format!("ports = [{port}]\n"));
    play.write("toolahead.toml", format!("{CONFIG}{ports}"));
    port.into_iter().for_each(|port| play.set("PORT", port.to_string()));
    prepare(play, "mkdir ~/.acme; echo one > a; toolahead trust", script);
    let live = play.command("./acme").arg("serve").start();
    wait_for("the live helper", || play.sh("cat ~/.acme/log || :") == "started\n");
    live
}

fn free_port() -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port()
}

/// Without namespaces only `auto` gives a run sockets on every kernel.
pub fn with_sockets(host: &Host) -> Host {
    Host { isolation: if host.private_network { "strict" } else { "auto" }, ..host.clone() }
}

fn has_its_own(host: &Host, port: Option<u16>) {
    differential(&with_sockets(host), |play| {
        let _live = project(play, port, "./acme build a");
        play.ahead(T);
        assert_eq!(play.hit(T).out(), "ONE\n");
        play.with_toolahead(|play| {
            assert_eq!(play.sh("./acme stats; cat ~/.acme/log"), "0\nstarted\n");
        });
        // Only the helper reads it.
        play.ahead(T);
        play.sh("echo two > a");
        assert_eq!(play.miss(T).out(), "TWO\n");
    });
}

fn a_helper_at_a_path(host: &Host) {
    has_its_own(host, None);
}

fn a_helper_on_a_port(host: &Host) {
    has_its_own(host, Some(free_port()));
}

fn what_shows_the_new_helper_is_a_miss(host: &Host) {
    let build = "./acme build a";
    for (port, script) in [
        (None, format!("{build}; ./acme stats")),
        (Some(free_port()), format!("{build}; ./acme stats")),
        (Some(free_port()), "timeout 60 ./acme serve 2> /dev/null; echo $?".to_owned()),
        (None, format!("cat ~/.acme/log; {build}")),
        (None, format!("LOUD=1 {build} > report")),
    ] {
        differential(&with_sockets(host), |play| {
            let _live = project(play, port, &script);
            play.ahead(T);
            assert!(play.miss(T).status.success());
            play.with_toolahead(|play| {
                assert!(play.why().contains("For a hit, pass --alone"), "{}", play.why());
            });
        });
    }
}

fn a_helper_needs_trust(host: &Host) {
    differential(host, |play| {
        let _live = project(play, None, "./acme build a");
        play.sh("toolahead untrust");
        play.ahead(T);
        assert_eq!(play.miss(T).out(), "ONE\n");
    });
}

on_every_host!(a_helper_at_a_path, a_helper_on_a_port);

mod more {
    use super::*;

    on_every_host_slowly!(what_shows_the_new_helper_is_a_miss, a_helper_needs_trust);
}
