//! A run's stdout and stderr, and the copy that is kept of them.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use toolahead_model::{Output, Stream, Streams, wire};

use crate::job::{Failure, Step};

/// Both ends of each.
pub struct Outputs {
    pub sources: Vec<Source>,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
}

/// Our end of a pipe or a file that takes a run's output.
pub struct Source {
    stream: Stream,
    pub end: File,
    /// How much of a file has been read. `None` for a pipe.
    taken: Option<u64>,
}

impl Outputs {
    /// Programs can tell a file from a pipe, so those of the two in `files` are files.
    pub fn new(layout: Streams, files: [bool; 2]) -> Result<Self, Failure> {
        let (out, stdout) = Source::new(Stream::Stdout, files[0]).step("make its stdout")?;
        let mut sources = vec![out];
        let stderr = match layout {
            Streams::Merged => stdout.try_clone().step("share its stdout")?,
            Streams::Separate => {
                let (err, stderr) =
                    Source::new(Stream::Stderr, files[1]).step("make its stderr")?;
                sources.push(err);
                stderr
            }
        };
        Ok(Self { sources, stdout, stderr })
    }
}

impl Source {
    fn new(stream: Stream, is_file: bool) -> io::Result<(Self, OwnedFd)> {
        let (end, theirs): (OwnedFd, OwnedFd) = match is_file {
            #[cfg(target_os = "linux")]
            true => {
                use nix::sys::memfd::{MFdFlags, memfd_create};
                let file = memfd_create(c"output", MFdFlags::MFD_CLOEXEC)?;
                // Unlike that of a file on disk, its position is not guarded against two writers.
                nix::fcntl::fcntl(&file, nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_APPEND))?;
                (file.try_clone()?, file)
            }
            _ => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
        };
        Ok((Self { stream, end: end.into(), taken: is_file.then_some(0) }, theirs))
    }

    /// For a file, which `poll` would call readable at any time: whether it has grown.
    pub fn has_grown(&self) -> Option<bool> {
        self.taken.map(|_| self.waiting().is_ok_and(|bytes| bytes > 0))
    }

    fn waiting(&self) -> io::Result<u64> {
        match self.taken {
            Some(taken) => Ok(self.end.metadata()?.len().saturating_sub(taken)),
            None => Ok(rustix::io::ioctl_fionread(&self.end)?),
        }
    }

    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(taken) = &mut self.taken else { return self.end.read(buffer) };
        self.end.read_at(buffer, *taken).inspect(|count| *taken += *count as u64)
    }
}

pub struct Capture {
    file: File,
    order: File,
    pub output: Output,
    pub length: u64,
    buffer: Vec<u8>,
}

impl Capture {
    pub fn create(path: &Path) -> io::Result<Self> {
        let output = Output { file: path.to_owned(), ..Output::default() };
        let order = File::create(Output::order_of(path))?;
        Ok(Self { file: File::create(path)?, order, output, length: 0, buffer: vec![0; 1 << 16] })
    }

    /// Takes some of what one of the `sources` holds, and says whether that is still open.
    pub fn take(&mut self, sources: &mut [Source], index: usize, limit: u64) -> io::Result<bool> {
        // These bytes came before all that is to come, if the other stream has none after this look.
        let waiting = sources[index].waiting()?.min(self.buffer.len() as u64) as usize;
        if let [one, other] = &*sources {
            self.output.must_stay_apart |= waiting > 0 && [other, one][index].waiting()? > 0;
        }
        let source = &mut sources[index];
        let count = source.read(&mut self.buffer[..waiting.max(1)])?;
        if self.length <= limit && count > 0 {
            self.file.write_all(&self.buffer[..count])?;
            wire::send(&mut self.order, &(source.stream, count as u64))?;
            self.length += count as u64;
            match self.output.chunks.last_mut() {
                Some((last, length)) if *last == source.stream => *length += count as u64,
                _ => self.output.chunks.push((source.stream, count as u64)),
            }
        }
        Ok(count > 0)
    }
}
