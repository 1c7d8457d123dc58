//! What the tracer and the watchdog find out about a run, and their means of ending it.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use toolahead_model::{Miss, Taint};
use toolahead_record::Record;

use crate::job::RunKind;

const TAINTS_KEPT: usize = 32;

/// All the processes of one run.
pub trait Family: Sync {
    /// Sends each a SIGTERM.
    fn terminate(&self);
    fn kill(&self);
    /// The `/proc` folder of each.
    fn members(&self) -> Vec<PathBuf>;
    /// What the run keeps in a `/dev/shm` of its own.
    fn shared_memory(&self) -> u64 {
        0
    }
}

#[derive(Clone, Default)]
pub struct Verdicts {
    pub taints: Vec<Taint>,
    pub stale: Option<Miss>,
    /// The daemon has hung up.
    pub cancelled: bool,
    /// We ended the run, so its status and files mean nothing.
    pub cut_short: bool,
}

pub struct Findings {
    record: Mutex<Record>,
    verdicts: Mutex<Verdicts>,
    pub kind: RunKind,
}

/// The record, whose own findings join the others when this is dropped.
pub struct Recording<'a> {
    record: MutexGuard<'a, Record>,
    findings: &'a Findings,
}

impl Deref for Recording<'_> {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl DerefMut for Recording<'_> {
    fn deref_mut(&mut self) -> &mut Record {
        &mut self.record
    }
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        let (taints, stale) = self.record.take_findings();
        stale.into_iter().for_each(|why| self.findings.void(why));
        taints.into_iter().for_each(|taint| self.findings.taint(taint));
    }
}

impl Findings {
    pub fn new(record: Record, kind: RunKind) -> Self {
        Self { record: Mutex::new(record), verdicts: Mutex::default(), kind }
    }

    pub fn record(&self) -> Recording<'_> {
        Recording {
            record: self.record.lock().unwrap_or_else(PoisonError::into_inner),
            findings: self,
        }
    }

    /// The first input that no longer holds. It works on a copy, so that the tracer goes on meanwhile.
    pub fn changed_input(&self) -> Option<Miss> {
        let record = self.record();
        let (inputs, foreseen) = (record.inputs(), record.foreseen().to_vec());
        drop(record);
        toolahead_snapshot::changed_input(&inputs, &foreseen)
    }

    /// Voids the run if an input no longer holds.
    #[cfg(target_os = "linux")]
    pub fn recheck(&self) {
        self.changed_input().into_iter().for_each(|why| self.void(why));
    }

    pub fn verdicts(&self) -> MutexGuard<'_, Verdicts> {
        self.verdicts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn taint(&self, taint: Taint) {
        let mut verdicts = self.verdicts();
        // What a run does while it is being ended says nothing about the command.
        if !verdicts.cut_short
            && verdicts.taints.len() < TAINTS_KEPT
            && !verdicts.taints.contains(&taint)
        {
            verdicts.taints.push(taint);
        }
        verdicts.cut_short |= self.kind != RunKind::Trial;
    }

    /// Ends the run at once, whoever wants to see it go on.
    pub fn over_limit(&self, limit: String, family: &dyn Family) {
        self.taint(Taint::Limit(limit));
        self.verdicts().cut_short = true;
        family.kill();
    }

    pub fn void(&self, why: Miss) {
        if matches!(self.kind, RunKind::Confined | RunKind::WarmUp) {
            return;
        }
        let mut verdicts = self.verdicts();
        if !verdicts.cut_short {
            verdicts.stale.get_or_insert(why);
        }
        verdicts.cut_short |= self.kind != RunKind::Trial;
    }

    pub fn cancel(&self) {
        let mut verdicts = self.verdicts();
        (verdicts.cancelled, verdicts.cut_short) = (true, true);
    }
}
