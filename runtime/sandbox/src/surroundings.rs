//! What a run must be given of its caller's surroundings, and what it cannot be given.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Stdio;

use toolahead_model::{Call, Evidence, FileKind, Foreseen, ViewKind};

use crate::job::{Failure, Job, Step};

/// The entries that the view is to hold beforehand. One that the call will not bring costs a miss.
pub fn foreseen(job: &Job) -> Vec<Foreseen> {
    let user = nix::unistd::geteuid().as_raw();
    let is_wanted = |entry: &&Foreseen| {
        let is_vacant = match toolahead_fs::stamp(&entry.path) {
            Ok(None) => true,
            // The shell will empty it.
            Ok(Some(live)) if entry.redirect.is_some() => {
                (live.kind, live.links, live.owner) == (FileKind::File, 1, user)
            }
            // The placeholder of a call that is just ending.
            Ok(Some(live)) => {
                live.owner == user
                    && live.kind == entry.listed_as()
                    && (live.is_folder() || live.size == 0)
                    && !toolahead_fs::mount_points().contains(&entry.path)
                    && entry.path.read_dir().map_or(true, |mut inside| inside.next().is_none())
            }
            Err(_) => false,
        };
        let folder = entry
            .path
            .parent()
            .filter(|it| it.starts_with(&job.workspace) || is_private_temp(job, it));
        is_vacant
            && folder
                .is_some_and(|it| it.canonicalize().is_ok_and(|real| real == it && real.is_dir()))
    };
    // Without mounts there is no way to show a device.
    let as_shown = |entry: &Foreseen| match (job.host.view, entry.kind) {
        (ViewKind::Shadow | ViewKind::Clone, FileKind::Device) => {
            Foreseen { kind: FileKind::File, ..entry.clone() }
        }
        _ => entry.clone(),
    };
    job.call.surroundings.foreseen.iter().filter(is_wanted).map(as_shown).collect()
}

/// A mount in it may keep an overlay off it.
fn is_private_temp(job: &Job, folder: &Path) -> bool {
    let temps = [Some("/tmp"), job.call.env.get("TMPDIR").map(String::as_str)];
    job.host.evidence == Evidence::Traced
        && temps.into_iter().flatten().any(|temp| folder == Path::new(temp))
        && !toolahead_fs::mount_points().iter().any(|it| it.starts_with(folder) && it != folder)
}

/// Makes `entry` at `path`, which is in a view.
pub fn make_empty(entry: &Foreseen, path: &Path) -> io::Result<()> {
    if entry.redirect.is_some() && path.is_file() {
        std::fs::remove_file(path)?;
    }
    let made = match entry.kind {
        FileKind::Directory => std::fs::create_dir(path),
        _ => File::create_new(path).map(drop),
    };
    match made {
        Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(cause),
        _ => toolahead_fs::Pinned::at(path)?.set_mode(entry.mode),
    }
}

/// A stdin that is empty in the way that the caller's is.
pub fn empty_stdin(call: &Call) -> io::Result<Stdio> {
    Ok(match call.surroundings.stdin_is_pipe {
        true => io::pipe()?.0.into(),
        false => File::open("/dev/null")?.into(),
    })
}

/// No process can take on a group that it lacks, and groups decide what it may read.
pub fn check_groups(call: &Call) -> Result<(), Failure> {
    let theirs = &call.surroundings.groups;
    let ours = toolahead_process::groups();
    let as_set = |groups: &[u32]| groups.iter().copied().collect::<BTreeSet<_>>();
    let is_same = theirs.first() == ours.first() && as_set(theirs) == as_set(&ours);
    // A caller in a user namespace cannot tell us its groups.
    if theirs.is_empty() || call.surroundings.maps_one_user || is_same {
        return Ok(());
    }
    Err("the daemon has other ones. Run `toolahead stop`").step("take on the caller's groups")
}
