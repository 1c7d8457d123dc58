//! A stopped thread on aarch64.

use std::mem::offset_of;

use nix::errno::Errno;
use nix::sys::ptrace;

use super::{Registers, SystemCall, Tracee};

impl Registers {
    pub(super) fn number(&self) -> u64 {
        self.0.regs[8]
    }

    pub(super) fn result(&self) -> u64 {
        self.0.regs[0]
    }

    pub(super) fn with_arguments(mut self, arguments: [u64; 6]) -> Self {
        self.0.regs[..6].copy_from_slice(&arguments);
        self
    }

    pub(super) fn with_result(mut self, value: u64) -> Self {
        self.0.regs[0] = value;
        self
    }

    pub(super) fn position(&mut self) -> &mut u64 {
        &mut self.0.pc
    }

    /// Back before the four bytes of `svc`.
    pub(super) fn rewound(mut self) -> Self {
        self.0.pc -= 4;
        self
    }
}

/// A call that a signal may be about to fail.
///
/// Before the signal's stop, the kernel has put the thread back at its `svc` and kept the call's
/// result to itself. After the stop it may turn that into EINTR, where no tracer can prevent it.
/// So the thread is stopped again before the handler's first instruction, and its frame is mended.
pub struct Restart {
    first_argument: u64,
    stack: u64,
    position: u64,
}

impl Restart {
    /// At the thread's next stop, of whatever kind.
    pub fn finish(self, tracee: Tracee) -> nix::Result<()> {
        let now = ptrace::getregs(tracee.0)?;
        // The signal has no handler.
        if (now.sp, now.pc) == (self.stack, self.position) {
            return Ok(());
        }
        let context = size_of::<libc::siginfo_t>() + offset_of!(libc::ucontext_t, uc_mcontext);
        let [result, stack, position] = [
            offset_of!(libc::mcontext_t, regs),
            offset_of!(libc::mcontext_t, sp),
            offset_of!(libc::mcontext_t, pc),
        ]
        .map(|field| now.sp + (context + field) as u64);
        let saved =
            (tracee.read_word(result)?, tracee.read_word(stack)?, tracee.read_word(position)?);
        if saved == (-libc::EINTR as u64, self.stack, self.position + 4) {
            tracee.write(result, &self.first_argument.to_ne_bytes())?;
            tracee.write(position, &self.position.to_ne_bytes())
        } else if saved == (self.first_argument, self.stack, self.position) {
            Ok(())
        } else {
            Err(Errno::EPROTO)
        }
    }
}

impl Tracee {
    /// A loader sets the thread pointer by an instruction, and makes this call next.
    pub const AFTER_THREAD_POINTER: &[&str] = &["set_tid_address"];
    /// The older request for the general registers.
    pub const GET_REGISTERS: Option<libc::c_uint> = None;
    /// It is in a register, which a notification does not show.
    pub const RETURN_ADDRESS_TAKES_A_STOP: bool = true;
    /// `svc #0`.
    pub const CALL_INSTRUCTION: u32 = 0xd400_0001;

    /// At a stop for a signal: has the call that it interrupted made again, whatever its handler's flags.
    pub fn restart_if(
        self,
        is_wanted: impl FnOnce(SystemCall) -> bool,
    ) -> nix::Result<Option<Restart>> {
        let libc::user_regs_struct { regs, sp, pc, .. } = ptrace::getregs(self.0)?;
        let call = SystemCall { number: regs[8], arguments: std::array::from_fn(|at| regs[at]) };
        // By ptrace, since code need not be readable. An aligned word lies within its page.
        let is_at_a_call = || {
            ptrace::read(self.0, (pc & !7) as ptrace::AddressType)
                .is_ok_and(|word| (word >> (8 * (pc & 7))) as u32 == Self::CALL_INSTRUCTION)
        };
        if !is_wanted(call) || !is_at_a_call() {
            return Ok(None);
        }
        ptrace::interrupt(self.0)?;
        Ok(Some(Restart { first_argument: regs[0], stack: sp, position: pc }))
    }

    /// Where the function that makes the stopped call will return to, if it has no frame of its own.
    pub fn return_address(self) -> Option<u64> {
        Some(ptrace::getregs(self.0).ok()?.regs[30])
    }

    pub(super) fn set_number(self, mut number: libc::c_int) -> nix::Result<()> {
        const NT_ARM_SYSTEM_CALL: usize = 0x404;
        let vector =
            libc::iovec { iov_base: (&raw mut number).cast(), iov_len: size_of::<libc::c_int>() };
        // SAFETY: the vector describes `number`, and both outlive the call, which only reads them.
        Errno::result(unsafe {
            libc::ptrace(libc::PTRACE_SETREGSET, self.0.as_raw(), NT_ARM_SYSTEM_CALL, &vector)
        })
        .map(drop)
    }
}
