use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use toolahead_model::{Output, Prepared, Status, Timestamp};

use crate::plan::{Plan, Step};
use crate::rehearsal::Rehearsal;
use crate::transaction::{apply_with, recover_with};
use crate::{Difference, Failed, Journals, Times, differences, manifest};

const SETUP: &str =
    "mkdir d; mkdir d/e; write a one; write b two; write d/c three; write d/e/f four; ln b d/b";

/// Between them they take every kind of step.
const SCRIPTS: [&str; 5] = [
    "write a longer; chmod a 400; write d/c x; append d/e/f more; mark d 1; date b 1000",
    "mv d old; symlink d old; write n new; mv n a; ln a old/a",
    "mv a t; mv d/c a; mv t d/c; mkdir m; write m/n new; chmod m 555",
    "rm d/e/f; rmdir d/e; write d/e file; rm a; mkdir a; mv b a/b",
    "mv d/e top; mv d top/d; append top/d/c more; rm top/f",
];

type Files = BTreeMap<String, String>;

struct Claim {
    rehearsal: Rehearsal,
    prepared: Prepared,
    folder: PathBuf,
    journals: Journals,
    before: Files,
}

impl Claim {
    /// `None` if the run is tainted.
    fn new(script: &str) -> Option<Self> {
        let mut rehearsal = Rehearsal::new(SETUP);
        let (outcome, taints) = rehearsal.run(script);
        let prepared = Prepared {
            status: Status::Exited(0),
            output: Output::default(),
            inputs: Vec::new(),
            snapshot_hash: Default::default(),
            effects: outcome.effects,
            started: rehearsal.started,
            records_times: true,
            writes: outcome.writes,
            locks: outcome.locks,
            sockets: Default::default(),
            asked: Default::default(),
            wall: Duration::from_secs(600),
            cpu: Duration::ZERO,
        };
        let folder = rehearsal.root.join("runs/1");
        fs::create_dir_all(&folder).unwrap();
        manifest::save(&manifest::path_in(&folder), &prepared).unwrap();
        let (journals, before) =
            (Journals::of(&rehearsal.live, &rehearsal.root), rehearsal.describe());
        taints.is_empty().then_some(Self { rehearsal, prepared, folder, journals, before })
    }

    /// Calls `meddle` at the checkpoint with this number. Says too whether there was one.
    fn apply(&self, at: usize, meddle: impl Fn() -> io::Result<()>) -> (Result<(), Failed>, bool) {
        let mut count = 0;
        let mut checkpoint = || {
            count += 1;
            if count - 1 == at { meddle() } else { Ok(()) }
        };
        let times = Times::OfTheClaim(toolahead_fs::now());
        let applied = apply_with(
            &self.prepared,
            &self.folder,
            times,
            &self.journals,
            || Ok(()),
            &mut checkpoint,
        );
        (applied, count > at)
    }

    fn files(&self) -> Files {
        assert_eq!(self.journals.progress(), None, "a journal is left");
        self.rehearsal.describe()
    }
}

fn after_a_real_run(script: &str) -> Files {
    let twin = Rehearsal::new(SETUP);
    twin.run_live(script);
    twin.describe()
}

/// Unwinds without a message. Nothing in a commit cleans up on the way.
fn kill() -> io::Result<()> {
    resume_unwind(Box::new(()))
}

#[test]
fn a_failure_at_any_step_leaves_the_files_as_before_or_as_after() {
    for script in SCRIPTS {
        let (after, mut rolled_back) = (after_a_real_run(script), 0);
        for at in 0.. {
            let claim = Claim::new(script).unwrap();
            let (applied, was_reached) = claim.apply(at, || Err(io::ErrorKind::StorageFull.into()));
            match applied {
                Ok(()) => assert_eq!(claim.files(), after, "{script}, at {at}"),
                Err(Failed::RolledBack(_)) => {
                    assert_eq!(claim.files(), claim.before, "{script}, at {at}")
                }
                Err(torn) => panic!("{script}, at {at}: {torn:?}"),
            }
            rolled_back += usize::from(applied.is_err());
            if !was_reached {
                break;
            }
        }
        assert!(rolled_back > 5, "{script} was rolled back only {rolled_back} times");
    }
}

#[test]
fn a_kill_at_any_step_is_rolled_back_even_if_the_recovery_is_killed_too() {
    for script in SCRIPTS {
        let (after, mut was_committed) = (after_a_real_run(script), false);
        for at in 0.. {
            let claim = Claim::new(script).unwrap();
            if catch_unwind(AssertUnwindSafe(|| claim.apply(at, kill))).is_ok() {
                break;
            }
            let mut count = 0;
            let mut kill_later = || {
                count += 1;
                if count == at / 2 { kill() } else { Ok(()) }
            };
            let _ = catch_unwind(AssertUnwindSafe(|| {
                recover_with(&claim.journals, &mut kill_later).unwrap()
            }));
            crate::recover(&claim.journals).unwrap();
            was_committed |= at > 0 && claim.files() == after;
            assert_eq!(
                &claim.files(),
                if was_committed { &after } else { &claim.before },
                "{script}, at {at}"
            );
        }
    }
}

#[test]
fn the_journal_moves_while_new_files_are_brought_and_taken_away_again() {
    let claim = Claim::new("write n1 x; write n2 x; write n3 x; write n4 x").unwrap();
    let mut moved = Vec::new();
    let mut look = || {
        moved.push(claim.journals.progress() != Some(Timestamp(0)));
        fs::File::open(claim.rehearsal.root.join("journal"))?.set_modified(std::time::UNIX_EPOCH)
    };
    let Claim { prepared, folder, journals, .. } = &claim;
    let give_up = || Err(toolahead_model::Miss::Expired);
    apply_with(prepared, folder, Times::OfTheRun, journals, give_up, &mut look).unwrap_err();
    // A step of the commit has two checkpoints.
    assert!(moved.len() >= 8 && !moved.windows(2).any(|pair| pair == [false; 2]), "{moved:?}");
}

#[test]
fn an_edit_at_any_step_survives() {
    let edits = ["append a EDIT", "write new EDIT; mv new a", "write d/e/mine EDIT"];
    for (script, edit) in SCRIPTS[..4].iter().flat_map(|script| edits.map(|edit| (script, edit))) {
        for at in 0.. {
            let claim = Claim::new(script).unwrap();
            let holds_edit = || claim.rehearsal.describe().values().any(|it| it.contains("EDIT"));
            let state = std::cell::Cell::new((false, false));
            let (applied, was_reached) = claim.apply(at, || {
                // In the microseconds in which one file is rewritten, as in a real run, the later write wins.
                let is_being_rewritten = script.starts_with("write a") && (1..4).contains(&at);
                if !is_being_rewritten {
                    claim.rehearsal.run_live(edit);
                    state.set((true, holds_edit()));
                }
                Ok(())
            });
            assert_eq!(holds_edit(), state.get().1, "{script}; {edit}, at {at}: {applied:?}");
            if let (Err(Failed::RolledBack(_)), true) = (&applied, state.get().1) {
                let changed = claim
                    .files()
                    .into_iter()
                    .filter(|(name, it)| claim.before.get(name) != Some(it));
                assert!(
                    changed.map(|(_, it)| it).all(|it| it.contains("EDIT")),
                    "{script}; {edit}, at {at}"
                );
            }
            if !was_reached {
                break;
            }
        }
    }
}

#[test]
fn an_edit_on_top_of_a_step_that_must_be_undone_is_torn_and_named() {
    let claim = Claim::new("write a new; write d/c new").unwrap();
    let (applied, _) = claim.apply(4, || {
        claim.rehearsal.run_live("append a EDIT; append d/c EDIT");
        Ok(())
    });
    let Err(Failed::Torn(torn)) = applied else { panic!("{applied:?}") };
    assert!(torn.to_string().contains("live/a: it was edited meanwhile"), "{torn}");
    let read = |name| fs::read_to_string(claim.rehearsal.live.join(name)).unwrap();
    assert_eq!([read("a"), read("d/c")], ["newEDIT", "threeEDIT"]);
}

#[test]
fn random_operations_are_replayed_exactly() {
    let names = ["a", "b", "n", "d", "d/b", "d/c", "d/e", "d/e/f", "n/c", "n/e"];
    let operations = [
        "write P x",
        "append P y",
        "mkdir P",
        "rm P",
        "rmdir P",
        "mv P P",
        "mv P P",
        "mv P P",
        "ln P P",
        "chmod P 750",
        "mark P 1",
    ];
    let (mut state, mut replayed) = (1_u64, 0);
    let mut below = |limit: usize| {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % limit
    };
    for _ in 0..200 {
        let chosen: Vec<&str> = (0..12).map(|_| operations[below(operations.len())]).collect();
        let words = chosen.join(" ; ");
        let words =
            words.split(' ').map(|word| if word == "P" { names[below(names.len())] } else { word });
        let script = words.collect::<Vec<_>>().join(" ");
        let Some(claim) = Claim::new(&script) else { continue };
        claim.apply(usize::MAX, kill).0.unwrap();
        assert_eq!(claim.files(), after_a_real_run(&script), "{script}");
        replayed += 1;
    }
    assert!(replayed > 60, "only {replayed} scripts were clean");
}

#[test]
fn a_file_that_replaces_another_and_a_plain_move_take_one_rename_each() {
    let claim = Claim::new("write n new; mv n a; mv d e").unwrap();
    let plan = Plan::new(&claim.prepared, Times::OfTheRun);
    let renames = plan.steps.iter().map(|step| match step {
        Step::Rename { to, displaced, .. } => {
            (to.file_name().unwrap().to_str().unwrap(), displaced.is_some())
        }
        _ => ("another step", false),
    });
    assert_eq!(renames.collect::<Vec<_>>(), [("e", false), ("a", true)]);
}

#[test]
fn fresh_files_keep_their_order_and_the_runs_times_only_while_nothing_else_has_changed() {
    let mut claim = Claim::new("write n 1; write m 2").unwrap();
    let (live, claimed) = (claim.rehearsal.live.clone(), Timestamp(7));
    claim.prepared.started = toolahead_fs::now();
    toolahead_fs::wait_until_past(claim.prepared.started);
    assert_eq!(Times::choose(&claim.prepared, &live, &[], claimed), Times::OfTheRun);
    claim.rehearsal.run_live("write d/e/built x");
    assert_eq!(Times::choose(&claim.prepared, &live, &[], claimed), Times::OfTheClaim(claimed));

    let mtime = |path: PathBuf| toolahead_fs::stamp(&path).unwrap().unwrap().mtime;
    let in_view = ["n", "m"].map(|name| mtime(claim.rehearsal.root.join("view").join(name)));
    claim.apply(usize::MAX, kill).0.unwrap();
    claim.rehearsal.run_live("write later x");
    let [built, first, second, later] =
        ["d/e/built", "n", "m", "later"].map(|it| mtime(live.join(it)));
    assert!(built <= first && second < later);
    assert_eq!(first.cmp(&second), in_view[0].cmp(&in_view[1]));
}

#[test]
fn a_real_run_is_compared_with_the_effects() {
    let script = "write a new; mv b z; write n 1; rm d/c";
    let found = |real: &str| {
        let claim = Claim::new(script).unwrap();
        claim.rehearsal.run_live(real);
        let name = |path: PathBuf| path.file_name().unwrap().to_str().unwrap().to_owned();
        Vec::from_iter(
            differences(&claim.prepared).into_iter().map(|(path, how)| (name(path), how)),
        )
    };
    assert_eq!(found(script), []);
    let expected =
        [("a", Difference::Content), ("c", Difference::Presence), ("n", Difference::Metadata)];
    assert_eq!(
        found("write a other; mv b z; write n 1; chmod n 700"),
        expected.map(|(name, how)| (name.to_owned(), how))
    );
}
