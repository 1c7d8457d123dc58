//! Finding out what works on this host, by doing all of it on the workspace's own file system.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{AccessFlags, access, getegid, geteuid};
use thiserror::Error;
use toolahead_model::{Call, Environment, Evidence, Isolation, Streams, ViewKind};

use self::platform::{REMEDY, VIEWS};
use crate::job::{Ending, Failure, Host, Job, Report};
use crate::launcher::Run;

/// Why nothing can run ahead, and what to do about it.
#[derive(Clone, Debug, Error)]
#[error("{cause}. {remedy}")]
pub struct Unavailable {
    pub cause: String,
    pub remedy: &'static str,
}

#[cfg(target_os = "linux")]
mod platform {
    use toolahead_model::ViewKind::{self, Clone, Fuse, Overlay, Shadow};

    /// From the best to the last resort.
    pub const VIEWS: &[ViewKind] = &[Overlay, Fuse, Shadow, Clone];
    pub const REMEDY: &str = "Use Linux 5.19 or later with Landlock enabled, and allow ptrace; or \
                              pass --isolation off";
}

#[cfg(target_os = "macos")]
mod platform {
    use toolahead_model::ViewKind;

    pub const VIEWS: &[ViewKind] = &[ViewKind::Clone];
    pub const REMEDY: &str = "Start ToolAhead as an administrator and outside any other sandbox, \
                              since Seatbelt does not nest; or pass --isolation off. If that does \
                              not help, send us what `toolahead doctor --report` prints";
}

/// The strongest host that gives `isolation`. `job` makes the job that a call would get there.
pub fn probe(
    isolation: Isolation,
    view: Option<ViewKind>,
    job: impl Fn(Host, Call) -> Job,
) -> Result<Host, Unavailable> {
    if isolation == Isolation::Off {
        return Err(Unavailable {
            cause: "isolation is off".to_owned(),
            remedy: "Pass --isolation auto to run commands ahead",
        });
    }
    let landlock_abi = landlock_abi();
    if cfg!(target_os = "linux") && isolation == Isolation::Strict && landlock_abi < 2 {
        return Err(Unavailable {
            cause: "strict isolation needs Landlock ABI 2, which this kernel does not offer"
                .to_owned(),
            remedy: REMEDY,
        });
    }
    let mut views = match view {
        // On macOS both name the one view that it has.
        Some(ViewKind::Shadow) if cfg!(target_os = "macos") => vec![ViewKind::Clone],
        view => view.map_or(VIEWS.to_vec(), |forced| vec![forced]),
    };
    let host = |view| {
        let evidence = if view == ViewKind::Clone { Evidence::Fenced } else { Evidence::Traced };
        Host { isolation, view, evidence, landlock_abi }
    };
    if is_foreign(&job(host(views[0]), trial_call()).workspace) {
        views.sort_by_key(|view| *view != ViewKind::Shadow);
    }
    let mut causes = Vec::new();
    for view in views {
        let tried = match (view, isolation) {
            (ViewKind::Clone, Isolation::Strict) if cfg!(target_os = "linux") => {
                Err("without ptrace only --isolation auto can be given".to_owned())
            }
            _ => attempt(&mut job(host(view), trial_call())),
        };
        match tried {
            Ok(()) => return Ok(host(view)),
            Err(cause) => causes.push(format!("{view} view: {cause}")),
        }
    }
    Err(Unavailable { cause: causes.join("; "), remedy: REMEDY })
}

/// `TOOLAHEAD_LANDLOCK_ABI` holds it lower, to try what an older kernel gets.
fn landlock_abi() -> i32 {
    #[cfg(target_os = "linux")]
    let offered = crate::confine::landlock_abi();
    #[cfg(not(target_os = "linux"))]
    let offered = 0;
    let held = std::env::var("TOOLAHEAD_LANDLOCK_ABI").ok().and_then(|abi| abi.parse().ok());
    held.unwrap_or(offered).min(offered)
}

/// A view in which temp cannot be written would taint nearly every compiler.
const TRIAL: &str = r#"for folder in . "${TMPDIR:-/tmp}"; do
    [ ! -w "$folder" ] || : > "$folder/.toolahead-probe-$$"
done"#;

/// In a user namespace an ordinary user cannot change what has another owner or group, and root,
/// with no capabilities, cannot change what is another's. The shadow can.
fn is_foreign(workspace: &Path) -> bool {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    access(workspace, AccessFlags::W_OK).is_ok()
        && workspace.metadata().is_ok_and(|it| it.uid() != user || (user != 0 && it.gid() != group))
}

fn trial_call() -> Call {
    let passed_on = ["HOME", "TMPDIR"]
        .into_iter()
        .filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
    Call {
        argv: ["/bin/sh", "-c", TRIAL].map(str::to_owned).into(),
        cwd: "/".into(),
        env: Environment::from_iter(passed_on),
        umask: 0o022,
        streams: Streams::Merged,
        limits: Vec::new(),
        descriptors: Vec::new(),
        ignored_signals: Vec::new(),
        surroundings: Default::default(),
    }
}

fn attempt(job: &mut Job) -> Result<(), String> {
    job.call.cwd = job.workspace.clone();
    // The user's limits are for the user's commands.
    job.limits = Default::default();
    let (run, mut reports) = Run::start(job).map_err(|failure: Failure| failure.to_string())?;
    let report = reports.next();
    drop(run);
    match report {
        Some(Report::Ended { ending: Ending::Finished(summary), .. })
            if summary.status.success() =>
        {
            Ok(())
        }
        // The whole set-up worked; these say only that this workspace is busy, or its disk full.
        Some(Report::Ended { ending: Ending::Stale(_), .. }) => Ok(()),
        Some(Report::Ended { ending: Ending::Tainted(taints, _), .. }) => match &taints[0] {
            toolahead_model::Taint::Limit(_) => Ok(()),
            taint => Err(format!("a trial run was tainted: {taint}")),
        },
        Some(Report::Ended { ending: Ending::Failed(failure), .. }) => Err(failure.to_string()),
        _ => Err("a trial run could not write in its view".to_owned()),
    }
}
