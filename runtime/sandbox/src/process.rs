//! Things about this process that only `unsafe` can do, for the other crates.

mod tied;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::resource::{Resource, setrlimit};

pub use self::tied::TiedChild;

/// The machine's memory, or a container's share of it.
pub fn physical_memory() -> u64 {
    let files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let shares = files
        .into_iter()
        .filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok());
    // SAFETY: `sysconf` takes no pointer and changes nothing.
    let (pages, size) =
        unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    shares.fold(pages.max(0) as u64 * size.max(0) as u64, u64::min)
}

/// Ends this process by `signal`, as the command that it stands for ended.
pub fn die_by(signal: i32) -> ! {
    // The command's core was its own affair; ours would only be in the way.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    // SAFETY: restoring the default action installs no code, and the set is initialised by
    // `sigemptyset` before it is read.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
        libc::raise(signal);
    }
    std::process::exit(128 + signal)
}

/// Whether whoever started this process had it ignore `signal`, as `nohup` does.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: with a null new action the call only fills in `current`, for which zeroes are valid.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}

/// Closes every descriptor but the standard three. Call it first thing in `main`: a pipe that a
/// long-lived process inherited would keep its reader waiting.
pub fn close_inherited_descriptors() {
    let entries = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let numbers: Vec<i32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for number in numbers.into_iter().filter(|number| *number > 2) {
        // SAFETY: this early nothing in the program owns a descriptor, and the listing's own is closed.
        unsafe { libc::close(number) };
    }
}

/// `waitpid`. By libc, since nix refuses a status with a real-time signal.
pub(crate) fn wait_for(pid: i32, flags: libc::c_int) -> nix::Result<(i32, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let pid = nix::Error::result(unsafe { libc::waitpid(pid, &mut status, flags) })?;
    Ok((pid, ExitStatus::from_raw(status)))
}
