//! The hosts on which the differential, containment and toolchain tests run.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::support::{Host, User, repository};

/// Makes two tests of each `fn CASE(&Host)`: one on the overlay, and one on any of the other hosts.
macro_rules! on_every_host {
    ($($case:ident),+ $(,)?) => {
        on_hosts!(overlay [overlay_user, overlay] [] $($case),+);
        on_hosts!(other [shadow, shadow_user, shadow_abi2, shadow_abi4, clone, fuse] [] $($case),+);
    };
}

/// The same with one more on FUSE, for cases about what a view does with writes.
macro_rules! in_every_view {
    ($($case:ident),+ $(,)?) => {
        on_hosts!(overlay [overlay_user, overlay] [] $($case),+);
        on_host!(fuse: $($case),+);
        on_hosts!(shadow [shadow, shadow_user, shadow_abi2, shadow_abi4, clone] [] $($case),+);
    };
}

/// The same for what takes a tracer.
macro_rules! on_every_traced_host {
    ($($case:ident),+ $(,)?) => {
        on_hosts!(overlay [overlay_user, overlay] [] $($case),+);
        on_hosts!(shadow [shadow, shadow_user, shadow_abi2, shadow_abi4] [fuse] $($case),+);
    };
}

/// The same on each host, for cases whose outcome turns on the user or on what Landlock can do.
macro_rules! on_every_kernel {
    ($($case:ident),+ $(,)?) => {
        on_host!(overlay: $($case),+);
        on_host!(overlay_user: $($case),+);
        on_host!(fuse: $($case),+);
        on_host!(shadow: $($case),+);
        on_host!(shadow_user: $($case),+);
        on_host!(shadow_abi2: $($case),+);
        on_host!(shadow_abi4: $($case),+);
    };
}

/// The same for costly cases, which usually play on one host alone.
macro_rules! on_every_host_slowly {
    ($($case:ident),+ $(,)?) => {
        on_hosts!(overlay [overlay_user, overlay] [fuse, shadow, shadow_user, shadow_abi2, shadow_abi4] $($case),+);
    };
}

macro_rules! on_hosts {
    ($name:ident [$($usual:ident),+] [$($other:ident),*] $($case:ident),+) => {
        mod $name {
            use $crate::hosts::{self, Named};

            const USUAL: &[Named] = &[$((stringify!($usual), hosts::$usual)),+];
            const OTHERS: &[Named] = &[$((stringify!($other), hosts::$other)),*];
            $(
                #[test]
                fn $case() {
                    hosts::play(module_path!(), stringify!($case), super::$case, USUAL, OTHERS);
                }
            )+
        }
    };
}

pub type Named = (&'static str, fn() -> Host);

/// The scenarios that a fenced clone does not play.
const NOT_IN_A_CLONE: [&str; 19] = [
    // They must hit after a change beside their inputs. A fence validates whole folders, from the start.
    "a_file_edited_before_the_run_first_reads_it",
    "a_folders_mtime_counts_whoever_asks",
    "not_a_new_neighbour",
    // They need a listener of their own, or ptrace.
    "a_leak_check_stops_its_threads",
    "a_daemon_below_a_seccomp_listener",
    // Only a tracer sees these, as `docs/isolation.md` says.
    "a_reader_gets_the_last_line_of_a_removed_log",
    "space_is_reserved_in_a_live_file",
    "reserved_space_is_given_back",
    "a_file_is_changed_and_removed_while_open",
    "a_caller_that_may_make_only_unix_sockets",
    // They must hit after calls that only a tracer can answer.
    "a_child_has_ended_when_its_pidfd_says_so",
    "a_file_is_opened_to_append_and_left_as_it_was",
    "a_file_of_proc_is_open_only_to_read",
    "a_helper_at_a_path",
    "a_helper_on_a_port",
    "a_process_sets_its_own_score",
    "asking_about_each_interface",
    "groups_owners_and_the_tracer",
    "a_sweep_of_other_processes_files",
];

/// Plays a case on the one of `usual` that its name picks, or on the hosts that are asked for.
pub fn play(suite: &str, name: &str, case: fn(&Host), usual: &[Named], others: &[Named]) {
    // The clone has toolchain loops of its own.
    let is_for_a_clone = suite.contains("::differential::") && !NOT_IN_A_CLONE.contains(&name);
    let usual: Vec<Named> =
        usual.iter().copied().filter(|it| is_for_a_clone || it.0 != "clone").collect();
    let all = [&usual, others].concat();
    let asked = std::env::var("TOOLAHEAD_TEST_HOST").unwrap_or_default();
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    let hosts = match all.iter().find(|it| it.0 == asked) {
        _ if std::env::var_os("TOOLAHEAD_TEST_ALL_HOSTS").is_some() => all,
        Some(asked) => vec![*asked],
        None => vec![usual[hasher.finish() as usize % usual.len()]],
    };
    for (name, host) in hosts {
        eprintln!("on the host {name}");
        host().play(case);
    }
}

/// What `strict` chooses where user namespaces work.
pub fn overlay() -> Host {
    Host { thorough: true, ..Host::default() }
}

pub fn overlay_user() -> Host {
    Host { user: User::Ordinary, ..overlay() }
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

/// What `auto` chooses where ptrace is forbidden. Even its first results are replayed, to be compared.
pub fn clone() -> Host {
    let host =
        Host { isolation: "auto", is_fenced: true, private_network: false, ..Host::default() };
    host.with("TOOLAHEAD_VERIFY_FIRST", 0)
}

/// A daemon under Docker's default restrictions, and the `options` of `container.py`.
pub fn container(options: &[&str]) -> Host {
    let script = repository().join("tests/hosts/container.py");
    let mut wrapper = vec!["python3".into(), "-BS".into(), script.into()];
    wrapper.extend(options.iter().chain(&["--"]).map(Into::into));
    Host { wrapper, private_network: false, ..Host::default() }
}
