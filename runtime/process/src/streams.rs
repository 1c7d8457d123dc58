//! Standard streams that this process was started without, as by `>&-`.
//!
//! Rust would open `/dev/null` in their place, and a command would inherit that. We come first, with
//! one that closes when the command is executed.

use std::ffi::c_int;

const STANDARD: [c_int; 3] = [0, 1, 2];

#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static BEFORE_MAIN: extern "C" fn() = fill_closed_streams;

extern "C" fn fill_closed_streams() {
    for _ in STANDARD.into_iter().filter(|stream| flags(*stream) < 0) {
        // SAFETY: the path ends in a NUL. The descriptor is the lowest that is free, and is never closed.
        unsafe { libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC) };
    }
}

fn flags(descriptor: c_int) -> c_int {
    // SAFETY: the call takes no pointer and changes nothing.
    unsafe { libc::fcntl(descriptor, libc::F_GETFD) }
}

/// Whether a command would find its stdin, stdout or stderr closed.
pub fn has_closed_stream() -> bool {
    STANDARD.into_iter().any(|stream| flags(stream) & libc::FD_CLOEXEC != 0)
}
