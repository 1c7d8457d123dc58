//! What this process would hand to a command.

use std::collections::BTreeMap;
use std::fs::{self, FileType};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, fstat, umask};
use signal_hook::consts::SIGPIPE;
use toolahead_model::{Call, Miss, ResourceLimit, Streams, Surroundings};
use toolahead_process::is_ignored;

use crate::surroundings::{
    is_null, outlets, output_file, output_stamps, outputs_overwrite_each_other, placeholders,
    redirects, surroundings,
};

/// The limits that the kernel enforces.
const RESOURCES: &[Resource] = &[
    Resource::RLIMIT_CORE,
    Resource::RLIMIT_NOFILE,
    Resource::RLIMIT_STACK,
    Resource::RLIMIT_FSIZE,
    Resource::RLIMIT_AS,
    Resource::RLIMIT_DATA,
    Resource::RLIMIT_CPU,
    #[cfg(target_os = "linux")]
    Resource::RLIMIT_NPROC,
    #[cfg(target_os = "linux")]
    Resource::RLIMIT_MEMLOCK,
    #[cfg(target_os = "linux")]
    Resource::RLIMIT_SIGPENDING,
    #[cfg(target_os = "linux")]
    Resource::RLIMIT_MSGQUEUE,
    #[cfg(target_os = "linux")]
    Resource::RLIMIT_NICE,
    #[cfg(target_os = "linux")]
    Resource::RLIMIT_RTPRIO,
    #[cfg(target_os = "linux")]
    Resource::RLIMIT_RTTIME,
];

/// The call of `argv` with this process's cwd, environment, umask and limits.
pub fn current_call(argv: Vec<String>, streams: Streams) -> Result<Call, Miss> {
    let refuse = |why: &str| Miss::NoCandidate(why.to_owned());
    let cwd = std::env::current_dir().map_err(|_| refuse("its folder is gone"))?;
    let env: Vec<(String, String)> = std::env::vars_os()
        .map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect::<Option<_>>()
        .ok_or_else(|| refuse("a variable is not UTF-8"))?;
    let limits = RESOURCES.iter().filter_map(|&resource| {
        let (soft, hard) = getrlimit(resource).ok()?;
        Some(ResourceLimit { resource: resource as i32, soft, hard })
    });
    // Rust ignores SIGPIPE in us, and restores it for a child.
    let ignored_signals =
        (1..32).filter(|signal| *signal != SIGPIPE && is_ignored(*signal)).collect();
    Ok(Call {
        argv,
        cwd,
        umask: current_umask(),
        streams,
        limits: limits.collect(),
        descriptors: Vec::new(),
        ignored_signals,
        surroundings: Surroundings {
            variable_order: env.iter().map(|(name, _)| name.clone()).collect(),
            ..surroundings()
        },
        env: env.into_iter().collect(),
    })
}

/// The umask can be read only by setting it, which must not happen while other threads make files.
fn current_umask() -> u32 {
    static FIRST: std::sync::LazyLock<u32> = std::sync::LazyLock::new(|| {
        let mask = umask(Mode::S_IRWXG | Mode::S_IRWXO);
        umask(mask);
        mask.bits() as _
    });
    *FIRST
}

/// The call of a command that would inherit this process's descriptors, and why it cannot be
/// replayed, if so.
pub fn shell_call(argv: Vec<String>, workspace: &Path) -> Result<(Call, Option<Miss>), Miss> {
    let identity =
        |stream: &dyn AsFd| fstat(stream.as_fd()).ok().map(|found| (found.st_dev, found.st_ino));
    let (stdout, stderr) = (identity(&io::stdout()), identity(&io::stderr()));
    let streams = if stdout == stderr { Streams::Merged } else { Streams::Separate };
    let inherited = inherited_descriptors();
    let stdin_is_pipe = crate::fifo::is_drained(io::stdin().as_fd());
    let outlets = outlets();
    let obstacle = if toolahead_process::has_closed_stream() {
        Some("it has a standard stream closed".to_owned())
    } else if !is_null(io::stdin()) && !stdin_is_pipe {
        Some("stdin is not /dev/null".to_owned())
    } else if io::stdout().is_terminal() || io::stderr().is_terminal() {
        Some("its output goes to a terminal".to_owned())
    } else if outlets.contains(&None) {
        Some("its output goes to a device".to_owned())
    } else if streams == Streams::Merged && outputs_overwrite_each_other(outlets) {
        Some("its stdout and stderr write over each other in one file".to_owned())
    } else {
        // A run's stand-in shows reads and writes, but not the uses of these.
        let opaque = inherited.iter().find(|(_, kind)| kind.is_socket() || kind.is_dir());
        opaque.map(|(number, _)| format!("it inherits a socket or a folder as descriptor {number}"))
    };
    let mut call =
        Call { descriptors: inherited.into_keys().collect(), ..current_call(argv, streams)? };
    call.surroundings.foreseen = placeholders(workspace);
    call.surroundings.stdin_is_pipe = stdin_is_pipe;
    call.surroundings.outlets = outlets.map(Option::unwrap_or_default);
    call.surroundings.output_files = output_stamps().map(|stamp| stamp.map(output_file));
    call.surroundings.blocked_signals =
        SigSet::thread_get_mask().iter().flatten().map(|signal| signal as i32).collect();
    // A setting, which has no argv, stands for calls that will have redirects of their own.
    if !call.argv.is_empty() {
        call.surroundings.foreseen.extend(redirects(workspace));
    }
    Ok((call, obstacle.map(Miss::NoCandidate)))
}

/// Must be called before this process opens anything itself.
fn inherited_descriptors() -> BTreeMap<i32, FileType> {
    let entries = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let numbers: Vec<i32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // The listing's own descriptor is closed by now.
    let open = |number| Some((number, fs::metadata(format!("/dev/fd/{number}")).ok()?.file_type()));
    numbers.into_iter().filter(|number| *number > 2).filter_map(open).collect()
}
