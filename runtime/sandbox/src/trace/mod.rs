//! The tracer: ptrace behind a seccomp filter, with notifications as a quicker lane for calls that
//! only read. It decodes each system call into an [`Operation`], and leaves the rest to a
//! [`Handler`]. Containment never rests on what it reads from a tracee's memory.

mod attach;
mod delay;
mod handler;
pub mod handover;
mod notifications;
mod operation;
mod stub;
mod table;
mod tracee;
mod tracer;

pub use handler::{Handler, Lane, Reply, Stopped};
pub use notifications::{install_filter, listen};
pub use operation::{
    Address, DESCRIPTOR, Follow, IpcCall, Layout, Look, Modification, OpenFlags, Operation,
    OutputCall, PathArgument, ProcessCall, Removes, SocketCall, TimeLayout,
};
pub use stub::{Answer, Ground, Shape, Stub, Subject};
pub use table::{Entry, PROMPT_LOCKS, RECORD_LOCKS, Table, WRITING_FLAGS, When};
pub use tracee::{Registers, SystemCall, Tracee};
pub use tracer::Tracer;
