//! Sockets, where the network is the machine's own.
//!
//! Under `strict` a run gets no internet socket, which registers alone decide. Under `auto` it may
//! listen on loopback and call its own listeners; that check reads its memory, and so guards
//! against accidents only.

use std::fs;
use std::net::SocketAddr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use toolahead_fs::Pinned;
use toolahead_model::{Isolation, Taint};

use super::call::{Call, Halt, Mapped, Outcome};
use super::kept::{Kept, Then, inode_of};
use crate::observe::network::{Peer, is_datagram, peers, read_peer};
use crate::trace::{Address, SocketCall, Tracee};
use crate::view::layer::link_pinned;

const LONGEST_PATH: usize = 107;
/// Where an internet address has its port.
const PORT: Range<usize> = 2..4;
const LISTENING: &str = "0A";

impl Call<'_, '_, '_> {
    /// Everything but Unix sockets with a path, which are files to the record.
    pub(super) fn bind_address(&mut self) -> Mapped<Option<Outcome>> {
        match read_peer(self.stop, self.stop.word(1), self.stop.int(2))? {
            Peer::Internet(address) => self.bind_port(address).map(Some),
            Peer::Abstract(name) => {
                self.state.endpoints.own_names.insert(name);
                Ok(None)
            }
            Peer::Path(_) => Ok(None),
            Peer::Other => Ok(Some(Outcome::Pass)),
        }
    }

    pub(super) fn reach_address(&mut self, address: Address) -> Mapped<Option<Outcome>> {
        for peer in peers(self.stop, address)? {
            match peer {
                Peer::Internet(peer) if address == Address::Connect && self.calls_helper(peer) => {
                    return self.reach_helper(peer.port()).map(Some);
                }
                Peer::Internet(peer) => self.reach_port(peer, address)?,
                Peer::Abstract(name) if !self.state.endpoints.own_names.contains(&name) => {
                    let name = String::from_utf8_lossy(&name);
                    return Err(self.unreachable(format_args!("the socket @{name}")));
                }
                Peer::Path(_) => return Ok(None),
                Peer::Abstract(_) | Peer::Other => {}
            }
        }
        Ok(Some(Outcome::Pass))
    }

    /// Many libraries open one only to see whether there is IPv6, so using it is the taint.
    pub(super) fn open_socket(&mut self) -> Option<Outcome> {
        let is_internet = matches!(self.stop.int(0), libc::AF_INET | libc::AF_INET6);
        let is_refused = self.stop.scene.stage.job.call.surroundings.only_unix_sockets;
        if !is_internet || is_refused || self.state.host.isolation != Isolation::Strict {
            return None;
        }
        let kind = libc::SOCK_DGRAM | self.stop.int(1) & !0xf;
        let inert = [libc::AF_NETLINK, kind, libc::NETLINK_ROUTE].map(|value| value as u64);
        self.arguments[..3].copy_from_slice(&inert);
        Some(Outcome::Rewrite(None, Then::NoteInert))
    }

    fn bind_port(&mut self, address: SocketAddr) -> Mapped {
        let inode = inode_of(self.stop.call.tracee, self.stop.int(0)).ok_or(Errno::EBADF)?;
        let (is_local, datagram) =
            (address.ip().to_canonical().is_loopback(), is_datagram(self.stop));
        // Resolvers send from a random port. With only loopback, no other machine can call it.
        let is_alone = datagram && address.ip().is_unspecified() && self.stop.is_offline();
        let endpoints = &self.state.endpoints;
        match (endpoints.inert.contains(&inode), address.port()) {
            (true, 0) => return Ok(Outcome::Answer(0)),
            (true, _) => return Err(self.closed()),
            // The live helper may have the port, so the kernel picks another.
            (false, port) if is_local && !datagram && self.stop.binds_as_helper(port) => {
                return self.bind_another_port(inode);
            }
            (false, 0) if is_alone => {}
            (false, port) if is_alone => {
                self.state.endpoints.datagram_ports.insert(port);
                return self.bind_another_port(inode);
            }
            // A stream socket takes nothing until it listens, and this is how a free port is found.
            (false, 0) if !is_local && !datagram => return Ok(Outcome::Pass),
            (false, _) if !is_local => return Err(self.exposed()),
            (false, port) if port == 0 || endpoints.given_ports.contains(&port) => {}
            (false, port) => {
                return Err(
                    self.unreachable(format_args!("port {port}, which is the machine's own here"))
                );
            }
        }
        self.state.endpoints.own.insert(inode);
        Ok(Outcome::Pass)
    }

    fn bind_another_port(&mut self, inode: u64) -> Mapped {
        let asked = self.use_port(0)?;
        self.state.endpoints.own.insert(inode);
        self.state.endpoints.stand_ins.insert(inode, asked);
        Ok(Outcome::Rewrite(None, Then::Nothing))
    }

    fn calls_helper(&self, address: SocketAddr) -> bool {
        address.ip().to_canonical().is_loopback()
            && !is_datagram(self.stop)
            && self.stop.calls_as_client(address.port())
    }

    fn reach_helper(&mut self, port: u16) -> Mapped {
        if self.state.host.isolation == Isolation::Strict
            && let Some(index) = self.stop.helper_on(port)
        {
            let reason = "it has a port, and a strict run without namespaces has none";
            return Err(
                self.give_up(self.stop.record.profile.helpers[index].taint(reason), Errno::EACCES)
            );
        }
        let stand_ins = &self.state.endpoints.stand_ins;
        let is_it = |inode: &u64| {
            stand_ins.get(inode).is_some_and(|asked| asked[PORT] == port.to_be_bytes())
        };
        let (real, _) = listeners(false)
            .into_iter()
            .find(|(_, inode)| is_it(inode))
            .ok_or(Errno::ECONNREFUSED)?;
        self.state.endpoints.used_internet = true;
        self.use_port(real).map(|_| Outcome::Rewrite(None, Then::Nothing))
    }

    /// Puts another port into the address of a `bind` or `connect`. Returns the address as it was.
    fn use_port(&mut self, port: u16) -> Mapped<Vec<u8>> {
        let mut asked = vec![0; (self.stop.int(2) as usize).min(size_of::<libc::sockaddr_in6>())];
        self.stop.call.tracee.read(self.stop.word(1), &mut asked)?;
        let mut changed = asked.clone();
        changed.get_mut(PORT).ok_or(Errno::EINVAL)?.copy_from_slice(&port.to_be_bytes());
        (self.arguments[1], self.arguments[2]) = (self.store(&changed)?, changed.len() as u64);
        Ok(asked)
    }

    fn reach_port(&mut self, address: SocketAddr, call: Address) -> Mapped<()> {
        let ip = address.ip().to_canonical();
        let is_remote = !ip.is_loopback() && !ip.is_unspecified();
        if is_remote && self.stop.is_offline() {
            self.state.endpoints.used_internet = true;
            return Err(Errno::ENETUNREACH.into());
        } else if is_remote || self.state.host.isolation == Isolation::Strict {
            return Err(self.unreachable(address));
        }
        let datagram = is_datagram(self.stop);
        let mut listeners = listeners(datagram);
        listeners.retain(|(port, _)| *port == address.port());
        // Resolvers connect a datagram socket to each answer, to sort them; nothing is sent.
        let sorts = datagram && call == Address::Connect && address.port() != 53;
        let own = &self.state.endpoints.own;
        let is_elsewhere =
            datagram && self.state.endpoints.datagram_ports.contains(&address.port());
        if is_elsewhere
            || !listeners.iter().all(|(_, inode)| own.contains(inode))
            || (listeners.is_empty() && !sorts)
        {
            return Err(self.unreachable(address));
        }
        self.state.endpoints.used_internet = true;
        Ok(())
    }

    /// Calls on a socket that name no address.
    pub(super) fn on_socket(&mut self, call: SocketCall) -> Mapped {
        let inode = inode_of(self.stop.call.tracee, self.stop.int(0)).ok_or(Errno::EBADF)?;
        if self.state.endpoints.inert.contains(&inode) {
            return Err(self.closed());
        }
        if call == SocketCall::Listen
            && !self.state.endpoints.own.contains(&inode)
            && !self.protocol().starts_with(b"UNIX")
        {
            return Err(self.exposed());
        } else if call == SocketCall::OwnName
            && let Some(asked) = self.state.endpoints.stand_ins.get(&inode)
        {
            let (tracee, [_, buffer, length, ..]) = (self.stop.call.tracee, self.arguments);
            let mut room = [0; 4];
            tracee.read(length, &mut room)?;
            tracee.write(buffer, &asked[..asked.len().min(u32::from_ne_bytes(room) as usize)])?;
            tracee.write(length, &(asked.len() as u32).to_ne_bytes())?;
            return Ok(Outcome::Answer(0));
        } else if call == SocketCall::OwnName
            || (call == SocketCall::PeerName && !self.state.endpoints.aliases.is_empty())
        {
            let [_, buffer, length, ..] = self.arguments;
            let mut room = [0; 4];
            self.stop.call.tracee.read(length, &mut room)?;
            let room = u32::from_ne_bytes(room) as usize;
            return Ok(Outcome::Rewrite(None, Then::MapAddress { buffer, length, room }));
        }
        Ok(Outcome::Pass)
    }

    pub(super) fn bind_path(&mut self) -> Mapped {
        let Some(walk) = self.stop.walks.first().cloned() else { return Ok(Outcome::Pass) };
        let target = self.reached(walk.target.ok_or(Errno::ENOENT)?)?;
        if target.kind.is_some() {
            return Err(Errno::EADDRINUSE.into());
        }
        // Whoever it sends to would be told of its alias.
        if self.protocol() == b"UNIX" {
            return Err(self.denied("a datagram socket with a path"));
        }
        self.make_room(target.id)?;
        let alias = self.state.endpoints.aliases.len();
        self.use_alias(alias, (1, 2))?;
        self.state.endpoints.aliases.push(walk.written);
        Ok(Outcome::Rewrite(None, Then::NameSocket { id: target.id, alias }))
    }

    /// The tracer has let only a socket of the run's own get this far.
    pub(super) fn reach_path(&mut self, address: Address) -> Mapped {
        let Some(target) = self.stop.walks.first().and_then(|walk| walk.target) else {
            return Err(self.unreachable("a socket that has no path"));
        };
        let Some((address, length)) = address.arguments() else {
            return Err(self.denied("sendmsg to a socket's path"));
        };
        let inode = self.metadata(target.id)?.ino();
        let is_it = |alias: &usize| {
            fs::symlink_metadata(self.state.alias(*alias)).is_ok_and(|found| found.ino() == inode)
        };
        let alias = (0..self.state.endpoints.aliases.len()).rfind(is_it);
        self.use_alias(alias.ok_or(Errno::ECONNREFUSED)?, (address, length))?;
        Ok(Outcome::Rewrite(None, Then::Nothing))
    }

    fn use_alias(&mut self, alias: usize, (address, length): (u8, u8)) -> Mapped<()> {
        let path = self.state.alias(alias);
        if path.as_os_str().len() > LONGEST_PATH {
            return Err(
                self.denied("a Unix socket, since the path of ToolAhead's state is too long")
            );
        }
        let encoded = encode(path.as_os_str().as_bytes());
        self.arguments[usize::from(address)] = self.store(&encoded)?;
        self.arguments[usize::from(length)] = encoded.len() as u64;
        Ok(())
    }

    /// The kernel's name for it. That of a Unix stream is `UNIX-STREAM`.
    fn protocol(&self) -> Vec<u8> {
        let socket = format!("/proc/{}/fd/{}", self.stop.call.tracee.0, self.stop.int(0));
        let name = xattr::get_deref(socket, "system.sockprotoname").ok().flatten();
        name.into_iter().flatten().take_while(|byte| *byte != 0).collect()
    }

    fn exposed(&self) -> Halt {
        self.unreachable("listening beyond loopback, where other machines could call it")
    }

    fn closed(&self) -> Halt {
        self.unreachable(
            "an internet socket, which strict isolation closes where there are no namespaces",
        )
    }

    fn unreachable(&self, what: impl std::fmt::Display) -> Halt {
        self.give_up(Taint::Network(what.to_string()), Errno::EACCES)
    }
}

impl Kept<'_> {
    pub(super) fn name_socket(&self, path: &Path, alias: usize) -> nix::Result<()> {
        let linked = Pinned::at(&self.alias(alias)).and_then(|socket| {
            self.shadow.layer.borrow_mut().create(path, |target| link_pinned(&socket, target))
        });
        linked.map_err(|_| Errno::EADDRINUSE)
    }

    pub(super) fn map_address(
        &mut self,
        tracee: Tracee,
        buffer: u64,
        length: u64,
        room: usize,
    ) -> nix::Result<()> {
        let mut address = vec![0; room.min(size_of::<libc::sockaddr_un>())];
        tracee.read(buffer, &mut address)?;
        if let [first, second, high, low, ..] = address[..]
            && [libc::AF_INET, libc::AF_INET6].contains(&u16::from_ne_bytes([first, second]).into())
        {
            self.endpoints.given_ports.insert(u16::from_be_bytes([high, low]));
        }
        let is_it =
            |alias: &usize| address.starts_with(&encode(self.alias(*alias).as_os_str().as_bytes()));
        if let Some(alias) = (0..self.endpoints.aliases.len()).rfind(is_it) {
            let mut named = encode(&self.endpoints.aliases[alias]);
            tracee.write(length, &(named.len() as u32).to_ne_bytes())?;
            named.resize(address.len(), 0);
            tracee.write(buffer, &named)?;
        }
        Ok(())
    }
}

/// A `sockaddr_un`.
fn encode(path: &[u8]) -> Vec<u8> {
    [&(libc::AF_UNIX as u16).to_ne_bytes(), path, b"\0"].concat()
}

/// The port and inode of each of the machine's sockets that would take what is sent to it.
fn listeners(datagram: bool) -> Vec<(u16, u64)> {
    let tables = if datagram { ["udp", "udp6"] } else { ["tcp", "tcp6"] };
    let read = |table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
    let listener = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, state, _, _, _, _, _, inode, ..] if datagram || state == LISTENING => {
            Some((u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok()?, inode.parse().ok()?))
        }
        _ => None,
    };
    tables.map(read).iter().flat_map(|rows| rows.lines().filter_map(listener)).collect()
}
