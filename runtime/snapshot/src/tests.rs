use std::path::{Path, PathBuf};
use std::process::Command;

use toolahead_model::{Digest, FileKind, Foreseen, Input, Miss, Seen};

use super::*;

fn sh(root: &Path, script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).current_dir(root).status().unwrap().success());
}

fn workspace() -> (tempfile::TempDir, PathBuf) {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap();
    sh(&root, "mkdir d; echo one | tee a d/b > /dev/null; ln -s a link; touch -t 200101010000 d");
    (scratch, root)
}

/// Every path below `root`, with each folder listed.
fn scan(root: &Path) -> Vec<Input> {
    let (mut inputs, mut pending) = (Vec::new(), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        let mut seen = observe(&path).unwrap();
        if let Seen::Present { stamp, folder: Some(folder), .. } = &mut seen {
            **folder = look_into(&path, stamp, &[]).unwrap();
        }
        assert!(toolahead_fs::settle(seen.stamp().unwrap().ctime));
        let names = seen.listing().into_iter().flat_map(|listing| listing.entries());
        pending.extend(names.map(|(name, _)| path.join(name)));
        inputs.push(Input { path, seen });
    }
    inputs
}

fn hash_of(inputs: &[Input]) -> Digest {
    snapshot_hash(inputs.iter().map(|input| (input.path.as_path(), &input.seen)))
}

/// Why a claim misses, with the root cut from the path; empty for a hit.
fn claim(root: &Path, inputs: &[Input], hash: Digest) -> String {
    match validate(inputs, hash, Rights::Unknown) {
        Ok(()) => String::new(),
        Err(Miss::InputChanged(why)) => why.replace(&format!("{}/", root.display()), ""),
        Err(other) => other.to_string(),
    }
}

#[test]
fn each_kind_of_change_moves_the_snapshot_hash_and_is_named() {
    for (change, why) in [
        ("true", ""),
        ("echo two > a", "a was changed"),
        ("chmod +x a", "a has another mode"),
        ("chmod 700 d", "d has another mode"),
        ("ln -f a d/b", "d/b was changed"),
        ("mkdir d/e", "d/e appeared in a listed folder"),
        ("rm d/b", "d/b left a listed folder"),
        ("ln -sf d link", "link was changed"),
        ("mv a aside; mv aside a", "a was changed"),
    ] {
        let (_scratch, root) = workspace();
        let inputs = scan(&root);
        sh(&root, change);
        assert_eq!(claim(&root, &inputs, hash_of(&inputs)), why, "{change}");
        assert_eq!(changed_input(&inputs, &[]).is_some(), !why.is_empty(), "{change}");
        let is_same = hash_of(&scan(&root)) == hash_of(&inputs);
        assert_eq!(is_same, why.is_empty(), "{change}");
    }
}

#[test]
fn the_snapshot_hash_decides_though_every_input_holds() {
    let (_scratch, root) = workspace();
    let inputs = scan(&root);
    assert!(claim(&root, &inputs[1..], hash_of(&inputs)).contains("snapshot hash"));
}

#[test]
fn a_folder_counts_by_its_attributes_and_by_its_mtime_only_if_that_was_seen() {
    let (_scratch, root) = workspace();
    let folder = |dated| {
        let mut seen = observe(&root.join("d")).unwrap();
        let Seen::Present { folder: Some(folder), .. } = &mut seen else { panic!("{seen:?}") };
        folder.dated = dated;
        [Input { path: root.join("d"), seen }]
    };
    let (passed, dated) = (folder(false), folder(true));
    sh(&root, "touch d/c");
    assert_eq!(claim(&root, &passed, hash_of(&passed)), "");
    assert_eq!(claim(&root, &dated, hash_of(&dated)), "d has another mtime");
    let marked = folder(false);
    let pinned = toolahead_fs::Pinned::at(&root.join("d")).unwrap();
    let mut meta = pinned.meta().unwrap();
    meta.xattrs.push((b"user.mark".to_vec(), b"1".to_vec()));
    pinned.set_meta(&meta).unwrap();
    assert_eq!(claim(&root, &marked, hash_of(&marked)), "d has other attributes");
}

#[test]
fn a_foreseen_entry_must_be_there_at_the_claim_and_need_not_be_before() {
    let (_scratch, root) = workspace();
    let (path, kind, mode) = (root.join("d/log"), FileKind::File, 0o600);
    let foreseen = [Foreseen { path: path.clone(), kind, mode, redirect: None }];
    let stamp = toolahead_fs::stamp(&root.join("d")).unwrap().unwrap();
    let folder = Some(Box::new(look_into(&root.join("d"), &stamp, &foreseen).unwrap()));
    let listed = Seen::Present { stamp, opened: true, content: None, folder };
    let inputs = [
        Input { path: root.join("d"), seen: listed },
        Input { path, seen: Seen::Foreseen { kind, mode } },
    ];
    for (change, why) in [
        ("true", "d/log left a listed folder"),
        ("touch d/log; chmod 600 d/log", ""),
        ("echo full > d/log", "d/log is not what the last call had there"),
    ] {
        sh(&root, change);
        assert_eq!(changed_input(&inputs, &foreseen), None);
        assert_eq!(claim(&root, &inputs, hash_of(&inputs)), why);
    }
}
