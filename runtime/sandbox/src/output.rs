//! A run's stdout and stderr, and the copy that is kept of them.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use toolahead_model::{Outlet, Output, Stream, Streams, wire};

use crate::job::{Failure, Step};

/// Both ends of each.
pub struct Outputs {
    pub sources: Vec<Source>,
    /// The run's stdout and stderr. `None` for `/dev/null`, which it opens in its own view.
    pub ends: [Option<OwnedFd>; 2],
}

/// Our end of what takes a run's output.
pub struct Source {
    stream: Stream,
    pub end: File,
    /// How much of a file has been read. `None` for a pipe or a socket.
    taken: Option<u64>,
}

impl Outputs {
    pub fn new(layout: Streams, outlets: [Outlet; 2]) -> Result<Self, Failure> {
        let mut sources = Vec::new();
        let mut open = |stream, outlet: Outlet| {
            let Some((end, theirs)) = ends_of(outlet)? else { return Ok(None) };
            sources.push(Source { stream, end: end.into(), taken: outlet.is_file().then_some(0) });
            Ok(Some(theirs))
        };
        let stdout = open(Stream::Stdout, outlets[0]).step("make its stdout")?;
        let stderr: io::Result<_> = match layout {
            Streams::Merged => stdout.as_ref().map(OwnedFd::try_clone).transpose(),
            Streams::Separate => open(Stream::Stderr, outlets[1]),
        };
        Ok(Self { ends: [stdout, stderr.step("make its stderr")?], sources })
    }
}

/// Ours, and the run's.
fn ends_of(outlet: Outlet) -> io::Result<Option<(OwnedFd, OwnedFd)>> {
    Ok(Some(match outlet {
        Outlet::Null => return Ok(None),
        Outlet::Socket => UnixStream::pair().map(|(ours, theirs)| (ours.into(), theirs.into()))?,
        #[cfg(target_os = "linux")]
        Outlet::File | Outlet::Log => {
            use std::os::fd::AsRawFd;

            use nix::sys::memfd::{MFdFlags, memfd_create};
            let file = memfd_create(c"output", MFdFlags::MFD_CLOEXEC)?;
            // Only once opened again does it have the caller's flags, and a position that two
            // writers can share.
            let again = format!("/proc/self/fd/{}", file.as_raw_fd());
            (file, File::options().write(true).append(outlet == Outlet::Log).open(again)?.into())
        }
        _ => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
    }))
}

impl Source {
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
