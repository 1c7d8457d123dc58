//! Being the one daemon of a workspace: the lock, the socket and the FIFOs.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::Mode;
use nix::unistd::{geteuid, mkfifo};
use thiserror::Error;
use toolahead_store::{Door, Project, ProjectError};

use super::Handle;
use super::clients::Trust;
use super::connection::Connection;

/// Whatever runs in an agent's sandbox can knock, so what it can tie up is bounded.
const MOST_FIFO_CONNECTIONS: usize = 64;
/// How many threads stay for the next clients of the socket.
const WAITING_THREADS: usize = 3;

#[derive(Debug, Error)]
pub enum StartError {
    #[error("a daemon already serves {0}; end it with `toolahead stop`")]
    Taken(PathBuf),
    #[error("cannot set up {path}: {cause}; make its folder writable, or set TOOLAHEAD_HOME")]
    Door { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Project(#[from] ProjectError),
}

/// Clients that connect while this is held wait until the doors are opened.
pub struct Lease {
    door: Arc<Door>,
    _lock: File,
    socket_inode: u64,
    entrances: Option<(UnixListener, File)>,
    doorsteps: Vec<PathBuf>,
}

impl Lease {
    pub fn take(project: &Project) -> Result<Self, StartError> {
        project.create()?;
        let door = Door::of(project);
        let at = |path: PathBuf| move |cause| StartError::Door { path, cause };
        let create = |path: PathBuf| {
            OpenOptions::new().append(true).create(true).mode(0o600).open(&path).map_err(at(path))
        };
        let lock = create(door.daemon_lock())?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                return Err(StartError::Taken(project.workspace().to_owned()));
            }
            Err(TryLockError::Error(cause)) => return Err(at(door.daemon_lock())(cause)),
        }
        create(door.claim_lock())?;
        create(door.fifo_lock())?;
        remove_entrances(&door);
        let request = renew_fifos(&door).map_err(at(door.request_fifo()))?;
        // An agent's sandbox may have a temporary folder of its own, but shares the workspace.
        let doorsteps = vec![std::env::temp_dir(), "/tmp".into(), project.workspace().to_owned()];
        let listed = doorsteps.iter().flat_map(|folder| [folder.as_os_str().as_bytes(), b"\0"]);
        // A full disk is no reason to turn the other callers away.
        let _ = fs::write(door.doorsteps(), listed.collect::<Vec<_>>().concat());
        renew_fifo(&door.bell()).map_err(at(door.bell()))?;
        let listen = || {
            let listener = Door::listen(&door.socket())?;
            fs::set_permissions(door.socket(), Permissions::from_mode(0o600))?;
            Ok((listener, fs::metadata(door.socket())?.ino()))
        };
        door.mark_alive();
        let (listener, socket_inode) = listen().map_err(at(door.socket()))?;
        Ok(Self {
            door: Arc::new(door),
            _lock: lock,
            socket_inode,
            entrances: Some((listener, request)),
            doorsteps,
        })
    }

    pub(super) fn open_doors(&mut self, handle: &Handle) {
        let Some((listener, request)) = self.entrances.take() else { return };
        let (owners, door) = (handle.clone(), Arc::clone(&self.door));
        let strangers = Strangers { handle: handle.clone(), open_connections: Arc::default() };
        thread::spawn(move || accept_sockets(&Arc::new(listener), &owners, &Arc::default()));
        let warn = |cause: io::Error| {
            tracing::warn!(
                "commands inside an agent's sandbox can no longer reach the daemon: {cause}"
            )
        };
        let (bell, ringers, doorsteps) = (door.clone(), strangers.clone(), self.doorsteps.clone());
        thread::spawn(move || accept_fifos(&door, request, &strangers).map_err(warn));
        thread::spawn(move || answer_bell(&bell, &doorsteps, &ringers).map_err(warn));
    }

    /// False once someone has removed the state folder, and another daemon may have started.
    pub(super) fn is_reachable(&self) -> bool {
        fs::metadata(self.door.socket()).is_ok_and(|socket| socket.ino() == self.socket_inode)
    }

    pub(super) fn show_life(&self) {
        self.door.mark_alive();
    }

    pub(super) fn close_doors(&self) {
        if self.is_reachable() {
            remove_entrances(&self.door);
        }
    }
}

fn remove_entrances(door: &Door) {
    for socket in door.all_sockets() {
        for ending in ["request", "reply", "bell", "doorsteps", "sock"] {
            let _ = fs::remove_file(socket.with_extension(ending));
        }
    }
}

/// Serves each client on the thread that accepted it, since starting one would hold up the answer.
fn accept_sockets(listener: &Arc<UnixListener>, handle: &Handle, waiting: &Arc<AtomicUsize>) {
    while waiting.fetch_add(1, Ordering::SeqCst) < WAITING_THREADS {
        let accepted = listener.accept().and_then(|(stream, _)| Ok((stream.try_clone()?, stream)));
        let was_last = waiting.fetch_sub(1, Ordering::SeqCst) == 1;
        let Ok((reader, writer)) = accepted else {
            // Out of descriptors; the client runs its command normally.
            thread::sleep(Duration::from_millis(50));
            continue;
        };
        if was_last {
            let (listener, handle, waiting) = (listener.clone(), handle.clone(), waiting.clone());
            let _ =
                thread::Builder::new().spawn(move || accept_sockets(&listener, &handle, &waiting));
        }
        Connection::new(reader, writer, Trust::Owner, handle).serve();
    }
    waiting.fetch_sub(1, Ordering::SeqCst);
}

/// What `accept` is to a socket: a caller keeps the pair that it knocked on, and the next gets a new one.
fn accept_fifos(door: &Door, mut request: File, strangers: &Strangers) -> io::Result<()> {
    loop {
        while poll(&mut [PollFd::new(request.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)
            .is_err()
        {}
        let reply = open_fifo(&door.reply_fifo(), OpenOptions::new().write(true));
        let knocked = std::mem::replace(&mut request, renew_fifos(door)?);
        let _ = reply.and_then(|reply| strangers.greet(knocked, reply));
    }
}

/// Takes the pair of a caller that may not write to ours.
fn answer_bell(door: &Door, doorsteps: &[PathBuf], strangers: &Strangers) -> io::Result<()> {
    loop {
        // It returns once someone has opened the other end.
        OpenOptions::new().write(true).open(door.bell())?;
        renew_fifo(&door.bell())?;
        for [request, reply] in doorsteps.iter().map(|doorstep| door.fifos_on(doorstep)) {
            let take = |path: &Path, options: &mut OpenOptions| {
                // Anyone can write to /tmp.
                let is_the_users =
                    |it: fs::Metadata| it.file_type().is_fifo() && it.uid() == geteuid().as_raw();
                path.symlink_metadata().is_ok_and(is_the_users).then_some(())?;
                let opened = open_fifo(path, options);
                let _ = fs::remove_file(path);
                opened.ok().filter(|fifo| fifo.metadata().is_ok_and(is_the_users))
            };
            let request = take(&request, OpenOptions::new().read(true));
            if let Some((request, reply)) =
                request.zip(take(&reply, OpenOptions::new().write(true)))
            {
                let _ = strangers.greet(request, reply);
            }
        }
    }
}

/// The callers that come by FIFOs.
#[derive(Clone)]
struct Strangers {
    handle: Handle,
    open_connections: Arc<()>,
}

impl Strangers {
    fn greet(&self, mut request: File, mut reply: File) -> io::Result<()> {
        request.read_exact(&mut [0])?;
        fcntl(&request, FcntlArg::F_SETFL(OFlag::empty()))?;
        fcntl(&reply, FcntlArg::F_SETFL(OFlag::empty()))?;
        reply.write_all(&[0])?;
        let counted = Arc::clone(&self.open_connections);
        if Arc::strong_count(&counted) <= MOST_FIFO_CONNECTIONS {
            let connection = Connection::new(request, reply, Trust::Sandboxed, &self.handle);
            thread::Builder::new().spawn(|| (connection.serve(), drop(counted)))?;
        }
        Ok(())
    }
}

/// Puts a new pair in place, and returns the end at which the next knock comes.
fn renew_fifos(door: &Door) -> io::Result<File> {
    renew_fifo(&door.reply_fifo()).and_then(|()| renew_fifo(&door.request_fifo()))?;
    open_fifo(&door.request_fifo(), OpenOptions::new().read(true))
}

fn renew_fifo(path: &Path) -> io::Result<()> {
    let _ = fs::remove_file(path);
    Ok(mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR)?)
}

fn open_fifo(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    options.custom_flags((OFlag::O_NONBLOCK | OFlag::O_NOFOLLOW).bits()).open(path)
}
