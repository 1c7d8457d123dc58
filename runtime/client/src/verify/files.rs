//! Comparing the workspace after a real run with what a replay would have left.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use toolahead_model::{Change, Effect, Prepared, Stamp};
use toolahead_replay::Difference;
use toolahead_snapshot::Ignores;

use super::text;

/// A larger file is compared by its bytes alone.
const LONGEST_TEXT: u64 = 16 << 20;

/// Files and folders in which tools keep times, inode numbers or random names.
#[rustfmt::skip]
const BOOKKEEPING: &[&str] = &[
    ".cache", ".coverage", ".dart_tool", ".eslintcache", ".fingerprint", ".git", ".gradle", ".hypothesis",
    ".mix", ".mypy_cache", ".next", ".ninja_deps", ".ninja_log", ".nx", ".nyc_output", ".phpunit.cache",
    ".phpunit.result.cache", ".pytest_cache", ".ruff_cache", ".turbo", ".vite", "TestResults",
    "Testing/Temporary", "coverage/tmp", "debug/incremental", "jacoco.exec", "log/test.log",
    "release/incremental", "surefire-reports", "test-results/test/binary",
];

/// The files and folders of a workspace.
pub type Survey = BTreeMap<PathBuf, Stamp>;

/// Each as a sentence that begins with its path.
pub fn differences(
    prepared: &Prepared,
    workspace: &Path,
    before: &Survey,
    foreseen: &[PathBuf],
) -> Vec<String> {
    let told = toolahead_replay::differences(prepared).into_iter().filter_map(|(path, how)| {
        let how = match how {
            Difference::Presence => "is not there as after the run ahead",
            Difference::Metadata => "has another mode, owner or attribute",
            Difference::Content if reads_the_same(prepared, &path) => return None,
            Difference::Content => "has other content",
        };
        Some((path, how))
    });
    let mut expected: HashSet<&Path> = prepared.effects.iter().flat_map(Effect::paths).collect();
    expected.extend(foreseen.iter().map(PathBuf::as_path));
    let moved = prepared.effects.iter().filter(|it| matches!(it.change, Change::Moved { .. }));
    let moved: Vec<&Path> = moved.flat_map(Effect::paths).collect();
    let untold = changes(before, &survey(workspace)).into_iter().filter(|(path, _)| {
        !expected.contains(&**path) && !moved.iter().any(|folder| path.starts_with(folder))
    });
    let all = told.chain(untold);
    let sentence = |(path, how): (PathBuf, &str)| {
        let path = path.strip_prefix(workspace).ok()?;
        let is_bookkeeping =
            path.ancestors().any(|above| BOOKKEEPING.iter().any(|it| above.ends_with(it)));
        // rustc gives the members of an rlib random names. What is linked from it is compared.
        let is_rlib = path.extension().is_some_and(|ending| ending == "rlib");
        let is_coverage = path.file_name()?.as_encoded_bytes().starts_with(b".coverage.");
        (!is_bookkeeping && !is_rlib && !is_coverage).then(|| format!("{} {how}", path.display()))
    };
    all.filter_map(sentence).collect()
}

/// Reports hold durations, as output does.
fn reads_the_same(prepared: &Prepared, path: &Path) -> bool {
    let read = |path: &Path| {
        fs::metadata(path).ok().filter(|it| it.is_file() && it.len() <= LONGEST_TEXT)?;
        fs::read_to_string(path).ok()
    };
    let mut effects = prepared.effects.iter().filter(|effect| effect.path == path);
    let staged = effects.find_map(|effect| effect.change.staged());
    let texts = staged.and_then(read).zip(read(path));
    texts.is_some_and(|(ahead, real)| text::agree(&ahead, &real))
}

fn changes(before: &Survey, after: &Survey) -> Vec<(PathBuf, &'static str)> {
    let is_kept = |was: &Stamp, is: &Stamp| match is.is_folder() {
        true => {
            (was.kind, was.mode, was.owner, was.group) == (is.kind, is.mode, is.owner, is.group)
        }
        // A ctime moves with another name for the file, and with a `chmod` that changes nothing.
        false => *was == Stamp { links: was.links, ctime: was.ctime, ..*is },
    };
    let written =
        after.iter().filter(|(path, is)| !before.get(*path).is_some_and(|was| is_kept(was, is)));
    // One that `after` lacks may only be ignored by now.
    let removed = before.keys().filter(|path| path.symlink_metadata().is_err());
    (written.map(|(path, _)| (path.clone(), "was written only during the real run")))
        .chain(removed.map(|path| (path.clone(), "was removed only during the real run")))
        .collect()
}

/// Not the files that git ignores, since a server may be writing its log meanwhile.
pub fn survey(workspace: &Path) -> Survey {
    let outputs =
        [toolahead_fs::stamp_of(std::io::stdout()), toolahead_fs::stamp_of(std::io::stderr())];
    let outputs: Vec<_> = outputs.into_iter().flatten().map(|it| it.identity()).collect();
    let (mut ignores, mut found) = (Ignores::new(workspace), Survey::new());
    let mut pending = vec![workspace.to_owned()];
    while let Some(folder) = pending.pop() {
        for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()) {
            let Ok(Some(stamp)) = toolahead_fs::stamp(&path) else { continue };
            if ignores.is_tool_output(&path, stamp.is_folder())
                || outputs.contains(&stamp.identity())
            {
                continue;
            }
            // A checkout below this one is another project.
            if stamp.is_folder() && !path.join(".git").exists() {
                pending.push(path.clone());
            }
            found.insert(path, stamp);
        }
    }
    found
}
