//! What a recorded shell call did, judged from its text alone.
//!
//! The daemon sees real calls and real changes and needs none of this.

use std::mem::take;
use std::path::{Component, Path, PathBuf};

use toolahead_model::Check;
use toolahead_policy::family::{self, Kind};
use toolahead_policy::shell::{self, Command, Dialect, Sink, base_name};

use super::{Prelude, Step};
use crate::timeout;

/// What sessions that were recorded on Windows have for the shell's programs.
const POWERSHELL: [(&str, &str); 3] =
    [("Set-Location ", "cd "), ("Select-Object ", "tail "), ("Select-String ", "grep ")];
const EDITORS: &[&str] = &["patch", "apply_patch", "tee", "Set-Content"];
const MOVERS: &[&str] =
    &["rm", "mv", "cp", "touch", "chmod", "ln", "rmdir", "Remove-Item", "Copy-Item"];
#[rustfmt::skip]
const GIT_MOVERS: &[&str] = &[
    "apply", "checkout", "switch", "stash", "rebase", "pull", "merge", "reset", "restore",
    "cherry-pick", "revert", "clean", "mv", "rm",
];
const INSTALLERS: &[&str] =
    &["npm", "pnpm", "yarn", "bun", "pip", "pip3", "uv", "poetry", "go", "cargo"];
const INSTALLS: &[&str] = &["install", "i", "ci", "add", "remove", "sync", "get", "pip", "update"];
/// Options with which a tool of no known family rewrites sources.
const REWRITES: &[&str] = &["--fix", "-fix", "--write"];
/// Signs that an inline script writes files. Traces hide such a script behind the first.
const WRITING_SCRIPT: &[&str] = &[":w@", ".write(", ".write_text(", "writeFile"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Check,
    /// It changes no file, unless its output is sent to one. An unknown program is taken for one.
    Viewer,
    Formatter,
    Editor,
    /// It changes files that it does not name one by one.
    Mover,
}

/// `path` relative to the workspace, or absolute if it lies outside.
pub(super) fn below(workspace: &Path, path: &Path) -> String {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
    }
    plain.strip_prefix(workspace).unwrap_or(&plain).to_string_lossy().into_owned()
}

/// The checks, `mixed` and `change` of a call.
pub(super) fn step(line: &str, cwd: &Path, workspace: &Path) -> Step {
    let line = POWERSHELL.iter().fold(line.to_owned(), |line, (from, to)| line.replace(from, to));
    let Ok(parsed) = shell::parse(&line) else {
        return Step { change: Some(Vec::new()), ..Step::default() };
    };
    let mut step = Step::default();
    if WRITING_SCRIPT.iter().any(|sign| line.contains(sign)) {
        (step.mixed, step.change) = (true, Some(Vec::new()));
    }
    let (mut has_edited, mut wrapped) = (false, Vec::new());
    for command in &parsed.commands {
        let words: Vec<&str> = command.words.iter().map(AsRef::as_ref).collect();
        let dir = cwd.join(command.dir.as_deref().unwrap_or(Path::new("")));
        let role = role(command, &words);
        if matches!(role, Role::Formatter | Role::Editor | Role::Mover) {
            let file = written(command).or(words.last().copied());
            let file =
                file.filter(|file| role == Role::Editor && Path::new(file).extension().is_some());
            let paths = step.change.get_or_insert_default();
            paths.extend(file.map(|file| below(workspace, &dir.join(file))));
        }
        has_edited |= matches!(role, Role::Editor | Role::Mover);
        if role == Role::Check {
            if step.checks.is_empty() && !step.mixed {
                let kind = if take(&mut has_edited) { Prelude::Edit } else { |_| Prelude::Format };
                step.prelude = step.change.take().map(kind);
            }
            wrapped.extend(command.program());
            // Another value of a variable is another call.
            let set =
                command.assignments.iter().map(|(name, value)| format!("{name}={}", value.text));
            let words: Vec<String> = words.iter().map(|word| (*word).to_owned()).collect();
            let bare = timeout::split(&words).map_or(&words[..], |(_, bare)| bare);
            let argv = set.chain(bare.iter().cloned()).collect();
            step.checks.push(Check { dir: below(workspace, &dir), argv });
            step.mixed |=
                has_edited || command.nested || command.background || command.dir.is_none();
        }
    }
    let is_shimmed = || shell::unaffected(&line, Dialect::Bash, &wrapped).is_some();
    step.mixed = !step.checks.is_empty() && (step.mixed || !is_shimmed());
    step
}

fn written(command: &Command) -> Option<&str> {
    match &command.stdout {
        Sink::File(file) => Some(&file.text),
        _ => None,
    }
}

fn role(command: &Command, words: &[&str]) -> Role {
    let layers = family::layers(words);
    let Some((program, arguments)) = layers.last().and_then(|inner| inner.split_first()) else {
        return Role::Viewer;
    };
    let program = base_name(program);
    if edits_in_place(program, arguments) {
        return Role::Editor;
    }
    if command.stage > 0 {
        return Role::Viewer;
    }
    match family::of(words).map(|family| family.kind) {
        Some(Kind::Format) => Role::Formatter,
        Some(_) => Role::Check,
        None if EDITORS.contains(&program) => Role::Editor,
        None => match role_of_chore(program, arguments) {
            Role::Viewer => written(command).map_or(Role::Viewer, role_of_redirect),
            role => role,
        },
    }
}

fn edits_in_place(program: &str, arguments: &[&str]) -> bool {
    let in_place = |word: &&str| {
        let letters = word.strip_prefix('-').filter(|letters| !letters.starts_with('-'));
        word.starts_with("--in-place") || letters.is_some_and(|letters| letters.contains('i'))
    };
    let edits =
        ["sed", "perl"].contains(&program) || program == "xargs" && arguments.contains(&"sed");
    edits && arguments.iter().any(in_place)
}

fn role_of_chore(program: &str, arguments: &[&str]) -> Role {
    let in_temp = |word: &&str| word.starts_with('-') || word.starts_with("/tmp/");
    match (program, arguments) {
        ("git", ["-C", _, rest @ ..]) => role_of_chore(program, rest),
        ("git", ["stash", "list" | "show", ..]) => Role::Viewer,
        ("git", [verb, ..]) if GIT_MOVERS.contains(verb) => Role::Mover,
        ("gh", ["pr", "checkout", ..]) => Role::Mover,
        ("go", ["generate", ..] | ["mod", "tidy", ..]) => Role::Formatter,
        ("rm", _) if arguments.iter().all(in_temp) => Role::Viewer,
        (_, [verb, ..]) if INSTALLERS.contains(&program) && INSTALLS.contains(verb) => Role::Mover,
        _ if MOVERS.contains(&program) => Role::Mover,
        _ if arguments.iter().any(|word| REWRITES.contains(word)) => Role::Formatter,
        _ => Role::Viewer,
    }
}

/// Output sent to a scratch file is no edit.
fn role_of_redirect(file: &str) -> Role {
    let is_scratch = file.starts_with('$') || file.starts_with("/tmp/");
    let is_source = [".py", ".go", ".ts", ".js", ".sh"].iter().any(|end| file.ends_with(end));
    if is_scratch && !is_source { Role::Viewer } else { Role::Editor }
}

#[cfg(test)]
#[path = "shell_call_tests.rs"]
mod tests;
