//! A command line as a build: its tools, and whether their folders are cold.

use std::fs;
use std::path::{Path, PathBuf};

use toolahead_model::{Call, Check, Environment, Timestamp};
use toolahead_policy::shell::{self, base_name};
use toolahead_policy::{family, mask, may_be_check};
use toolahead_profiles::{BuildTool, Builds, Names};
use toolahead_snapshot::Ignores;

/// The most entries of a build folder that are looked at.
const MOST_ENTRIES: usize = 5000;

pub struct Build {
    pub line: String,
    /// Build folders besides the built-in ones.
    pub own_folders: Names,
    steps: Vec<Step>,
}

/// One command that does work.
struct Step {
    /// Behind any wrappers.
    program: String,
    arguments: Vec<String>,
    /// Below the workspace.
    dir: PathBuf,
    tool: &'static BuildTool,
}

impl Build {
    pub fn new(line: &str, own_folders: Vec<String>) -> Self {
        let commands = shell::parse(line).unwrap_or_default().commands;
        let steps = commands.iter().filter(|command| command.stage == 0).filter_map(|command| {
            let words: Vec<&str> = command.words.iter().map(AsRef::as_ref).collect();
            Step::new(&words, command.dir.clone().unwrap_or_default())
        });
        Self { line: line.to_owned(), own_folders: Names(own_folders), steps: steps.collect() }
    }

    /// The line that builds what `check` does, and where its tool allows, does no more.
    pub fn of_check(check: &Check) -> Self {
        let mut words: Vec<&str> = check.argv.iter().map(String::as_str).collect();
        let option = Step::new(&words, PathBuf::new())
            .and_then(|step| step.arguments.iter().find_map(|it| step.tool.build_only.get(it)));
        if let Some(option) = option {
            words.truncate(words.iter().position(|word| *word == "--").unwrap_or(words.len()));
            words.retain(|word| word != option);
            words.push(option);
        }
        let command = words.iter().map(|word| mask::quote(word)).collect::<Vec<_>>().join(" ");
        match check.dir.as_str() {
            "" => Self::new(&command, Vec::new()),
            dir => Self::new(&format!("cd {} && {command}", mask::quote(dir)), Vec::new()),
        }
    }

    /// Whether the line does more than look at files and move them.
    pub fn does_work(&self) -> bool {
        !self.steps.is_empty()
    }

    pub fn shares_a_tool(&self, other: &Self) -> bool {
        self.steps.iter().any(|step| other.steps.iter().any(|it| it.program == step.program))
    }

    /// Whether what it leaves when it fails or is ended is sound.
    pub fn resumes(&self) -> bool {
        self.all(|step| {
            let mut words = step.arguments.iter().filter(|word| !word.starts_with(['-', '+']));
            step.tool.resumes.has(words.next().unwrap_or(&step.program))
        })
    }

    /// Whether its next run builds again what is older than this file.
    pub fn follows_edit_of(&self, path: &Path) -> bool {
        self.all(|step| step.tool.follows.has(path))
    }

    pub fn notes_times_in(&self, path: &Path) -> bool {
        self.steps.iter().any(|step| step.tool.notes_times.has(path))
    }

    /// What must go with a product that is left out, for its next run to make it again.
    pub fn remade_with<'a>(&self, product: &'a Path) -> Option<&'a Path> {
        let first = self.steps.first()?;
        let remade = first.tool.remade.as_ref().filter(|_| self.resumes())?;
        let unit = product.ancestors().filter(|above| remade.together.has(above)).last();
        let part = unit.filter(|_| !remade.alone.has(product)).unwrap_or(product);
        self.all(|step| step.program == first.program).then_some(part)
    }

    fn all(&self, holds: impl Fn(&Step) -> bool) -> bool {
        self.does_work() && self.steps.iter().all(holds)
    }

    /// Whether the two calls would build with other programs or flags.
    pub fn differs(&self, one: &Call, other: &Call) -> bool {
        let found = |call: &Call, program: &str| {
            let mut folders = call.env.get("PATH").into_iter().flat_map(std::env::split_paths);
            folders.find_map(|folder| folder.join(program).canonicalize().ok())
        };
        let mut names = one.env.keys().chain(other.env.keys());
        names.any(|it| Builds::built_in().variables.has(it) && one.env.get(it) != other.env.get(it))
            || self.steps.iter().any(|it| found(one, &it.program) != found(other, &it.program))
    }

    /// `filled` are the folders that it filled the last time, here or in another worktree.
    pub fn is_cold(&self, workspace: &Path, env: &Environment, filled: &[String]) -> bool {
        let is_cold = |step: &Step| {
            let mut folders = self.folders(step, workspace, env);
            folders.extend(filled.iter().map(|folder| workspace.join(folder)));
            !folders.iter().any(|folder| step.products(folder).next().is_some())
        };
        !self.does_work() || self.steps.iter().any(is_cold)
    }

    /// When the newest product in its folders was written.
    pub fn last_built(&self, workspace: &Path, env: &Environment) -> Option<Timestamp> {
        let newest = |step: &Step| {
            let folders = self.folders(step, workspace, env);
            let files = folders.iter().flat_map(|folder| step.products(folder));
            files.filter_map(|file| Some(toolahead_fs::stamp(&file).ok()??.ctime)).max()
        };
        self.steps.iter().filter_map(newest).max()
    }

    /// The folders in which a step may have built.
    fn folders(&self, step: &Step, workspace: &Path, env: &Environment) -> Vec<PathBuf> {
        let places = || step.dir.ancestors().map(|dir| workspace.join(dir));
        if let Some(names) = &step.tool.folders {
            let names = names.iter().filter_map(|name| match name.strip_prefix('$') {
                Some(variable) => env.get(variable).filter(|value| !value.is_empty()),
                None => Some(name),
            });
            return names.flat_map(|name| places().map(move |place| place.join(name))).collect();
        }
        // By its name alone a folder may as well hold sources.
        let mut ignores = Ignores::new(workspace);
        let entries = places().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
        let usual = entries.filter(|path| {
            Builds::built_in().folders.has(path) && ignores.is_tool_output(path, true)
        });
        usual.chain(self.own_folders.0.iter().map(|name| workspace.join(name))).collect()
    }
}

impl Step {
    fn new(words: &[&str], dir: PathBuf) -> Option<Self> {
        let (layers, builds) = (family::layers(words), Builds::built_in());
        let known = layers.iter().find(|layer| builds.knows(base_name(layer[0])));
        let (program, arguments) = known.or(layers.last())?.split_first()?;
        may_be_check(program).then(|| Self {
            program: base_name(program).to_owned(),
            arguments: arguments.iter().map(|word| (*word).to_owned()).collect(),
            dir,
            tool: builds.tool(base_name(program)),
        })
    }

    fn products(&self, folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        let names = self.tool.products.as_ref();
        files_in(folder).filter(move |file| names.is_none_or(|names| names.has(file)))
    }
}

/// The first files below a folder, placeholders aside.
pub(super) fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let mut pending = Vec::from_iter(fs::read_dir(folder));
    let entries = std::iter::from_fn(move || {
        loop {
            match pending.last_mut()?.next() {
                Some(Ok(entry)) if entry.file_type().is_ok_and(|kind| kind.is_dir()) => {
                    pending.extend(fs::read_dir(entry.path()));
                }
                Some(Ok(entry)) => return Some(entry.path()),
                Some(Err(_)) | None => drop(pending.pop()),
            }
        }
    });
    entries.take(MOST_ENTRIES).filter(|file| !Builds::built_in().placeholders.has(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build(line: &str) -> Build {
        Build::new(line, Vec::new())
    }

    #[test]
    fn a_folder_is_warm_once_it_holds_a_product() {
        let cases = [
            ("cargo build", "target/CACHEDIR.TAG", true),
            ("cargo build", "target/debug/deps/liba.rlib", false),
            ("cd app && timeout 900 cargo build", "target/debug/app.d", false),
            ("cargo build", "build/a.o", true),
            ("make", "build/.gitkeep", true),
            ("make", "bin/setup.sh", true),
            ("./compile.sh 2>&1 | tail", "build/a", false),
            ("cmake --build build", "build/CMakeCache.txt", true),
            ("cmake --build build", "build/CMakeFiles/a.dir/a.c.o", false),
            ("cargo build && make", "build/a.o", true),
            ("go build ./...", "build/a", true),
        ];
        for (line, file, is_cold) in cases {
            let root = tempfile::tempdir().unwrap();
            fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), "").unwrap();
            fs::write(root.path().join(".gitignore"), "build\n").unwrap();
            let found = build(line).is_cold(root.path(), &Environment::new(), &[]);
            assert_eq!(found, is_cold, "{line} with {file}");
        }
    }

    #[test]
    fn only_a_line_of_tools_that_resume_does() {
        for line in ["cargo +stable test --no-run", "mkdir -p out && ninja -C out", "ninja"] {
            assert!(build(line).resumes(), "{line}");
        }
        for line in ["cargo xtask dist", "cargo build && ./pack.sh", "make", "cp a build/a"] {
            assert!(!build(line).resumes(), "{line}");
        }
    }

    #[test]
    fn the_warm_up_of_a_check_runs_no_test_if_it_can_help_it() {
        let line = |dir: &str, words: &str| {
            let argv = words.split(' ').map(str::to_owned).collect();
            Build::of_check(&Check { dir: dir.to_owned(), argv }).line
        };
        assert_eq!(line("", "cargo test -p app -- --nocapture"), "cargo test -p app --no-run");
        assert_eq!(line("my app", "make test"), "cd 'my app' && make test");
    }
}
