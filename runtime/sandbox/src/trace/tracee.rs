//! One stopped thread: its registers and its memory.

#[cfg_attr(target_arch = "x86_64", path = "tracee/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "tracee/aarch64.rs")]
mod arch;

use std::io::{IoSlice, IoSliceMut};

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use procfs::process::Process;
use syscalls::Sysno;

pub use self::arch::Restart;

/// The smallest that any kernel has.
pub const PAGE: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tracee(pub Pid);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SystemCall {
    pub number: u64,
    pub arguments: [u64; 6],
}

/// A thread's registers as it entered a call.
#[derive(Clone, Copy)]
pub struct Registers(libc::user_regs_struct);

impl Tracee {
    /// The call that the filter stopped.
    pub fn call(self) -> nix::Result<SystemCall> {
        // SAFETY: at a seccomp stop the kernel fills in this member, and any bits are valid in it.
        let stopped = unsafe { self.info()?.u.seccomp };
        Ok(SystemCall { number: stopped.nr, arguments: stopped.args })
    }

    /// At a stop for SIGSYS: the number of the call, if a filter raised it.
    pub fn trapped_call(self) -> Option<u64> {
        const SYS_SECCOMP: libc::c_int = 1;
        ptrace::getsiginfo(self.0).ok().filter(|signal| signal.si_code == SYS_SECCOMP)?;
        self.number().ok()
    }

    /// Of the call that it is in.
    pub fn number(self) -> nix::Result<u64> {
        Ok(Registers(ptrace::getregs(self.0)?).number())
    }

    /// At a stop for a signal: the number of a call that this has failed with EINTR, as it does
    /// `epoll_wait`. Without a tracer, a signal that is ignored would not have come at all.
    pub fn failed_by_signal(self) -> Option<u64> {
        let registers = Registers(ptrace::getregs(self.0).ok()?);
        let is_in_a_call = registers.number() as i64 >= 0;
        (is_in_a_call && registers.result() == -libc::EINTR as u64).then(|| registers.number())
    }

    pub fn catches(self, signal: libc::c_int) -> bool {
        let status = Process::new(self.0.as_raw()).and_then(|it| it.status());
        status.is_ok_and(|it| it.sigcgt >> (signal - 1) & 1 == 1)
    }

    /// The address of its next instruction.
    pub fn position(self) -> nix::Result<u64> {
        Ok(*Registers(ptrace::getregs(self.0)?).position())
    }

    pub fn jump_to(self, address: u64) -> nix::Result<()> {
        let mut registers = Registers(ptrace::getregs(self.0)?);
        *registers.position() = address;
        ptrace::setregs(self.0, registers.0)
    }

    /// One set of its registers, cut to `room` bytes.
    pub fn register_set(self, set: u64, room: usize) -> nix::Result<Vec<u8>> {
        let mut bytes = vec![0u8; room];
        let mut vector = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: room };
        // SAFETY: the vector describes `bytes`, and both outlive the call, which writes no more.
        Errno::result(unsafe {
            libc::ptrace(libc::PTRACE_GETREGSET, self.0.as_raw(), set, &mut vector)
        })?;
        bytes.truncate(vector.iov_len);
        Ok(bytes)
    }

    /// What the call returned, at its exit stop.
    pub fn result(self) -> nix::Result<Result<i64, Errno>> {
        // SAFETY: at an exit stop the kernel fills in this member, and any bits are valid in it.
        let exit = unsafe { self.info()?.u.exit };
        Ok(if exit.is_error == 0 { Ok(exit.sval) } else { Err(Errno::from_raw(-exit.sval as i32)) })
    }

    fn info(self) -> nix::Result<libc::ptrace_syscall_info> {
        // SAFETY: the structure is plain numbers, and the kernel writes no more than the size given.
        unsafe {
            let mut info: libc::ptrace_syscall_info = std::mem::zeroed();
            let size = size_of_val(&info);
            Errno::result(libc::ptrace(
                libc::PTRACE_GET_SYSCALL_INFO,
                self.0.as_raw(),
                size,
                &mut info,
            ))?;
            Ok(info)
        }
    }

    /// Lets the thread go on by `request`, with a signal or 0. It may have been killed meanwhile.
    pub fn resume(self, request: libc::c_uint, signal: libc::c_int) {
        // SAFETY: these requests take the signal by value, and touch none of our memory.
        unsafe { libc::ptrace(request, self.0.as_raw(), 0usize, signal as usize) };
    }

    /// Makes the stopped call return `result` without running.
    pub fn answer(self, result: Result<i64, Errno>) -> nix::Result<()> {
        self.set_number(-1)?;
        self.set_result(result)
    }

    pub fn set_result(self, result: Result<i64, Errno>) -> nix::Result<()> {
        self.restore(Registers(ptrace::getregs(self.0)?), result)
    }

    pub fn set_arguments(self, arguments: [u64; 6]) -> nix::Result<()> {
        self.rewrite(None, arguments).map(drop)
    }

    /// Changes the stopped call. A program counts on its registers being as they were afterwards.
    pub fn rewrite(self, call: Option<Sysno>, arguments: [u64; 6]) -> nix::Result<Registers> {
        let saved = Registers(ptrace::getregs(self.0)?);
        ptrace::setregs(self.0, saved.with_arguments(arguments).0)?;
        call.map_or(Ok(()), |call| self.set_number(call.id())).map(|()| saved)
    }

    /// Ends a rewritten call as if the original had returned `result`.
    pub fn restore(self, saved: Registers, result: Result<i64, Errno>) -> nix::Result<()> {
        let value = result.unwrap_or_else(|errno| -(errno as i64)) as u64;
        ptrace::setregs(self.0, saved.with_result(value).0)
    }

    /// Ends a rewritten call and leaves its result, which may be the kernel's order to restart it.
    pub fn restore_arguments(self, saved: Registers) -> nix::Result<()> {
        // SAFETY: at an exit stop the kernel fills in this member, and any bits are valid in it.
        let value = unsafe { self.info()?.u.exit.sval };
        ptrace::setregs(self.0, saved.with_result(value as u64).0)
    }

    /// Ends a rewritten call by making the original once more.
    pub fn repeat(self, saved: Registers) -> nix::Result<()> {
        ptrace::setregs(self.0, saved.rewound().0)
    }

    pub fn write(self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        let remote = RemoteIoVec { base: address as usize, len: bytes.len() };
        match process_vm_writev(self.0, &[IoSlice::new(bytes)], &[remote])? {
            count if count == bytes.len() => Ok(()),
            _ => Err(Errno::EFAULT),
        }
    }

    pub fn read_word(self, address: u64) -> nix::Result<u64> {
        let mut word = [0; 8];
        self.read(address, &mut word).map(|()| u64::from_ne_bytes(word))
    }

    pub fn read(self, address: u64, buffer: &mut [u8]) -> nix::Result<()> {
        let wanted = buffer.len();
        let remote = RemoteIoVec { base: address as usize, len: wanted };
        match process_vm_readv(self.0, &mut [IoSliceMut::new(buffer)], &[remote])? {
            count if count == wanted => Ok(()),
            _ => Err(Errno::EFAULT),
        }
    }

    /// Reads up to a NUL, never across the end of a page, since the next may not be mapped.
    pub fn read_path(self, mut address: u64) -> nix::Result<Vec<u8>> {
        let mut path = Vec::new();
        let mut buffer = [0; 512];
        while path.len() < libc::PATH_MAX as usize {
            let room = (libc::PATH_MAX as usize - path.len()).min(buffer.len());
            let piece = &mut buffer[..room.min((PAGE - address % PAGE) as usize)];
            self.read(address, piece)?;
            let end = piece.iter().position(|byte| *byte == 0);
            path.extend_from_slice(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                return Ok(path);
            }
            address += piece.len() as u64;
        }
        Err(Errno::ENAMETOOLONG)
    }
}
