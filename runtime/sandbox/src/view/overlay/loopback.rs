//! The loopback of a run's own network namespace.

use std::fs;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

pub fn raise() -> nix::Result<()> {
    let control = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    // SAFETY: zeroes are a valid `ifreq`, and the kernel reads only its name and flags.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
        Errno::result(libc::ioctl(control.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)).map(drop)
    }
}

/// The private loopback counts what nothing answered. The tracer judges connections better, but
/// does not see a datagram that is sent with `write`.
pub fn tried_the_network() -> bool {
    let telling = ["NoPorts"];
    let [four, six] = ["snmp", "snmp6"]
        .map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    let lines: Vec<&str> = four.lines().collect();
    let named = lines.chunks_exact(2).flat_map(|pair| pair[0].split(' ').zip(pair[1].split(' ')));
    let mut named =
        named.chain(six.lines().filter_map(|line| line.split_once(char::is_whitespace)));
    lines.is_empty()
        || named.any(|(name, count)| {
            telling.iter().any(|end| name.ends_with(end)) && count.trim() != "0"
        })
}
