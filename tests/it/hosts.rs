//! The hosts on which the differential, containment and toolchain tests run.

use crate::support::{Host, User, repository};

/// Makes a test of each `fn CASE(&Host)` on each host. CI plays one host for each view, and the
/// others need `--ignored`.
macro_rules! on_every_host {
    ($($case:ident),+ $(,)?) => {
        on_hosts!([overlay, fuse, shadow_user] [overlay_user, shadow, shadow_abi2, shadow_abi4] $($case),+);
    };
}

/// The same, all in CI, for cases whose outcome turns on the user or on what Landlock can do.
macro_rules! on_every_kernel {
    ($($case:ident),+ $(,)?) => {
        on_hosts!([overlay, overlay_user, fuse, shadow, shadow_user, shadow_abi2, shadow_abi4] [] $($case),+);
    };
}

/// The same, for costly cases, which CI plays on the usual host alone.
macro_rules! on_every_host_slowly {
    ($($case:ident),+ $(,)?) => {
        on_hosts!([overlay] [overlay_user, fuse, shadow, shadow_user, shadow_abi2, shadow_abi4] $($case),+);
    };
}

macro_rules! on_hosts {
    ([] [] $($case:ident),+) => {};
    ([] [$host:ident $(, $slow:ident)*] $($case:ident),+) => {
        on_slow_host!($host: $($case),+);
        on_hosts!([] [$($slow),*] $($case),+);
    };
    ([$host:ident $(, $quick:ident)*] $slow:tt $($case:ident),+) => {
        on_host!($host: $($case),+);
        on_hosts!([$($quick),*] $slow $($case),+);
    };
}

macro_rules! on_slow_host {
    ($host:ident: $($case:ident),+) => {
        mod $host {
            $(
                #[test]
                #[ignore = "one more host would not fit in CI's time"]
                fn $case() {
                    $crate::hosts::$host().play(super::$case);
                }
            )+
        }
    };
}

/// What `strict` chooses where user namespaces work.
pub fn overlay() -> Host {
    Host { thorough: true, ..Host::default() }
}

pub fn overlay_user() -> Host {
    Host { user: User::Ordinary, ..Host::default() }
}

pub fn fuse() -> Host {
    Host { view: Some("fuse"), ..Host::default() }
}

/// What `strict` chooses in a default Docker container, with no flag.
pub fn shadow() -> Host {
    container(&[])
}

pub fn shadow_user() -> Host {
    Host { user: User::Ordinary, ..shadow() }
}

/// Linux 5.19 to 6.1.
pub fn shadow_abi2() -> Host {
    shadow().with("TOOLAHEAD_LANDLOCK_ABI", 2)
}

/// Linux 6.7 to 6.9, as in Ubuntu 24.04.
pub fn shadow_abi4() -> Host {
    shadow_user().with("TOOLAHEAD_LANDLOCK_ABI", 4)
}

/// A daemon under Docker's default restrictions, and the `options` of `container.py`.
pub fn container(options: &[&str]) -> Host {
    let script = repository().join("tests/hosts/container.py");
    let mut wrapper = vec!["python3".into(), "-BS".into(), script.into()];
    wrapper.extend(options.iter().chain(&["--"]).map(Into::into));
    Host { wrapper, private_network: false, ..Host::default() }
}
