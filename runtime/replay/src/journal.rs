//! The journal of a commit: which run it is for, and how many steps have been begun.
//!
//! It says nothing of what the steps are. Those come from the manifest, which no caller inside an
//! agent's sandbox can write, so a forged journal cannot have anything else undone.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use toolahead_model::{FileKind, Timestamp, wire};

use crate::times::Times;

/// Covers the manifest and the order of a plan's steps too.
const FORMAT_VERSION: u32 = 1;
const LARGEST: u64 = 1 << 28;

/// Where the journal of a workspace may be. Commits take turns, so there is one at most.
pub struct Journals {
    runtime_dir: PathBuf,
    /// Inside an agent's sandbox our own folder is read-only.
    places: [PathBuf; 2],
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    version: u32,
    /// The name of the run's folder.
    run: String,
    pub started: Timestamp,
    pub times: Times,
}

pub(crate) struct Journal {
    path: Option<PathBuf>,
    file: File,
    /// For each step begun: where its entry starts, and the inode that it works on.
    entries: Vec<(u64, u64)>,
    length: u64,
}

impl Journals {
    pub fn of(workspace: &Path, runtime_dir: &Path) -> Self {
        let places = [runtime_dir.join("journal"), workspace.join(".toolahead-journal")];
        Self { runtime_dir: runtime_dir.to_owned(), places }
    }

    /// The mtime of the journal, if there is one. It moves for as long as someone works on it.
    pub fn progress(&self) -> Option<Timestamp> {
        self.find().map(|(_, mtime)| mtime)
    }

    fn find(&self) -> Option<(&PathBuf, Timestamp)> {
        self.places.iter().find_map(|path| {
            let found = toolahead_fs::stamp(path).ok()??;
            // A file of that name that came with the checkout has git's usual mode.
            let is_ours = (found.kind, found.mode, found.owner)
                == (FileKind::File, found.mode & 0o600, nix::unistd::geteuid().as_raw());
            is_ours.then_some((path, found.mtime))
        })
    }

    pub(crate) fn begin(
        &self,
        run: &Path,
        started: Timestamp,
        times: Times,
    ) -> io::Result<Journal> {
        let run = run.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let header = wire::encode(&Header { version: FORMAT_VERSION, run, started, times })?;
        let create = |path: &PathBuf| {
            let file = OpenOptions::new().append(true).create_new(true).mode(0o600).open(path)?;
            io::Result::Ok(Journal {
                path: Some(path.clone()),
                file,
                entries: Vec::new(),
                length: 0,
            })
        };
        let mut journal = create(&self.places[0]).or_else(|_| create(&self.places[1]))?;
        match journal.append(&header) {
            Ok(()) => Ok(journal),
            Err(cause) => journal.remove().and(Err(cause)),
        }
    }

    /// The journal that a killed client left, its header, and the folder of its run. One that
    /// cannot be read is removed: its writer died before the first step.
    pub(crate) fn abandoned(&self) -> io::Result<Option<(Journal, Header, PathBuf)>> {
        let Some((path, _)) = self.find() else { return Ok(None) };
        let flags = nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK;
        let file = OpenOptions::new().read(true).append(true).custom_flags(flags).open(path)?;
        let mut bytes = Vec::new();
        (&file).take(LARGEST).read_to_end(&mut bytes)?;
        let mut journal =
            Journal { path: Some(path.clone()), file, entries: Vec::new(), length: 0 };
        let mut rest = bytes.as_slice();
        let header = wire::receive(&mut rest).ok().filter(|header: &Header| {
            header.version == FORMAT_VERSION && header.run.bytes().all(|it| it.is_ascii_digit())
        });
        let Some(header) = header else { return journal.remove().map(|()| None) };
        journal.length = (bytes.len() - rest.len()) as u64;
        for inode in rest.as_chunks().0 {
            journal.entries.push((journal.length, u64::from_le_bytes(*inode)));
            journal.length += inode.len() as u64;
        }
        let folder = self.runtime_dir.join("runs").join(&header.run);
        Ok(Some((journal, header, folder)))
    }
}

impl Journal {
    /// One that is not kept, for files that nobody will have to recover.
    pub fn discarded() -> io::Result<Self> {
        Ok(Self { path: None, file: File::create("/dev/null")?, entries: Vec::new(), length: 0 })
    }

    pub fn begun(&self) -> usize {
        self.entries.len()
    }

    /// Notes that the next step is about to change something.
    pub fn begin_step(&mut self, inode: u64) -> io::Result<()> {
        let start = self.length;
        self.append(&inode.to_le_bytes())?;
        self.entries.push((start, inode));
        Ok(())
    }

    /// The inode that the latest step works on.
    pub fn latest(&self) -> Option<u64> {
        self.entries.last().map(|(_, inode)| *inode)
    }

    pub fn step_undone(&mut self) {
        if let Some((start, _)) = self.entries.pop() {
            self.length = start;
            // At worst the step is undone once more, which finds nothing to do.
            let _ = self.file.set_len(start);
        }
    }

    /// For the work before the first step and after the last, which adds no entry.
    pub fn show_progress(&self) {
        if self.path.is_some() {
            let _ = self.file.set_modified(SystemTime::now());
        }
    }

    pub fn remove(self) -> io::Result<()> {
        self.path.map_or(Ok(()), fs::remove_file)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        io::Write::write_all(&mut self.file, bytes)?;
        self.length += bytes.len() as u64;
        Ok(())
    }
}
