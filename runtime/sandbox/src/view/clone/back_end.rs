//! What the clone asks of Seatbelt and of Landlock.

use std::path::Path;

use toolahead_model::{Call, Taint};
use toolahead_profiles::fence::{Access, Rules};
use toolahead_record::Read;

use crate::job::Failure;
use crate::stage::{Executed, Stage};

pub trait BackEnd {
    /// Runs `call` under `rules`. By its return, `listener` has heard of every access that the rules
    /// do not simply allow and of every other denial, or else of a hole. `None` means that we ended it.
    fn run(
        &self,
        stage: &Stage,
        call: &Call,
        rules: &Rules,
        listener: &dyn Listener,
    ) -> Result<Option<Executed>, Failure>;
}

/// Paths are those that the run used, with links resolved.
pub trait Listener: Sync {
    fn crossed(&self, path: &Path, access: Access);

    fn denied(&self, taint: Taint);

    /// Whether the run may be refused a write or a lock of this live file, with no taint.
    fn can_do_without(&self, _path: &Path) -> bool {
        false
    }

    /// A use of a file that a claim must know of: a lock, or executing it. Seatbelt cannot tell.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    fn used(&self, _path: &Path, _how: Read) {}
}
