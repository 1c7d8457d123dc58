//! Which arguments of a call its answer depends on, and the key that they make.

use toolahead_model::Stamp;

use super::code::{
    IS_FCNTL, IS_KNOWN, LONGEST_KEY, MAKES_DESCRIPTOR, MAY_NAME_DESCRIPTOR, NO_ARGUMENT,
};
use crate::trace::operation::{Follow, Layout, Look, OpenFlags, Operation, PathArgument};
use crate::trace::tracee::SystemCall;

/// The file that a call is about.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// As the call spells it.
    Path(&'a [u8]),
    /// A regular file behind the call's descriptor, as the view stamps it.
    File(Stamp),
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
                buffer: 4,
                buffer_words: (size_of::<rustix::fs::Statx>() / 8) as u8,
                ..shape(at, 3)
            },
            Operation::Look(at, Look::ReadLink) => shape(at, at.next() as u8 + 1),
            Operation::Access { at, mode } => shape(at, mode),
            Operation::Open(at, OpenFlags::Argument(flags)) => {
                Self { flags: IS_KNOWN | MAKES_DESCRIPTOR, ..shape(at, flags) }
            }
            Operation::Fcntl => Self {
                flags: IS_KNOWN | MAY_NAME_DESCRIPTOR | IS_FCNTL,
                ..shape(crate::trace::DESCRIPTOR, 1)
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
            Subject::File(file) if self.flags & MAY_NAME_DESCRIPTOR != 0 => {
                key.extend([0; 4]);
                key.extend([file.device, file.inode, file.links].map(u64::to_ne_bytes).concat());
                if file.links == 0 {
                    let rights = [libc::S_IFREG | file.mode, file.owner, file.group];
                    key.extend(rights.map(u32::to_ne_bytes).concat());
                }
            }
            _ => return None,
        }
        key.resize(key.len().next_multiple_of(8), 0);
        (key.len() < LONGEST_KEY).then_some(key)
    }
}
