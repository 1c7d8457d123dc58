//! Reading, comparing and copying the bytes of files. Holes stay holes.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::io::Errno;
use toolahead_model::Checksum;
use xxhash_rust::xxh3::Xxh3Default;

const BLOCK: usize = 1 << 12;
const CHUNK: u64 = 1 << 16;

/// Opens `path` itself, and does not wait if it has become a FIFO.
pub fn open_to_read(path: &Path) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
    OpenOptions::new().read(true).custom_flags(flags).open(path)
}

/// The bytes in `range`, or as many as the file has.
pub fn read_range(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
    let mut filled = 0;
    while filled < bytes.len() {
        match file.read_at(&mut bytes[filled..], range.start + filled as u64)? {
            0 => bytes.truncate(filled),
            count => filled += count,
        }
    }
    Ok(bytes)
}

/// Of the first `size` bytes. The file's stamp vouches for there being no more.
pub fn checksum(file: &File, size: u64) -> io::Result<Checksum> {
    let mut hasher = Xxh3Default::new();
    for chunk in chunks(0..size) {
        hasher.update(&read_range(file, chunk)?);
    }
    Ok(Checksum(hasher.digest128()))
}

/// Where `new` differs from `old`, its original, in bytes or in holes. What only one has differs.
pub fn differing_ranges(old: &File, new: &File) -> io::Result<Vec<Range<u64>>> {
    let (old_size, new_size) = (old.metadata()?.len(), new.metadata()?.len());
    let (shared, longer) = (old_size.min(new_size), old_size.max(new_size));
    let mut ranges: Vec<Range<u64>> = Vec::new();
    let mut add = |range: Range<u64>| match ranges.last_mut() {
        Some(last) if last.end == range.start => last.end = range.end,
        _ => ranges.push(range),
    };
    let (mut offset, mut old_data, mut new_data) = (0, 0..0, 0..0);
    while offset < shared {
        for (file, data) in [(old, &mut old_data), (new, &mut new_data)] {
            if data.end <= offset {
                *data = next_data(file, offset..shared)?;
            }
        }
        // Within it neither file goes from data to hole, or back.
        let start = old_data.start.min(new_data.start).max(offset);
        let edges = [old_data.start, old_data.end, new_data.start, new_data.end];
        offset = edges
            .into_iter()
            .filter(|edge| *edge > start)
            .fold(shared.min(start + CHUNK), u64::min);
        let (before, after) = (read_range(old, start..offset)?, read_range(new, start..offset)?);
        if old_data.contains(&start) != new_data.contains(&start) {
            add(start..offset);
        } else if before != after {
            let blocks =
                before.chunks(BLOCK).zip(after.chunks(BLOCK)).zip((start..).step_by(BLOCK));
            for ((_, block), at) in blocks.filter(|((before, after), _)| before != after) {
                add(at..at + block.len() as u64);
            }
        }
    }
    if shared < longer {
        add(shared..longer);
    }
    Ok(ranges)
}

/// Makes `range` of `to` what it is in `from`. A hole at the end does not make `to` longer.
pub fn copy_range(mut from: &File, mut to: &File, range: Range<u64>) -> io::Result<()> {
    let length = to.metadata()?.len();
    let mut offset = range.start;
    while offset < range.end {
        let data = next_data(from, offset..range.end)?;
        if offset < data.start.min(length) {
            punch(to, offset..data.start.min(length))?;
        }
        from.seek(SeekFrom::Start(data.start))?;
        to.seek(SeekFrom::Start(data.start))?;
        io::copy(&mut from.take(data.end - data.start), &mut to)?;
        offset = data.end;
    }
    Ok(())
}

/// Whether it takes up more than its data, as after `fallocate`. Such space reads as a hole.
pub fn has_reserved_space(file: &File) -> io::Result<bool> {
    /// For the file system's own index and the attributes.
    const SLACK: u64 = 4 * BLOCK as u64;
    let (found, mut data, mut used) = (file.metadata()?, 0..0, 0);
    while data.end < found.len() {
        data = next_data(file, data.end..found.len())?;
        used += data.end - data.start;
    }
    Ok(found.blocks() * 512 > used + SLACK)
}

/// Gives a fresh `copy` the holes of its `original` back. Its content and mtime stay as they are.
pub fn restore_holes(original: &File, copy: &File) -> io::Result<()> {
    let mtime = copy.metadata()?.modified()?;
    for range in differing_ranges(original, copy)?.into_iter().flat_map(chunks) {
        if read_range(copy, range.clone())?.iter().any(|byte| *byte != 0) {
            return Err(io::Error::other("the copy differs in more than holes"));
        }
        punch(copy, range)?;
    }
    // Reading has cached the holes in large pages, and a store through a mapping would fill a whole one.
    #[cfg(target_os = "linux")]
    rustix::fs::fadvise(copy, 0, None, rustix::fs::Advice::DontNeed)?;
    copy.set_modified(mtime)
}

pub fn has_hole_after_data(file: &File) -> io::Result<bool> {
    let size = file.metadata()?.len();
    Ok(next_data(file, 0..size)?.end < size)
}

pub fn has_holes(file: &File, range: Range<u64>) -> io::Result<bool> {
    Ok(next_data(file, range.clone())? != range)
}

/// The first stretch of data in `range`; empty, at its end, if there is none.
fn next_data(file: &File, range: Range<u64>) -> io::Result<Range<u64>> {
    use rustix::fs::{SeekFrom, seek};
    match seek(file, SeekFrom::Data(range.start)) {
        Ok(start) if start < range.end => {
            Ok(start..seek(file, SeekFrom::Hole(start))?.min(range.end))
        }
        Ok(_) | Err(Errno::NXIO) => Ok(range.end..range.end),
        Err(cause) => Err(cause.into()),
    }
}

/// Writes zeroes where the file system cannot make a hole.
fn punch(file: &File, range: Range<u64>) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{FallocateFlags, fallocate};
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if fallocate(file, hole, range.start, range.end - range.start).is_ok() {
            return Ok(());
        }
    }
    chunks(range)
        .try_for_each(|it| file.write_all_at(&vec![0; (it.end - it.start) as usize], it.start))
}

fn chunks(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    range.step_by(CHUNK as usize).map(move |start| start..end.min(start + CHUNK))
}
