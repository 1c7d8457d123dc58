//! What a run looks up in its toolchain, which the next run of its check will look up again.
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

use super::scene::Scene;
use super::stop::{Stop, Walk};
use crate::folder::lookups_in;
use crate::trace::{Lane, Shape, Stopped, SystemCall, Table, Tracee};

const MOST_LOOKUPS: usize = 20_000;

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
    lookups: Vec<Lookup>,
    /// The numbers and the arguments of the calls by which it took the status of open files.
    fstats: [Option<(u64, [u64; 6])>; 2],
    /// The folders among them that it listed.
    listed: Vec<Location>,
    /// Those that were patched for the stub.
    libraries: Vec<Location>,
}

impl Lookups {
    /// For a call that was let through or answered, and changed nothing.
    pub fn note(&mut self, stop: &Stop) {
        if let [Walk { written, target: Some(target), .. }] = &stop.walks[..]
            && written.starts_with(b"/")
            && !target.touched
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
        let settled = self.0.into_iter().filter(|(_, id)| is_settled(record, *id));
        let (lookups, ids): (_, BTreeSet<NodeId>) = settled.unzip();
        let listed = ids.into_iter().filter(|id| record.is_listed(*id));
        let listed = listed.map(|id| Location(record[id].path().to_owned())).collect();
        let fstats =
            scene.last_fstats.each_ref().map(|call| call.get().map(|it| (it.number, it.arguments)));
        let libraries = scene.stub.iter().flat_map(|stub| stub.libraries.borrow().paths());
        let earlier = EarlierLookups {
            lookups,
            fstats,
            listed,
            libraries: libraries.map(Location).collect(),
        };
        fs::write(lookups_in(scene.stage.run_folder()), wire::encode(&earlier)?)
    }
}

/// Whether neither the agent nor the next run is likely to change it.
fn is_settled(record: &Record, id: NodeId) -> bool {
    let (node, places) = (&record[id], &record.profile.places);
    let mut unsettled = places.temps.iter().chain([&places.workspace]).chain(&places.git_dir);
    let is_undated = node.live_kind() == Some(FileKind::Directory) && record.is_undated(id);
    !node.is_touched()
        && !node.is_busy()
        && !is_undated
        && record.lineage(id).all(|it| record[it].helper_path().is_none())
        && match node.class() {
            Class::ReadOnly => true,
            Class::Exact => {
                !unsettled.any(|it| node.path().starts_with(it))
                    || record.classes.has(Mark::Installed, node.path())
            }
            _ => false,
        }
}

impl EarlierLookups {
    /// Gives the scene what is no call. Without the file a run is only slower.
    pub fn load_into(scene: &Scene) -> Self {
        let bytes = fs::read(lookups_in(&scene.stage.job.runtime_dir));
        let mut earlier: Self =
            bytes.and_then(|it| wire::receive(&mut &it[..])).unwrap_or_default();
        for (last, call) in scene.last_fstats.iter().zip(earlier.fstats) {
            last.set(call.map(|(number, arguments)| SystemCall { number, arguments }));
        }
        for Location(folder) in earlier.listed.drain(..) {
            let mut record = scene.stage.findings.record();
            let id = record.at(&folder);
            record.read(id, Read::Entries);
        }
        if let Some(stub) = &scene.stub {
            for Location(library) in earlier.libraries.drain(..) {
                stub.libraries.borrow_mut().plan_ahead(library, scene.stage.findings);
            }
        }
        earlier
    }

    /// Has `decide` see each as a call of this very process.
    pub fn make_again(self, table: &Table, mut decide: impl FnMut(&Stopped)) {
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
