//! What the observer keeps from one call of a run to the next. None of it knows of a stopped call.

mod helpers;
mod listings;
mod objects;
mod settings;
mod sweeps;
mod touched;
mod unconfirmed;

pub use helpers::Helpers;
pub use listings::Listings;
pub use objects::Objects;
pub use settings::Settings;
pub use sweeps::Sweeps;
pub use touched::Touched;
pub use unconfirmed::Unconfirmed;
