//! The sequences of reads learned in a project, and the file that keeps them.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolahead_model::reads::ReadCall;
use toolahead_predict::reads::{Sequences, Step};
use toolahead_store::Project;

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<S> {
    version: u64,
    sequences: S,
}

pub(super) struct Learned {
    sequences: Sequences,
    /// `None` if the file there is of another version, and so not ours to overwrite.
    file: Option<PathBuf>,
    unsaved: bool,
}

impl Learned {
    /// Trouble is logged, and learning starts afresh.
    pub fn open(project: &Project) -> Self {
        let path = project.state_dir().join("reads.json");
        let fresh = |file| Self { sequences: Sequences::default(), file, unsaved: false };
        let Ok(bytes) = fs::read(&path) else { return fresh(Some(path)) };
        let stored: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if let Some(version) = stored["version"].as_u64().filter(|version| *version != VERSION) {
            let path = path.display();
            tracing::warn!(
                "{path} has the unknown version {version}; upgrade ToolAhead or remove it"
            );
            return fresh(None);
        }
        match serde_json::from_value(stored) {
            Ok(Stored { sequences, .. }) => Self { sequences, ..fresh(Some(path)) },
            Err(cause) => {
                tracing::warn!("{} is damaged and will be replaced: {cause}", path.display());
                fresh(Some(path))
            }
        }
    }

    /// Learns `step`, and returns up to `length` reads that are likely to follow it.
    pub fn advance(&mut self, step: Step, length: usize) -> Vec<ReadCall> {
        self.unsaved |= matches!(step, Step::Read(_));
        self.sequences.observe(step);
        self.sequences.chain(length)
    }

    pub fn save(&mut self) {
        if let Some(path) = self.file.as_deref().filter(|_| self.unsaved)
            && let Err(cause) = replace(path, &self.sequences)
        {
            tracing::warn!("cannot save {}: {cause}; make its folder writable", path.display());
        }
        self.unsaved = false;
    }
}

fn replace(path: &Path, sequences: &Sequences) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.with_file_name("."))?;
    draft.write_all(&serde_json::to_vec(&Stored { version: VERSION, sequences })?)?;
    draft.persist(path)?;
    Ok(())
}
