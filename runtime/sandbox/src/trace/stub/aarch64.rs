//! The stub on aarch64: where it lies, how a call gets there, and how a thread is taken out again.
//!
//! A call keeps every register but x0, and the flags. So a trampoline has none to spare, and saves
//! two below the stack pointer. Only a signal's frame would go there, and `back_out` comes first.

use std::mem::offset_of;

use nix::errno::Errno;
use nix::sys::ptrace;

use super::Stub;
use super::code::{self, assemble, stub_and_bootstrap};
use crate::trace::tracee::{SystemCall, Tracee};

/// The offset in the stub by which it has saved all registers.
const ALL_SAVED: u64 = 28;
/// The stub's twelve words, and above them the trampoline's two.
const SAVED_BELOW: u64 = 8 * 14;

pub const CALL: [u8; 4] = Tracee::CALL_INSTRUCTION.to_le_bytes();
pub const ALIGNMENT: u64 = 4;
pub const JUMP_BYTES: usize = 4;
pub const REACH: u64 = 1 << 27;
/// How much of the code before a call `displaced` looks at.
pub const LEAD_BYTES: usize = 4 * 12;
/// What the loader's trampolines leave free.
pub const BOOTSTRAP_BYTES: u64 = 96;

/// A trampoline's instructions, and the indexes of some.
const STEPS: usize = 9;
const SAVE: usize = 1;
const MISSED: usize = 5;
const ANSWERED: usize = 7;

/// Bits of the processor's state: the flags, and what kind of branch has led here.
const FLAGS: u64 = 0xf << 28;
const BRANCH_TYPE: u64 = 3 << 10;

assemble!(
    "aarch64.s",
    ALL_SAVED = const ALL_SAVED,
    SAVED_BELOW = const SAVED_BELOW,
    TO_ANSWERED = const 4 * (ANSWERED - MISSED),
    MODE = const offset_of!(libc::stat, st_mode),
    OWNER = const offset_of!(libc::stat, st_uid)
);

/// Just below where the kernel puts programs, at two thirds of an address space of 39 to 48 bits.
/// Nothing else comes there, and sanitizers leave it free.
pub fn base() -> u64 {
    // SAFETY: the call only reads the auxiliary vector, which never changes.
    let on_first_stack = unsafe { libc::getauxval(libc::AT_RANDOM) };
    (on_first_stack.next_power_of_two() / 3 * 2) >> 32 << 32
}

/// `mov xREGISTER, base`.
fn load_base(register: u32) -> u32 {
    0xd2c0_0000 | ((base() >> 32) as u32) << 5 | register
}

pub fn bootstrap() -> Vec<u8> {
    [&load_base(3).to_le_bytes(), stub_and_bootstrap()[1]].concat()
}

/// The last instruction of `lead`, if we can move it and the call after it may be one of `numbers`.
/// Constants share the code's segment, so it takes a load of x8 as well to count as a call.
pub fn displaced(lead: &[u8; LEAD_BYTES], numbers: &[u64]) -> Option<[u8; JUMP_BYTES]> {
    let is_constant = |step: u32| step & 0x7fe0_0000 == 0x5280_0000;
    let is_wide_move = |step: u32| step & 0x1f80_0000 == 0x1280_0000;
    let is_copy = |step: u32| step & 0x7fe0_ffe0 == 0x2a00_03e0;
    let is_sign_extension = |step: u32| step & 0xffff_fc00 == 0x9340_7c00;
    let is_move = |step: u32| is_wide_move(step) || is_copy(step) || is_sign_extension(step);
    let mut backwards = lead.as_chunks().0.iter().rev().map(|it| u32::from_le_bytes(*it));
    let last = backwards.clone().next().filter(|it| is_move(*it))?;
    let number = backwards.find(|it| is_move(*it) && it & 31 == 8)?;
    let is_wanted = !is_wide_move(number)
        || is_constant(number) && numbers.contains(&(number >> 5 & 0xffff).into());
    is_wanted.then_some(last.to_le_bytes())
}

pub fn trampoline(at: u64, site: u64, displaced: [u8; JUMP_BYTES]) -> Vec<u8> {
    steps(at, site + 4, u32::from_le_bytes(displaced)).map(u32::to_le_bytes).concat()
}

fn steps(at: u64, call: u64, displaced: u32) -> [u32; STEPS] {
    // ldp x16, x17, [sp, -16]
    const RESTORE: u32 = 0xa97f_47f0;
    let after = |index: usize| at + 4 * (index as u64 + 1);
    [
        displaced,
        // stp x16, x17, [sp, -16]
        0xa93f_47f0,
        // adr x17, MISSED
        0x1000_0071,
        load_base(16),
        // br x16
        0xd61f_0200,
        RESTORE,
        branch(after(MISSED), call),
        RESTORE,
        branch(after(ANSWERED), call + 4),
    ]
}

pub fn jump(from: u64, to: u64) -> Vec<u8> {
    branch(from, to).to_le_bytes().to_vec()
}

fn branch(from: u64, to: u64) -> u32 {
    0x1400_0000 | (to.wrapping_sub(from) >> 2) as u32 & 0x03ff_ffff
}

/// A trampoline uses the stack where the library would not.
pub fn is_to_blame(tracee: Tracee) -> nix::Result<bool> {
    let position = tracee.position()?;
    Ok(Stub::holds(position) || in_trampoline(tracee, position)?.is_some())
}

pub fn back_out(tracee: Tracee) -> nix::Result<Option<SystemCall>> {
    let mut it = ptrace::getregs(tracee.0)?;
    let is_in_stub = Stub::holds(it.pc);
    let found = in_trampoline(tracee, if is_in_stub { it.regs[17] } else { it.pc })?;
    let Some((done, call)) = found else {
        return if is_in_stub { Err(Errno::EPROTO) } else { Ok(None) };
    };
    let mut made = None;
    if is_in_stub && it.pc >= base() + ALL_SAVED {
        let mut saved = [[0; 8]; 11];
        tracee.read(it.sp - SAVED_BELOW, saved.as_flattened_mut())?;
        let saved = saved.map(u64::from_ne_bytes);
        let passed = code::passed(it.pc - base(), it.regs[0], &saved);
        let [x0, x1, x2, x3, x4, x5, _, x8, x6, x7, flags] = saved;
        made = passed.map(|_| SystemCall { number: x8, arguments: [x0, x1, x2, x3, x4, x5] });
        it.regs[..9].copy_from_slice(&[passed.unwrap_or(x0), x1, x2, x3, x4, x5, x6, x7, x8]);
        it.pstate = it.pstate & !FLAGS | flags & FLAGS;
    }
    if done > SAVE {
        (it.regs[16], it.regs[17]) = (tracee.read_word(it.sp - 16)?, tracee.read_word(it.sp - 8)?);
    }
    it.pc = match done {
        0 => call - 4,
        ANSWERED.. => call + 4,
        _ if made.is_some() => call + 4,
        _ => call,
    };
    // With BTI, the library's instruction would be refused as the target of our `br`.
    it.pstate &= !BRANCH_TYPE;
    ptrace::setregs(tracee.0, it).map(|()| made)
}

/// If `position` is that of a trampoline's instruction: its index, and the address of the call.
fn in_trampoline(tracee: Tracee, position: u64) -> nix::Result<Option<(usize, u64)>> {
    // No trampoline crosses the end of a page.
    let (page, around) = (procfs::page_size(), 4 * STEPS as u64);
    let (before, after) = ((position % page).min(around), (page - position % page).min(around));
    let mut code = [0; 8 * STEPS];
    let code = &mut code[..(before + after) as usize];
    match tracee.read(position - before, code) {
        // Ours are readable.
        Err(Errno::EFAULT) => return Ok(None),
        read => read?,
    }
    Ok((0..STEPS).find_map(|done| {
        let start = (before as usize).checked_sub(4 * done)?;
        let found: [u32; STEPS] =
            code[start..].as_chunks().0.first_chunk()?.map(u32::from_le_bytes);
        let at = position - 4 * done as u64;
        let back = (found[MISSED + 1] as i32) << 6 >> 4;
        let call = (at + 4 * (MISSED as u64 + 1)).wrapping_add_signed(back.into());
        (found == steps(at, call, found[0])).then_some((done, call))
    }))
}
