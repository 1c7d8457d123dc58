//! A service's log: `.toolahead/services/NAME.log`, and one older part beside it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

/// At this size the log becomes `NAME.log.1`.
const SIZE_LIMIT: u64 = 1 << 20;

pub fn path(workspace: &Path, service: &str) -> PathBuf {
    workspace.join(".toolahead/services").join(format!("{service}.log"))
}

/// Adds a line of our own.
pub fn note(path: &Path, message: &str) {
    let line = format!("[ToolAhead] {}\n", toolahead_model::printable(message));
    if let Err(cause) = Log::new(path).append(line.as_bytes()) {
        tracing::warn!(
            "cannot write {}: {cause}; the line was: {}",
            path.display(),
            line.trim_end()
        );
    }
}

pub struct Log {
    path: PathBuf,
    file: Option<File>,
}

impl Log {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), file: None }
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        // `git clean` may have removed the file.
        let kept =
            self.file.take().filter(|file| file.metadata().is_ok_and(|found| found.nlink() > 0));
        let mut file = kept.map_or_else(|| self.open(), Ok)?;
        if file.metadata()?.len() + bytes.len() as u64 > SIZE_LIMIT {
            fs::rename(&self.path, self.path.with_added_extension("1"))?;
            file = self.open()?;
        }
        self.file.insert(file).write_all(bytes)
    }

    /// Follows no link: a clone could aim one at any file of the user's.
    fn open(&self) -> io::Result<File> {
        let folders: Vec<_> = self.path.ancestors().skip(1).take(2).collect();
        for folder in folders.into_iter().rev() {
            let made = fs::create_dir(folder);
            if !fs::symlink_metadata(folder).map_err(|cause| made.err().unwrap_or(cause))?.is_dir()
            {
                return Err(io::Error::other(format!("{} is not a real folder", folder.display())));
            }
        }
        if let Ok(mut ignore) = File::create_new(self.path.with_file_name(".gitignore")) {
            ignore.write_all(b"*\n")?;
        }
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
        OpenOptions::new()
            .create(true)
            .append(true)
            .mode(0o600)
            .custom_flags(flags.bits())
            .open(&self.path)
    }
}

#[cfg(test)]
#[path = "log_tests.rs"]
mod tests;
