//! The stub's machine code, and the layout of the memory that it shares with the tracer.
//!
//! It is assembly since it stands in for one instruction: it may change no register that a system
//! call would not, and call nothing.

pub const SIZE: usize = 16 << 20;

/// Offsets from `arch::base()`. The code comes first, and is entered at its start.
pub const AFTER_OWN_FSTAT: u64 = 1024;
/// From here to the end of the code, the result of a call that passed is still in its register.
pub const AFTER_PASSED_CALL: u64 = AFTER_OWN_FSTAT + 16;
/// A `Shape` for each number of a call.
pub const SHAPES: usize = 4096;
pub const NUMBERS: usize = 512;
/// By the top bits of a key's hash, the offset of its entry, or 0.
pub const SLOTS: usize = SHAPES + 8 * NUMBERS;
pub const SLOT_BITS: u32 = 16;
/// Each has the length of its key (u16), that of its data (u16), its result (i32), and then both.
pub const ENTRIES: usize = SLOTS + (4 << SLOT_BITS);

pub const LONGEST_KEY: usize = 512;
pub const HASH_FACTOR: u64 = 0x517c_c1b7_2722_0a95;
/// As an argument's index, it stands for the value 0.
pub const NO_ARGUMENT: u8 = 6;

/// The results that tell the stub to make the call itself. 0 and below are the call's own.
pub const PASSES: i32 = 1;
/// The entry's data is an offset in a `stat`, and two words that the descriptor must then have there.
pub const CHECKS: i32 = 2;
/// The call fills its buffer with the entry's data, and returns how much that is.
pub const READS: i32 = 3;
/// The part of a `stat` with the size and the times.
pub const SIZE_AT: usize = std::mem::offset_of!(libc::stat, st_size);
pub const SIZE_AND_TIMES: usize = std::mem::offset_of!(libc::stat, st_ctime_nsec) + 8 - SIZE_AT;

/// The bits of a shape's first byte.
pub const IS_KNOWN: u8 = 1;
pub const MAY_NAME_DESCRIPTOR: u8 = 2;
pub const MAKES_DESCRIPTOR: u8 = 4;
pub const IS_FCNTL: u8 = 8;

/// Assembles `$file` with the constants that both architectures use, and its own.
macro_rules! assemble {
    ($file:literal, $($own:tt)*) => {
        std::arch::global_asm!(
            include_str!($file),
            SIZE = const code::SIZE,
            AFTER_OWN_FSTAT = const code::AFTER_OWN_FSTAT,
            AFTER_PASSED_CALL = const code::AFTER_PASSED_CALL,
            CHECKS = const code::CHECKS,
            READS = const code::READS,
            SIZE_AT = const code::SIZE_AT,
            SIZE_AND_TIMES = const code::SIZE_AND_TIMES,
            SHAPES = const code::SHAPES,
            NUMBERS = const code::NUMBERS,
            SLOTS = const code::SLOTS,
            SLOT_BITS = const code::SLOT_BITS,
            LONGEST_KEY = const code::LONGEST_KEY,
            HASH_FACTOR = const code::HASH_FACTOR,
            NO_ARGUMENT = const code::NO_ARGUMENT,
            MAY_NAME_DESCRIPTOR = const code::MAY_NAME_DESCRIPTOR,
            MAKES_DESCRIPTOR = const code::MAKES_DESCRIPTOR,
            IS_FCNTL = const code::IS_FCNTL,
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
            $($own)*
        );
    };
}
pub(super) use assemble;

/// The result of the caller's own call, if the stub has made it with success. It stands at `offset`,
/// with `result` in the register for that.
pub fn passed(offset: u64, result: u64, saved: &[u64]) -> Option<u64> {
    let noted = saved[usize::from(NO_ARGUMENT)].wrapping_sub(1);
    Some(if offset >= AFTER_PASSED_CALL { result } else { noted }).filter(|it| *it as i64 >= 0)
}

/// What goes to the base, and the bootstrap that maps it there.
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
