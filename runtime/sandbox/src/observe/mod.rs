//! From a run's system calls to operations on its record, and the decision on each call.
//!
//! The live state of each path is recorded before the kernel looks at it. A call stops a second
//! time only where its result may show the sandbox's hand.

mod ahead;
mod control;
mod devices;
mod helpers;
mod holes;
mod interfaces;
mod interpreter;
mod ipc;
mod listing;
mod lookups;
pub mod network;
mod observer;
mod outputs;
mod owner;
mod proc;
mod reads;
mod repeats;
mod resolve;
mod scene;
mod settings;
mod sight;
mod state;
mod status;
mod stop;
mod sweeps;
mod writes;

pub use devices::devpts_options;
pub use interpreter::interpreter_of;
pub use observer::Observer;
pub use owner::{Owner, held_by, owner_of};
pub use scene::Scene;
pub use sight::Sight;
pub use stop::{Decision, Pending, Stop, Target, Walk};
