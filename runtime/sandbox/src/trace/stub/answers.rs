//! The table of answers, from the tracer's side.
//!
//! An entry never changes and its room is never used again, so the stub reads it without a lock.
//! When the table is full, a call just goes on coming to the tracer. Of two keys with one slot the
//! later gets it, so that a call that is made once cannot shut out one that is made all the time.

use std::mem::offset_of;
use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use toolahead_model::Timestamp;
use toolahead_record::{NodeId, QuickMap};

use super::code::{
    CHECKS, ENTRIES, HASH_FACTOR, NUMBERS, PASSES, READS, SHAPES, SIZE, SLOT_BITS, SLOTS,
    stub_and_bootstrap,
};
use super::shape::{Shape, Subject};
use crate::trace::table::Table;
use crate::trace::tracee::SystemCall;

#[derive(Clone, Copy)]
pub enum Answer<'a> {
    Fails(Errno),
    /// It succeeds, and fills in this. For a descriptor that may be only the start of the structure,
    /// and the rest is the kernel's.
    Status(&'a [u8]),
    /// It gives the target of a link, which is not empty.
    Reads(&'a [u8]),
    /// The stub makes the call itself, past the filter.
    Passes,
    /// The same for an open, which must lead to this device and inode.
    Opens((u64, u64)),
    /// The same for a listing, after which the folder must still have this ctime.
    Lists(Timestamp),
}

/// What an answer rests on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Ground {
    /// That the run leaves the file at this path where and as it is.
    File(NodeId),
    /// That it adds no name to this folder, and takes none away.
    Entries(NodeId),
    /// That it leaves the live file with this device and inode alone under its other names too.
    Inode((u64, u64)),
    /// That the file at this path, which it may write with no call that we see, has not been asked
    /// about in a later state.
    State(NodeId),
}

pub struct Answers {
    memory: Shared,
    shapes: QuickMap<u64, Shape>,
    /// Where the next entry goes.
    end: usize,
    resting: QuickMap<Ground, Vec<u16>>,
}

impl Answers {
    /// Also returns the file, which nobody can map to write any more.
    pub(super) fn create(table: &Table) -> nix::Result<(Self, OwnedFd)> {
        let file = memfd_create(c"stub", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?;
        nix::unistd::ftruncate(&file, SIZE as _)?;
        let mut memory = Shared::map(&file)?;
        let seals = SealFlag::F_SEAL_FUTURE_WRITE | SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW;
        fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
        memory.write(0, stub_and_bootstrap()[0]);
        let known = table.entries().filter(|(number, _)| (*number as usize) < NUMBERS);
        let shapes: QuickMap<u64, Shape> = known
            .filter_map(|(number, entry)| Some((number.into(), Shape::of(entry.operation)?)))
            .collect();
        for (number, shape) in &shapes {
            memory.write(SHAPES + 8 * *number as usize, &shape.to_bytes());
        }
        Ok((Self { memory, shapes, end: ENTRIES, resting: QuickMap::default() }, file))
    }

    /// Of the calls that can have an answer.
    pub(super) fn numbers(&self) -> Vec<u64> {
        self.shapes.keys().copied().collect()
    }

    /// From now on `call` gets `answer`, until one of `grounds` is withdrawn.
    pub fn give(
        &mut self,
        call: SystemCall,
        subject: Subject,
        answer: Answer,
        grounds: impl Iterator<Item = Ground>,
    ) {
        let Some(key) = self.shapes.get(&call.number).and_then(|it| it.key(call, subject)) else {
            return;
        };
        let expected;
        let (result, data) = match answer {
            Answer::Fails(errno) => (-(errno as i32), &[][..]),
            Answer::Status(data) => (0, data),
            Answer::Reads(data) => (READS, data),
            Answer::Passes => (PASSES, &[][..]),
            Answer::Opens((device, inode)) => {
                expected =
                    [offset_of!(libc::stat, st_dev) as u64, device, inode].map(u64::to_ne_bytes);
                (CHECKS, expected.as_flattened())
            }
            Answer::Lists(ctime) => {
                let (at, (seconds, nanoseconds)) =
                    (offset_of!(libc::stat, st_ctime), ctime.split());
                expected = [at as u64, seconds as u64, nanoseconds as u64].map(u64::to_ne_bytes);
                (CHECKS, expected.as_flattened())
            }
        };
        let lengths = [key.len() as u16, data.len() as u16].map(u16::to_ne_bytes);
        let entry = [lengths.as_flattened(), &result.to_ne_bytes(), &key, data].concat();
        let slot = slot_of(&key);
        let taken = self.memory.slot(slot).load(Ordering::Relaxed) as usize;
        // A program without the stub asks the same again and again.
        if self.end + entry.len() > SIZE || (taken != 0 && self.memory.holds(taken, &entry)) {
            return;
        }
        self.memory.write(self.end, &entry);
        self.memory.slot(slot).store(self.end as u32, Ordering::Release);
        self.end += entry.len().next_multiple_of(8);
        grounds.for_each(|ground| self.resting.entry(ground).or_default().push(slot));
    }

    /// A slot may have gone to another answer since, which then has to be given again.
    pub fn withdraw(&mut self, ground: Ground) {
        for slot in self.resting.remove(&ground).into_iter().flatten() {
            self.memory.slot(slot).store(0, Ordering::SeqCst);
        }
    }
}

fn slot_of(key: &[u8]) -> u16 {
    let words = key.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
    let hash =
        words.fold(0u64, |hash, word| (hash.rotate_left(5) ^ word).wrapping_mul(HASH_FACTOR));
    (hash >> (64 - SLOT_BITS)) as u16
}

/// Our mapping of the file's `SIZE` bytes.
struct Shared(NonNull<u8>);

impl Shared {
    fn map(file: &OwnedFd) -> nix::Result<Self> {
        let length = NonZeroUsize::new(SIZE).ok_or(Errno::EINVAL)?;
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel picks the address, so nothing of ours is replaced.
        let start = unsafe { mmap(None, length, protection, MapFlags::MAP_SHARED, file, 0) }?;
        Ok(Self(start.cast()))
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= SIZE);
        // SAFETY: the range lies in the mapping, and no reader looks at it before a slot leads there.
        unsafe { self.0.add(offset).as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    fn holds(&self, offset: usize, bytes: &[u8]) -> bool {
        assert!(offset + bytes.len() <= SIZE);
        // SAFETY: the range lies in the mapping past the slots, and only `write` changes that part.
        unsafe { std::slice::from_raw_parts(self.0.add(offset).as_ptr(), bytes.len()) == bytes }
    }

    fn slot(&self, slot: u16) -> &AtomicU32 {
        // SAFETY: every `u16` names an aligned word in the mapping, which is only used as an atomic.
        unsafe { AtomicU32::from_ptr(self.0.add(SLOTS + 4 * usize::from(slot)).cast().as_ptr()) }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: every reference into the mapping borrowed from this.
        let _ = unsafe { munmap(self.0.cast(), SIZE) };
    }
}
