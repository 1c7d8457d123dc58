//! A thread whose call waits for us, as `/proc` shows it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::unistd::Pid;

pub struct Caller {
    pub thread: Pid,
    pub arguments: [u64; 6],
}

impl Caller {
    pub fn word(&self, index: u8) -> u64 {
        self.arguments[usize::from(index)]
    }

    pub fn int(&self, index: u8) -> i32 {
        self.word(index) as i32
    }

    /// The target of its `cwd`, `exe` or `fd/N`.
    pub fn link(&self, name: &str) -> nix::Result<PathBuf> {
        fs::read_link(format!("/proc/{}/{name}", self.thread)).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Errno::EBADF,
            _ => Errno::EACCES,
        })
    }

    /// Up to `length` bytes; fewer where its memory ends.
    pub fn read(&self, address: u64, length: usize) -> nix::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let count = self.memory(false)?.read_at(&mut bytes, address).map_err(|_| Errno::EFAULT)?;
        bytes.truncate(count);
        Ok(bytes)
    }

    pub fn read_word(&self, address: u64) -> nix::Result<u64> {
        self.read(address, 8)?.try_into().map(u64::from_ne_bytes).map_err(|_| Errno::EFAULT)
    }

    pub fn write_word(&self, address: u64, word: u64) -> nix::Result<()> {
        self.memory(true)?.write_all_at(&word.to_ne_bytes(), address).map_err(|_| Errno::EFAULT)
    }

    pub fn read_path(&self, address: u64) -> nix::Result<Vec<u8>> {
        for length in [512, libc::PATH_MAX as usize] {
            let mut bytes = self.read(address, length)?;
            if let Some(end) = memchr::memchr(0, &bytes) {
                bytes.truncate(end);
                return Ok(bytes);
            }
        }
        Err(Errno::ENAMETOOLONG)
    }

    /// Filters that forbid ptrace forbid `process_vm_readv` with it, but not this file.
    fn memory(&self, to_write: bool) -> nix::Result<File> {
        let file =
            File::options().read(true).write(to_write).open(format!("/proc/{}/mem", self.thread));
        file.map_err(|_| Errno::EACCES)
    }
}

/// Whether a process or thread is none of the run's, all of which descend from this one.
pub fn is_outsider(pid: i32) -> bool {
    let parent = |pid: &i32| Some(procfs::process::Process::new(*pid).ok()?.stat().ok()?.ppid);
    let mut above = std::iter::successors(parent(&pid), parent).peekable();
    above.peek().is_some() && !above.any(|it| it == Pid::this().as_raw())
}
