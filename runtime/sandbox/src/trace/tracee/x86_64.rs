//! A stopped thread on x86-64.

use nix::sys::ptrace;

use super::{Registers, SystemCall, Tracee};

impl Registers {
    pub(super) fn number(&self) -> u64 {
        self.0.orig_rax
    }

    pub(super) fn result(&self) -> u64 {
        self.0.rax
    }

    pub(super) fn with_arguments(mut self, arguments: [u64; 6]) -> Self {
        let libc::user_regs_struct { rdi, rsi, rdx, r10, r8, r9, .. } = &mut self.0;
        [*rdi, *rsi, *rdx, *r10, *r8, *r9] = arguments;
        self
    }

    pub(super) fn with_result(mut self, value: u64) -> Self {
        self.0.rax = value;
        self
    }

    pub(super) fn position(&mut self) -> &mut u64 {
        &mut self.0.rip
    }

    /// Back before the two bytes of `syscall`.
    pub(super) fn rewound(mut self) -> Self {
        (self.0.rip, self.0.rax) = (self.0.rip - 2, self.0.orig_rax);
        self
    }
}

/// Nothing is left to do for one after the signal's stop.
pub enum Restart {}

impl Restart {
    pub fn finish(self, _: Tracee) -> nix::Result<()> {
        match self {}
    }
}

impl Tracee {
    /// Calls that stand in for `arch_prctl`.
    pub const AFTER_THREAD_POINTER: &[&str] = &[];
    /// The older request for the general registers.
    pub const GET_REGISTERS: Option<libc::c_uint> = Some(libc::PTRACE_GETREGS);
    pub const RETURN_ADDRESS_TAKES_A_STOP: bool = false;

    /// At a stop for a signal: has the call that it interrupted made again, whatever its handler's flags.
    pub fn restart_if(
        self,
        is_wanted: impl FnOnce(SystemCall) -> bool,
    ) -> nix::Result<Option<Restart>> {
        const ERESTARTSYS: i64 = -512;
        const ERESTARTNOINTR: i64 = -513;
        let registers = ptrace::getregs(self.0)?;
        let libc::user_regs_struct { rax, orig_rax, rdi, rsi, rdx, r10, r8, r9, .. } = registers;
        let call = SystemCall { number: orig_rax, arguments: [rdi, rsi, rdx, r10, r8, r9] };
        if rax as i64 == ERESTARTSYS && is_wanted(call) {
            self.restore(Registers(registers), Ok(ERESTARTNOINTR))?;
        }
        Ok(None)
    }

    /// Where the function that makes the waiting call will return to, if it has no frame of its own.
    pub fn return_address(self) -> Option<u64> {
        // Registers are out of a notification's reach, but this file ends in `sp` and `pc`.
        let call = std::fs::read_to_string(format!("/proc/{}/syscall", self.0)).ok()?;
        let stack = call.split_whitespace().nth_back(1)?.strip_prefix("0x")?;
        self.read_word(u64::from_str_radix(stack, 16).ok()?).ok()
    }

    pub(super) fn set_number(self, number: libc::c_int) -> nix::Result<()> {
        let at = std::mem::offset_of!(libc::user_regs_struct, orig_rax);
        ptrace::write_user(self.0, at as ptrace::AddressType, number.into())
    }
}
