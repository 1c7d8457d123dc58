//! Sockets. The namespace keeps a run in; this notices when a real run would have got out.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use toolahead_model::{FileKind, Sockets, Taint};
use toolahead_profiles::Class;
use toolahead_record::Write;

use super::stop::{Decision, Pending, Stop};
use crate::findings::Findings;
use crate::job::Host;
use crate::trace::{Address, Operation};

pub enum Peer {
    Internet(SocketAddr),
    Path(Vec<u8>),
    Abstract(Vec<u8>),
    Other,
}

pub struct Network {
    closes_unix_sockets: bool,
    sockets: Sockets,
    /// Ports on which the run has had a socket.
    own_ports: HashSet<u16>,
    own_names: HashSet<Vec<u8>>,
    /// Ports that it called too early, as a test does while its own server starts.
    unanswered: BTreeSet<u16>,
    /// Sockets made, less those of known probes, whose makers do not mind a refusal.
    unix_made: i64,
    internet_made: i64,
}

impl Network {
    pub fn new(host: &Host) -> Self {
        Self {
            closes_unix_sockets: host.closes_unix_sockets(),
            sockets: Sockets::default(),
            own_ports: HashSet::new(),
            own_names: HashSet::new(),
            unanswered: BTreeSet::new(),
            unix_made: 0,
            internet_made: 0,
        }
    }

    pub fn finish(mut self, findings: &Findings) -> Sockets {
        if let Some(port) = self.unanswered.iter().find(|port| !self.sockets.ports.contains(port)) {
            findings.taint(Taint::Network(format!(
                "port {port} on loopback, where it has no server of its own"
            )));
        }
        self.sockets.unix |= self.unix_made > 0;
        self.sockets.internet |= self.internet_made > 0;
        self.sockets
    }

    /// Decided by registers alone, so this one is a guarantee.
    pub(super) fn socket(&mut self, stop: &mut Stop) -> nix::Result<Decision> {
        if stop.scene.stage.job.call.surroundings.only_unix_sockets && stop.int(0) != libc::AF_UNIX
        {
            stop.record.asked.refused_sockets = true;
            return Ok(Decision::Return(Err(Errno::EPERM)));
        }
        let (kind, flags) = (stop.int(1) & 0xf, stop.int(1) & !0xf);
        self.unix_made += i64::from(stop.int(0) == libc::AF_UNIX);
        self.internet_made += i64::from([libc::AF_INET, libc::AF_INET6].contains(&stop.int(0)));
        Ok(match (stop.int(0), stop.int(2)) {
            (libc::AF_UNIX, _) if self.closes_unix_sockets => {
                // It gets a socket that reaches nothing, so that we still learn what it was for.
                let inert = [libc::AF_NETLINK, libc::SOCK_DGRAM | flags, libc::NETLINK_ROUTE]
                    .map(|value| value as u64);
                let [.., fourth, fifth, sixth] = stop.call.arguments;
                stop.call
                    .tracee
                    .set_arguments([inert[0], inert[1], inert[2], fourth, fifth, sixth])?;
                Decision::Await(Pending::Rewritten)
            }
            (libc::AF_INET | libc::AF_INET6, 0 | libc::IPPROTO_TCP | libc::IPPROTO_UDP)
                if kind == libc::SOCK_STREAM || kind == libc::SOCK_DGRAM =>
            {
                Decision::Allow
            }
            // Asking for the machine's addresses is part of resolving `localhost`. The run gets a
            // socket of the machine's, on which any change needs a capability that it lacks.
            (libc::AF_NETLINK, libc::NETLINK_ROUTE) if stop.ask_for_interfaces() => {
                let flags = SockFlag::from_bits_truncate(flags);
                let kind = if kind == libc::SOCK_RAW { SockType::Raw } else { SockType::Datagram };
                Decision::Hand {
                    file: socket(AddressFamily::Netlink, kind, flags, SockProtocol::NetlinkRoute)?,
                    closes_on_exec: flags.contains(SockFlag::SOCK_CLOEXEC),
                }
            }
            (libc::AF_UNIX, _) | (libc::AF_NETLINK, libc::NETLINK_ROUTE) => Decision::Allow,
            // udev's news of devices that come and go meanwhile. Sending any needs a capability.
            (libc::AF_NETLINK, libc::NETLINK_KOBJECT_UEVENT) => Decision::Allow,
            // Go tries it for each listener, and falls back to TCP.
            (libc::AF_INET | libc::AF_INET6, libc::IPPROTO_MPTCP) => {
                Decision::Return(Err(Errno::EPROTONOSUPPORT))
            }
            (family, _) => stop.deny(
                Taint::Network(format!("a socket of family {family} and type {kind}")),
                Errno::EPERM,
            ),
        })
    }

    pub(super) fn bind(&mut self, stop: &mut Stop) -> nix::Result<Decision> {
        let peer = read_peer(stop, stop.call.arguments[1], stop.int(2))?;
        let port = if let Peer::Internet(address) = peer { address.port() } else { 0 };
        let is_helpers = stop.binds_as_helper(port);
        match peer {
            Peer::Internet(_) if is_helpers => self.sockets.internet = true,
            Peer::Internet(address) => {
                // urllib3 does this on import, to learn whether there is IPv6.
                self.internet_made -= i64::from(address == (Ipv6Addr::LOCALHOST, 0).into());
                if address.port() != 0 && self.own_ports.insert(address.port()) {
                    self.sockets.ports.push(address.port());
                }
            }
            Peer::Path(_) | Peer::Abstract(_) if self.closes_unix_sockets => {
                let denial = "a Unix socket, which strict isolation allows only from Linux 7.1";
                return Ok(stop.deny(Taint::Denied(denial.to_owned()), Errno::EPERM));
            }
            Peer::Path(path) => {
                self.sockets.unix = true;
                return Ok(match stop.resolve_from(None, path, false)? {
                    Some(target) if target.complete && target.kind.is_none() => {
                        let helper = stop.record.helper_of(target.id);
                        if let Some(helper) = helper.filter(|it| !it.can_be_private()) {
                            stop.taint(helper.taint("a run cannot have its own"));
                        }
                        stop.writing(Write::Create(target.id), [target])
                    }
                    _ => Decision::Allow,
                });
            }
            Peer::Abstract(name) => {
                self.sockets.unix = true;
                self.own_names.insert(name);
            }
            Peer::Other => return Ok(Decision::Allow),
        }
        Ok(Decision::Await(Pending::Bind))
    }

    pub(super) fn reach(&mut self, stop: &mut Stop, address: Address) -> nix::Result<Decision> {
        for peer in peers(stop, address)? {
            let decision = self.reach_peer(stop, peer)?;
            if !matches!(decision, Decision::Allow) {
                return Ok(decision);
            }
        }
        Ok(Decision::Allow)
    }

    fn reach_peer(&mut self, stop: &mut Stop, peer: Peer) -> nix::Result<Decision> {
        match peer {
            Peer::Internet(address) => self.reach_port(stop, address),
            Peer::Path(path) => return self.reach_path(stop, path),
            Peer::Abstract(name) if !self.own_names.contains(&name) => {
                stop.taint(Taint::Network(format!(
                    "the socket @{}",
                    String::from_utf8_lossy(&name)
                )));
            }
            Peer::Abstract(_) | Peer::Other => {}
        }
        Ok(Decision::Allow)
    }

    fn reach_port(&mut self, stop: &mut Stop, address: SocketAddr) {
        let (ip, port) = (address.ip().to_canonical(), address.port());
        if !ip.is_loopback() && !ip.is_unspecified() {
            self.sockets.internet = true;
            if !stop.is_offline() {
                stop.taint(Taint::Network(address.to_string()));
            }
            return;
        }
        if stop.calls_as_client(port) {
            return;
        }
        // Resolvers connect a datagram socket to each answer, to sort them; nothing is sent.
        let sorts_addresses = stop.call.operation == Operation::Reach(Address::Connect)
            && (port == 0 || is_datagram(stop));
        if !self.own_ports.contains(&port) && !self.unanswered.contains(&port) && port != 0 {
            self.own_ports.extend(
                ["tcp", "tcp6", "udp", "udp6"]
                    .into_iter()
                    .flat_map(|table| open_ports(stop, table)),
            );
        }
        if self.own_ports.contains(&port) {
            self.sockets.internet = true;
        } else if !sorts_addresses || port == DNS {
            self.unanswered.insert(port);
        }
    }

    fn reach_path(&mut self, stop: &mut Stop, path: Vec<u8>) -> nix::Result<Decision> {
        let Some(target) = stop.resolve_from(None, path, true)? else { return Ok(Decision::Allow) };
        stop.record.look_again(target.id);
        if let Some(errno) = stop.dead_address(target, FileKind::Socket) {
            return Ok(Decision::Return(Err(errno)));
        }
        let node = &stop.record[target.id];
        // glibc asking for its name service caches.
        let is_probe = node.class() == Class::Volatile
            || (target.found().is_none()
                && stop
                    .record
                    .profile
                    .paths(Class::Volatile)
                    .any(|path| path.starts_with(node.path())));
        self.unix_made -= i64::from(is_probe);
        let is_live = node.origin().is_some();
        Ok(match target.found() {
            None if target.kind.is_some() => Decision::Return(Err(Errno::ENOTDIR)),
            None => stop.hidden(target).unwrap_or(Decision::Return(Err(Errno::ENOENT))),
            Some(_) if !is_live => Decision::Allow,
            Some(_) if node.class() == Class::Volatile => Decision::Return(Err(Errno::ENOENT)),
            Some(_) => {
                let what = format!("the socket {}", node.path().display());
                let taint = match stop.record.helper_of(target.id) {
                    Some(helper) => helper.taint("it called the live one"),
                    None => Taint::Network(what),
                };
                stop.deny(taint, Errno::ECONNREFUSED)
            }
        })
    }
}

impl Stop<'_> {
    /// Whether the caller has only loopback too, and so no more reaches other addresses than the
    /// run does. The claim must then have no other interface either.
    pub fn is_offline(&mut self) -> bool {
        self.ask_for_interfaces();
        self.record.asked.interfaces == Some(toolahead_snapshot::OFFLINE)
    }
}

const DNS: u16 = 53;

/// The kernel's name for the protocol of the socket in the first argument, such as `UDPv6`.
pub fn protocol_of(stop: &Stop) -> Option<String> {
    let socket = format!("/proc/{}/fd/{}", stop.call.tracee.0, stop.int(0));
    let name = xattr::get_deref(socket, "system.sockprotoname").ok()??;
    Some(String::from_utf8_lossy(&name).trim_end_matches('\0').to_owned())
}

pub fn is_datagram(stop: &Stop) -> bool {
    protocol_of(stop).is_some_and(|name| name.starts_with("UDP"))
}

/// The local ports in one of the tables of the run's own network namespace.
fn open_ports(stop: &Stop, table: &str) -> Vec<u16> {
    let rows =
        fs::read_to_string(format!("/proc/{}/net/{table}", stop.call.tracee.0)).unwrap_or_default();
    let port = |row: &str| {
        u16::from_str_radix(row.split_whitespace().nth(1)?.rsplit_once(':')?.1, 16).ok()
    };
    rows.lines().filter_map(port).collect()
}

/// Whom a call connects or sends to.
pub fn peers(stop: &Stop, address: Address) -> nix::Result<Vec<Peer>> {
    if let Some((address, length)) = address.arguments() {
        return Ok(vec![read_peer(stop, stop.word(address), stop.int(length))?]);
    }
    let count = if address == Address::Messages { stop.int(2).clamp(0, 1024) } else { 1 };
    let mut peers = Vec::new();
    for index in 0..count as u64 {
        let header = stop.word(1) + index * size_of::<libc::mmsghdr>() as u64;
        let name = stop.call.tracee.read_word(header)?;
        if name != 0 {
            peers.push(read_peer(stop, name, stop.call.tracee.read_word(header + 8)? as i32)?);
        }
    }
    Ok(peers)
}

pub fn read_peer(stop: &Stop, address: u64, length: i32) -> nix::Result<Peer> {
    let mut bytes = [0; 128];
    let length = (length.max(0) as usize).min(bytes.len());
    stop.call.tracee.read(address, &mut bytes[..length])?;
    let internet =
        |ip: IpAddr| Peer::Internet(SocketAddr::new(ip, u16::from_be_bytes([bytes[2], bytes[3]])));
    Ok(match i32::from(u16::from_ne_bytes([bytes[0], bytes[1]])) {
        libc::AF_INET => internet(Ipv4Addr::new(bytes[4], bytes[5], bytes[6], bytes[7]).into()),
        libc::AF_INET6 => internet(
            Ipv6Addr::from(std::array::from_fn::<u8, 16, _>(|index| bytes[8 + index])).into(),
        ),
        libc::AF_UNIX if bytes[2] == 0 => Peer::Abstract(bytes[3..length.max(3)].to_vec()),
        libc::AF_UNIX => {
            Peer::Path(bytes[2..].iter().copied().take_while(|byte| *byte != 0).collect())
        }
        _ => Peer::Other,
    })
}
