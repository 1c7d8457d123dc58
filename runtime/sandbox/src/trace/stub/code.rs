//! The stub's machine code, and the layout of the memory that it shares with the tracer.
//!
//! It is assembly since it stands in for one instruction: it may change no register that `syscall`
//! would not, and call nothing.

/// Just below where the kernel puts programs. Nothing else comes there, and sanitizers leave it free.
pub const BASE: u64 = 0x5550_0000_0000;
pub const SIZE: usize = 16 << 20;

/// Offsets from `BASE`. The code comes first, and is entered at its start.
#[cfg(target_arch = "x86_64")]
pub const ALL_SAVED: u64 = 120;
pub const AFTER_OWN_CALL: u64 = 1024;
/// A `Shape` for each number of a call.
pub const SHAPES: usize = 4096;
pub const NUMBERS: usize = 512;
/// By the top bits of a key's hash, the offset of its entry, or 0.
pub const SLOTS: usize = SHAPES + 8 * NUMBERS;
pub const SLOT_BITS: u32 = 16;
/// Each has the length of its key (u16), that of its data (u16), its result (i32), and then both.
pub const ENTRIES: usize = SLOTS + (4 << SLOT_BITS);

/// The stub saves ten registers below the 128 bytes of the stack's red zone.
#[cfg(target_arch = "x86_64")]
pub const SAVED_BELOW: u64 = 128 + 80;
pub const LONGEST_KEY: usize = 512;
pub const HASH_FACTOR: u64 = 0x517c_c1b7_2722_0a95;
/// As an argument's index, it stands for the value 0.
pub const NO_ARGUMENT: u8 = 6;

/// The bits of a shape's first byte.
pub const IS_KNOWN: u8 = 1;
pub const MAY_NAME_DESCRIPTOR: u8 = 2;
pub const MAKES_DESCRIPTOR: u8 = 4;
pub const IS_FCNTL: u8 = 8;

#[cfg(target_arch = "x86_64")]
std::arch::global_asm!(
    include_str!("x86_64.s"),
    BASE = const BASE,
    SIZE = const SIZE,
    ALL_SAVED = const ALL_SAVED,
    AFTER_OWN_CALL = const AFTER_OWN_CALL,
    SAVED_BELOW = const SAVED_BELOW,
    SHAPES = const SHAPES,
    NUMBERS = const NUMBERS,
    SLOTS = const SLOTS,
    SLOT_BITS = const SLOT_BITS,
    LONGEST_KEY = const LONGEST_KEY,
    HASH_FACTOR = const HASH_FACTOR,
    NO_ARGUMENT = const NO_ARGUMENT,
    MAY_NAME_DESCRIPTOR = const MAY_NAME_DESCRIPTOR,
    MAKES_DESCRIPTOR = const MAKES_DESCRIPTOR,
    IS_FCNTL = const IS_FCNTL,
    EFAULT = const libc::EFAULT,
    F_SETLK = const libc::F_SETLK,
    SOCK_STREAM = const libc::SOCK_STREAM,
    PROTECTION = const libc::PROT_READ | libc::PROT_EXEC,
    MAPPING = const libc::MAP_SHARED | libc::MAP_FIXED_NOREPLACE,
    SYS_close = const libc::SYS_close,
    SYS_fstat = const libc::SYS_fstat,
    SYS_mmap = const libc::SYS_mmap,
    SYS_openat = const libc::SYS_openat,
    SYS_socketpair = const libc::SYS_socketpair,
);

/// What goes to `BASE`, and the bootstrap that maps it there.
#[cfg(target_arch = "x86_64")]
pub fn stub_and_bootstrap() -> [&'static [u8]; 2] {
    unsafe extern "C" {
        static toolahead_stub: u8;
        static toolahead_bootstrap: u8;
        static toolahead_stub_end: u8;
    }
    let labels =
        [&raw const toolahead_stub, &raw const toolahead_bootstrap, &raw const toolahead_stub_end];
    // SAFETY: the labels follow each other in one read-only section of this binary.
    [0, 1].map(|at| unsafe {
        std::slice::from_raw_parts(labels[at], labels[at + 1].addr() - labels[at].addr())
    })
}

#[cfg(not(target_arch = "x86_64"))]
pub fn stub_and_bootstrap() -> [&'static [u8]; 2] {
    [&[], &[]]
}
