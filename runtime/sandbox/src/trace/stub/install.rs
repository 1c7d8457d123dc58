//! Patching a process's own copy of the loader and the C library, so that their calls go by the stub.
//!
//! The five-byte instruction before a `syscall` becomes a jump to a trampoline, which does that
//! instruction and goes on to the stub. The trampolines lie in the unused rest of the library's
//! last page of code. A process is patched only while it has one thread.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use procfs::FromRead;
use procfs::process::{MMPermissions, MMapPath, MemoryMaps};
use toolahead_profiles::Class;

use super::code::{BASE, stub_and_bootstrap};
use crate::elf::{is_libc, is_loader, segments};
use crate::findings::Findings;
use crate::trace::tracee::Tracee;

const PAGE: u64 = 4096;
const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// `mov eax, NUMBER`.
const LOAD_NUMBER: u8 = 0xb8;
/// `mov r9, [rsp + 8]`, in the library's `syscall()`, and `mov edi, AT_FDCWD`.
const LOAD_ARGUMENT: [[u8; 5]; 2] =
    [[0x4c, 0x8b, 0x4c, 0x24, 0x08], [0xbf, 0x9c, 0xff, 0xff, 0xff]];
const JUMP_BYTES: u64 = 5;
/// What the loader's trampolines leave free.
const BOOTSTRAP_BYTES: u64 = 80;

pub struct Libraries {
    numbers: Vec<u64>,
    /// `None` for one that we leave alone.
    known: HashMap<PathBuf, Option<Patch>>,
}

/// All by offsets in the file.
struct Patch {
    /// Where the bootstrap may go.
    room: u64,
    /// The trampolines come first, so that no jump is ever without its own.
    edits: Vec<(u64, Vec<u8>)>,
}

impl Libraries {
    pub fn new(numbers: Vec<u64>) -> Self {
        Self { numbers, known: HashMap::new() }
    }

    /// Also has the process map the stub before it goes on. `None` if it is left as it was.
    pub fn patch_loader(&mut self, tracee: Tracee, findings: &Findings) -> Option<()> {
        let entry = tracee.position().ok()?;
        let (base, patch) =
            self.find(tracee, findings, |path, code| is_loader(path) && code.contains(&entry))?;
        let (memory, start) = (memory_of(tracee)?, base + patch.room);
        let bootstrap = stub_and_bootstrap()[1];
        let onward = jump(start + bootstrap.len() as u64, entry);
        memory.write_all_at(&[bootstrap, &onward].concat(), start).ok()?;
        tracee.jump_to(start).ok()?;
        patch.apply(&memory, base);
        Some(())
    }

    pub fn patch_libc(&mut self, tracee: Tracee, findings: &Findings) {
        if let Some(((base, patch), memory)) =
            self.find(tracee, findings, |path, _| is_libc(path)).zip(memory_of(tracee))
        {
            patch.apply(&memory, base);
        }
    }

    /// The patch of the library that `is_it`, by its path and the addresses of its code, and the
    /// address to which offsets in the file are to be added.
    fn find(
        &mut self,
        tracee: Tracee,
        findings: &Findings,
        is_it: impl Fn(&Path, Range<u64>) -> bool,
    ) -> Option<(u64, &Patch)> {
        let maps = MemoryMaps::from_file(format!("/proc/{}/maps", tracee.0)).ok()?;
        let (base, path) = maps.into_iter().find_map(|map| {
            let MMapPath::Path(path) = map.pathname else { return None };
            let is_wanted = map.perms.contains(MMPermissions::EXECUTE)
                && is_it(&path, map.address.0..map.address.1);
            is_wanted.then_some((map.address.0.checked_sub(map.offset)?, path))
        })?;
        let patch = self.known.entry(path).or_insert_with_key(|path| {
            // What the run can write may be another library at its next use.
            let is_fixed = findings.record().classes.of(path) == Class::ReadOnly;
            is_fixed.then(|| Patch::plan(path, &self.numbers)).flatten()
        });
        Some((base, patch.as_ref()?))
    }
}

impl Patch {
    fn plan(library: &Path, numbers: &[u64]) -> Option<Self> {
        let file = toolahead_fs::open_to_read(library).ok()?;
        let mut code = segments(&file)?;
        code.retain(|it| it.kind == libc::PT_LOAD && it.flags & libc::PF_X != 0);
        let [code] = &code[..] else { return None };
        let (room, end) = (code.bytes.end, code.bytes.end.next_multiple_of(PAGE));
        let first = Some(room + BOOTSTRAP_BYTES).filter(|it| *it <= end)?;
        let (mut trampolines, mut edits) = (Vec::new(), Vec::new());
        for (site, displaced) in sites(&file, code.bytes.clone(), numbers)? {
            let at = first + trampolines.len() as u64;
            let trampoline = trampoline(at, site, displaced);
            if at + trampoline.len() as u64 <= end {
                trampolines.extend(trampoline);
                edits.push((site, jump(site, at)));
            }
        }
        edits.insert(0, (first, trampolines));
        Some(Self { room, edits })
    }

    fn apply(&self, memory: &File, base: u64) {
        let _ = self.edits.iter().try_for_each(|(at, bytes)| memory.write_all_at(bytes, base + at));
    }
}

/// Each instruction before a `syscall` that may be one of `numbers`, with its offset.
fn sites(file: &File, code: Range<u64>, numbers: &[u64]) -> Option<Vec<(u64, [u8; 5])>> {
    const CHUNK: usize = 1 << 16;
    let is_wanted = |before: &[u8; 5]| match *before {
        [LOAD_NUMBER, number @ ..] => numbers.contains(&u32::from_ne_bytes(number).into()),
        _ => LOAD_ARGUMENT.contains(before),
    };
    let (mut found, mut buffer) = (Vec::new(), vec![0; CHUNK + 6]);
    for start in code.clone().step_by(CHUNK) {
        let chunk = &mut buffer[..((code.end - start) as usize).min(CHUNK + 6)];
        file.read_exact_at(chunk, start).ok()?;
        for end in memchr::memmem::find_iter(chunk, &SYSCALL) {
            let before = chunk[..end].last_chunk().filter(|it| is_wanted(it));
            found.extend(before.map(|it| (start + end as u64 - JUMP_BYTES, *it)));
        }
    }
    Some(found)
}

/// `displaced; lea r11, [the syscall]; mov rcx, the stub; jmp rcx`. A call destroys both registers.
fn trampoline(at: u64, site: u64, displaced: [u8; 5]) -> Vec<u8> {
    let back = distance(at + 12, site + JUMP_BYTES);
    [&displaced[..], &[0x4c, 0x8d, 0x1d], &back, &jump_to_the_stub()].concat()
}

fn jump_to_the_stub() -> Vec<u8> {
    [&[0x48, 0xb9][..], &BASE.to_ne_bytes(), &[0xff, 0xe1]].concat()
}

/// If `position` is that of a trampoline's instruction: the jump that has led there.
#[cfg(target_arch = "x86_64")]
pub fn site_before(tracee: Tracee, position: u64) -> Option<u64> {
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
        rest.starts_with(&end).then_some(after - JUMP_BYTES)
    })
}

fn jump(from: u64, to: u64) -> Vec<u8> {
    [&[0xe9][..], &distance(from + JUMP_BYTES, to)].concat()
}

fn distance(from: u64, to: u64) -> [u8; 4] {
    (to.wrapping_sub(from) as u32).to_ne_bytes()
}

/// A write through it changes a private copy of the page, however that is protected.
fn memory_of(tracee: Tracee) -> Option<File> {
    OpenOptions::new().write(true).open(format!("/proc/{}/mem", tracee.0)).ok()
}
