//! Which arguments of a call its answer depends on, and the key that they make.

use std::mem::offset_of;

use super::code::{
    IS_FCNTL, IS_KNOWN, LONGEST_KEY, MAKES_DESCRIPTOR, MAY_NAME_DESCRIPTOR, NO_ARGUMENT,
    SIZE_AND_TIMES, SIZE_AT,
};
use crate::trace::operation::{Follow, Layout, Look, OpenFlags, Operation, PathArgument};
use crate::trace::tracee::SystemCall;

/// The file that a call is about.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// As the call spells it.
    Path(&'a [u8]),
    /// A regular file or a folder behind the call's descriptor, by the bytes of its `stat` in the view.
    File(&'a [u8]),
}

/// Each `u8` but the first and the last is an argument's index.
#[derive(Clone, Copy)]
pub struct Shape {
    flags: u8,
    path: u8,
    options: [u8; 2],
    buffer: u8,
    buffer_words: u8,
}

impl Shape {
    /// `None` for a call that the stub never answers.
    pub fn of(operation: Operation) -> Option<Self> {
        let shape = |at: PathArgument, option: u8| {
            let follow = if let Follow::Unless(flags) = at.follow { flags } else { NO_ARGUMENT };
            Self {
                flags: IS_KNOWN,
                path: at.path.unwrap_or(NO_ARGUMENT),
                options: [option, follow],
                buffer: NO_ARGUMENT,
                buffer_words: 0,
            }
        };
        Some(match operation {
            Operation::Status(at, Layout::Stat) => Self {
                flags: IS_KNOWN | if at.descriptor.is_some() { MAY_NAME_DESCRIPTOR } else { 0 },
                buffer: at.next() as u8,
                buffer_words: (size_of::<libc::stat>() / 8) as u8,
                ..shape(at, NO_ARGUMENT)
            },
            Operation::Status(at, Layout::Statx) => Self {
                flags: IS_KNOWN | MAY_NAME_DESCRIPTOR,
                buffer: 4,
                buffer_words: (size_of::<rustix::fs::Statx>() / 8) as u8,
                ..shape(at, 3)
            },
            Operation::Look(at, Look::ReadLink) => {
                Self { buffer: at.next() as u8, ..shape(at, at.next() as u8 + 1) }
            }
            Operation::Access { at, mode } => shape(at, mode),
            Operation::Open(at, OpenFlags::Argument(flags)) => {
                Self { flags: IS_KNOWN | MAKES_DESCRIPTOR, ..shape(at, flags) }
            }
            Operation::Fcntl => Self {
                flags: IS_KNOWN | MAY_NAME_DESCRIPTOR | IS_FCNTL,
                ..shape(crate::trace::DESCRIPTOR, 1)
            },
            Operation::List { is_old: false } => Self {
                flags: IS_KNOWN | MAY_NAME_DESCRIPTOR,
                ..shape(crate::trace::DESCRIPTOR, NO_ARGUMENT)
            },
            _ => return None,
        })
    }

    /// `call` with only what its answer depends on besides the path, and these addresses.
    pub fn pointing_at(self, call: SystemCall, path: u64, buffer: u64) -> SystemCall {
        let arguments = std::array::from_fn(|index| match index as u8 {
            it if it == self.path => path,
            it if it == self.buffer => buffer,
            it if self.options.contains(&it) => (call.arguments[index] as u32).into(),
            _ => 0,
        });
        SystemCall { arguments, ..call }
    }

    pub fn to_bytes(self) -> [u8; 6] {
        let Self { flags, path, options: [first, second], buffer, buffer_words } = self;
        [flags, path, first, second, buffer, buffer_words]
    }

    /// As the stub builds it. `None` if it would build none.
    pub fn key(self, call: SystemCall, subject: Subject) -> Option<Vec<u8>> {
        let option = |index: u8| call.arguments.get(usize::from(index)).map_or(0, |it| *it as u32);
        let [first, second] = self.options.map(option);
        let mut key = [call.number as u32, first, second].map(u32::to_ne_bytes).concat();
        match subject {
            Subject::Path(path @ [b'/', ..]) => key.extend(path),
            Subject::File(stat) if self.flags & MAY_NAME_DESCRIPTOR != 0 => {
                let field = |at: usize, length: usize| &stat[at..at + length];
                // The lower half, where it is a whole word.
                let links = field(offset_of!(libc::stat, st_nlink), 4);
                key.extend([&[0; 4], field(0, 16), links, &[0; 4]].concat());
                if links == [0; 4] {
                    key.extend(field(offset_of!(libc::stat, st_mode), 4));
                    key.extend(field(offset_of!(libc::stat, st_uid), 8));
                } else if self.flags & IS_FCNTL == 0 {
                    key.extend(field(SIZE_AT, SIZE_AND_TIMES));
                }
            }
            _ => return None,
        }
        key.resize(key.len().next_multiple_of(8), 0);
        (key.len() < LONGEST_KEY).then_some(key)
    }
}
