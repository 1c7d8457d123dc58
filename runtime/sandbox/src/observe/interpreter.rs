//! The file that the kernel opens by itself to execute a program.

use std::ffi::OsString;
use std::fs::OpenOptions;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use crate::elf::segments;

/// As much of a `#!` line as the kernel reads.
const HEAD: usize = 256;

/// The interpreter of a script, or the loader of a dynamically linked program.
pub fn interpreter_of(program: &Path) -> Option<OsString> {
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW)
        .open(program)
        .ok()?;
    let read = |offset: u64, length: usize| {
        let mut bytes = vec![0; length];
        file.read_at(&mut bytes, offset).ok().map(|_| bytes)
    };
    let head = read(0, HEAD)?;
    let name = if let Some(line) = head.strip_prefix(b"#!") {
        let line = line.split(|byte| matches!(byte, b'\n' | 0)).next()?;
        line.split(|byte| matches!(byte, b' ' | b'\t')).find(|word| !word.is_empty())?.to_vec()
    } else {
        let loader = segments(&file)?.into_iter().find(|it| it.kind == libc::PT_INTERP)?;
        read(loader.bytes.start, libc::PATH_MAX as usize)?.split(|byte| *byte == 0).next()?.to_vec()
    };
    Some(OsString::from_vec(name))
}
