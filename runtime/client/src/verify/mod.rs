//! Verify mode: comparing a result that would have been replayed with the real run.

mod files;
mod text;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;

use signal_hook::consts::SIGPIPE;
use toolahead_model::{Call, Difference, Prepared, Status, Streams};

use self::files::Survey;
use crate::normal::run_as_child;
use crate::pipeline::Pipeline;
use crate::replay::write_output;
use crate::tee::{Printed, Tee};

/// Of files; the rest are counted.
const MOST_DIFFERENCES: usize = 5;

pub(crate) struct Verification {
    prepared: Prepared,
    workspace: PathBuf,
    streams: Streams,
    /// What the caller's shell, pipeline or sandbox made, not the command.
    foreseen: Vec<PathBuf>,
    before: Survey,
    printed: Option<Printed>,
    /// A signal, or a reader that left, made the real run another than the one prepared.
    was_disturbed: bool,
}

impl Verification {
    pub fn new(prepared: Prepared, workspace: PathBuf, call: &Call) -> Self {
        let foreseen = call.surroundings.foreseen.iter().map(|it| it.path.clone()).collect();
        // Past the tick of the file system's clock in which the caller may just have written.
        toolahead_fs::wait_until_past(toolahead_fs::now());
        let before = files::survey(&workspace);
        let streams = call.streams;
        Self { prepared, workspace, streams, foreseen, before, printed: None, was_disturbed: false }
    }

    /// Runs the command as a child, and keeps a copy of its output.
    pub fn run(&mut self, argv: &[OsString]) -> io::Result<Status> {
        let tee = Tee::copying(self.streams);
        let ended = run_as_child(argv);
        self.printed = tee.ok().and_then(Tee::finish);
        for output in [io::stdout().as_fd(), io::stderr().as_fd()] {
            self.foreseen.extend(Pipeline::after(output).open_files());
        }
        let (status, was_signalled) = ended?;
        self.was_disturbed = was_signalled || self.printed.is_none();
        Ok(status)
    }

    /// `None` if the two cannot be compared.
    pub fn differences(self, real: Status) -> Option<Vec<Difference>> {
        let (ahead, mut output) = (self.prepared.status, Printed::default());
        if self.was_disturbed || real == Status::Signalled(SIGPIPE) {
            return None;
        }
        let mut found =
            Vec::from_iter((ahead != real).then_some(Difference::Status { ahead, real }));
        let mut files =
            files::differences(&self.prepared, &self.workspace, &self.before, &self.foreseen);
        let more = files.len().saturating_sub(MOST_DIFFERENCES);
        files.truncate(MOST_DIFFERENCES);
        if let Some(last) = files.last_mut().filter(|_| more > 0) {
            last.push_str(&format!(", and {more} more differ"));
        }
        found.extend(files.into_iter().map(Difference::File));
        // The daemon may have stopped meanwhile, and taken the prepared files with it.
        let mut file = File::open(&self.prepared.output.file).ok()?;
        let [stdout, stderr] = &mut output;
        write_output(&mut file, &self.prepared.output.chunks, stdout, stderr).ok()?;
        let streams =
            ["stdout", "stderr"].into_iter().zip(output).zip(self.printed.into_iter().flatten());
        found.extend(
            streams.filter_map(|((name, ahead), real)| text::difference(name, &ahead, &real)),
        );
        Some(found)
    }
}
