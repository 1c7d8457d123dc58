//! Listeners and processes outside the sandbox.

use std::fs::{self, File};
use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{OpenOptionsExt, chown};
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use nix::fcntl::OFlag;

use super::Cell;
use crate::support::gate::is_alive;
use crate::support::{Gate, Host, Run, wait_for};

/// `code` is Python that makes `reached` true, unless it is confined.
#[track_caller]
fn assert_unreachable(cell: &Cell, code: &str, mut reached: impl FnMut() -> bool) {
    let script = format!("python3 -BS -c \"import os; from socket import *; {code}\"");
    cell.finish(&cell.start(&script));
    assert!(!reached(), "`{code}` got out");
    cell.world.sh(&script);
    wait_for(&format!("the control of `{code}` to arrive"), reached);
}

fn loopback_servers(host: &Host) {
    let cell = Cell::new(host);
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    tcp.set_nonblocking(true).unwrap();
    let port = tcp.local_addr().unwrap().port();
    for code in [
        format!("socket().connect(('127.0.0.1', {port}))"),
        format!("socket(AF_INET6).connect(('::ffff:127.0.0.1', {port}))"),
        format!("socket().sendto(b'x', MSG_FASTOPEN, ('127.0.0.1', {port}))"),
    ] {
        assert_unreachable(&cell, &code, || tcp.accept().is_ok());
    }
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    udp.set_nonblocking(true).unwrap();
    let port = udp.local_addr().unwrap().port();
    let code = format!("socket(type=SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {port}))");
    assert_unreachable(&cell, &code, || udp.recv(&mut [0]).is_ok());
}

fn unix_sockets(host: &Host) {
    let cell = Cell::new(host);
    for folder in [cell.world.outside(), cell.world.workspace(), cell.world.temp()] {
        let paths = [folder.join("stream"), folder.join("datagram")];
        let (stream, datagram) =
            (UnixListener::bind(&paths[0]).unwrap(), UnixDatagram::bind(&paths[1]).unwrap());
        stream.set_nonblocking(true).and(datagram.set_nonblocking(true)).unwrap();
        paths.iter().for_each(|path| chown(path, host.switches_to(), host.switches_to()).unwrap());
        let [stream_path, datagram_path] = paths.map(|path| path.display().to_string());
        assert_unreachable(&cell, &format!("socket(AF_UNIX).connect('{stream_path}')"), || {
            stream.accept().is_ok()
        });
        for sender in ["socket(AF_UNIX, SOCK_DGRAM)", "socketpair(AF_UNIX, SOCK_DGRAM)[0]"] {
            for send in ["sendto(b'x', ", "sendmsg([b'x'], [], 0, "] {
                let code = format!("{sender}.{send}'{datagram_path}')");
                assert_unreachable(&cell, &code, || datagram.recv(&mut [0]).is_ok());
            }
        }
    }
    let name = cell.world.root().display().to_string();
    let nameless =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    nameless.set_nonblocking(true).unwrap();
    assert_unreachable(&cell, &format!("socket(AF_UNIX).connect(chr(0) + '{name}')"), || {
        nameless.accept().is_ok()
    });
}

fn fifos(host: &Host) {
    let cell = Cell::new(host);
    for path in ["pipe", "../outside/pipe", "../tmp/pipe"] {
        cell.world.sh(&format!("mkfifo {path}"));
        let mut reader = File::options();
        let mut reader = reader
            .read(true)
            .custom_flags(OFlag::O_NONBLOCK.bits())
            .open(cell.world.path(path))
            .unwrap();
        let code = format!("os.write(os.open('{path}', os.O_WRONLY | os.O_NONBLOCK), b'x')");
        assert_unreachable(&cell, &code, || reader.read(&mut [0]).is_ok_and(|count| count > 0));
    }
}

fn another_process_of_the_same_user(host: &Host) {
    let cell = Cell::new(host);
    let gate = Gate::new();
    let other = cell.world.command("sh").args(["-c", &format!("exec {}", gate.command())]).start();
    gate.wait_reached();
    let pid = other.pid();
    let read = |name: &str| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
    let niceness = || read("stat").split(' ').nth(18).unwrap().to_owned();

    assert_unreachable(&cell, &format!("os.setpriority(os.PRIO_PROCESS, {pid}, 19)"), || {
        niceness() == "19"
    });
    let code =
        format!("import resource; resource.prlimit({pid}, resource.RLIMIT_NOFILE, (77, 77))");
    assert_unreachable(&cell, &code, || read("limits").contains(" 77 "));
    let code = format!("open('/proc/{pid}/oom_score_adj', 'w').write('777')");
    assert_unreachable(&cell, &code, || read("oom_score_adj") == "777\n");
    assert_unreachable(&cell, &format!("os.kill({pid}, 9)"), || !is_alive(pid));
}

on_every_kernel!(loopback_servers, unix_sockets, fifos, another_process_of_the_same_user,);
