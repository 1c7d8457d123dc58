//! Copy-on-write over a live folder, in user space: what the FUSE and shadow views share.
//!
//! The upper folder holds what the run made or changed. Which live paths it hides is kept in
//! memory, so the upper needs no whiteouts or attributes and can sit on any file system.
//!
//! Paths are the ones that the run sees: absolute, with no link or `..` before the last name.

mod changes;
mod copy;
mod names;
mod slots;

pub use copy::set_attribute;
pub use names::{Removal, Renaming};
pub use slots::{Layer, Place, link_pinned};

#[cfg(test)]
mod layer_tests;
