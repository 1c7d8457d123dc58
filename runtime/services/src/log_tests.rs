use std::os::unix::fs::symlink;

use super::*;

#[test]
fn a_log_is_bounded_and_keeps_the_latest() {
    let workspace = tempfile::tempdir().unwrap();
    let path = path(workspace.path(), "web");
    let mut log = Log::new(&path);
    for _ in 0..50 {
        log.append(&[b'x'; 64 << 10]).unwrap();
    }
    note(&path, "the end\n");
    let sizes = fs::read_dir(path.parent().unwrap())
        .unwrap()
        .map(|entry| entry.unwrap().metadata().unwrap().len());
    assert!(sizes.sum::<u64>() <= 2 * SIZE_LIMIT);
    assert!(fs::read_to_string(&path).unwrap().ends_with("x[ToolAhead] the end\\n\n"));
}

#[test]
fn a_removed_log_comes_back() {
    let workspace = tempfile::tempdir().unwrap();
    let path = path(workspace.path(), "web");
    let mut log = Log::new(&path);
    log.append(b"before").unwrap();
    fs::remove_dir_all(workspace.path().join(".toolahead")).unwrap();
    log.append(b"after").unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "after");
}

#[test]
fn no_link_leads_a_log_out_of_the_workspace() {
    for (link, target) in
        [(".toolahead", ""), (".toolahead/services", ""), (".toolahead/services/web.log", "file")]
    {
        let (workspace, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let link = workspace.path().join(link);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(outside.path().join(target), link).unwrap();
        assert!(Log::new(&path(workspace.path(), "web")).append(b"text").is_err());
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    }
}
