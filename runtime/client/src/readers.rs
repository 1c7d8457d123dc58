//! Printing a result to a pipe whose reader may leave before the end, as `head` does.
//!
//! A real run would be ended by its next write, and only the command knows what it leaves then. So
//! each burst of output waits until the one before is read, and the last one must be read too.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use toolahead_model::{Outlet, Stream};

use crate::claim::ENDINGS;
use crate::surroundings::outlets;

/// Some parents read only once the command has ended.
const PATIENCE: Duration = Duration::from_millis(250);
/// A reader that is waiting for us has read by then, unless the machine is busy.
const PROMPTLY: Duration = Duration::from_millis(1);
/// What a pipe with room takes without blocking, on Linux.
const PIECE: usize = if cfg!(target_os = "linux") { 4096 } else { 512 };

/// How many bytes of stdout and of stderr have reached their readers.
pub(crate) type Shown = [u64; 2];

pub(crate) enum Unprinted {
    ReaderLeft,
    Failed(io::Error),
}

struct Reader<'a> {
    outlet: BorrowedFd<'a>,
    /// It is a pipe, and has been read while we waited.
    is_prompt: bool,
    written: u64,
    /// Where its latest burst began.
    burst: u64,
}

pub(crate) fn may_leave() -> bool {
    outlets().contains(&Some(Outlet::Pipe))
}

/// Writes to our stdout and stderr. The caller may have blocked the signals that would end it.
pub(crate) fn print(
    output: &mut impl Read,
    chunks: &[(Stream, u64)],
) -> (Shown, Result<(), Unprinted>) {
    let (stdout, stderr, kinds) = (io::stdout(), io::stderr(), outlets());
    let mut readers =
        [(stdout.as_fd(), kinds[0]), (stderr.as_fd(), kinds[1])].map(|(outlet, kind)| Reader {
            outlet,
            is_prompt: kind == Some(Outlet::Pipe),
            written: 0,
            burst: 0,
        });
    let printed = chunks
        .iter()
        .try_for_each(|(stream, length)| readers[*stream as usize].take(output.take(*length)))
        .and_then(|()| readers.iter_mut().try_for_each(|it| it.await_reading(it.burst + 1)));
    (readers.map(|it| if it.has_left(0) { it.read() } else { it.written }), printed)
}

impl Reader<'_> {
    fn take(&mut self, mut burst: impl Read) -> Result<(), Unprinted> {
        self.await_reading(self.written)?;
        self.burst = self.written;
        let mut buffer = [0; PIECE];
        loop {
            let count = burst.read(&mut buffer).map_err(Unprinted::Failed)?;
            if count == 0 {
                return Ok(());
            }
            self.write(&buffer[..count])?;
        }
    }

    fn write(&mut self, mut piece: &[u8]) -> Result<(), Unprinted> {
        while !piece.is_empty() {
            while self.poll(PollFlags::POLLOUT, 10).is_empty() {
                check_signals()?;
            }
            match nix::unistd::write(self.outlet, piece) {
                Ok(count) => (piece, self.written) = (&piece[count..], self.written + count as u64),
                Err(Errno::EAGAIN | Errno::EINTR) => {}
                Err(Errno::EPIPE) => return Err(Unprinted::ReaderLeft),
                Err(cause) => return Err(Unprinted::Failed(cause.into())),
            }
        }
        Ok(())
    }

    /// No event tells that a pipe has been read.
    fn await_reading(&mut self, bytes: u64) -> Result<(), Unprinted> {
        let (began, bytes) = (Instant::now(), bytes.min(self.written));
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

    fn read(&self) -> u64 {
        self.written.saturating_sub(rustix::io::ioctl_fionread(self.outlet).unwrap_or(0))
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
