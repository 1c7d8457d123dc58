//! Running processes and waiting for conditions, so that no test hangs or leaves a child.

use std::fs::{self, DirEntry, File};
use std::io::{Read, Seek};
use std::process::{Child, Command, ExitStatus};
use std::sync::Once;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use nix::fcntl::OFlag;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Long enough for a cold build on a loaded machine. Only a failing test waits this long.
fn patience() -> Duration {
    Duration::from_secs(number_from("TOOLAHEAD_TEST_PATIENCE").unwrap_or(180))
}

/// The value of a variable that tunes the tests.
pub fn number_from(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a number, not {text:?}")))
}

/// Polls until `done` holds, and fails the test if it never does.
#[track_caller]
pub fn wait_for(what: &str, done: impl FnMut() -> bool) {
    assert!(holds_within(patience(), done), "gave up waiting for {what}");
}

/// Polls until `done` holds or the time is up, for conditions that need not come true.
pub fn holds_within(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    loop {
        let asked = Instant::now();
        if done() {
            return true;
        }
        if start.elapsed() > limit {
            return false;
        }
        // Asking must not take the CPU from what is being waited for.
        let pause = (start.elapsed() / 8).max(asked.elapsed() * 2);
        thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(200)));
    }
}

/// Closes what the test runner's own parents leaked to it: a call that inherits a descriptor misses.
pub(super) fn close_inherited_descriptors() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        for entry in fs::read_dir("/proc/self/fdinfo").into_iter().flatten().flatten() {
            let number: i32 = entry.file_name().to_string_lossy().parse().unwrap();
            let info = fs::read_to_string(entry.path()).unwrap_or_default();
            let flags = info.lines().find_map(|line| line.strip_prefix("flags:"));
            let flags = flags.map(|octal| i32::from_str_radix(octal.trim(), 8).unwrap());
            if number > 2 && flags.is_some_and(|flags| flags & OFlag::O_CLOEXEC.bits() == 0) {
                nix::unistd::close(number).unwrap();
            }
        }
    });
}

/// A child that is killed when the test ends.
pub struct Process(pub Child);

impl Process {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a process to end", || self.has_ended());
        self.0.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// What a finished command left.
#[derive(Clone, PartialEq, Eq)]
pub struct Ran {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Ran {
    pub fn code(&self) -> Option<i32> {
        self.status.code()
    }

    pub fn out(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    pub fn err(&self) -> String {
        String::from_utf8_lossy(&self.stderr).into_owned()
    }
}

impl fmt::Debug for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}\n--- stdout\n{:.4000}\n--- stderr\n{:.4000}",
            self.status,
            self.out(),
            self.err()
        )
    }
}

/// A command in progress, and its output so far.
pub struct Running {
    pub process: Process,
    files: [File; 2],
}

impl Running {
    /// Waits until a client has connected to the daemon, and a moment more for its claim.
    #[track_caller]
    pub fn wait_connected(&self) {
        let is_socket = |fd: DirEntry| {
            fs::read_link(fd.path()).is_ok_and(|to| to.to_string_lossy().starts_with("socket:"))
        };
        wait_for("the client to connect", || {
            fs::read_dir(format!("/proc/{}/fd", self.process.pid()))
                .unwrap()
                .flatten()
                .any(is_socket)
        });
        thread::sleep(Duration::from_millis(100));
    }

    #[track_caller]
    pub fn finish(mut self) -> Ran {
        let status = self.process.wait();
        let [stdout, stderr] = self.files.map(|mut file| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
            bytes
        });
        Ran { status, stdout, stderr }
    }
}

/// Ways to run a [`Command`].
pub trait Run {
    /// Starts it in the background.
    fn start(&mut self) -> Process;
    /// Starts it in the background, and keeps its output.
    fn capture(&mut self) -> Running;
    /// Runs it to its end, whatever its status.
    fn ran(&mut self) -> Ran;
    /// Runs it, requires success and returns its stdout.
    fn ok(&mut self) -> String;
}

impl Run for Command {
    #[track_caller]
    fn start(&mut self) -> Process {
        let program = self.get_program().to_owned();
        Process(self.spawn().unwrap_or_else(|cause| panic!("cannot start {program:?}: {cause}")))
    }

    #[track_caller]
    fn capture(&mut self) -> Running {
        // Files rather than pipes, which a surviving grandchild would hold open.
        let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
        self.stdout(files[0].try_clone().unwrap()).stderr(files[1].try_clone().unwrap());
        Running { process: self.start(), files }
    }

    #[track_caller]
    fn ran(&mut self) -> Ran {
        self.capture().finish()
    }

    #[track_caller]
    fn ok(&mut self) -> String {
        let ran = self.ran();
        let args: Vec<_> = self.get_args().collect();
        assert!(ran.status.success(), "{:?} {args:?} failed: {ran:?}", self.get_program());
        ran.out()
    }
}
