//! The two ways to a daemon: a socket, and FIFOs for callers whose own sandbox closes sockets.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};
use toolahead_model::VERSION;

use crate::Project;

/// The shortest `sun_path` of any platform, less the NUL.
const SOCKET_PATH_LIMIT: usize = 103;

/// The paths carry the version, so a client never speaks to a daemon that may misread it.
pub struct Door {
    folder: PathBuf,
}

impl Door {
    pub fn of(project: &Project) -> Self {
        Self { folder: project.runtime_dir() }
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.join(format!("{VERSION}.sock"))
    }

    /// The sockets of daemons of any version.
    pub fn all_sockets(&self) -> Vec<PathBuf> {
        let paths =
            fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter(|path| path.extension().is_some_and(|ending| ending == "sock")).collect()
    }

    /// The FIFO that the next caller writes to. The daemon puts a new pair in place for each.
    pub fn request_fifo(&self) -> PathBuf {
        self.folder.join(format!("{VERSION}.request"))
    }

    pub fn reply_fifo(&self) -> PathBuf {
        self.folder.join(format!("{VERSION}.reply"))
    }

    /// Held by a caller from opening the FIFOs until the daemon has replaced them.
    pub fn fifo_lock(&self) -> PathBuf {
        self.folder.join("fifo.lock")
    }

    /// Held by a caller while it validates and applies, so that two replays never interleave.
    pub fn claim_lock(&self) -> PathBuf {
        self.folder.join("claim.lock")
    }

    /// Held by the daemon for as long as it lives.
    pub fn daemon_lock(&self) -> PathBuf {
        self.folder.join("daemon.lock")
    }

    /// `limit` holds for connecting too, which waits once a hung daemon's queue is full.
    pub fn connect(socket: &Path, limit: Duration) -> io::Result<UnixStream> {
        let stream = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        stream.set_read_timeout(Some(limit))?;
        stream.set_write_timeout(Some(limit))?;
        by_short_path(socket, |path| stream.connect(&SockAddr::unix(path)?))?;
        Ok(OwnedFd::from(stream).into())
    }

    pub fn listen(socket: &Path) -> io::Result<UnixListener> {
        by_short_path(socket, |path| UnixListener::bind(path))
    }
}

fn by_short_path<T>(socket: &Path, open: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    match (socket.parent(), socket.file_name()) {
        (Some(folder), Some(name))
            if cfg!(target_os = "linux") && socket.as_os_str().len() > SOCKET_PATH_LIMIT =>
        {
            let folder = File::open(folder)?;
            open(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        _ => open(socket),
    }
}
