//! What the path of an edited file says about the next check.

use serde::{Deserialize, Serialize};
use toolahead_model::Check;

const PROSE: [&str; 6] = ["adoc", "md", "mdx", "rst", "txt", "svg"];

/// A path below the workspace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Edited(pub String);

/// How closely a check's arguments point at an edited file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Aim {
    /// It names other files or folders.
    Elsewhere,
    /// It names no path.
    Everything,
    /// It names a folder that holds the file.
    Folder,
    /// It names the file, or the file's test.
    File,
}

pub(crate) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// `parser` for `parser.py`, `test_parser.py`, `parser_test.go` and `parser.spec.ts`.
pub(crate) fn subject(name: &str) -> &str {
    let stem = name.split('.').next().unwrap_or(name);
    let stem = stem.strip_prefix("test_").unwrap_or(stem);
    ["_test", "_tests", "_spec", "Test"]
        .iter()
        .find_map(|end| stem.strip_suffix(end))
        .unwrap_or(stem)
}

/// The path in an argument: `./pkg/...` is Go's, `file.py::test` is pytest's.
pub(crate) fn named_path(word: &str) -> &str {
    let named = word.split_once("::").map_or(word, |(file, _)| file);
    named.trim_start_matches("./").trim_end_matches(['.', '/'])
}

fn is_below(path: &str, folder: &str) -> bool {
    folder.is_empty() || path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'))
}

impl Edited {
    pub fn folder(&self) -> &str {
        split(&self.0).0
    }

    pub fn extension(&self) -> &str {
        split(&self.0).1.rsplit_once('.').map_or("", |(_, extension)| extension)
    }

    pub fn is_prose(&self) -> bool {
        PROSE.iter().any(|prose| self.extension().eq_ignore_ascii_case(prose))
    }

    pub fn is_test(&self) -> bool {
        let is_marker = |word: &str| matches!(word, "test" | "tests" | "spec");
        self.0.split(['/', '_', '.']).any(is_marker)
    }

    /// The path as seen from a folder of the workspace that holds it.
    pub fn below(&self, folder: &str) -> Option<&str> {
        is_below(&self.0, folder).then(|| self.0[folder.len()..].trim_start_matches('/'))
    }

    pub fn aim_of(&self, check: &Check) -> Aim {
        let Some(path) = self.below(&check.dir) else { return Aim::Elsewhere };
        let edited = subject(split(path).1);
        let arguments = check.argv.iter().skip(1).filter(|word| !word.starts_with('-'));
        let aims = arguments.filter_map(|word| {
            let named = named_path(word);
            if named.is_empty() {
                None
            } else if is_below(path, named) {
                Some(Aim::Folder)
            } else if subject(split(named).1) == edited {
                Some(Aim::File)
            } else {
                named.contains('/').then_some(Aim::Elsewhere)
            }
        });
        aims.max().unwrap_or(Aim::Everything)
    }
}
