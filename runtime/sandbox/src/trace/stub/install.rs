//! Patching a process's own copy of the loader and the C library, so that their calls go by the stub.
//!
//! The instruction before a system call's becomes a jump to a trampoline, which does that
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

use super::arch::{self, ALIGNMENT, BOOTSTRAP_BYTES, CALL, JUMP_BYTES, LEAD_BYTES, REACH, jump};
use crate::elf::{is_libc, is_loader, segments};
use crate::findings::Findings;
use crate::trace::tracee::Tracee;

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
        let bootstrap = arch::bootstrap();
        let onward = jump(start + bootstrap.len() as u64, entry);
        memory.write_all_at(&[bootstrap, onward].concat(), start).ok()?;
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
        Some((base, self.plan(path, findings)?))
    }

    /// Those that have been patched.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.known
            .iter()
            .filter(|(_, patch)| patch.is_some())
            .map(|(path, _)| path.clone())
            .collect()
    }

    pub fn plan_ahead(&mut self, library: PathBuf, findings: &Findings) {
        // As an input, it cannot become another library unseen.
        findings.record().at(&library);
        self.plan(library, findings);
    }

    fn plan(&mut self, library: PathBuf, findings: &Findings) -> Option<&Patch> {
        let patch = self.known.entry(library).or_insert_with_key(|path| {
            // What the run can write may be another library at its next use.
            let is_fixed = findings.record().classes.of(path) == Class::ReadOnly;
            is_fixed.then(|| Patch::plan(path, &self.numbers)).flatten()
        });
        patch.as_ref()
    }
}

/// Joins the `edits` that share a page, with the file's own bytes between them. Each write costs as
/// much, whatever its length.
fn by_page(file: &File, edits: &[(u64, Vec<u8>)]) -> Option<Vec<(u64, Vec<u8>)>> {
    let page = procfs::page_size();
    let join = |edits: &[(u64, Vec<u8>)]| {
        let (start, (last, bytes)) = (edits[0].0, edits.last()?);
        let mut joined = vec![0; (last - start) as usize + bytes.len()];
        file.read_exact_at(&mut joined, start).ok()?;
        for (at, bytes) in edits {
            joined[(at - start) as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        Some((start, joined))
    };
    edits.chunk_by(|one, next| one.0 / page == next.0 / page && one.0 <= next.0).map(join).collect()
}

impl Patch {
    fn plan(library: &Path, numbers: &[u64]) -> Option<Self> {
        let file = toolahead_fs::open_to_read(library).ok()?;
        let mut code = segments(&file)?;
        code.retain(|it| it.kind == libc::PT_LOAD && it.flags & libc::PF_X != 0);
        let [code] = &code[..] else { return None };
        let [room, end] =
            [ALIGNMENT, procfs::page_size()].map(|it| code.bytes.end.next_multiple_of(it));
        let is_in_reach = end - code.bytes.start < REACH;
        let first = Some(room + BOOTSTRAP_BYTES).filter(|it| *it <= end && is_in_reach)?;
        let (mut trampolines, mut edits) = (Vec::new(), Vec::new());
        for (site, displaced) in sites(&file, code.bytes.clone(), numbers)? {
            let at = first + trampolines.len() as u64;
            let trampoline = arch::trampoline(at, site, displaced);
            if at + trampoline.len() as u64 <= end {
                trampolines.extend(trampoline);
                edits.push((site, jump(site, at)));
            }
        }
        let mut edits = by_page(&file, &edits)?;
        edits.insert(0, (first, trampolines));
        Some(Self { room, edits })
    }

    fn apply(&self, memory: &File, base: u64) {
        let _ = self.edits.iter().try_for_each(|(at, bytes)| memory.write_all_at(bytes, base + at));
    }
}

/// Each instruction before a call that may be one of `numbers`, with its offset.
fn sites(file: &File, code: Range<u64>, numbers: &[u64]) -> Option<Vec<(u64, [u8; JUMP_BYTES])>> {
    const CHUNK: usize = 1 << 16;
    const WITH_OVERLAP: usize = CHUNK + LEAD_BYTES + CALL.len() - 1;
    let (mut found, mut buffer) = (Vec::new(), vec![0; WITH_OVERLAP]);
    for start in code.clone().step_by(CHUNK) {
        let chunk = &mut buffer[..((code.end - start) as usize).min(WITH_OVERLAP)];
        file.read_exact_at(chunk, start).ok()?;
        for end in memchr::memmem::find_iter(chunk, &CALL) {
            let call = start + end as u64;
            let lead = chunk[..end].last_chunk().filter(|_| call.is_multiple_of(ALIGNMENT));
            let displaced = lead.and_then(|lead| arch::displaced(lead, numbers));
            found.extend(displaced.map(|it| (call - JUMP_BYTES as u64, it)));
        }
    }
    Some(found)
}

/// A write through it changes a private copy of the page, however that is protected.
fn memory_of(tracee: Tracee) -> Option<File> {
    OpenOptions::new().write(true).open(format!("/proc/{}/mem", tracee.0)).ok()
}
