//! Keeping a copy of what a child writes to this process's stdout and stderr.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::mpsc::{self, Receiver};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{dup2_stderr, dup2_stdout};
use toolahead_model::{FileKind, Streams};

use super::Printed;
use crate::normal::in_background;

/// More is passed on, but not kept. It is above what a run ahead may print by default.
const KEPT_BYTES: usize = 128 << 20;

/// While it lives, our stdout and stderr are pipes that lead on to the real ones, unless those are
/// files that can be read back.
pub struct Tee {
    real: [OwnedFd; 2],
    /// Closed once the command has ended.
    running: Option<PipeWriter>,
    copies: Vec<Copy>,
}

enum Copy {
    Pumped(Receiver<Option<Vec<u8>>>),
    /// The real file, at the place where the command's output will begin.
    Written(File),
}

impl Copy {
    fn of_file(sink: &OwnedFd) -> Option<Self> {
        let stamp = toolahead_fs::stamp_of(sink).ok().filter(|it| it.kind == FileKind::File)?;
        let mut file = File::open(format!("/proc/self/fd/{}", sink.as_raw_fd())).ok()?;
        file.seek(SeekFrom::Start(stamp.size)).ok().map(|_| Self::Written(file))
    }

    fn bytes(&self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        match self {
            Self::Pumped(copy) => copy.recv().ok()?,
            Self::Written(file) => {
                file.take(KEPT_BYTES as u64).read_to_end(&mut bytes).ok().map(|_| bytes)
            }
        }
    }
}

impl Tee {
    pub fn install(streams: Streams) -> io::Result<Self> {
        let real = [
            io::stdout().as_fd().try_clone_to_owned()?,
            io::stderr().as_fd().try_clone_to_owned()?,
        ];
        let (ended, running) = io::pipe()?;
        let (mut copies, mut writers) = (Vec::new(), Vec::new());
        for sink in &real[..if streams == Streams::Merged { 1 } else { 2 }] {
            if let Some(copy) = Copy::of_file(sink) {
                copies.push(copy);
                writers.push(sink.try_clone()?);
                continue;
            }
            let ((reader, writer), (copy, copied)) = (io::pipe()?, mpsc::channel());
            let (sink, ended) = (File::from(sink.try_clone()?), ended.try_clone()?);
            in_background(move || {
                let _ = copy.send(None);
                let _ = copy.send(pump(reader, sink, &ended).ok());
            });
            // Without its thread the pipe would lead nowhere.
            copied.recv().map_err(io::Error::other)?;
            copies.push(Copy::Pumped(copied));
            writers.push(writer.into());
        }
        let tee = Self { real, running: Some(running), copies };
        dup2_stdout(&writers[0])?;
        dup2_stderr(&writers[writers.len() - 1])?;
        Ok(tee)
    }

    /// `None` if a reader left before the end.
    pub fn finish(mut self) -> Option<Printed> {
        self.running = None;
        let copies: Vec<_> = self.copies.iter().map(Copy::bytes).collect();
        let mut copies = copies.into_iter().collect::<Option<Vec<_>>>()?.into_iter();
        Some([(); 2].map(|()| copies.next().unwrap_or_default()))
    }
}

impl Drop for Tee {
    fn drop(&mut self) {
        let _ = dup2_stdout(&self.real[0]);
        let _ = dup2_stderr(&self.real[1]);
    }
}

/// Goes on until the command has ended and the pipe is empty, since a process that it left behind
/// may hold the pipe open. An error closes the pipe, so that the command learns of it too.
fn pump(mut pipe: PipeReader, mut sink: File, ended: &PipeReader) -> io::Result<Vec<u8>> {
    let (mut copy, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
    loop {
        let mut polled = [pipe.as_fd(), ended.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
        poll(&mut polled, PollTimeout::NONE)?;
        let count = if polled[0].any() == Some(false) { 0 } else { pipe.read(&mut buffer)? };
        if count == 0 {
            return Ok(copy);
        }
        sink.write_all(&buffer[..count])?;
        copy.extend_from_slice(&buffer[..count.min(KEPT_BYTES - copy.len())]);
    }
}
