//! Standing between a child and this process's stdout and stderr: to keep a copy of what it writes,
//! or to leave out what has been shown already.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{dup2_stderr, dup2_stdout};
use toolahead_model::{Outlet, Streams};

use crate::normal::in_background;
use crate::readers::{Extent, Shown};
use crate::surroundings::outlets;

/// What a real run printed on stdout and stderr. Merged streams are all stdout.
pub(crate) type Printed = [Vec<u8>; 2];

/// More is passed on, but not kept. It is above what a run ahead may print by default.
const KEPT_BYTES: usize = 128 << 20;

/// While it lives, our stdout and stderr are pipes or sockets that lead on to the real ones, unless
/// those can be read back or are not wanted.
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
    None,
}

impl Copy {
    fn of_file(sink: &OwnedFd) -> Option<Self> {
        let stamp = toolahead_fs::stamp_of(sink).ok()?;
        let mut file = File::open(format!("/proc/self/fd/{}", sink.as_raw_fd())).ok()?;
        file.seek(SeekFrom::Start(stamp.size)).ok().map(|_| Self::Written(file))
    }

    fn bytes(&self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        match self {
            Self::None => Some(bytes),
            Self::Pumped(copy) => copy.recv().ok()?,
            Self::Written(file) => {
                file.take(KEPT_BYTES as u64).read_to_end(&mut bytes).ok().map(|_| bytes)
            }
        }
    }
}

impl Tee {
    pub fn copying(streams: Streams) -> io::Result<Self> {
        Self::install(streams, Shown::default(), |sink, outlet| match outlet? {
            Outlet::File | Outlet::Log => Copy::of_file(sink),
            Outlet::Null => Some(Copy::None),
            Outlet::Pipe | Outlet::Socket => None,
        })
    }

    /// A reader that has left after so much of the output seems to leave there again.
    pub fn after(streams: Streams, shown: Shown) -> io::Result<Self> {
        Self::install(streams, shown, |_, _| Some(Copy::None))
    }

    /// `directly` gives the copy of a stream that needs nothing in between.
    fn install(
        streams: Streams,
        shown: Shown,
        directly: impl Fn(&OwnedFd, Option<Outlet>) -> Option<Copy>,
    ) -> io::Result<Self> {
        let real = [
            io::stdout().as_fd().try_clone_to_owned()?,
            io::stderr().as_fd().try_clone_to_owned()?,
        ];
        let (ended, running) = io::pipe()?;
        let (mut copies, mut writers) = (Vec::new(), Vec::new());
        let sinks = &real[..if streams == Streams::Merged { 1 } else { 2 }];
        for ((sink, outlet), shown) in sinks.iter().zip(outlets()).zip(shown) {
            if let Some(copy) = directly(sink, outlet).filter(|_| shown.is_empty()) {
                copies.push(copy);
                writers.push(sink.try_clone()?);
                continue;
            }
            let (reader, writer): (OwnedFd, OwnedFd) = match outlet {
                Some(Outlet::Socket) => UnixStream::pair().map(|it| (it.0.into(), it.1.into()))?,
                _ => io::pipe().map(|it| (it.0.into(), it.1.into()))?,
            };
            let (copy, copied) = mpsc::channel();
            let (sink, ended) = (File::from(sink.try_clone()?), ended.try_clone()?);
            in_background(move || {
                let _ = copy.send(None);
                let _ = copy.send(pump(reader.into(), sink, &ended, shown).ok());
            });
            // Without its thread the pipe would lead nowhere.
            copied.recv().map_err(io::Error::other)?;
            copies.push(Copy::Pumped(copied));
            writers.push(writer);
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
fn pump(
    mut pipe: File,
    mut sink: File,
    ended: &PipeReader,
    mut shown: Extent,
) -> io::Result<Vec<u8>> {
    let (mut copy, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
    loop {
        let mut polled = [
            PollFd::new(pipe.as_fd(), PollFlags::POLLIN),
            PollFd::new(ended.as_fd(), PollFlags::POLLIN),
            PollFd::new(sink.as_fd(), PollFlags::empty()),
        ];
        poll(&mut polled[..if shown.is_empty() { 3 } else { 2 }], PollTimeout::NONE)?;
        let [has_output, _, has_no_reader] = polled.map(|it| it.any() != Some(false));
        if has_no_reader {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let count = if has_output { pipe.read(&mut buffer)? } else { 0 };
        if count == 0 {
            return Ok(copy);
        }
        sink.write_all(shown.skip(&buffer[..count]))?;
        copy.extend_from_slice(&buffer[..count.min(KEPT_BYTES - copy.len())]);
    }
}
