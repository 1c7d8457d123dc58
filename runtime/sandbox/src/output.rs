//! A run's stdout and stderr, and the copy that is kept of them.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Instant;

use toolahead_model::{Outlet, Output, Stream, Streams, Taint, wire};

use crate::job::{Failure, Step};

/// Between writes that are this close, a reader that leaves is in a race with the command.
pub const BURST_MS: u8 = 10;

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
            let Some((end, theirs)) = ends_of(stream, outlet)? else { return Ok(None) };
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

/// A replay only appends to the caller's file.
pub fn rewritten_output() -> Taint {
    Taint::Differs("the file that takes its output".to_owned())
}

/// Ours, and the run's.
fn ends_of(
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))] stream: Stream,
    outlet: Outlet,
) -> io::Result<Option<(OwnedFd, OwnedFd)>> {
    Ok(Some(match outlet {
        Outlet::Null => return Ok(None),
        Outlet::Socket => UnixStream::pair().map(|(ours, theirs)| (ours.into(), theirs.into()))?,
        #[cfg(target_os = "linux")]
        Outlet::File | Outlet::Log => {
            use std::os::fd::AsRawFd;

            use nix::sys::memfd::{MFdFlags, memfd_create};
            let file = memfd_create(format!("{stream:?}").as_str(), MFdFlags::MFD_CLOEXEC)?;
            // Only once opened again does it have the caller's flags, and a position that two
            // writers can share.
            let again = format!("/proc/self/fd/{}", file.as_raw_fd());
            (file, File::options().write(true).append(outlet == Outlet::Log).open(again)?.into())
        }
        _ => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
    }))
}

impl Source {
    /// Which output it takes, if it is a file, and another handle on that.
    #[cfg(target_os = "linux")]
    pub fn as_file(&self) -> Option<(Stream, File)> {
        self.taken.and(self.end.try_clone().ok()).map(|file| (self.stream, file))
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
    burst_began: Instant,
    buffer: Vec<u8>,
}

impl Capture {
    pub fn create(path: &Path) -> io::Result<Self> {
        let output = Output { file: path.to_owned(), ..Output::default() };
        let order = File::create(Output::order_of(path))?;
        let (burst_began, buffer) = (Instant::now(), vec![0; 1 << 16]);
        Ok(Self { file: File::create(path)?, order, output, length: 0, burst_began, buffer })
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
            let goes_on = self.burst_began.elapsed().as_millis() < BURST_MS.into();
            match self.output.chunks.last_mut() {
                Some((last, length)) if goes_on && *last == source.stream => {
                    *length += count as u64;
                }
                _ => {
                    self.output.chunks.push((source.stream, count as u64));
                    self.burst_began = Instant::now();
                }
            }
        }
        Ok(count > 0)
    }

    /// Whether a file holds other bytes than were taken from it. A copy of the descriptor can
    /// rewrite it unseen.
    pub fn is_outdated_by(&self, source: &Source) -> io::Result<bool> {
        let Some(taken) = source.taken else { return Ok(false) };
        let (kept, mut whole) = (std::fs::read(&self.output.file)?, vec![0; taken as usize]);
        let (mut rest, mut of_source) = (kept.as_slice(), Vec::new());
        for (stream, length) in &self.output.chunks {
            let chunk = rest.split_off(..*length as usize).unwrap_or_default();
            of_source.extend_from_slice(if *stream == source.stream { chunk } else { &[] });
        }
        Ok(source.end.read_exact_at(&mut whole, 0).is_err() || whole != of_source)
    }
}
