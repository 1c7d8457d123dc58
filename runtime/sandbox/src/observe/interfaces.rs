//! The `ioctl`s that ask about network interfaces, answered as they are outside the run's namespace.

use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use toolahead_model::Taint;

use super::network::protocol_of;
use super::stop::{Decision, Stop};

/// Each takes an `ifreq` that holds no pointer, and changes nothing.
const QUESTIONS: [libc::c_ulong; 11] = [
    libc::SIOCGIFNAME,
    libc::SIOCGIFFLAGS,
    libc::SIOCGIFADDR,
    libc::SIOCGIFDSTADDR,
    libc::SIOCGIFBRDADDR,
    libc::SIOCGIFNETMASK,
    libc::SIOCGIFMETRIC,
    libc::SIOCGIFMTU,
    libc::SIOCGIFHWADDR,
    libc::SIOCGIFINDEX,
    libc::SIOCGIFTXQLEN,
];
/// Room for 26,000 addresses.
const LONGEST_LIST: usize = 1 << 20;

impl Stop<'_> {
    /// Whatever would change an interface needs a capability.
    pub(super) fn about_interfaces(&mut self, request: libc::c_ulong) -> nix::Result<Decision> {
        if !self.ask_for_interfaces() {
            return Ok(Decision::Allow);
        }
        let result = match self.socket_outside() {
            Some(socket) if request == libc::SIOCGIFCONF => self.list_interfaces(&socket),
            Some(socket) if QUESTIONS.contains(&request) => self.ask_about_one(&socket, request),
            _ => {
                self.taint(Taint::Namespaces("the network interfaces".to_owned()));
                return Ok(Decision::Allow);
            }
        };
        Ok(Decision::Return(result.map(|()| 0)))
    }

    /// A socket of ours, of the family of the caller's.
    fn socket_outside(&self) -> Option<OwnedFd> {
        let family = match protocol_of(self)?.as_str() {
            "TCP" | "UDP" => AddressFamily::Inet,
            "TCPv6" | "UDPv6" => AddressFamily::Inet6,
            _ => AddressFamily::Unix,
        };
        socket(family, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None).ok()
    }

    fn ask_about_one(&self, socket: &OwnedFd, request: libc::c_ulong) -> nix::Result<()> {
        let mut question = [0; size_of::<libc::ifreq>()];
        self.call.tracee.read(self.word(2), &mut question)?;
        // SAFETY: for these requests the kernel copies one `ifreq` in and out, and follows no pointer.
        Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), request as _, &mut question) })?;
        self.call.tracee.write(self.word(2), &question)
    }

    fn list_interfaces(&self, socket: &OwnedFd) -> nix::Result<()> {
        let (tracee, at) = (self.call.tracee, self.word(2));
        let (room, address) = (tracee.read_word(at)? as i32, tracee.read_word(at + 8)?);
        // With no buffer, the caller asks how large one must be.
        let room =
            if address == 0 { LONGEST_LIST } else { (room.max(0) as usize).min(LONGEST_LIST) };
        let mut list = vec![0_u8; room];
        let ifc_ifcu = libc::__c_anonymous_ifc_ifcu { ifcu_buf: list.as_mut_ptr().cast() };
        let mut ours = libc::ifconf { ifc_len: room as i32, ifc_ifcu };
        // SAFETY: `ours` describes `list`, and both outlive the call.
        Errno::result(unsafe {
            libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFCONF as _, &mut ours)
        })?;
        if address != 0 && ours.ifc_len > 0 {
            tracee.write(address, &list[..ours.ifc_len as usize])?;
        }
        tracee.write(at, &ours.ifc_len.to_ne_bytes())
    }
}
