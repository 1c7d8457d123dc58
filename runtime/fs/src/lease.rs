//! Whether another process has a file open, which the kernel tells by refusing a lease on it.

#![allow(unsafe_code)]

use std::path::Path;

/// Whether anyone has it open to write or, if `exclusive`, at all. False where nobody can tell.
#[cfg(target_os = "linux")]
pub fn is_held_open(path: &Path, exclusive: bool) -> bool {
    use std::os::fd::AsRawFd;

    use nix::errno::Errno;
    use nix::sys::statfs::fstatfs;

    const F_SETSIG: libc::c_int = 10;
    /// NFS, CIFS and SMB 2 also refuse a lease that their server has not given them.
    const REMOTE: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

    let Ok(file) = crate::open_to_read(path) else { return false };
    let kind = if exclusive { libc::F_WRLCK } else { libc::F_RDLCK };
    // SAFETY: neither call takes a pointer. The lease ends with `file`, and whoever opens the file
    // until then raises a signal that is ignored by default.
    let leased = unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG);
        libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind)
    };
    Errno::result(leased) == Err(Errno::EAGAIN)
        && fstatfs(&file).is_ok_and(|it| !REMOTE.contains(&(it.filesystem_type().0 as u32)))
}

#[cfg(not(target_os = "linux"))]
pub fn is_held_open(_path: &Path, _exclusive: bool) -> bool {
    false
}
