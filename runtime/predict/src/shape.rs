//! What the words of a check say about it, whatever its history.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::OnceLock;

use toolahead_model::Check;
use toolahead_policy::family::{self, Kind};

use crate::edited::{Edited, named_path};

/// They pick tests by name.
const SELECTORS: [&str; 6] = ["-k", "-run", "-t", "-g", "--grep", "--testNamePattern"];

pub(crate) fn is_selector(word: &str) -> bool {
    word.split('=').next().is_some_and(|option| SELECTORS.contains(&option))
}

/// How many words a recorded check has before its program.
pub(crate) fn assignments(argv: &[String]) -> usize {
    argv.iter().take_while(|word| word.contains('=')).count()
}

#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub kind: Option<Kind>,
    /// The same for checks that differ only in the paths that they name.
    pub form: u64,
    /// Whether it picks tests by name.
    pub selects: bool,
    /// Its folder and the paths that it names, from the workspace's root.
    places: Vec<String>,
    pub names_paths: bool,
}

impl Shape {
    fn of(Check { dir, argv }: &Check) -> Self {
        let program = assignments(argv);
        let (mut form, mut places) = (DefaultHasher::new(), Vec::new());
        dir.hash(&mut form);
        for (place, word) in argv.iter().enumerate() {
            let is_path = place > program && !word.starts_with('-') && word.contains('/');
            match named_path(word) {
                path if !is_path || path.is_empty() => word.hash(&mut form),
                path if dir.is_empty() => places.push(path.to_owned()),
                path => places.push(format!("{dir}/{path}")),
            }
        }
        let names_paths = !places.is_empty();
        names_paths.hash(&mut form);
        places.extend((!dir.is_empty()).then(|| dir.clone()));
        Self {
            kind: family::of(&argv[program..]).map(|family| family.kind),
            form: form.finish(),
            selects: argv.iter().any(|word| is_selector(word) || word.contains("::")),
            places,
            names_paths,
        }
    }

    /// Whether it names or runs in just this file or its folder, and not one further up.
    pub fn is_at(&self, file: &Edited) -> bool {
        self.places.iter().any(|place| *place == file.0 || place == file.folder())
    }
}

/// Worked out once for a record, since every plan asks for it.
#[derive(Clone, Debug, Default)]
pub(crate) struct LazyShape(OnceLock<Shape>);

impl LazyShape {
    pub fn get(&self, check: &Check) -> &Shape {
        self.0.get_or_init(|| Shape::of(check))
    }
}

/// It adds nothing to the check that it is made from.
impl PartialEq for LazyShape {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(dir: &str, line: &str) -> Shape {
        Shape::of(&Check { dir: dir.into(), argv: line.split(' ').map(Into::into).collect() })
    }

    #[test]
    fn checks_that_differ_only_in_their_paths_share_a_form() {
        let form = |line| shape("", line).form;
        assert_eq!(form("go test ./api/... -v"), form("go test ./db ./web/ -v"));
        assert_ne!(form("go test ./api/..."), form("go test ./..."));
        assert_ne!(form("A=1 bin/lint"), form("A=1 bin/test"));
    }

    #[test]
    fn a_check_is_at_the_file_or_folder_that_it_names_or_runs_in() {
        for (dir, line, expected) in [
            ("src", "go test ./db/...", true),
            ("", "gofmt -l src/db/x.go", true),
            ("src/db", "go test", true),
            ("", "go test ./src/...", false),
            ("", "go test ./...", false),
        ] {
            assert_eq!(shape(dir, line).is_at(&Edited("src/db/x.go".into())), expected, "{line}");
        }
    }

    #[test]
    fn tests_are_picked_by_an_option_or_by_an_id() {
        let lines = ["go test -run=Add", "pytest t/a.py::add", "pytest t/a.py"];
        assert_eq!(lines.map(|line| shape("", line).selects), [true, true, false]);
    }
}
