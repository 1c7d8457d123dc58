//! One stopped thread: its registers and its memory.

use std::io::IoSliceMut;

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

const PAGE: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tracee(pub Pid);

impl Tracee {
    /// The number and arguments of the call that the filter stopped.
    pub fn call(self) -> nix::Result<(u64, [u64; 6])> {
        // SAFETY: at a seccomp stop the kernel fills in this member, and any bits are valid in it.
        let stopped = unsafe { self.info()?.u.seccomp };
        Ok((stopped.nr, stopped.args))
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

    /// Makes the stopped call fail without running.
    pub fn refuse(self, errno: Errno) -> nix::Result<()> {
        self.skip_call()?;
        self.set_result(Err(errno))
    }

    #[cfg(target_arch = "x86_64")]
    fn skip_call(self) -> nix::Result<()> {
        ptrace::setregs(
            self.0,
            libc::user_regs_struct { orig_rax: u64::MAX, ..ptrace::getregs(self.0)? },
        )
    }

    #[cfg(target_arch = "aarch64")]
    fn skip_call(self) -> nix::Result<()> {
        const NT_ARM_SYSTEM_CALL: usize = 0x404;
        let mut number: libc::c_int = -1;
        let vector =
            libc::iovec { iov_base: (&raw mut number).cast(), iov_len: size_of::<libc::c_int>() };
        // SAFETY: the vector describes `number`, and both outlive the call, which only reads them.
        Errno::result(unsafe {
            libc::ptrace(libc::PTRACE_SETREGSET, self.0.as_raw(), NT_ARM_SYSTEM_CALL, &vector)
        })
        .map(drop)
    }

    pub fn set_result(self, result: Result<i64, Errno>) -> nix::Result<()> {
        let value = result.unwrap_or_else(|errno| -(errno as i64)) as u64;
        let mut registers = ptrace::getregs(self.0)?;
        #[cfg(target_arch = "x86_64")]
        let register = &mut registers.rax;
        #[cfg(target_arch = "aarch64")]
        let register = &mut registers.regs[0];
        *register = value;
        ptrace::setregs(self.0, registers)
    }

    pub fn set_arguments(self, arguments: [u64; 6]) -> nix::Result<()> {
        let mut registers = ptrace::getregs(self.0)?;
        #[cfg(target_arch = "x86_64")]
        {
            let libc::user_regs_struct { rdi, rsi, rdx, r10, r8, r9, .. } = &mut registers;
            [*rdi, *rsi, *rdx, *r10, *r8, *r9] = arguments;
        }
        #[cfg(target_arch = "aarch64")]
        registers.regs[..6].copy_from_slice(&arguments);
        ptrace::setregs(self.0, registers)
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
            let piece = &mut buffer[..(PAGE - address % PAGE).min(512) as usize];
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
