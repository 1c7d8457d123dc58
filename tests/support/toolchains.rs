//! Where the binary under test and the real toolchains are.

use std::env;
use std::path::{Path, PathBuf};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// `$TOOLAHEAD_BIN`, else the binary that cargo built.
pub fn binary() -> PathBuf {
    let named = env::var_os("TOOLAHEAD_BIN").unwrap_or(env!("CARGO_BIN_EXE_toolahead").into());
    Path::new(&named).canonicalize().unwrap_or_else(|cause| panic!("no binary {named:?}: {cause}"))
}

/// What `scripts/install-toolchains.sh` installed: `python/` (a venv), `node/node_modules/`, `conda/`.
pub fn tools() -> PathBuf {
    let folder = tools_folder();
    assert!(folder.join("python").is_dir(), "no toolchains in {folder:?}: run scripts/test");
    folder
}

fn tools_folder() -> PathBuf {
    let named = env::var_os("TOOLAHEAD_TEST_TOOLS").unwrap_or("target/tools".into());
    repository().join(named)
}

pub(super) fn rustup_home() -> Option<PathBuf> {
    let default = || Some(env::home_dir()?.join(".rustup"));
    env::var_os("RUSTUP_HOME").map(PathBuf::from).or_else(default).filter(|home| home.is_dir())
}

/// The PATH of a test: the binary, the toolchains, then the system.
pub(super) fn search_path() -> Vec<PathBuf> {
    let outer = env::var_os("PATH").unwrap_or_default();
    let holder = |program| env::split_paths(&outer).find(|folder| folder.join(program).is_file());
    let system = ["/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"].map(PathBuf::from);
    let mut path = vec![binary().with_file_name("")];
    path.extend(["python/bin", "node/node_modules/.bin"].map(|bin| tools_folder().join(bin)));
    path.push(tools_folder().join("conda/bin"));
    let found = ["cargo", "node", "go"].into_iter().filter_map(holder);
    path.extend(found.filter(|folder| !system.contains(folder)));
    path.extend(system);
    path
}

/// The folders that the commands of a test must be able to reach.
pub(super) fn needed_folders() -> Vec<PathBuf> {
    let mut folders =
        vec![repository().to_owned(), env!("CARGO_TARGET_TMPDIR").into(), tools_folder()];
    folders.extend(rustup_home());
    folders.extend(search_path());
    folders.iter().filter_map(|folder| folder.canonicalize().ok()).collect()
}
