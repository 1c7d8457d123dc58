//! The hosts on which the differential, containment and toolchain tests run.

use crate::support::{Host, User};

/// Makes a test of each `fn CASE(&Host)` on each host.
macro_rules! on_every_host {
    ($($case:ident),+ $(,)?) => {
        on_host!(overlay: $($case),+);
        on_host!(overlay_user: $($case),+);
    };
}

/// What `strict` chooses where user namespaces work.
pub fn overlay() -> Host {
    Host { thorough: true, ..Host::default() }
}

pub fn overlay_user() -> Host {
    Host { user: User::Ordinary, ..Host::default() }
}
