//! The stub on x86-64: where it lies, how a call gets there, and how a thread is taken out again.

use nix::sys::ptrace;

use super::Stub;
use super::code::{self, assemble, stub_and_bootstrap};
use crate::trace::tracee::{PAGE, SystemCall, Tracee};

/// Just below where the kernel puts programs. Nothing else comes there, and sanitizers leave it free.
const BASE: u64 = 0x5550_0000_0000;
/// The offset in the stub by which it has saved all registers.
const ALL_SAVED: u64 = 120;
/// The stub saves ten registers below the 128 bytes of the stack's red zone.
const SAVED_BELOW: u64 = 128 + 80;

/// `syscall`.
pub const CALL: [u8; 2] = [0x0f, 0x05];
pub const ALIGNMENT: u64 = 1;
pub const JUMP_BYTES: usize = 5;
pub const REACH: u64 = 1 << 31;
/// How much of the code before a call `displaced` looks at.
pub const LEAD_BYTES: usize = JUMP_BYTES;
/// What the loader's trampolines leave free.
pub const BOOTSTRAP_BYTES: u64 = 80;
/// `mov eax, NUMBER`.
const LOAD_NUMBER: u8 = 0xb8;
/// `mov r9, [rsp + 8]`, in the library's `syscall()`, and `mov edi, AT_FDCWD`.
const LOAD_ARGUMENT: [[u8; 5]; 2] =
    [[0x4c, 0x8b, 0x4c, 0x24, 0x08], [0xbf, 0x9c, 0xff, 0xff, 0xff]];

assemble!("x86_64.s", BASE = const BASE, ALL_SAVED = const ALL_SAVED, SAVED_BELOW = const SAVED_BELOW);

pub fn base() -> u64 {
    BASE
}

pub fn bootstrap() -> Vec<u8> {
    stub_and_bootstrap()[1].to_vec()
}

/// The last instruction of `lead`, if we can move it and the call after it may be one of `numbers`.
pub fn displaced(lead: &[u8; LEAD_BYTES], numbers: &[u64]) -> Option<[u8; JUMP_BYTES]> {
    let is_wanted = match *lead {
        [LOAD_NUMBER, number @ ..] => numbers.contains(&u32::from_ne_bytes(number).into()),
        _ => LOAD_ARGUMENT.contains(lead),
    };
    is_wanted.then_some(*lead)
}

/// A trampoline touches no memory that the library would not.
pub fn is_to_blame(tracee: Tracee) -> nix::Result<bool> {
    tracee.position().map(Stub::holds)
}

pub fn back_out(tracee: Tracee) -> nix::Result<Option<SystemCall>> {
    let mut it = ptrace::getregs(tracee.0)?;
    let mut passed = None;
    if !Stub::holds(it.rip) {
        let Some(site) = site_before(tracee, it.rip) else { return Ok(None) };
        it.rip = site;
    } else if it.rip < BASE + ALL_SAVED {
        it.rip = it.r11;
    } else {
        let mut saved = [[0; 8]; 10];
        tracee.read(it.rsp - SAVED_BELOW, saved.as_flattened_mut())?;
        let saved = saved.map(u64::from_ne_bytes);
        passed = code::passed(it.rip - BASE, it.rax, &saved);
        [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9, _, it.rbx, it.rax, it.rip] = saved;
    }
    let arguments = [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9];
    let made = passed.map(|_| SystemCall { number: it.rax, arguments });
    if let Some(result) = passed {
        (it.rax, it.rip) = (result, it.rip + CALL.len() as u64);
    }
    ptrace::setregs(tracee.0, it).map(|()| made)
}

/// `displaced; lea r11, [the syscall]; mov rcx, the stub; jmp rcx`. A call destroys both registers.
pub fn trampoline(at: u64, site: u64, displaced: [u8; 5]) -> Vec<u8> {
    let back = distance(at + 12, site + JUMP_BYTES as u64);
    [&displaced[..], &[0x4c, 0x8d, 0x1d], &back, &jump_to_the_stub()].concat()
}

fn jump_to_the_stub() -> Vec<u8> {
    [&[0x48, 0xb9][..], &BASE.to_ne_bytes(), &[0xff, 0xe1]].concat()
}

/// If `position` is that of a trampoline's instruction: the jump that has led there.
fn site_before(tracee: Tracee, position: u64) -> Option<u64> {
    // No trampoline is near the start of its page.
    let start = position.checked_sub(22).filter(|it| it / PAGE == position / PAGE)?;
    let mut code = [0; 46];
    let code = &mut code[..(PAGE - start % PAGE).min(46) as usize];
    tracee.read(start, code).ok()?;
    let end = jump_to_the_stub();
    [0, 5, 12, 22].into_iter().find_map(|done| {
        let (back, rest) = code.get(22 - done + 8..)?.split_first_chunk()?;
        let after =
            (position - done as u64 + 12).wrapping_add_signed(i32::from_ne_bytes(*back).into());
        rest.starts_with(&end).then_some(after - JUMP_BYTES as u64)
    })
}

pub fn jump(from: u64, to: u64) -> Vec<u8> {
    [&[0xe9][..], &distance(from + JUMP_BYTES as u64, to)].concat()
}

fn distance(from: u64, to: u64) -> [u8; 4] {
    (to.wrapping_sub(from) as u32).to_ne_bytes()
}
