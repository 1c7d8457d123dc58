//! Keeping a run in, on Linux: its first process, and the last steps before its command.

mod command;
mod entrance;
mod filter;
mod init;

pub use command::{drop_capabilities, landlock_abi, take_on_call};
pub use entrance::{DEVICES, Entrance};
pub use filter::{ARCHITECTURE, compile as compile_filter, instruction, load, notify_instead};
pub use init::{Init, Message};
