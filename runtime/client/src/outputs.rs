//! What a run has learned of its stdout and stderr must hold for its caller's.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::process::{Flock, FlockType, fcntl_getlk};
use toolahead_model::{Call, Miss, Origin, Outlet, OutputFile, Prepared, Stamp, Stream, Timestamp};

use crate::surroundings::{outlets, output_file, output_stamps};

/// A run is told that the file which takes its output is new. Within this, its mtime is the time of day.
const FRESH: i128 = 60 * Timestamp::SECOND;

pub(crate) fn check(prepared: &Prepared, call: &Call, origin: Origin) -> Result<(), Miss> {
    let (ours, files) = match origin == Origin::Shell {
        true => (outlets(), output_stamps()),
        false => ([Some(Outlet::Pipe); 2], [None; 2]),
    };
    let (asked, stdout, stderr) = (&prepared.asked, io::stdout(), io::stderr());
    let streams = [(Stream::Stdout, stdout.as_fd()), (Stream::Stderr, stderr.as_fd())];
    let holds = asked.outlets.is_none_or(|theirs| theirs.map(Some) == ours)
        && asked.redirects.iter().all(|it| call.surroundings.foreseen.contains(it))
        && streams.into_iter().zip(files).all(|((stream, descriptor), file)| {
            let told = asked.output_files[stream as usize];
            file.map_or(told.is_none(), |file| holds_for_file(prepared, told, descriptor, file))
        });
    if holds { Ok(()) } else { Err(Miss::CallDiffers(Outlet::IN_WORDS.to_owned())) }
}

fn holds_for_file(
    Prepared { asked, inputs, .. }: &Prepared,
    told: Option<OutputFile>,
    descriptor: BorrowedFd,
    file: Stamp,
) -> bool {
    let is_as_told =
        |told| told == output_file(file) && toolahead_fs::now().0 - file.mtime.0 < FRESH;
    let is_unused = || file.size == 0 && rustix::fs::tell(descriptor) == Ok(0);
    let is_locked =
        || fcntl_getlk(descriptor, &Flock::from(FlockType::WriteLock)).is_ok_and(|it| it.is_some());
    // In a real run it would grow.
    let is_input =
        inputs.iter().filter_map(|it| it.seen.stamp()).any(|it| it.identity() == file.identity());
    told.is_none_or(is_as_told)
        && (!asked.output_position || is_unused())
        && !(asked.locks_output && is_locked())
        && !is_input
}
