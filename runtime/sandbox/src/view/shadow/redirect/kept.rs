//! What the shadow keeps from one call to the next.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use toolahead_record::NodeId;

use crate::job::Host;
use crate::processes::Processes;
use crate::trace::{Registers, Tracee};
use crate::view::shadow::state::Shadow;

pub struct Kept<'a> {
    pub shadow: &'a Shadow,
    pub processes: &'a Processes,
    pub host: &'a Host,
    /// Memory of ours in each thread. Below the stack would not do: Go keeps other stacks there.
    pub scratch: HashMap<Tracee, u64>,
    pub running: HashMap<Tracee, (Registers, Then)>,
    /// Live files that the run opened, and folders that it renamed with such files in them.
    pub lent: HashSet<NodeId>,
    pub watched: HashSet<NodeId>,
    /// Folders whose watches are on their copies, and so tell of all but the removal of a live file.
    pub watched_copies: HashSet<NodeId>,
    /// Live files on which the run believes it has had a lock.
    pub locked: HashSet<NodeId>,
    pub endpoints: Endpoints,
    /// How many programs and files of /proc have been served from the folder of aliases.
    pub served: usize,
}

impl<'a> Kept<'a> {
    pub fn new(shadow: &'a Shadow, processes: &'a Processes, host: &'a Host) -> Self {
        let (scratch, running, lent, watched, locked, endpoints, served) = Default::default();
        Self {
            shadow,
            processes,
            host,
            scratch,
            running,
            lent,
            watched,
            watched_copies: HashSet::new(),
            locked,
            endpoints,
            served,
        }
    }

    pub fn alias(&self, alias: usize) -> PathBuf {
        self.shadow.aliases.join(alias.to_string())
    }
}

/// What is left to do when a call returns.
pub enum Then {
    Nothing,
    /// It was our `mmap`; the thread now makes its own call again.
    Repeat,
    /// One of /proc's links may have named the shadow.
    MapLink {
        buffer: u64,
        room: usize,
    },
    /// A program is to find this in `AT_EXECFN`.
    NameProgram(Vec<u8>),
    CheckPrivilege,
    /// The new socket stands in for one that the run may not have.
    NoteInert,
    /// A socket was bound to an alias, and now gets the name that the run asked for.
    NameSocket {
        id: NodeId,
        alias: usize,
    },
    /// An address that the call returned may be an alias, or name a port that the kernel picked.
    MapAddress {
        buffer: u64,
        length: u64,
        room: usize,
    },
}

/// Sockets are known by their inodes.
#[derive(Default)]
pub struct Endpoints {
    pub used_internet: bool,
    /// The ports that the kernel has picked for it, on which nobody else can be counting.
    pub given_ports: HashSet<u16>,
    pub inert: HashSet<u64>,
    pub own: HashSet<u64>,
    /// The address that the run asked for, by the socket that has another port instead.
    pub stand_ins: HashMap<u64, Vec<u8>>,
    /// The ports that such sockets asked for, if for datagrams. They must be free at the claim.
    pub datagram_ports: HashSet<u16>,
    pub own_names: HashSet<Vec<u8>>,
    /// By alias, the path as the run wrote it. The upper's own is too long for a socket's address.
    pub aliases: Vec<Vec<u8>>,
}

impl Endpoints {
    pub fn note_inert(&mut self, tracee: Tracee, descriptor: i32) {
        self.inert.extend(inode_of(tracee, descriptor));
    }
}

pub fn inode_of(tracee: Tracee, descriptor: i32) -> Option<u64> {
    let link = PathBuf::from(format!("/proc/{}/fd/{descriptor}", tracee.0));
    toolahead_fs::stamp_behind(&link).ok()?.map(|found| found.inode)
}
