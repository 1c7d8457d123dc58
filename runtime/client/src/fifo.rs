//! The way to the daemon from inside an agent's sandbox, where existing FIFOs still work.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use toolahead_store::Door;

use crate::daemon::{Link, PATIENCE};

pub struct Fifos {
    request: File,
    reply: File,
    limit: Duration,
}

impl Fifos {
    /// Knocks, and waits until the daemon has taken this pair for us alone.
    pub fn open(door: &Door) -> io::Result<Self> {
        let _turn = lock_within(&door.fifo_lock(), PATIENCE)?;
        let mut options = OpenOptions::new();
        options.custom_flags(OFlag::O_NONBLOCK.bits());
        let reply = options.clone().read(true).open(door.reply_fifo())?;
        // Fails at once if no daemon is reading.
        let request = options.write(true).open(door.request_fifo())?;
        let mut fifos = Self { request, reply, limit: PATIENCE };
        fifos.write_all(&[0])?;
        fifos.read_exact(&mut [0])?;
        Ok(fifos)
    }
}

/// Locks an existing file, which a caller may be allowed only to read.
pub fn lock_within(path: &Path, limit: Duration) -> io::Result<File> {
    let file = File::open(path)?;
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if started.elapsed() < limit => {
                sleep(Duration::from_micros(500))
            }
            Err(error) => return Err(error.into()),
        }
    }
}

fn ready(file: &File, wanted: PollFlags, limit: Duration) -> io::Result<()> {
    let limit = PollTimeout::try_from(limit).unwrap_or(PollTimeout::MAX);
    match poll(&mut [PollFd::new(file.as_fd(), wanted)], limit)? {
        0 => Err(io::ErrorKind::TimedOut.into()),
        _ => Ok(()),
    }
}

impl Read for Fifos {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        ready(&self.reply, PollFlags::POLLIN, self.limit)?;
        self.reply.read(buffer)
    }
}

impl Write for Fifos {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        ready(&self.request, PollFlags::POLLOUT, PATIENCE)?;
        self.request.write(buffer)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Link for Fifos {
    fn wait_up_to(&mut self, limit: Duration) -> io::Result<()> {
        self.limit = limit;
        Ok(())
    }
}
