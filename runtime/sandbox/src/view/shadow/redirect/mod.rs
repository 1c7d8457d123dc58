//! Carrying out a run's system calls in its shadow.
//!
//! A call that touches nothing the run has changed goes on as it is. One that opens or creates a
//! file is pointed at the copy. One that removes, renames, links or changes metadata never reaches
//! the kernel: the supervisor performs it inside the upper, which is safe whatever the tracee does
//! to its memory or descriptors meanwhile.

mod call;
mod dispatch;
mod execute;
mod files;
mod kept;
mod locks;
mod metadata;
mod names;
mod processes;
mod results;
mod sockets;

pub use dispatch::Redirects;
