//! Looking into the file system that a run sees, from outside it.

use std::io;
use std::path::{Path, PathBuf};

use toolahead_fs::Entry;

pub trait Sight {
    /// Where we find what the run sees at `path`, which has no links before its last name.
    /// Only for looking: a hostile run could swap a link in on the way.
    fn locate(&self, path: &Path) -> PathBuf;

    /// What the run has in this folder.
    fn list(&self, folder: &Path) -> io::Result<Vec<Entry>>;

    /// Where the view keeps the names that the run has added to this folder.
    fn upper(&self, folder: &Path) -> Option<PathBuf>;

    /// Where the run sees the file that the kernel knows as `real`; `None` if it has removed it.
    fn seen_as(&self, real: PathBuf) -> Option<PathBuf>;

    /// What the run means by a path that it has learned of the view's own storage.
    fn unmapped(&self, written: &Path) -> Option<PathBuf>;

    /// Whether the kernel, left to itself, would find something else at `path` than the run sees.
    fn is_redirected(&self, path: &Path) -> bool;

    /// Whether writes and locks at `path` stay in the view.
    fn covers(&self, path: &Path) -> bool;

    /// Whether the folder is the top of an overlay, whose inode is its upper half's.
    fn is_top(&self, folder: &Path) -> bool;

    /// Makes it possible for the run to rename this live folder.
    fn make_movable(&self, folder: &Path) -> io::Result<()>;

    /// Whether that has replaced any folder, so that whoever had it open holds a removed one.
    fn has_replaced_folders(&self) -> bool;

    /// Renames a file between two parts of the view, where the kernel will not.
    fn move_file(&self, from: &Path, to: &Path) -> io::Result<()>;
}
