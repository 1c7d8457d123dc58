//! The last steps before the command: limits, capabilities, Landlock and seccomp.

use std::ffi::CString;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use caps::{CapSet, Capability};
use landlock::ABI;
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;
use toolahead_model::{Call, Surroundings, ViewKind};

use super::entrance::Entrance;
use super::filter;
use crate::job::{Failure, Job, Step};
use crate::trace::{self, Table};

/// The newest Landlock ABI that the kernel offers; 0 if none.
pub fn landlock_abi() -> i32 {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads nothing through the null pointer.
    let version = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0, ASK_VERSION)
    };
    version.max(0) as i32
}

/// Confines this process, which has one thread, and all that it starts.
pub fn confine(
    job: &Job,
    entrance: &dyn Entrance,
    writable: &[PathBuf],
    table: &Table,
    has_stub: bool,
    tracer: &UnixStream,
) -> Result<(), Failure> {
    let opened = |program| match has_stub {
        true => filter::open_to_the_stub(program, job.host.view != ViewKind::Shadow),
        false => program,
    };
    let filter = opened(filter::compile(table)?);
    prctl::set_no_new_privs().step("give up new privileges")?;
    // ABI 1 refuses every rename between folders, which rustc needs.
    if job.host.landlock_abi >= 2 {
        entrance
            .restrict(ABI::from(job.host.landlock_abi), writable)
            .step("apply the Landlock rules")?;
    }
    drop_capabilities(job)?;
    take_on_call(job)?;
    // First, since the other filters deny listeners.
    let notifications = opened(filter::compile_notifications(table)?);
    trace::listen(&notifications, tracer).step("hand the listener to the tracer")?;
    if job.host.view == ViewKind::Shadow {
        let traps = filter::compile_traps(table)?;
        trace::install_filter(&traps, 0).step("apply the seccomp filter")?;
    }
    trace::install_filter(&filter, 0).map(drop).step("apply the seccomp filter")
}

/// What the command would have inherited from its caller.
pub fn take_on_call(job: &Job) -> Result<(), Failure> {
    umask(Mode::from_bits_truncate(job.call.umask));
    take_on_cpus(&job.call.surroundings.cpus).step("take on the caller's CPUs")?;
    for limit in job.call.limits.iter().filter(|it| it.resource != libc::RLIMIT_CORE as i32) {
        let value = libc::rlimit { rlim_cur: limit.soft, rlim_max: limit.hard };
        // SAFETY: `value` outlives the call, which only reads it.
        Errno::result(unsafe { libc::setrlimit(limit.resource as _, &value) })
            .step("take on the caller's resource limits")?;
    }
    // A core would go to a handler outside. The kernel takes a limit of one byte to forbid that too.
    let _ =
        setrlimit(Resource::RLIMIT_CORE, 1, 1).or_else(|_| setrlimit(Resource::RLIMIT_CORE, 0, 0));
    for signal in 1..32 {
        let ignored = job.call.ignored_signals.contains(&signal);
        // SAFETY: neither action installs code.
        unsafe { libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
    }
    // glibc keeps these two for itself, and leaves them ignored in what `posix_spawn` starts.
    for signal in [32, 33] {
        let (default, none) = ([0u64; 4], std::ptr::null::<u8>());
        // SAFETY: the kernel's `sigaction` is no larger than `default`, whose zeroes mean SIG_DFL.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &default, none, size_of::<u64>()) };
    }
    let Surroundings { blocked_signals, personality, .. } = &job.call.surroundings;
    if *personality != toolahead_process::personality() {
        // SAFETY: the call takes no pointer, and shows only in the programs that are executed next.
        Errno::result(unsafe { libc::personality(*personality as _) })
            .step("take on the caller's personality")?;
    }
    let blocked = blocked_signals.iter().filter_map(|number| Signal::try_from(*number).ok());
    SigSet::from_iter(blocked).thread_set_mask().step("block the caller's signals")
}

/// Makes them this process's own, since `Command` would sort them. It has one thread.
pub fn take_on_variables(call: &Call) -> io::Result<()> {
    let order = call.surroundings.variable_order.iter();
    // SAFETY: no other thread can be reading the environment.
    unsafe { libc::clearenv() };
    for (name, value) in order.filter_map(|name| call.env.get_key_value(name)).chain(&call.env) {
        let (name, value) = (CString::new(name.as_str())?, CString::new(value.as_str())?);
        // SAFETY: the same, and the call copies both strings.
        Errno::result(unsafe { libc::setenv(name.as_ptr(), value.as_ptr(), 0) })?;
    }
    Ok(())
}

fn take_on_cpus(cpus: &[usize]) -> nix::Result<()> {
    let (mut wanted, this_process) = (CpuSet::new(), Pid::from_raw(0));
    cpus.iter().try_for_each(|cpu| wanted.set(*cpu))?;
    if cpus.is_empty() {
        return Ok(());
    }
    // The kernel leaves out those that our control group lacks.
    sched_setaffinity(this_process, &wanted)?;
    if sched_getaffinity(this_process)? == wanted { Ok(()) } else { Err(Errno::EINVAL) }
}

/// With `no_new_privs`, root does not get them back by executing a program.
///
/// In a shadow root goes on ignoring modes, as a container's checkout often has another owner.
/// Landlock is not a mode, and holds all the same.
pub fn drop_capabilities(job: &Job) -> Result<(), Failure> {
    let mut kept = caps::read(None, CapSet::Effective).step("read the capabilities")?;
    kept.retain(|it| *it == Capability::CAP_DAC_OVERRIDE && job.host.view == ViewKind::Shadow);
    // SAFETY: the call takes no pointer. It fails past the last capability, or without the right.
    let drop_bound = |number: &libc::c_ulong| unsafe { libc::prctl(libc::PR_CAPBSET_DROP, *number, 0, 0, 0) } == 0;
    let is_dropped =
        |number: &libc::c_ulong| kept.iter().all(|it| u64::from(it.index()) != *number);
    (0..64).filter(is_dropped).take_while(drop_bound).for_each(drop);
    caps::clear(None, CapSet::Inheritable)
        .and_then(|()| caps::set(None, CapSet::Effective, &kept))
        .and_then(|()| caps::set(None, CapSet::Permitted, &kept))
        .step("drop the capabilities")
}
