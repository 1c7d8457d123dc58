//! The design's words as types, and the messages between processes.
//!
//! Internal to ToolAhead: this API may change in any release.

mod call;
mod effect;
mod event;
mod file;
mod input;
mod isolation;
mod message;
mod miss;
mod raw_path;
pub mod reads;
mod run;
pub mod services;
mod text;
pub mod wire;

pub use call::{
    Call, Check, Environment, Outlet, OutputFile, PER_CALL_VARIABLES, ResourceLimit, Streams,
    Surroundings,
};
pub use effect::{Change, Effect, MetaChange, Mtime, Patch, Rewrite};
pub use event::{Event, EventKind, ToolClass};
pub use file::{Checksum, Digest, FileKind, Meta, Stamp, Timestamp};
pub use input::{Folder, Foreseen, Input, Listing, Seen};
pub use isolation::{Isolation, ViewKind};
pub use message::{Difference, Hello, MissRecord, Offer, Origin, Reply, Request, Verdict};
pub use miss::{Miss, Taint};
pub use run::{
    Asked, Attribute, Evidence, IpcKind, Location, Lock, Output, Prepared, Sockets, Status, Stream,
    Usage,
};
pub use text::printable;

/// The version of this build. A daemon of another version is replaced.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
