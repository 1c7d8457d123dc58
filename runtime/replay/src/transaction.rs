//! One replay's changes to the live files, from the first temporary name to the last.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::geteuid;
use rustix::fs::{Mode, OFlags, openat};
use thiserror::Error;
use toolahead_model::{Change, Effect, Location, Miss, Mtime, Prepared, printable};
use toolahead_process::ENDINGS;

use crate::journal::{Journal, Journals};
use crate::manifest;
use crate::plan::{Plan, Step};
use crate::rewrite::Checkpoint;
use crate::steps::Live;
use crate::times::Times;

/// The number in the name of the file that tries the right to write in a folder.
const TRIAL: usize = usize::MAX;
const PATHS_NAMED: usize = 20;

/// Why the effects are not all there.
#[derive(Debug)]
pub enum Failed {
    /// The files are as they were, so the command may run normally.
    RolledBack(Miss),
    /// It must not: it would run on top of some of its own effects.
    Torn(Torn),
}

/// The steps that could not be undone, in words.
#[derive(Debug, Error)]
pub struct Torn(Vec<String>);

impl fmt::Display for Torn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "a replay was given up half way, and these could not be put back:")?;
        for line in self.0.iter().take(PATHS_NAMED) {
            writeln!(f, "  {}", printable(line))?;
        }
        if self.0.len() > PATHS_NAMED {
            writeln!(f, "  and {} more", self.0.len() - PATHS_NAMED)?;
        }
        write!(f, "No edit was lost, and the command did not run. Check them, then run it again.")
    }
}

/// Applies the effects of the run in `folder`. The caller holds the claim lock, and has validated.
/// `last_check` is called when all steps are made and can still be undone. It must not wait for
/// long, since the signals that would end the caller may be blocked.
pub fn apply(
    prepared: &Prepared,
    folder: &Path,
    times: Times,
    journals: &Journals,
    last_check: impl FnOnce() -> Result<(), Miss>,
) -> Result<(), Failed> {
    apply_with(prepared, folder, times, journals, last_check, &mut || Ok(()))
}

/// While it lives, a Ctrl-C or a timeout waits.
struct Uninterrupted(Option<SigSet>);

impl Uninterrupted {
    fn begin() -> Self {
        Self(SigSet::from_iter(ENDINGS).thread_swap_mask(SigmaskHow::SIG_BLOCK).ok())
    }
}

impl Drop for Uninterrupted {
    fn drop(&mut self) {
        let _ = self.0.map(|usual| usual.thread_set_mask());
    }
}

pub(crate) fn apply_with<'a>(
    prepared: &'a Prepared,
    folder: &Path,
    times: Times,
    journals: &Journals,
    last_check: impl FnOnce() -> Result<(), Miss>,
    checkpoint: &'a mut Checkpoint<'a>,
) -> Result<(), Failed> {
    if prepared.effects.is_empty() && prepared.writes.is_empty() {
        return last_check().map_err(Failed::RolledBack);
    }
    let journal = journals.begin(folder, prepared.started, times).map_err(|cause| {
        Failed::RolledBack(Miss::NoRight(format!("write a journal in the workspace ({cause})")))
    })?;
    let mut transaction =
        Transaction { plan: Plan::new(prepared, times), live: Live::new(checkpoint), journal };
    let ready = transaction.prepare();
    let _to_the_end = Uninterrupted::begin();
    if let Err(miss) = ready.and_then(|()| transaction.commit(last_check)) {
        return Err(transaction
            .roll_back()
            .map_or_else(Failed::Torn, |()| Failed::RolledBack(miss)));
    }
    transaction.fill_caches();
    transaction.finish();
    Ok(())
}

/// Applies the effects inside the view of a later step, with the run's own times. A view that this
/// fails in is thrown away.
pub fn apply_in_view(prepared: &Prepared) -> Result<(), Miss> {
    let journal = Journal::discarded().map_err(|cause| Miss::NotApplied(cause.to_string()))?;
    let (plan, checkpoint) = (Plan::new(prepared, Times::OfTheRun), &mut || Ok(()));
    let mut transaction = Transaction { plan, live: Live::new(checkpoint), journal };
    transaction.live.keeps_staged = true;
    transaction.prepare()?;
    transaction.commit(|| Ok(()))?;
    transaction.fill_caches();
    transaction.finish();
    Ok(())
}

/// Ends the commit of a client that was killed: rolls it back, unless only its clean-up was left.
/// The caller holds the claim lock.
pub fn recover(journals: &Journals) -> Result<(), Torn> {
    recover_with(journals, &mut || Ok(()))
}

pub(crate) fn recover_with(journals: &Journals, checkpoint: &mut Checkpoint) -> Result<(), Torn> {
    let Some((journal, header, folder)) = journals.abandoned().map_err(|cause| {
        Torn(vec![format!("whatever it changed, since its journal cannot be opened: {cause}")])
    })?
    else {
        return Ok(());
    };
    let prepared = manifest::load(&manifest::path_in(&folder));
    let Some(prepared) = prepared.ok().filter(|it| it.started == header.started) else {
        // Not of this machine's making: a run's folder is kept for as long as its journal.
        let _ = journal.remove();
        return Ok(());
    };
    let checkpoint = &mut || checkpoint();
    let plan = Plan::new(&prepared, header.times);
    let transaction = Transaction { plan, live: Live::new(checkpoint), journal };
    if transaction.journal.begun() <= transaction.plan.steps.len() {
        return transaction.roll_back();
    }
    transaction.finish();
    Ok(())
}

struct Transaction<'a> {
    plan: Plan<'a>,
    live: Live<'a>,
    journal: Journal,
}

impl Transaction<'_> {
    /// Does all that can run out of space or rights, and changes no file of the user's.
    fn prepare(&mut self) -> Result<(), Miss> {
        let no_right =
            |path: &Path, cause| Miss::NoRight(format!("write {} ({cause})", path.display()));
        for Location(path) in &self.plan.prepared.writes {
            self.try_writing(path).map_err(|cause| no_right(path, cause))?;
        }
        for Effect { path, change } in &self.plan.prepared.effects {
            self.check_ahead(path, change).map_err(|cause| not_applied(path, &cause))?;
        }
        for (temporary, source) in &self.plan.arrivals {
            self.journal.show_progress();
            let folder = temporary.parent().unwrap_or(temporary);
            self.live.make(temporary, source).map_err(|cause| not_applied(folder, &cause))?;
        }
        Ok(())
    }

    /// Only trying tells: `access` knows nothing of Landlock or Seatbelt.
    fn try_writing(&mut self, path: &Path) -> io::Result<()> {
        let Some(found) = self.live.stamp(path)? else { return Ok(()) };
        let (tried, creates) = match found.is_folder() {
            true => (self.plan.temporary(path, TRIAL), OFlags::CREATE | OFlags::EXCL),
            // The run has made it writable first, and so will the step.
            false if found.mode & 0o200 == 0 => return Ok(()),
            false => (path.to_owned(), OFlags::empty()),
        };
        let (folder, name) = self.live.folders().holder(&tried)?;
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        openat(folder, name, flags | creates, Mode::empty())?;
        if found.is_folder() { self.live.remove(&tried) } else { Ok(()) }
    }

    fn check_ahead(&mut self, path: &Path, change: &Change) -> io::Result<()> {
        let owner = match change {
            Change::Rewritten(rewrite) => {
                if let Some(patch) = &rewrite.patch
                    && (patch.staged.metadata()?.len(), patch.pre_image.metadata()?.len())
                        != (patch.size, rewrite.was.size)
                {
                    return Err(io::Error::other("the prepared copy is cut short"));
                }
                Some(rewrite.was.owner)
            }
            Change::FolderChanged { mtime: Some(Mtime::Chosen(_)), .. } => {
                self.live.stamp(path)?.map(|found| found.owner)
            }
            _ => None,
        };
        match owner.is_none_or(|owner| geteuid().is_root() || owner == geteuid().as_raw()) {
            true => Ok(()),
            false => Err(io::Error::other("only its owner can set its time")),
        }
    }

    fn commit(&mut self, last_check: impl FnOnce() -> Result<(), Miss>) -> Result<(), Miss> {
        for step in &self.plan.steps {
            self.live
                .perform(step, &mut self.journal)
                .map_err(|cause| not_applied(named(step), &cause))?;
        }
        last_check()?;
        // One entry more than there are steps: from here on there is no way back.
        let done = (self.live.checkpoint)().and_then(|()| self.journal.begin_step(0));
        done.map_err(|cause| Miss::NotApplied(format!("the journal: {cause}")))
    }

    fn roll_back(mut self) -> Result<(), Torn> {
        let (mut torn, mut kept): (_, Vec<&PathBuf>) = (Vec::new(), Vec::new());
        let begun = self.journal.begun();
        while let Some(inode) = self.journal.latest() {
            let _ = (self.live.checkpoint)();
            let index = self.journal.begun() - 1;
            let step = &self.plan.steps[index];
            if let Err(cause) = self.live.undo(step, inode, index + 1 == begun) {
                let mut line = format!("{}: {cause}", named(step).display());
                if let Step::Rename { from, to, .. } = step {
                    let aside = if named(step) == from { to } else { from };
                    if self.live.stamp(aside).is_ok_and(|found| found.is_some()) {
                        line += &format!("; what was there before is at {}", aside.display());
                    }
                    kept.push(aside);
                }
                torn.push(line);
            }
            self.journal.step_undone();
        }
        for (temporary, _) in self.plan.arrivals.iter().filter(|(it, _)| !kept.contains(&it)) {
            let _ = (self.live.checkpoint)();
            self.journal.show_progress();
            let _ = self.live.remove(temporary);
        }
        self.close();
        if torn.is_empty() { Ok(()) } else { Err(Torn(torn)) }
    }

    /// An entry of a cache is right whenever it is added, and missing one costs only time.
    fn fill_caches(&mut self) {
        for (index, Effect { path, change }) in self.plan.prepared.effects.iter().enumerate() {
            if let (Change::Cached { staged, size }, Some(folder)) = (change, path.parent())
                && self.live.stamp(path).is_ok_and(|found| found.is_none())
            {
                let temporary = self.plan.temporary(folder, index);
                let _ = (self.live.checkpoint)();
                self.journal.show_progress();
                let brought = self.live.bring(staged, *size, &temporary);
                let _ = brought.and_then(|()| self.live.add(&temporary, path));
            }
        }
    }

    /// Removing a name moves its folder's mtime, so the folders come last.
    fn finish(mut self) {
        for temporary in &self.plan.discarded {
            self.journal.show_progress();
            let _ = (self.live.checkpoint)();
            let _ = self.live.remove(temporary);
        }
        for (index, Effect { path, change }) in self.plan.prepared.effects.iter().enumerate() {
            if let (Change::Cached { .. }, Some(folder)) = (change, path.parent()) {
                let _ = self.live.remove(&self.plan.temporary(folder, index));
            }
        }
        for (path, mode, mtime) in self.plan.folders() {
            let _ = (self.live.checkpoint)();
            // In another user's folder the time stays that of our own changes, which is as good.
            let _ = self.live.finish_folder(path, mode, mtime.map(|it| self.plan.clock.time(it)));
        }
        self.plan.clock.let_the_kernel_catch_up();
        self.close();
    }

    fn close(mut self) {
        // Only a kill in the middle of preparing leaves one.
        if self.journal.begun() == 0 {
            for Location(path) in &self.plan.prepared.writes {
                let _ = self.live.remove(&self.plan.temporary(path, TRIAL));
            }
        }
        let _ = self.journal.remove();
    }
}

/// The path that the user knows a step by.
fn named<'a>(step: &'a Step) -> &'a Path {
    let is_ours = |path: &Path| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".toolahead-"))
    };
    match step {
        Step::Rewrite { path, .. } | Step::SetMeta { path, .. } | Step::Link { from: path, .. } => {
            path
        }
        Step::Rename { from, to, .. } if is_ours(from) => to,
        Step::Rename { from, .. } => from,
    }
}

fn not_applied(path: &Path, cause: &io::Error) -> Miss {
    Miss::NotApplied(format!("{}: {cause}", path.display()))
}
