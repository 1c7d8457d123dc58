//! The only code that reads, compares or copies the metadata and content of files.
//!
//! Internal to ToolAhead: this API may change in any release.

mod clock;
mod content;
mod copy;
#[cfg(target_os = "linux")]
mod entries;
mod folders;
mod lease;
mod mapping;
mod meta;
mod mounts;
mod owners;
mod search;
mod stamp;

pub use clock::{coarse_now, is_racy, now, settle, wait_until_past};
pub use content::{
    checksum, copy_range, differing_ranges, has_hole_after_data, has_holes, has_reserved_space,
    open_to_read, read_range, restore_holes,
};
pub use copy::{copy, copy_content, copy_meta, copy_times};
#[cfg(target_os = "linux")]
pub use entries::{Entry, entries, sort_as_listed};
pub use folders::{Folders, list, real_path, remove_tree};
pub use lease::is_held_open;
pub use mapping::may_change_unseen;
pub use meta::{Pinned, belongs_to_the_file, xattrs};
pub use mounts::mount_points;
pub use owners::{maps_one_user, seen_by_one_user};
pub use search::mentions;
#[cfg(target_os = "linux")]
pub use stamp::status;
pub use stamp::{atime, stamp, stamp_behind, stamp_in, stamp_of};

#[cfg(test)]
mod tests;
