//! A fenced run gets sockets that reach nothing, so that we still learn what each was for.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use toolahead_model::Taint;
use toolahead_profiles::Class;

use super::caller::Caller;
use super::listener::Reply;
use super::monitor::Monitor;
use crate::trace::Operation;

impl Monitor<'_> {
    /// Decided by registers alone, so this one is a guarantee.
    pub(super) fn socket(&mut self, caller: &Caller) -> nix::Result<Reply> {
        // Asking for the machine's addresses is part of resolving `localhost`.
        if (caller.int(0), caller.int(2)) == (libc::AF_NETLINK, libc::NETLINK_ROUTE) {
            let asked = &mut self.stage.findings.record().asked;
            asked.interfaces = asked.interfaces.or_else(toolahead_snapshot::interfaces);
            return Ok(Reply::Continue);
        }
        let flags = SockFlag::from_bits_truncate(caller.int(1));
        let inert =
            socket(AddressFamily::Netlink, SockType::Datagram, flags, SockProtocol::NetlinkRoute)?;
        let inode = toolahead_fs::stamp_of(&inert).map_err(|_| Errno::EIO)?.inode;
        self.sockets.insert(format!("socket:[{inode}]").into());
        Ok(Reply::Hand(inert, flags.contains(SockFlag::SOCK_CLOEXEC)))
    }

    /// `bind` and `connect`.
    pub(super) fn address(&mut self, caller: &Caller, operation: Operation) -> nix::Result<Reply> {
        let mut bytes = caller.read(caller.word(1), (caller.int(2).max(0) as usize).min(110))?;
        bytes.resize(111, 0);
        let port = u16::from_be_bytes([bytes[2], bytes[3]]);
        let internet: SocketAddr = match i32::from(u16::from_ne_bytes([bytes[0], bytes[1]])) {
            libc::AF_INET => (Ipv4Addr::new(bytes[4], bytes[5], bytes[6], bytes[7]), port).into(),
            libc::AF_INET6 => {
                (Ipv6Addr::from(std::array::from_fn::<u8, 16, _>(|at| bytes[8 + at])), port).into()
            }
            libc::AF_UNIX => {
                let path = Path::new(OsStr::from_bytes(
                    bytes[2..].split(|it| *it == 0).next().unwrap_or_default(),
                ));
                // glibc asking for its name service caches.
                let real = toolahead_fs::real_path(path);
                let is_probe = self.stage.findings.record().classes.of(&real) == Class::Volatile;
                return self.refuse(
                    caller,
                    is_probe,
                    Errno::ENOENT,
                    format!("the socket {}", path.display()),
                );
            }
            libc::AF_NETLINK if !self.sockets.contains(&own(caller)?) => {
                return Ok(Reply::Continue);
            }
            _ => return Ok(Reply::Fail(Errno::EAFNOSUPPORT)),
        };
        // Resolvers connect to each answer to sort them, and urllib3 binds to learn whether there is IPv6.
        let is_probe = port == 0
            && internet.ip().is_loopback()
            && (operation != Operation::Bind || internet.is_ipv6());
        self.refuse(caller, is_probe, Errno::ENETUNREACH, internet.to_string())
    }

    fn refuse(
        &mut self,
        caller: &Caller,
        is_probe: bool,
        errno: Errno,
        peer: String,
    ) -> nix::Result<Reply> {
        self.sockets.remove(&own(caller)?);
        Ok(if is_probe { Reply::Fail(errno) } else { self.deny(Taint::Network(peer)) })
    }
}

fn own(caller: &Caller) -> nix::Result<PathBuf> {
    caller.link(&format!("fd/{}", caller.int(0)))
}
