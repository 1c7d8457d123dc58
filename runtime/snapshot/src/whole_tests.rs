use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use super::*;
use crate::changed_input;

fn workspace() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join(".gitignore"), "ignored\n").unwrap();
    fs::write(root.path().join("ignored"), "one").unwrap();
    fs::write(root.path().join("source"), "one").unwrap();
    symlink("source", root.path().join("link")).unwrap();
    root
}

fn scan(cache: &mut StatCache, root: &Path) -> Snapshot {
    cache.scan(root, |_| false).unwrap()
}

#[test]
fn equal_trees_have_one_hash() {
    let (one, other) = (workspace(), workspace());
    let mut cache = StatCache::default();
    let snapshot = scan(&mut cache, one.path());
    assert_eq!(snapshot.hash, scan(&mut cache, other.path()).hash);
    assert_eq!(changed_input(&snapshot.inputs), None);
}

#[test]
fn each_kind_of_change_shows_in_the_hash_and_the_inputs() {
    let changes: [fn(&Path) -> std::io::Result<()>; 6] = [
        |root| fs::write(root.join("source"), "two"),
        |root| fs::write(root.join("ignored"), "two"),
        |root| fs::set_permissions(root.join("source"), Permissions::from_mode(0o755)),
        |root| fs::create_dir(root.join("empty")),
        |root| {
            fs::remove_file(root.join("link")).and_then(|()| symlink("ignored", root.join("link")))
        },
        |root| fs::rename(root.join("source"), root.join("renamed")),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let root = workspace();
        let mut cache = StatCache::default();
        let before = scan(&mut cache, root.path());
        change(root.path()).unwrap();
        assert_ne!(before.hash, scan(&mut cache, root.path()).hash, "change {index}");
        assert!(changed_input(&before.inputs).is_some(), "change {index}");
    }
}

#[test]
fn a_saved_cache_stands_in_for_reading_an_unchanged_file() {
    let (root, state) = (workspace(), tempfile::tempdir().unwrap());
    let large = root.path().join("large");
    fs::write(&large, vec![7; SMALL_BYTES as usize + 1]).unwrap();
    let mut cache = StatCache::default();
    let honest = scan(&mut cache, root.path()).hash;
    cache.known.get_mut(large.as_os_str().as_bytes()).unwrap().1 = Digest::default();
    cache.save(&state.path().join("cache")).unwrap();
    let mut cache = StatCache::load(&state.path().join("cache"));
    assert_ne!(scan(&mut cache, root.path()).hash, honest);

    fs::write(&large, vec![7; SMALL_BYTES as usize + 1]).unwrap();
    assert_eq!(scan(&mut cache, root.path()).hash, honest);
}
