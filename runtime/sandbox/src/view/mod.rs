//! The private copy-on-write file systems that a run can be given.

mod clone;
#[cfg(target_os = "linux")]
mod fuse;
mod interface;
#[cfg(target_os = "linux")]
mod launch;
#[cfg(target_os = "linux")]
mod layer;
#[cfg(target_os = "linux")]
mod overlay;
#[cfg(target_os = "linux")]
mod shadow;

use toolahead_model::ViewKind;

pub use self::clone::TRIALS;
pub use self::interface::View;
use crate::job::Failure;
use crate::stage::Stage;

/// The job's view, ready to run its command.
#[cfg(target_os = "linux")]
pub fn create(stage: &Stage) -> Result<Box<dyn View>, Failure> {
    Ok(match stage.job.host.view {
        ViewKind::Overlay | ViewKind::Fuse => Box::new(overlay::Overlay::plan(stage)),
        ViewKind::Shadow => Box::new(shadow::Shadowed::create(stage)?),
        ViewKind::Clone => Box::new(clone::Cloned::create(stage)?),
    })
}

#[cfg(target_os = "macos")]
pub fn create(stage: &Stage) -> Result<Box<dyn View>, Failure> {
    use crate::job::Step;
    match stage.job.host.view {
        ViewKind::Clone => Ok(Box::new(clone::Cloned::create(stage)?)),
        view => Err("macOS has only the clone").step(format_args!("use the {view} view")),
    }
}
