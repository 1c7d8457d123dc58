//! What holds on a host, and by what means.

use serde::Serialize;
use toolahead_model::{Isolation, ViewKind};

use crate::job::Host;

/// One line of the table in SECURITY.md, as it stands on this host.
#[derive(Clone, Debug, Serialize)]
pub struct Guarantee {
    pub name: &'static str,
    pub enforced: bool,
    pub note: &'static str,
}

const NAMES: [&str; 7] = [
    "live files unchanged",
    "no network",
    "no outside process",
    "credentials unreadable",
    "nothing outlives the daemon",
    "limits",
    "inputs traced",
];

/// Whether each of [`NAMES`] is enforced, and how.
type Means = [(bool, &'static str); 7];

const SEATBELT: Means = [
    (true, "a clone; Seatbelt denies other writes"),
    (true, "Seatbelt closes IP, loopback included"),
    (true, "Seatbelt"),
    (true, "Seatbelt"),
    (false, "best effort: a process can leave its group"),
    (false, "time, output and disk; not memory or processes"),
    FENCED,
];
const FENCED: (bool, &str) = (false, "a fence instead: all that a run may read is validated");
const ACCOUNTED: (bool, &str) = (true, "the supervisor's accounting");
const TRACED: (bool, &str) = (true, "ptrace behind a seccomp filter");

impl Host {
    /// Whether a run is kept from Unix sockets altogether, for want of a way to keep it to its own.
    pub(crate) fn closes_unix_sockets(&self) -> bool {
        self.landlock_abi < 9 && self.isolation == Isolation::Strict
    }

    pub fn guarantees(&self) -> Vec<Guarantee> {
        let means = match self.view {
            ViewKind::Overlay | ViewKind::Fuse => self.in_namespaces(),
            ViewKind::Shadow => self.without_namespaces(),
            ViewKind::Clone if cfg!(target_os = "macos") => SEATBELT,
            ViewKind::Clone => self.without_a_tracer(),
        };
        let rows = NAMES.into_iter().zip(means);
        rows.map(|(name, (enforced, note))| Guarantee { name, enforced, note }).collect()
    }

    fn in_namespaces(&self) -> Means {
        [
            (true, "private mounts; the rest is read-only"),
            (true, "a loopback of its own"),
            self.outside_processes("namespaces and Landlock"),
            (true, "covered by mounts"),
            (true, "a process namespace"),
            ACCOUNTED,
            TRACED,
        ]
    }

    fn without_namespaces(&self) -> Means {
        [
            (true, "Landlock and seccomp; writes go to a shadow"),
            match self.isolation {
                Isolation::Strict => {
                    (true, "IP sockets are closed: a test with its own server misses")
                }
                Isolation::Auto | Isolation::Off => {
                    (false, "the tracer alone keeps a run to its own listeners")
                }
            },
            self.outside_processes("Landlock and seccomp"),
            (true, "Landlock"),
            (true, "a subreaper, and ptrace kills what it traces"),
            ACCOUNTED,
            TRACED,
        ]
    }

    fn without_a_tracer(&self) -> Means {
        [
            (
                false,
                "Landlock guards content and names; modes, times and attributes are checked by path",
            ),
            (true, "a run gets no socket that reaches anything"),
            match self.landlock_abi >= 6 {
                true => (true, "Landlock and seccomp"),
                false => (false, "signals are checked by number"),
            },
            (true, "Landlock"),
            (false, "best effort: a process can outlive a supervisor that is killed"),
            ACCOUNTED,
            FENCED,
        ]
    }

    fn outside_processes(&self, means: &'static str) -> (bool, &'static str) {
        match (self.landlock_abi >= 9, self.closes_unix_sockets()) {
            (true, _) => (true, means),
            (_, true) => (true, "Unix sockets are closed: a test that listens on one misses"),
            _ => (false, "outside Unix sockets are refused by the tracer alone"),
        }
    }
}
