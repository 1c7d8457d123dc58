//! The way to the daemon from inside an agent's sandbox, where FIFOs still work.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use nix::libc::{S_IFIFO, S_IFMT};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::{Mode, fstat};
use nix::unistd::mkfifo;
use toolahead_store::Door;

use crate::link::{Link, PATIENCE};

/// For this long, a pair that the daemon has not taken says that it is hung.
const UNANSWERED: Duration = Duration::from_secs(10);

pub struct Fifos {
    request: File,
    reply: File,
    limit: Duration,
}

impl Fifos {
    /// Knocks, and waits until the daemon has taken this pair for us alone.
    pub fn open(door: &Door, limit: Duration) -> io::Result<Self> {
        let _turn = lock_within(&door.fifo_lock(), limit)?;
        let reply = options().read(true).open(door.reply_fifo())?;
        // Fails at once if no daemon is reading.
        let request = match options().write(true).open(door.request_fifo()) {
            // Seatbelt is asked at every open, of a FIFO too (xnu, vfs_subr.c, vn_authorize_open_existing).
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied && door.is_held() => {
                return Self::ring(door, limit);
            }
            opened => opened?,
        };
        // A caller in a sandbox cannot mark the daemon as silent, but its knock stays unread.
        if rustix::io::ioctl_fionread(&request).is_ok_and(|unread| unread > 0) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let mut fifos = Self { request, reply, limit };
        fifos.write_all(&[0])?;
        fifos.read_exact(&mut [0])?;
        Ok(fifos)
    }

    /// Leaves a pair on the first doorstep that we may write to, and rings for the daemon to take it.
    fn ring(door: &Door, limit: Duration) -> io::Result<Self> {
        let listed = fs::read(door.doorsteps())?;
        let mut doorsteps = listed.split(|byte| *byte == 0).filter(|it| !it.is_empty()).peekable();
        while let Some(doorstep) = doorsteps.next() {
            let pair = door.fifos_on(Path::new(OsStr::from_bytes(doorstep)));
            let age =
                pair[0].symlink_metadata().and_then(|left| left.modified()).map(|it| it.elapsed());
            if matches!(age, Ok(Ok(age)) if age < UNANSWERED) {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let clear = || pair.iter().for_each(|fifo| drop(fs::remove_file(fifo)));
            clear();
            if pair.iter().any(|fifo| mkfifo(fifo, Mode::S_IRUSR | Mode::S_IWUSR).is_err()) {
                clear();
                continue;
            }
            let greeted = || {
                let request = options().read(true).write(true).open(&pair[0])?;
                let mut fifos =
                    Self { request, reply: options().read(true).open(&pair[1])?, limit };
                fifos.write_all(&[0])?;
                let _ringing = options().read(true).open(door.bell())?;
                fifos.read_exact(&mut [0]).map(|()| fifos)
            };
            // The daemon removes what it takes. The last doorstep is the workspace, where nothing may stay.
            return greeted().inspect_err(|_| doorsteps.peek().is_none().then(clear).unwrap_or(()));
        }
        Err(io::ErrorKind::PermissionDenied.into())
    }
}

fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.custom_flags((OFlag::O_NONBLOCK | OFlag::O_NOFOLLOW).bits());
    options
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

/// Whether it is an empty pipe with no writer, which CI runners give a step in place of `/dev/null`.
pub fn is_drained(stream: BorrowedFd) -> bool {
    let is_pipe = fstat(stream).is_ok_and(|it| it.st_mode & S_IFMT == S_IFIFO);
    let mut polled = [PollFd::new(stream, PollFlags::POLLIN)];
    is_pipe
        && poll(&mut polled, PollTimeout::ZERO).is_ok()
        && polled[0].revents().is_some_and(|events| events.contains(PollFlags::POLLHUP))
        && rustix::io::ioctl_fionread(stream) == Ok(0)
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
