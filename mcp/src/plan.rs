//! From a command line to the call that is claimed.
//!
//! Agents vary what stands around a check far more than the check itself. So a line of the form
//! `cd DIR && echo TEXT && CHECK 2>&1 | FILTER | FILTER`, where all but the check is optional, is
//! claimed as the check alone. Any other line is one call of the shell.

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use toolahead_model::Streams;
use toolahead_policy::shell::{self, Command, Operator, Sink};

/// A filter runs outside the sandbox, so it must be one that no run can have written.
const SYSTEM_FOLDERS: [&str; 2] = ["/usr/bin", "/bin"];

#[derive(Debug, PartialEq, Eq)]
pub struct Plan {
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    pub streams: Streams,
    pub frame: Option<Frame>,
}

/// The rest of the line, as a script that takes the check's stdout as its stdin. It opens no file.
#[derive(Debug, PartialEq, Eq)]
pub struct Frame {
    pub script: String,
    /// Whether it ends in a filter, whose status is then the line's.
    pub filters: bool,
}

impl Plan {
    /// The whole line as one call.
    pub fn whole(line: &str, root: &Path) -> Self {
        Self {
            argv: through_shell(line),
            cwd: root.into(),
            streams: Streams::Separate,
            frame: None,
        }
    }

    /// The check in `line`, if the line has the usual form. `path` is the value of PATH.
    pub fn check(line: &str, root: &Path, path: &OsStr) -> Option<Self> {
        let commands = shell::parse(line).ok()?.commands;
        // The parser passes over `!`, `time`, brackets and some redirections. Spelling the line
        // again from what is understood here shows that it holds nothing else.
        let spelled: String = commands.iter().map(spell).collect::<Option<_>>()?;
        if shlex::split(line)?.concat() != spelled {
            return None;
        }
        let is_step = |command: &Command| matches!(command.program(), Some("cd" | "echo"));
        let (steps, rest) = commands.split_at(commands.iter().position(|it| !is_step(it))?);
        let (check, filters) = rest.split_first()?;
        if check.stages != rest.len() || steps.iter().any(|step| step.stages > 1) {
            return None;
        }

        let (mut cwd, mut script) = (root.to_owned(), String::new());
        for step in steps {
            match step.argv()?.as_slice() {
                [cd, folder] if cd == "cd" => {
                    cwd = entered(&cwd, folder).filter(|to| to.starts_with(root))?
                }
                words if words[0] == "echo" => script += &(quoted(words)? + "; "),
                _ => return None,
            }
        }
        let argv = check.argv()?;
        find(&argv[0], &cwd, path)?;
        let filter = |command: &Command| {
            let argv = command.argv().filter(|argv| reads_only_stdin(argv))?;
            let program = find(&argv[0], &cwd, path)?;
            SYSTEM_FOLDERS.iter().find(|folder| program.parent() == Some(folder.as_ref()))?;
            quoted([program.to_str()?.to_owned()].iter().chain(&argv[1..]))
        };
        let filters: Vec<String> = filters.iter().map(filter).collect::<Option<_>>()?;
        let frame = match (filters.is_empty(), script.is_empty()) {
            (true, true) => None,
            (true, false) => Some(Frame { script: script + "/bin/cat", filters: false }),
            (false, _) => Some(Frame { script: script + &filters.join(" | "), filters: true }),
        };
        Some(Self { argv, cwd, streams: check.streams(Streams::Separate), frame })
    }
}

pub fn through_shell(line: &str) -> Vec<String> {
    ["/bin/sh", "-c", line].map(str::to_owned).into()
}

pub fn quoted<'a>(words: impl IntoIterator<Item = &'a String>) -> Option<String> {
    shlex::try_join(words.into_iter().map(String::as_str)).ok()
}

/// A command as the line should have it, without quotes and spaces between words.
fn spell(command: &Command) -> Option<String> {
    let operator = match command.before {
        Operator::Start => "",
        Operator::Sequence => ";",
        Operator::And => "&&",
        Operator::Pipe => "|",
        Operator::Or => return None,
    };
    let may_merge = command.stage == 0 && !matches!(command.program()?, "cd" | "echo");
    let merge = if may_merge && command.stderr != Sink::Stderr { "2>&1" } else { "" };
    Some(format!("{operator}{}{merge}", command.argv()?.concat()))
}

/// Where `cd` leads, if it is sure to, and by no link, which would show in PWD.
fn entered(from: &Path, folder: &str) -> Option<PathBuf> {
    let to = from.join(folder);
    let real = to.canonicalize().ok().filter(|real| *real == to && real.is_dir())?;
    let is_plain = !folder.starts_with('-') && std::env::var_os("CDPATH").is_none();
    (is_plain && access(&real, AccessFlags::X_OK).is_ok()).then_some(real)
}

fn find(program: &str, cwd: &Path, path: &OsStr) -> Option<PathBuf> {
    let runs = |file: &PathBuf| file.is_file() && access(file, AccessFlags::X_OK).is_ok();
    match program.contains('/') {
        true => Some(cwd.join(program)).filter(runs),
        false => {
            std::env::split_paths(path).map(|folder| cwd.join(folder).join(program)).find(runs)
        }
    }
}

/// Whether this is `head`, `tail` or `grep` with options that are known to name no file.
fn reads_only_stdin(argv: &[String]) -> bool {
    // The letters that stand alone, those that take a number, and how many patterns follow.
    let (switches, counts, patterns) = match argv[0].as_str() {
        "head" | "tail" => ("", "nc", 0),
        "grep" => ("EFacinovwx", "ABCm", 1),
        _ => return false,
    };
    let is_number = |text: &str| text.parse::<i64>().is_ok();
    let (mut words, mut operands) = (argv[1..].iter(), 0);
    while let Some(word) = words.next() {
        let Some(letters) = word.strip_prefix('-').filter(|letters| !letters.is_empty()) else {
            operands += 1;
            continue;
        };
        let rest = letters.trim_start_matches(|letter| switches.contains(letter));
        let known = match rest.strip_prefix(|letter| counts.contains(letter)) {
            Some("") => words.next().is_some_and(|number| is_number(number)),
            Some(number) => is_number(number),
            None => rest.bytes().all(|byte| byte.is_ascii_digit()),
        };
        // BSD's grep, and GNU's under POSIXLY_CORRECT, may take a later option for a file.
        if !known || operands > 0 {
            return false;
        }
    }
    operands == patterns
}
