//! Running a later step of a chain on the effects of an earlier one, which have yet to be committed.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use toolahead_fs::Pinned;
use toolahead_model::{Change, Prepared, Usage, wire};
use toolahead_record::Changed;
use toolahead_replay::manifest;

use crate::findings::Findings;
use crate::job::{Ending, Failure, Report, Step};
use crate::rechecks::Rechecks;

/// The result of the earlier step, with its files in reach whatever the view then hides.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub struct Earlier {
    prepared: Prepared,
    _folder: Pinned,
}

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
impl Earlier {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let (mut prepared, pinned) =
            (manifest::load(&manifest::path_in(folder))?, Pinned::at(folder)?);
        let reach = |staged: &mut PathBuf| {
            let holder = staged.parent().unwrap_or(staged).canonicalize()?;
            let below = holder.strip_prefix(folder).map_err(io::Error::other)?;
            *staged = pinned.path().join(below).join(staged.file_name().unwrap_or_default());
            io::Result::Ok(())
        };
        for effect in &mut prepared.effects {
            match &mut effect.change {
                Change::Created { staged, .. } | Change::Cached { staged, .. } => reach(staged)?,
                Change::Rewritten(rewrite) => {
                    let files =
                        rewrite.patch.iter_mut().flat_map(|it| [&mut it.staged, &mut it.pre_image]);
                    files.into_iter().try_for_each(reach)?;
                }
                _ => {}
            }
        }
        prepared.writes.clear();
        Ok(Self { prepared, _folder: pinned })
    }

    /// In the command's process, confined and traced like the command itself.
    pub fn copy_into_view(&self) -> Result<(), Failure> {
        toolahead_replay::apply_in_view(&self.prepared)
            .step("take on the effects of the step before")
    }
}

/// Tells the daemon that the command has ended, waits for its word that the earlier step is
/// committed, and rebases the record. Returns the run's ending if that fails.
pub fn rebase(
    findings: &Findings,
    orders: &File,
    usage: Usage,
    changes: &mut Vec<Changed>,
) -> Option<Ending> {
    let wait = || {
        let mut reports = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        wire::send(&mut reports, &Report::Waiting(usage))?;
        let order = Rechecks::until_ordered(orders, &mut reports, || findings.changed_input());
        order.ok_or(io::Error::from(io::ErrorKind::BrokenPipe))
    };
    match wait().step("wait for the step before") {
        Ok(_) => findings.record().rebase(changes).err().map(Ending::Stale),
        Err(failure) => Some(Ending::Failed(failure)),
    }
}
