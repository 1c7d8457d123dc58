//! The listings that we have let the kernel make of live folders.
//!
//! A name can come between our look and the kernel's, and be gone again by the claim. So we look once
//! more when the call is over, which the thread's next call or its end shows.

use std::time::{Duration, Instant};

use toolahead_model::Timestamp;
use toolahead_record::{NodeId, Record};

use crate::findings::Findings;
use crate::trace::Tracee;

/// For a thread that makes no further call. Waiting longer would blame it for later changes.
const PATIENCE: Duration = Duration::from_millis(50);

struct Listing {
    tracee: Tracee,
    folder: NodeId,
    ctime: Timestamp,
    allowed: Instant,
}

#[derive(Default)]
pub struct Unconfirmed(Vec<Listing>);

impl Unconfirmed {
    pub fn add(&mut self, tracee: Tracee, folder: NodeId, ctime: Timestamp) {
        self.0.push(Listing { tracee, folder, ctime, allowed: Instant::now() });
    }

    pub fn confirm(&mut self, tracee: Tracee, record: &mut Record) {
        for listing in self.0.extract_if(.., |it| it.tracee == tracee) {
            record.confirm_listing(listing.folder, listing.ctime);
        }
    }

    /// Returns when the next one is due.
    pub fn confirm_old(&mut self, findings: &Findings) -> Option<Duration> {
        for listing in self.0.extract_if(.., |it| it.allowed.elapsed() >= PATIENCE) {
            findings.record().confirm_listing(listing.folder, listing.ctime);
        }
        self.0.first().map(|it| PATIENCE.saturating_sub(it.allowed.elapsed()))
    }
}
