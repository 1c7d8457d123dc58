//! Running a command normally, so that it ends with its call and with this server.

use std::ffi::{CString, OsString};
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::stat::Mode;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use toolahead_model::{Status, Stream, Streams};

use crate::capture::Output;

/// How often a wait looks whether its call was cancelled.
pub const TICK: Duration = Duration::from_millis(20);

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_millis(500);

/// How long output is awaited from processes that outlive the command.
const STRAGGLERS: Duration = Duration::from_secs(1);

/// `POSIX_SPAWN_SETSID`, for which neither std nor nix has a stable name.
const NEW_SESSION: PosixSpawnFlags =
    PosixSpawnFlags::from_bits_retain(if cfg!(target_os = "macos") { 0x400 } else { 0x80 });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Finished(Status),
    TimedOut,
    Cancelled,
}

/// Stdin is null, and output is captured, unless a pipe is given.
pub struct Wiring {
    pub stdin: Option<PipeReader>,
    pub stdout: Option<PipeWriter>,
    pub streams: Streams,
}

enum News {
    Bytes(Stream, Vec<u8>),
    Closed,
    Exited(Status),
}

/// A command in a session of its own, which keeps it away from the agent's terminal.
pub struct Process {
    group: Pid,
    news: Receiver<News>,
    output: Output,
    open_streams: u8,
    status: Option<Status>,
}

impl Process {
    /// Starts `argv` in `folder`, with this process's environment.
    pub fn start(argv: &[String], folder: &Path, wiring: &Wiring) -> io::Result<Self> {
        let ((stdout, stdout_end), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
        let out = wiring.stdout.as_ref().unwrap_or(&stdout_end);
        let err = if wiring.streams == Streams::Merged { out } else { &stderr_end };
        let group = spawn(argv, folder, wiring.stdin.as_ref(), [out, err])?;
        let (sender, news) = sync_channel(16);
        for (stream, pipe) in [(Stream::Stdout, stdout), (Stream::Stderr, stderr)] {
            let sender = sender.clone();
            thread::spawn(move || forward(stream, pipe, &sender));
        }
        thread::spawn(move || sender.send(News::Exited(reap(group))));
        Ok(Self { group, news, output: Output::default(), open_streams: 2, status: None })
    }

    /// Waits for the command. Unless it finishes by itself, its whole process group is ended.
    pub fn finish(mut self, timeout: Duration, cancel: &AtomicBool) -> (End, Output) {
        let _guard = Guard::over(self.group);
        let cancelled = || cancel.load(Ordering::Relaxed);
        self.collect(timeout, |process| process.status.is_some() || cancelled());
        let end = match self.status {
            Some(status) => End::Finished(status),
            None => {
                let end = if cancelled() { End::Cancelled } else { End::TimedOut };
                let _ = killpg(self.group, Signal::SIGTERM);
                self.collect(GRACE, |process| killpg(process.group, None).is_err());
                let _ = killpg(self.group, Signal::SIGKILL);
                end
            }
        };
        self.collect(STRAGGLERS, |process| process.open_streams == 0);
        (end, self.output)
    }

    fn collect(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) {
        let started = Instant::now();
        while !done(self) && started.elapsed() < limit {
            match self.news.recv_timeout(TICK) {
                Ok(News::Bytes(Stream::Stdout, bytes)) => drop(self.output.stdout.write(&bytes)),
                Ok(News::Bytes(Stream::Stderr, bytes)) => drop(self.output.stderr.write(&bytes)),
                Ok(News::Closed) => self.open_streams -= 1,
                Ok(News::Exited(status)) => self.status = Some(status),
                Err(_) => thread::sleep(Duration::from_millis(1)),
            }
        }
    }
}

fn spawn(
    argv: &[String],
    folder: &Path,
    stdin: Option<&PipeReader>,
    [out, err]: [&PipeWriter; 2],
) -> io::Result<Pid> {
    static CURRENT_FOLDER: Mutex<()> = Mutex::new(());
    let mut files = PosixSpawnFileActions::init()?;
    match stdin {
        Some(pipe) => files.add_dup2(pipe.as_raw_fd(), 0)?,
        None => files.add_open(0, "/dev/null", OFlag::O_RDONLY, Mode::empty())?,
    }
    files.add_dup2(out.as_raw_fd(), 1)?;
    files.add_dup2(err.as_raw_fd(), 2)?;
    let mut attributes = PosixSpawnAttr::init()?;
    // Rust ignores SIGPIPE, and a command would inherit that.
    attributes.set_sigdefault(&SigSet::from(Signal::SIGPIPE))?;
    attributes.set_flags(NEW_SESSION | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF)?;

    let argv: Vec<CString> =
        argv.iter().map(|word| CString::new(&**word)).collect::<Result<_, _>>()?;
    let variables = std::env::vars_os().filter(|(name, _)| name != "PWD");
    let variables: Vec<CString> = variables
        .chain([("PWD".into(), folder.into())])
        .map(|(name, value)| {
            CString::new(OsString::from_iter([name, "=".into(), value]).into_vec())
        })
        .collect::<Result<_, _>>()?;
    // `posix_spawn` takes no folder. Nothing else in the server uses a relative path.
    let _held = CURRENT_FOLDER.lock();
    std::env::set_current_dir(folder)?;
    Ok(posix_spawnp(&argv[0], &files, &attributes, &argv, &variables)?)
}

/// Goes on reading after the call has ended, so that a process left behind gets no SIGPIPE.
fn forward(stream: Stream, mut pipe: PipeReader, sender: &SyncSender<News>) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match pipe.read(&mut buffer) {
            Ok(length @ 1..) => drop(sender.send(News::Bytes(stream, buffer[..length].to_vec()))),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return drop(sender.send(News::Closed)),
        }
    }
}

fn reap(child: Pid) -> Status {
    loop {
        match waitpid(child, None) {
            Ok(WaitStatus::Exited(_, code)) => return Status::Exited(code),
            Ok(WaitStatus::Signaled(_, signal, _)) => return Status::Signalled(signal as i32),
            Ok(_) | Err(Errno::EINTR) => {}
            Err(_) => return Status::Exited(1),
        }
    }
}

/// A shell that kills a process group if this server dies first, even by SIGKILL.
struct Guard(Child);

impl Guard {
    fn over(group: Pid) -> io::Result<Self> {
        Command::new("/bin/sh")
            .args(["-c", r#"read -r _ || kill -s KILL -- "-$0""#, &group.to_string()])
            .env_clear()
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map(Self)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
