//! What a run looks up, which the next run of its check will look up again.
//!
//! A spare makes those calls beforehand, in the command's place. So the paths are recorded and the
//! stub has its answers by the time they are wanted. A call too many only adds an input.

use std::collections::BTreeSet;
use std::fs;
use std::io;

use nix::unistd::Pid;
use rustix::fs::Statx;
use serde::{Deserialize, Serialize};
use toolahead_model::{FileKind, Location, wire};
use toolahead_profiles::{Class, Mark};
use toolahead_record::{NodeId, QuickMap, Read, Record};

use super::scene::{Fstats, Scene};
use super::stop::{Stop, Walk};
use crate::findings::Findings;
use crate::folder::lookups_in;
use crate::trace::{Lane, Shape, Stopped, SystemCall, Table, Tracee};

const MOST_LOOKUPS: usize = 20_000;
/// They hold up the command's start, by some 10 µs each.
const MOST_AT_THE_GATE: usize = 4000;
/// We never learn that the stub has used an answer. So each run leaves out one in this many of
/// those at the gate, and the ones that are still wanted come back.
const LEFT_OUT: usize = 16;

/// A call with an absolute path, less its addresses.
#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Lookup {
    number: u64,
    arguments: [u64; 6],
    path: Vec<u8>,
}

/// Each with where it led.
#[derive(Default)]
pub struct Lookups(QuickMap<Lookup, NodeId>);

/// As the file holds them.
#[derive(Default, Serialize, Deserialize)]
pub struct EarlierLookups {
    /// Those of settled paths, which a spare makes as soon as it is set up.
    early: Batch,
    /// The others wait for the gate, since the agent may yet change them.
    late: Batch,
    fstats: Fstats,
    /// Those that were patched for the stub.
    libraries: Vec<Location>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Batch {
    lookups: Vec<Lookup>,
    /// The folders among them that it listed.
    listed: Vec<Location>,
}

impl Lookups {
    /// For a call that was let through or answered, and changed nothing.
    pub fn note(&mut self, stop: &Stop) {
        if let [Walk { written, target: Some(target), .. }] = &stop.walks[..]
            && written.starts_with(b"/")
            && !target.touched
            // By /proc/self, the same path would lead us elsewhere.
            && !stop.passed.contains(&stop.scene.proc)
            && matches!(
                target.kind,
                None | Some(FileKind::File | FileKind::Directory | FileKind::Link)
            )
            && stop.call.lane == Lane::Notification
            && self.0.len() < MOST_LOOKUPS
            && let Some(shape) = Shape::of(stop.call.operation)
        {
            let SystemCall { number, arguments } = shape.pointing_at(stop.call.system_call(), 0, 0);
            self.0.insert(Lookup { number, arguments, path: written.clone() }, target.id);
        }
    }

    pub fn save(self, scene: &Scene) -> io::Result<()> {
        let record = &scene.stage.findings.record();
        let (early, mut late): (Vec<_>, Vec<_>) = (self.0.into_iter())
            .filter(|(_, id)| is_ordinary(record, *id))
            .partition(|(_, id)| is_settled(record, *id));
        // The run may go on to write such a file under another name, which our look would spoil.
        late.retain(|(_, id)| record[*id].live().is_none_or(|it| it.links == 1 || it.is_folder()));
        let turn = std::process::id() as usize;
        let late = (turn..).zip(late).filter(|(turn, _)| turn % LEFT_OUT != 0).map(|it| it.1);
        let libraries = scene.stub.iter().flat_map(|stub| stub.libraries.borrow().paths());
        let earlier = EarlierLookups {
            early: Batch::of(early, record),
            late: Batch::of(late.take(MOST_AT_THE_GATE), record),
            fstats: scene.fstats.take(),
            libraries: libraries.map(Location).collect(),
        };
        fs::write(lookups_in(scene.stage.run_folder()), wire::encode(&earlier)?)
    }
}

/// Whether it is an input, and the same to whoever names it.
fn is_ordinary(record: &Record, id: NodeId) -> bool {
    matches!(record[id].class(), Class::ReadOnly | Class::Exact)
        && record.lineage(id).all(|it| record[it].helper_path().is_none())
}

/// Whether neither the agent nor the next run is likely to change it.
fn is_settled(record: &Record, id: NodeId) -> bool {
    let (node, places) = (&record[id], &record.profile.places);
    let mut unsettled = places.temps.iter().chain([&places.workspace]).chain(&places.git_dir);
    let is_undated = node.live_kind() == Some(FileKind::Directory) && record.is_undated(id);
    !node.is_touched()
        && !node.is_busy()
        && !is_undated
        && (node.class() == Class::ReadOnly
            || !unsettled.any(|it| node.path().starts_with(it))
            || record.classes.has(Mark::Installed, node.path()))
}

impl EarlierLookups {
    /// Gives the scene what is no call, and returns the early ones and the late. Without the file a
    /// run is only slower.
    pub fn load_into(scene: &Scene) -> (Batch, Batch) {
        let bytes = fs::read(lookups_in(&scene.stage.job.runtime_dir));
        let earlier: Self = bytes.and_then(|it| wire::receive(&mut &it[..])).unwrap_or_default();
        scene.fstats.replace(earlier.fstats);
        if let Some(stub) = &scene.stub {
            for Location(library) in earlier.libraries {
                stub.libraries.borrow_mut().plan_ahead(library, scene.stage.findings);
            }
        }
        (earlier.early, earlier.late)
    }
}

impl Batch {
    fn of(lookups: impl IntoIterator<Item = (Lookup, NodeId)>, record: &Record) -> Self {
        let (lookups, ids): (_, BTreeSet<NodeId>) = lookups.into_iter().unzip();
        let listed = ids.into_iter().filter(|id| record.is_listed(*id));
        Self { lookups, listed: listed.map(|id| Location(record[id].path().to_owned())).collect() }
    }

    /// Has `decide` see each as a call of this very process.
    pub fn make_again(self, findings: &Findings, table: &Table, mut decide: impl FnMut(&Stopped)) {
        for Location(folder) in self.listed {
            let mut record = findings.record();
            let id = record.at(&folder);
            record.read(id, Read::Entries);
        }
        let mut status = [0u8; size_of::<Statx>()];
        for Lookup { number, arguments, mut path } in self.lookups {
            let Some(entry) = table.get(number) else { continue };
            let Some(shape) = Shape::of(entry.operation) else { continue };
            path.push(0);
            let [path, status] = [path.as_mut_ptr(), status.as_mut_ptr()];
            let [path, status] = [path, status].map(|it| it.expose_provenance() as u64);
            let call = shape.pointing_at(SystemCall { number, arguments }, path, status);
            decide(&Stopped {
                tracee: Tracee(Pid::this()),
                lane: Lane::Notification,
                name: entry.name,
                number,
                operation: entry.operation,
                arguments: call.arguments,
                command: None,
                has_job_control: false,
            });
        }
    }
}
