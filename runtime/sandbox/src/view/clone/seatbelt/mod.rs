//! The back end for macOS: `sandbox-exec` enforces the rules, and the system log reports on them.
//!
//! Only the two programs named in [`Seatbelt`] are macOS's own; the rest is tested on Linux.

mod log;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::stat::{Mode, umask};
use toolahead_model::{Call, Status, Taint};
use toolahead_profiles::fence::Rules;
use toolahead_profiles::seatbelt::{self, System};

use self::log::{Line, Log};
use super::back_end::{BackEnd, Listener};
use super::group::{Kin, Start};
use crate::job::{Failure, Step};
use crate::stage::{Executed, Stage};

/// What `sandbox-exec` exits with for a bad profile, and where it cannot confine or execute.
const OWN_FAILURES: [Status; 2] = [Status::Exited(65), Status::Exited(71)];

pub struct Seatbelt {
    pub sandbox_exec: PathBuf,
    pub log: PathBuf,
    /// How long a marker may take to show in the log.
    pub patience: Duration,
}

#[cfg(target_os = "macos")]
impl Seatbelt {
    pub fn system() -> Self {
        let (sandbox_exec, log) = ("/usr/bin/sandbox-exec".into(), "/usr/bin/log".into());
        Self { sandbox_exec, log, patience: Duration::from_secs(10) }
    }
}

impl BackEnd for Seatbelt {
    fn run(
        &self,
        stage: &Stage,
        call: &Call,
        rules: &Rules,
        listener: &dyn Listener,
    ) -> Result<Option<Executed>, Failure> {
        if let Some(name) = call.env.keys().find(|name| name.starts_with("DYLD_")) {
            return Err("macOS strips it from system programs")
                .step(format_args!("pass on {name}"));
        }
        let tag = format!("toolahead{}x{}", std::process::id(), toolahead_fs::now().0);
        let log = Log::follow(self, stage.folder, &tag).step("follow the system log")?;
        let mut wrapper = vec![OsString::from(&self.sandbox_exec)];
        wrapper.extend(seatbelt::arguments(rules, &tag));
        let start = Start { stage, call, wrapper, kin: Kin::ProcessGroup, listener };
        let executed = start.run(|| take_on(call).step("take on the caller's limits"), |_| {})?;
        if stage.findings.verdicts().cancelled {
            return Ok(None);
        }
        let status = executed.as_ref().map(|executed| executed.status);
        for line in log.finish() {
            tell(line, status, listener);
        }
        if status.is_some_and(|status| OWN_FAILURES.contains(&status)) {
            listener.denied(Taint::Hole("its exit status may be sandbox-exec's own".to_owned()));
        }
        Ok(executed)
    }
}

fn tell(line: Line, status: Option<Status>, listener: &dyn Listener) {
    let (operation, target) = match line {
        Line::Report { operation, target } => (operation, target),
        Line::Hole(why) => return listener.denied(Taint::Hole(why)),
    };
    let (system, denial) = (System::built_in(), format!("{operation} {target}"));
    let may_have_failed_it =
        system.doubtful.matches(&denial) && !status.is_some_and(Status::success);
    match seatbelt::access_of(&operation).filter(|_| target.starts_with('/')) {
        Some(access) => {
            listener.crossed(&PathBuf::from_iter(PathBuf::from(target).components()), access)
        }
        None if system.harmless.matches(&denial) && !may_have_failed_it => {}
        None if operation.starts_with("network-") => listener.denied(Taint::Network(denial)),
        None => listener.denied(Taint::Denied(denial)),
    }
}

/// The caller's umask, limits and ignored signals.
fn take_on(call: &Call) -> nix::Result<()> {
    umask(Mode::from_bits_truncate(call.umask as _));
    for signal in 1..32 {
        let is_ignored = call.ignored_signals.contains(&signal);
        // SAFETY: neither action installs code.
        unsafe { libc::signal(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
    }
    call.limits.iter().try_for_each(|limit| {
        let value = libc::rlimit { rlim_cur: limit.soft, rlim_max: limit.hard };
        // SAFETY: `value` outlives the call, which only reads it.
        Errno::result(unsafe { libc::setrlimit(limit.resource as _, &value) }).map(drop)
    })
}
