//! What the tracer needs to know of 64-bit ELF files.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

const MAGIC: &[u8] = b"\x7fELF\x02";
const PROGRAM_HEADER: usize = 56;

pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    /// Where it lies in the file.
    pub bytes: Range<u64>,
}

/// `None` for any other file.
pub fn segments(file: &File) -> Option<Vec<Segment>> {
    let mut head = [0; 64];
    file.read_exact_at(&mut head, 0).ok().filter(|()| head.starts_with(MAGIC))?;
    let mut headers = vec![0; number(&head[56..58]).min(64) as usize * PROGRAM_HEADER];
    file.read_exact_at(&mut headers, number(&head[32..40])).ok()?;
    let segment = |header: &[u8]| {
        let start = number(&header[8..16]);
        Segment {
            kind: number(&header[..4]) as u32,
            flags: number(&header[4..8]) as u32,
            bytes: start..start.saturating_add(number(&header[32..40])),
        }
    };
    Some(headers.chunks_exact(PROGRAM_HEADER).map(segment).collect())
}

/// Go's linker leaves a note with the id of the build.
pub fn is_built_by_go(file: &File) -> bool {
    let is_gos = |note: &Segment| {
        let mut name = [0; 4];
        file.read_exact_at(&mut name, note.bytes.start.saturating_add(12)).is_ok()
            && name == *b"Go\0\0"
    };
    segments(file).iter().flatten().any(|it| it.kind == libc::PT_NOTE && is_gos(it))
}

pub fn is_loader(path: &Path) -> bool {
    is_named(path, "ld-")
}

/// Whether it is the GNU C library, which had its version in its name until 2.34.
pub fn is_libc(path: &Path) -> bool {
    is_named(path, "libc.so.") || is_named(path, "libc-2.")
}

fn is_named(path: &Path, start: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
}

fn number(little_endian: &[u8]) -> u64 {
    little_endian.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}
