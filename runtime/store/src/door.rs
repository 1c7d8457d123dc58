//! The two ways to a daemon: a socket, and FIFOs for callers whose own sandbox closes sockets.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use socket2::{Domain, SockAddr, Socket, Type};
use toolahead_model::VERSION;

use crate::Project;

/// The shortest `sun_path` of any platform, less the NUL: macOS has 104 bytes (xnu, bsd/sys/un.h).
const SOCKET_PATH_LIMIT: usize = 103;

/// The paths carry the version, so a client never speaks to a daemon that may misread it.
pub struct Door {
    folder: PathBuf,
}

impl Door {
    pub fn of(project: &Project) -> Self {
        Self::in_folder(project.runtime_dir())
    }

    pub fn in_folder(runtime_dir: PathBuf) -> Self {
        Self { folder: runtime_dir }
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

    pub fn newer_sockets(&self) -> Vec<PathBuf> {
        let is_newer = |socket: &PathBuf| {
            socket
                .file_stem()
                .is_some_and(|version| rank(&version.to_string_lossy()) > rank(VERSION))
        };
        self.all_sockets().into_iter().filter(is_newer).collect()
    }

    /// Notes that a caller has waited for the daemon in vain, so that the next ones do not.
    pub fn mark_silent(&self) -> io::Result<()> {
        File::create(self.silence_mark())?.set_modified(SystemTime::now())
    }

    /// The time since that was last noted, unless the daemon has shown life since.
    pub fn silent_for(&self) -> Option<Duration> {
        let marked = fs::metadata(self.silence_mark()).ok()?.modified().ok()?;
        Some(marked.elapsed().unwrap_or(Duration::MAX))
    }

    pub fn mark_alive(&self) {
        let _ = fs::remove_file(self.silence_mark());
    }

    fn silence_mark(&self) -> PathBuf {
        self.folder.join(format!("{VERSION}.silent"))
    }

    /// The FIFO that the next caller writes to. The daemon puts a new pair in place for each.
    pub fn request_fifo(&self) -> PathBuf {
        self.folder.join(format!("{VERSION}.request"))
    }

    pub fn reply_fifo(&self) -> PathBuf {
        self.folder.join(format!("{VERSION}.reply"))
    }

    /// A caller that may not write to those FIFOs makes a pair of its own, and opens this one to read.
    pub fn bell(&self) -> PathBuf {
        self.folder.join(format!("{VERSION}.bell"))
    }

    /// Names the folders in which the daemon then looks, with a NUL after each.
    pub fn doorsteps(&self) -> PathBuf {
        self.folder.join(format!("{VERSION}.doorsteps"))
    }

    /// That pair in one of them: the request, and the reply.
    pub fn fifos_on(&self, doorstep: &Path) -> [PathBuf; 2] {
        let name = self.folder.file_name().unwrap_or_default().display();
        ["request", "reply"].map(|end| doorstep.join(format!(".toolahead-{name}.{end}")))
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

    /// Whether some daemon holds the lock, whether or not it can be reached.
    pub fn is_held(&self) -> bool {
        File::open(self.daemon_lock()).is_ok_and(|lock| lock.try_lock_shared().is_err())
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

/// Orders versions by their numbers, and a release after its pre-releases.
fn rank(version: &str) -> (Vec<u64>, bool, &str) {
    let (numbers, pre_release) = version.split_once('-').unwrap_or((version, ""));
    let numbers = numbers.split('.').map(|number| number.parse().unwrap_or(0));
    (numbers.collect(), pre_release.is_empty(), pre_release)
}

fn by_short_path<T>(socket: &Path, open: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    match (socket.parent(), socket.file_name()) {
        (Some(folder), Some(name)) if socket.as_os_str().len() > SOCKET_PATH_LIMIT => {
            if !cfg!(target_os = "linux") {
                return by_link(folder, |link| open(&link.join(name)));
            }
            let folder = File::open(folder)?;
            open(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        _ => open(socket),
    }
}

/// Gives `folder` a short name for a moment, where there is no /proc.
fn by_link<T>(folder: &Path, open: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    let random = RandomState::new().hash_one(folder);
    let link = PathBuf::from(format!("/tmp/.toolahead-{random:016x}"));
    symlink(folder, &link)?;
    let opened = open(&link);
    let _ = fs::remove_file(link);
    opened
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_in_a_macs_temporary_folder_is_reached_by_a_link() {
        let scratch = tempfile::tempdir().unwrap();
        let mac = "private/var/folders/zz/zyxvpxvq6csfxvn_n0000000000000/T/toolahead-demo-AbCdEf";
        let folder = scratch.path().join(mac).join("state/run/0123456789abcdef");
        fs::create_dir_all(&folder).unwrap();
        assert!(UnixListener::bind(folder.join("1.10.0.sock")).is_err());
        let (link, listener) = by_link(&folder, |link| {
            assert!(link.join("1.10.0-rc.10.sock").as_os_str().len() <= SOCKET_PATH_LIMIT);
            Ok((link.to_owned(), UnixListener::bind(link.join("1.10.0.sock"))?))
        })
        .unwrap();
        assert!(link.symlink_metadata().is_err());
        by_link(&folder, |link| UnixStream::connect(link.join("1.10.0.sock"))).unwrap();
        listener.accept().unwrap();
    }

    #[test]
    fn versions_are_ordered_by_number() {
        let versions = ["0.9.0", "1.2.0", "1.10.0-rc.1", "1.10.0-rc.2", "1.10.0", "10.0.0"];
        assert!(versions.map(rank).is_sorted_by(|older, newer| older < newer));
    }
}
