//! The rules of `proc.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

/// How a file below /proc is treated; the data file says what each means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcFile {
    AsItIs,
    Mirrored,
    Interfaces,
    Edited,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rules {
    same: Vec<String>,
    varying: Vec<String>,
    mirrored: Vec<String>,
    interfaces: Vec<String>,
    edited: Vec<String>,
    refusable: Vec<String>,
    settable: Vec<String>,
    numbers_only: Vec<Lister>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Lister {
    argv: Vec<String>,
    parents: Option<Vec<String>>,
}

static RULES: LazyLock<Rules> = LazyLock::new(|| {
    toml::from_str(include_str!("../proc.toml")).expect("proc.toml is checked by a test")
});

impl ProcFile {
    /// `name` is spelled as in the data file. `None` is taint.
    pub fn of(name: &str) -> Option<Self> {
        let lists = [
            (Self::AsItIs, &RULES.same),
            (Self::AsItIs, &RULES.varying),
            (Self::Mirrored, &RULES.mirrored),
            (Self::Interfaces, &RULES.interfaces),
            (Self::Edited, &RULES.edited),
        ];
        lists.into_iter().find(|(_, list)| names(list, name)).map(|(treatment, _)| treatment)
    }

    pub fn may_be_refused(name: &str) -> bool {
        names(&RULES.refusable, name)
    }

    pub fn may_be_set(name: &str) -> bool {
        names(&RULES.settable, name)
    }

    /// Whether `argv`, started by the program named `parent`, may look at any process.
    pub fn shows_only_numbers(argv: &[String], parent: &str, is_own: impl Fn(i32) -> bool) -> bool {
        let is_it = |(index, (wanted, word)): (usize, (&String, &String))| match wanted.as_str() {
            "OWN" => word.parse().is_ok_and(&is_own),
            _ if index == 0 => word.rsplit('/').next() == Some(wanted),
            _ => word == wanted,
        };
        RULES.numbers_only.iter().any(|it| {
            it.argv.len() == argv.len()
                && it.argv.iter().zip(argv).enumerate().all(is_it)
                && it.parents.as_ref().is_none_or(|names| names.iter().any(|name| name == parent))
        })
    }
}

fn names(list: &[String], name: &str) -> bool {
    list.iter().any(|entry| match entry.strip_suffix('/') {
        Some(folder) => name == folder || name.starts_with(entry),
        None => name == entry,
    })
}

#[cfg(test)]
mod tests {
    use super::ProcFile;

    #[test]
    fn only_the_age_of_a_process_of_the_run_may_be_asked_for() {
        let allowed = |line: &str| {
            let argv: Vec<_> = line.split(' ').map(str::to_owned).collect();
            ProcFile::shows_only_numbers(&argv, "dash", |pid| pid == 7)
        };
        assert!(allowed("/bin/ps -o etime= -p 7"));
        assert!(!allowed("/bin/ps -o etime= -p 8") && !allowed("ps -o etime= -p 7 -A"));
        assert!(!allowed("ps -A -o ppid,pid"));
    }

    #[test]
    fn what_is_not_named_has_no_treatment() {
        assert_eq!(ProcFile::of("sys/net/core/somaxconn"), Some(ProcFile::Mirrored));
        assert_eq!(ProcFile::of("self/maps"), Some(ProcFile::AsItIs));
        for name in ["sysvipc/shm", "self/maps/x", "net/tcp", "locks", "1/environ"] {
            assert_eq!(ProcFile::of(name), None, "{name}");
        }
    }
}
