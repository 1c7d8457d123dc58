//! The last steps before the command: limits, capabilities, Landlock and seccomp.

use std::os::unix::net::UnixStream;
use std::path::Path;

use caps::{CapSet, Capability};
use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError,
};
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::stat::{Mode, umask};

use super::filter;
use super::shadow::Shadow;
use super::trace::{self, Table};
use toolahead_model::ViewKind;

use crate::job::{Failure, Job, Step};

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
    writable: &[&Path],
    shadow: Option<&Shadow>,
    table: &Table,
    tracer: &UnixStream,
) -> Result<(), Failure> {
    let filter = filter::compile(table, &job.host)?;
    prctl::set_no_new_privs().step("give up new privileges")?;
    if let Some(shadow) = shadow {
        shadow
            .grants
            .restrict(ABI::from(job.host.landlock_abi))
            .step("apply the Landlock rules")?;
    } else if job.host.landlock_abi >= 2 {
        // ABI 1 refuses every rename between folders, which rustc needs.
        restrict_writes(ABI::from(job.host.landlock_abi), writable)
            .step("apply the Landlock rules")?;
    }
    drop_capabilities(job)?;
    take_on_call(job)?;
    // First, since the other filters deny listeners.
    if let Some(notices) = filter::compile_notices(table, &job.host)? {
        trace::listen(&notices, tracer).step("hand the listener to the tracer")?;
    }
    if shadow.is_some() {
        let alarm = filter::compile_alarm(table)?;
        seccompiler::apply_filter(&alarm).step("apply the seccomp filter")?;
    }
    seccompiler::apply_filter(&filter).step("apply the seccomp filter")
}

/// What the command would have inherited from its caller.
fn take_on_call(job: &Job) -> Result<(), Failure> {
    umask(Mode::from_bits_truncate(job.call.umask));
    for limit in &job.call.limits {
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
    Ok(())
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

/// A second wall behind the read-only mounts, and the only one for FIFOs and Unix sockets on them.
fn restrict_writes(abi: ABI, writable: &[&Path]) -> Result<(), RulesetError> {
    let writes = AccessFs::from_write(abi);
    let mut rules = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(writes)?
        .create()?;
    for folder in writable.iter().flat_map(PathFd::new) {
        rules = rules.add_rule(PathBeneath::new(folder, writes))?;
    }
    rules.restrict_self().map(drop)
}
