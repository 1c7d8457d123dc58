//! What is left of a replay once its effects are applied: its output and its status.

use std::fs::File;
use std::io::{self, Cursor, Read, Write};
use std::path::Path;
use std::time::Duration;

use toolahead_model::{Output, Status, Stream, wire};

use crate::readers::{self, Shown, Unprinted};

/// What `env` and `timeout` exit with when they fail themselves.
const OUR_FAILURE: i32 = 125;

pub struct Replay {
    pub status: Status,
    /// From the claim until the effects were applied.
    pub waited: Duration,
    /// What running it normally would have taken.
    pub native: Duration,
    output: Box<dyn Read + Send>,
    chunks: Vec<(Stream, u64)>,
}

impl Replay {
    pub(crate) fn new(status: Status, wall: Duration, output: &Output) -> io::Result<Self> {
        let file = File::open(&output.file)?;
        if file.metadata()?.len() < output.chunks.iter().map(|(_, length)| length).sum() {
            return Err(io::Error::other("its output is cut short"));
        }
        let (output, chunks) = (Box::new(file), output.chunks.clone());
        Ok(Self { status, waited: wall, native: wall, output, chunks })
    }

    /// Takes the place of a command that can neither be replayed nor be run.
    pub(crate) fn failure(why: &dyn std::fmt::Display) -> Self {
        let message = format!("toolahead: {why}\n");
        Self {
            status: Status::Exited(OUR_FAILURE),
            waited: Duration::ZERO,
            native: Duration::ZERO,
            chunks: vec![(Stream::Stderr, message.len() as u64)],
            output: Box::new(Cursor::new(message)),
        }
    }

    pub fn saved(&self) -> Duration {
        self.native.saturating_sub(self.waited)
    }

    /// Writes the output in the order in which it came.
    pub fn write_to(&mut self, stdout: &mut impl Write, stderr: &mut impl Write) -> io::Result<()> {
        write_output(&mut self.output, &self.chunks, stdout, stderr)
    }

    /// Writes it to our own streams at the pace of their readers, which leaves none for `write_to`.
    pub(crate) fn print(&mut self, may_not_wait: bool) -> (Shown, Result<(), Unprinted>) {
        readers::print(&mut self.output, &std::mem::take(&mut self.chunks), may_not_wait)
    }
}

/// Writes a run's captured output, each stretch to its stream.
pub fn write_output(
    file: &mut impl Read,
    chunks: &[(Stream, u64)],
    stdout: &mut impl Write,
    stderr: &mut impl Write,
) -> io::Result<()> {
    for (stream, length) in chunks {
        let mut stretch = Read::by_ref(file).take(*length);
        match stream {
            Stream::Stdout => io::copy(&mut stretch, stdout).and_then(|_| stdout.flush())?,
            Stream::Stderr => io::copy(&mut stretch, stderr).and_then(|_| stderr.flush())?,
        }
    }
    Ok(())
}

/// Prints what a run in progress has written to `file` so far.
pub(crate) fn print_so_far(file: &Path) -> io::Result<()> {
    let order = std::fs::read(Output::order_of(file))?;
    let mut rest = order.as_slice();
    let chunks: Vec<_> = std::iter::from_fn(|| wire::receive(&mut rest).ok()).collect();
    write_output(&mut File::open(file)?, &chunks, &mut io::stdout(), &mut io::stderr())
}
