//! Printing a result to a pipe whose reader may leave before the end, as `head` does.
//!
//! A real run would be ended by its next write, and only the command knows what it leaves then. So
//! each burst of output waits until the one before is read, and the last one must be read too.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc::O_NONBLOCK;
use nix::poll::{PollFd, PollFlags, poll};
use toolahead_model::{Outlet, Stream};
use toolahead_process::ENDINGS;

use crate::pipeline::Pipeline;
use crate::surroundings::outlets;

/// Some parents read only once the command has ended.
const PATIENCE: Duration = Duration::from_millis(250);
/// A reader that is waiting for us has read by then, unless the machine is busy.
const PROMPTLY: Duration = Duration::from_millis(1);
/// What a pipe with room takes without blocking, on Linux.
const PIECE: usize = if cfg!(target_os = "linux") { 4096 } else { 512 };
/// What a pipe holds.
const CAPACITY: u64 = 1 << 16;

/// How much of stdout and of stderr has reached its reader.
pub(crate) type Shown = [Extent; 2];

/// In lines as far as it can, since a duration has other digits in another run.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Extent {
    lines: usize,
    further_bytes: usize,
}

impl Extent {
    fn of(text: &[u8]) -> Self {
        let lines = text.iter().filter(|byte| **byte == b'\n').count();
        Self { lines, further_bytes: text.iter().rev().take_while(|byte| **byte != b'\n').count() }
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// Shrinks by the next piece of a stream, and gives what lies beyond it.
    pub fn skip<'a>(&mut self, mut piece: &'a [u8]) -> &'a [u8] {
        while !self.is_empty()
            && let Some(byte) = piece.split_off_first()
        {
            match self.lines {
                0 => self.further_bytes -= 1,
                _ => self.lines -= usize::from(*byte == b'\n'),
            }
        }
        piece
    }
}

pub(crate) enum Unprinted {
    ReaderLeft,
    /// It may be so slow that a real run would drop what a pipe does not hold.
    ReaderLags,
    Failed(io::Error),
}

struct Reader<'a> {
    outlet: BorrowedFd<'a>,
    /// It is a pipe, and has been read while we waited.
    is_prompt: bool,
    /// It must be prompt with the first piece.
    is_on_trial: bool,
    /// Known once the first stage has read, and so has been started.
    pipeline: OnceCell<Pipeline>,
    written: Vec<u8>,
    /// Where its latest burst began.
    burst: usize,
}

pub(crate) fn may_leave() -> bool {
    outlets().contains(&Some(Outlet::Pipe))
}

/// Writes to our stdout and stderr. The caller may have blocked the signals that would end it.
/// `may_not_wait` says that the run may have set its writes not to block, as Node does.
pub(crate) fn print(
    output: &mut impl Read,
    chunks: &[(Stream, u64)],
    may_not_wait: bool,
) -> (Shown, Result<(), Unprinted>) {
    let (stdout, stderr, kinds) = (io::stdout(), io::stderr(), outlets());
    let mut readers =
        [(stdout.as_fd(), kinds[0]), (stderr.as_fd(), kinds[1])].map(|(outlet, kind)| Reader {
            outlet,
            is_prompt: kind == Some(Outlet::Pipe),
            is_on_trial: false,
            pipeline: OnceCell::new(),
            written: Vec::new(),
            burst: 0,
        });
    for stream in [Stream::Stdout, Stream::Stderr].into_iter().filter(|_| may_not_wait) {
        let total: u64 = chunks.iter().filter(|it| it.0 == stream).map(|it| it.1).sum();
        let reader = &mut readers[stream as usize];
        if reader.is_prompt && total > CAPACITY {
            if !reader.may_be_tried() {
                return (Shown::default(), Err(Unprinted::ReaderLags));
            }
            // Only at the start: later, the command's output would be joined to some of ours.
            reader.is_on_trial = chunks[0].0 == stream;
        }
    }
    let printed = chunks
        .iter()
        .try_for_each(|(stream, length)| readers[*stream as usize].take(output.take(*length)));
    let shown = |it: Reader| {
        Extent::of(&it.written[..if it.has_left(0) { it.read() } else { it.written.len() }])
    };
    (readers.map(shown), printed)
}

impl Reader<'_> {
    fn take(&mut self, mut burst: impl Read) -> Result<(), Unprinted> {
        self.await_reading(self.written.len())?;
        self.await_later_stages();
        self.burst = self.written.len();
        let mut buffer = [0; PIECE];
        loop {
            let count = burst.read(&mut buffer).map_err(Unprinted::Failed)?;
            if count == 0 {
                return self.await_reading(self.burst + 1);
            }
            self.write(&buffer[..count])?;
            if std::mem::take(&mut self.is_on_trial) {
                self.await_reading(1)?;
                if !self.is_prompt && self.take_back() {
                    return Err(Unprinted::ReaderLags);
                }
            }
        }
    }

    fn write(&mut self, mut piece: &[u8]) -> Result<(), Unprinted> {
        while !piece.is_empty() {
            while self.poll(PollFlags::POLLOUT, 10).is_empty() {
                check_signals()?;
            }
            match nix::unistd::write(self.outlet, piece) {
                Ok(count) => self.written.extend(piece.split_off(..count).unwrap_or_default()),
                Err(Errno::EAGAIN | Errno::EINTR) => {}
                Err(Errno::EPIPE) => return Err(Unprinted::ReaderLeft),
                Err(cause) => return Err(Unprinted::Failed(cause.into())),
            }
        }
        Ok(())
    }

    /// Whether it will keep up once it has begun to read, and we can take back a piece if it does not.
    fn may_be_tried(&self) -> bool {
        self.other_end().is_ok() && Pipeline::after(self.outlet).keeps_up(PATIENCE)
    }

    /// Fails for another user's pipe.
    fn other_end(&self) -> io::Result<File> {
        let again = format!("/proc/self/fd/{}", self.outlet.as_raw_fd());
        File::options().read(true).custom_flags(O_NONBLOCK).open(again)
    }

    /// Empties the pipe of what we wrote, if it still holds all of that. What others wrote stays.
    fn take_back(&mut self) -> bool {
        let mut unread = Vec::new();
        // It ends with EAGAIN, since we are a writer.
        let _ = self.other_end().and_then(|mut pipe| pipe.read_to_end(&mut unread));
        let others = unread.strip_suffix(&self.written[..]);
        let _ = nix::unistd::write(self.outlet, others.unwrap_or(&unread));
        others.inspect(|_| self.written.clear()).is_some()
    }

    /// No event tells that a pipe has been read.
    fn await_reading(&mut self, bytes: usize) -> Result<(), Unprinted> {
        let (began, bytes) = (Instant::now(), bytes.min(self.written.len()));
        while self.is_prompt && self.read() < bytes {
            check_signals()?;
            thread::yield_now();
            if self.has_left((began.elapsed() > PROMPTLY).into()) && self.read() < bytes {
                return Err(Unprinted::ReaderLeft);
            }
            self.is_prompt = began.elapsed() < PATIENCE;
        }
        Ok(())
    }

    /// In `| tee log | head`, the first learns only at its next write that the second has left.
    fn await_later_stages(&mut self) {
        let began = Instant::now();
        while self.is_prompt
            && !self.written.is_empty()
            && self.pipeline.get_or_init(|| Pipeline::after(self.outlet)).is_passing_on()
        {
            thread::yield_now();
            self.is_prompt = began.elapsed() < PATIENCE;
        }
    }

    fn read(&self) -> usize {
        let unread = rustix::io::ioctl_fionread(self.outlet).unwrap_or(0);
        self.written.len().saturating_sub(unread as usize)
    }

    fn has_left(&self, wait_ms: u8) -> bool {
        !self.poll(PollFlags::empty(), wait_ms).is_empty()
    }

    fn poll(&self, events: PollFlags, wait_ms: u8) -> PollFlags {
        let mut polled = [PollFd::new(self.outlet, events)];
        poll(&mut polled, wait_ms).ok().and(polled[0].revents()).unwrap_or(PollFlags::empty())
    }
}

fn check_signals() -> Result<(), Unprinted> {
    let ends_us = |signal: i32| {
        toolahead_process::is_pending(signal) && !toolahead_process::is_ignored(signal)
    };
    match ENDINGS.iter().any(|it| ends_us(*it as i32)) {
        true => Err(Unprinted::Failed(io::ErrorKind::Interrupted.into())),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::Extent;

    #[test]
    fn what_was_shown_is_skipped_though_its_lines_have_other_lengths() {
        let mut shown = Extent::of(b"took 9 ms\n..");
        assert_eq!(shown.skip(b"took 10"), b"");
        assert_eq!(shown.skip(b" ms\n..F\n"), b"F\n");
        assert_eq!(shown.skip(b"more"), b"more");
    }
}
