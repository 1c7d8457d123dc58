use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::Path;

use toolahead_model::{Meta, Timestamp};

use super::*;

const MB: u64 = 1 << 20;

fn sparse(path: &Path, size: u64, data_at: &[u64]) -> File {
    let file = File::options().read(true).write(true).create_new(true).open(path).unwrap();
    data_at.iter().for_each(|offset| file.write_all_at(b"data", *offset).unwrap());
    file.set_len(size).unwrap();
    file
}

fn blocks(path: &Path) -> u64 {
    path.metadata().unwrap().blocks()
}

#[test]
fn a_copy_has_the_holes_metadata_and_times_of_its_original() {
    let root = tempfile::tempdir().unwrap();
    let at = |name: &str| root.path().join(name);
    sparse(&at("file"), 64 * MB, &[0, 9 * MB]);
    fs::create_dir(at("folder")).unwrap();
    symlink("nowhere", at("link")).unwrap();
    for name in ["file", "folder", "link"] {
        let original = Pinned::at(&at(name)).unwrap();
        let xattrs = vec![(b"user.mark".to_vec(), b"1".to_vec())];
        original.set_meta(&Meta { mode: 0o550, xattrs, ..original.meta().unwrap() }).unwrap();
        original.set_times(None, Some(Timestamp(-1_500_000_000))).unwrap();
        let copied = format!("{name}-copy");
        copy(&at(name), File::open(root.path()).unwrap(), copied.as_ref()).unwrap();
        let copied = Pinned::at(&at(&copied)).unwrap();
        assert_eq!(copied.meta().unwrap(), original.meta().unwrap());
        assert_eq!(copied.meta().unwrap().xattrs.len(), usize::from(name != "link"));
        assert_eq!(copied.stamp().unwrap().mtime, Timestamp(-1_500_000_000));
    }
    assert_eq!(fs::read(at("file")).unwrap(), fs::read(at("file-copy")).unwrap());
    assert_eq!(blocks(&at("file-copy")), blocks(&at("file")));
}

#[test]
fn copying_the_differing_ranges_makes_two_files_equal_in_bytes_and_holes() {
    let layouts: [(u64, &[u64]); 5] =
        [(0, &[]), (4, &[0]), (3 * MB, &[MB]), (3 * MB, &[0, 2 * MB]), (8 * MB, &[0, MB, 7 * MB])];
    for (old, new) in layouts.iter().flat_map(|old| layouts.iter().map(move |new| (old, new))) {
        let root = tempfile::tempdir().unwrap();
        let (live, staged) = (root.path().join("live"), root.path().join("staged"));
        let (to, from) = (sparse(&live, old.0, old.1), sparse(&staged, new.0, new.1));
        let ranges = differing_ranges(&to, &from).unwrap();
        assert_eq!(ranges.is_empty(), old == new);
        ranges.into_iter().for_each(|range| copy_range(&from, &to, range).unwrap());
        to.set_len(new.0).unwrap();
        assert!(fs::read(&live).unwrap() == fs::read(&staged).unwrap(), "{old:?} to {new:?}");
        assert_eq!(blocks(&live), blocks(&staged), "{old:?} to {new:?}");
    }
}

#[test]
fn no_link_is_followed_on_the_way_to_a_folder() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path().canonicalize().unwrap();
    fs::create_dir(root.join("real")).unwrap();
    symlink("real", root.join("link")).unwrap();
    let mut folders = Folders::default();
    assert!(folders.holder(&root.join("real/a")).is_ok());
    assert!(folders.holder(&root.join("link/a")).is_err());
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_in_memory_may_change_unseen_whatever_its_size_and_age() {
    let file = tempfile::tempfile_in("/dev/shm").unwrap();
    assert_eq!(crate::may_change_unseen(&file, false), Some(true));
}
