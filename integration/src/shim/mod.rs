//! The file that an agent's shell sources before each command: one for each agent session.
//!
//! The hook sees a command just before the shell does, and adds the programs that it names. So
//! `.venv/bin/pytest` and a rule made a moment ago are covered, and no other program is touched.
//! Whether a line can do with functions is written down only for the latest line of plain checks.
//! About any other the shell asks: calls may start in any order, and a line may hold a credential,
//! which must reach no file.

#[cfg(test)]
mod shim_tests;

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use toolahead_client::SHIM_BINARY;
use toolahead_model::Isolation;
use toolahead_policy::shell::{self, Command, Dialect, Sink, Source};
use toolahead_policy::{Policy, mask};

use crate::install::text;

/// Codex's BASH_ENV, which bash expands. It names no machine's path, and a file that is missing is skipped.
pub(crate) const FOR_CODEX: &str =
    "${TOOLAHEAD_HOME:-${HOME-}/.toolahead}/shell/${CODEX_SESSION_ID-}.sh";

const SCRIPT: &str = include_str!("shim.sh");
const SELDOM: &str = include_str!("seldom.sh");
const PROGRAMS: &str = "__toolahead_programs=(";
const PROGRAM_LIMIT: usize = 64;
const KNOWN: &str = "__toolahead_known=";
/// What these are given is a folder, a script or the shape of output.
const AROUND_CHECKS: [&str; 7] = ["cd", "source", ".", "echo", "head", "tail", "grep"];

/// A session that was killed leaves its file. One that is merely idle gets it back with its next command.
const KEEP: Duration = Duration::from_secs(7 * 24 * 3600);

pub(crate) struct Shim {
    folder: PathBuf,
    file: PathBuf,
}

impl Shim {
    /// `None` if the session's id could not be a file's name.
    pub fn of(home: &Path, session: &str) -> Option<Self> {
        let is_plain = session.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let folder = home.join("shell");
        let file = folder.join(format!("{session}.sh"));
        (is_plain && !session.is_empty()).then_some(Self { folder, file })
    }

    fn setting_wanted(&self) -> PathBuf {
        self.file.with_extension("wanted")
    }

    fn create_folder(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)
    }

    /// Has Claude Code source the shim, through the file that it gave the SessionStart hook.
    pub fn attach(&self, env_file: &Path) -> io::Result<()> {
        let file = quote(&self.file.to_string_lossy())?;
        let line = format!("if [ -r {file} ]; then . {file}; fi");
        // The file lasts through compaction and resuming, which start the session again.
        let old = fs::read(env_file).unwrap_or_default();
        if old.split(|byte| *byte == b'\n').any(|other| other.trim_ascii() == line.as_bytes()) {
            return Ok(());
        }
        let gap = if old.last().is_some_and(|last| *last != b'\n') { "\n" } else { "" };
        let mut env_file = OpenOptions::new().append(true).create(true).open(env_file)?;
        env_file.write_all(format!("{gap}{line}\n").as_bytes())
    }

    /// Makes the shell hand its setting to the daemon, until [`Self::setting_was_sent`].
    pub fn ask_for_setting(&self) -> io::Result<()> {
        self.create_folder()?;
        fs::write(self.setting_wanted(), "")
    }

    pub fn setting_was_sent(&self) -> io::Result<()> {
        fs::remove_file(self.setting_wanted())
    }

    /// True once, and only before the session's first shell call.
    pub fn is_first_to_foresee(&self) -> bool {
        let claim = || fs::File::create_new(self.file.with_extension("foreseen"));
        !self.file.exists() && self.create_folder().and_then(|()| claim()).is_ok()
    }

    /// Readies the shim for a command line. Earlier programs stay, since their calls may be yet to start.
    pub fn cover(&self, line: &str, policy: &Policy) -> io::Result<()> {
        let old = fs::read_to_string(&self.file).unwrap_or_default();
        let listed = old.lines().next().and_then(|first| first.strip_prefix(PROGRAMS));
        let earlier = listed.unwrap_or_default().trim_end_matches(')').split_whitespace();
        let mut programs = programs_in(line, policy);
        let room = PROGRAM_LIMIT.saturating_sub(programs.len());
        programs.extend(earlier.take(room).map(str::to_owned));

        let earlier = old.lines().nth(1).filter(|second| second.starts_with(KNOWN));
        let known = known_line(line, &programs, policy).or(earlier.map(str::to_owned));

        let own_bash_env = std::env::var("BASH_ENV").ok().filter(|value| value != FOR_CODEX);
        let new = format!(
            "{PROGRAMS}{})\n{}\n__toolahead_binary={}\n__toolahead_wanted={}\n__toolahead_bash_env={}\n\
             __toolahead_seldom='{}'\n{}",
            Vec::from_iter(programs).join(" "),
            known.unwrap_or(format!("{KNOWN} __toolahead_wrapped= __toolahead_called=")),
            quote(&quickest_binary()?.to_string_lossy())?,
            quote(&self.setting_wanted().to_string_lossy())?,
            quote(&own_bash_env.unwrap_or_default())?,
            code_of(SELDOM).replace('\'', r"'\''"),
            code_of(SCRIPT),
        );
        if new == old {
            return Ok(());
        }
        self.create_folder()?;
        text::write(&self.file, &new, 0o600)
    }

    /// Removes this session's files, and those of sessions long gone.
    pub fn remove(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            let age = fs::metadata(&path)?.modified()?.elapsed().unwrap_or_default();
            if path.file_stem() == self.file.file_stem() || age > KEEP {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

/// Answers the shim, which gives its shell's name, the text that the shell was started with, and the
/// programs that it would wrap. Lists the programs that the line calls, or `None` if functions
/// might change what it does.
pub fn programs_of_plain_line(arguments: &[String]) -> Option<String> {
    let [shell, text, wrapped @ ..] = arguments else { return None };
    let dialect = if shell == "zsh" { Dialect::Zsh } else { Dialect::Bash };
    let wrapped: Vec<&str> = wrapped.iter().map(String::as_str).collect();
    let line = inside_claudes_wrapper(text).unwrap_or_else(|| text.clone());
    called_by(&line, dialect, &wrapped)
}

fn called_by(line: &str, dialect: Dialect, wrapped: &[&str]) -> Option<String> {
    let mut programs = shell::unaffected(line, dialect, wrapped)?;
    programs.retain(|name| !name.is_empty() && name.chars().all(is_name_part));
    Some(Vec::from_iter(programs).join(" "))
}

/// The answer for `line` as shell code, which spares the shell a process. Only for a line that says
/// no more than history would keep of it.
fn known_line(line: &str, programs: &BTreeSet<String>, policy: &Policy) -> Option<String> {
    let is_public = |command: &Command| {
        let is_to_file =
            [&command.stdout, &command.stderr].iter().any(|it| matches!(it, Sink::File(_)));
        let Some(argv) = command.argv().filter(|_| command.stdin != Source::Redirected) else {
            return false;
        };
        AROUND_CHECKS.contains(&argv[0].as_str()) && !is_to_file
            || policy.admit(&argv, Isolation::Strict).ahead().is_ok()
    };
    let wrapped =
        Vec::from_iter(programs.iter().map(String::as_str).filter(|it| line.contains(it)));
    let is_fit = !wrapped.is_empty()
        && !line.contains(|c: char| c.is_control() || c == '#')
        && mask::line(line) == line
        && shell::parse(line).ok()?.commands.iter().all(is_public);
    // The narrower dialect, since the hook is not told the shell.
    let called = is_fit.then(|| called_by(line, Dialect::Zsh, &wrapped))??;
    let wrapped = format!("'{}'", line.replace('\'', r#"'"'"'"#));
    let [line, wrapped, called] = [line, &wrapped, &called].map(|text| quote(text).ok());
    Some(format!(
        "{KNOWN}{} __toolahead_wrapped={} __toolahead_called={}",
        line?, wrapped?, called?
    ))
}

/// Claude Code runs `… && eval 'LINE' < /dev/null && pwd -P >| FILE`.
fn inside_claudes_wrapper(text: &str) -> Option<String> {
    let words = shlex::split(text)?;
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let [command @ .., "&&", "pwd", "-P", ">|", _] = &words[..] else { return None };
    match command.strip_suffix(&["<", "/dev/null"]).unwrap_or(command) {
        [.., "&&", "eval", line] => Some((*line).to_owned()),
        _ => None,
    }
}

/// The small `toolahead-shim` starts sooner, but an installation may lack it.
fn quickest_binary() -> io::Result<PathBuf> {
    let own = std::env::current_exe()?;
    Ok(Some(own.with_file_name(SHIM_BINARY)).filter(|small| small.exists()).unwrap_or(own))
}

/// A script less its comments and indentation, which every shell of the agent would have to read.
fn code_of(script: &str) -> String {
    let lines = script.split_inclusive('\n').map(str::trim_start);
    lines.filter(|line| !line.starts_with('#')).collect()
}

fn quote(text: &str) -> io::Result<String> {
    shlex::try_quote(text).map(String::from).map_err(io::Error::other)
}

/// A name is pasted into shell code, so it holds nothing that a shell would act on.
fn is_name_part(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-./+".contains(character)
}

/// The programs in `line` whose calls could be replayed.
fn programs_in(line: &str, policy: &Policy) -> BTreeSet<String> {
    let (known, mut programs) = (policy.programs(), BTreeSet::new());
    for command in shell::parse(line).map(|line| line.commands).unwrap_or_default() {
        let words: Vec<String> = command.words.iter().map(|word| word.text.clone()).collect();
        if let Some(program) = command.program()
            && matches!(command.stdin, Source::Inherited | Source::Null)
            // The level that admits most. The daemon judges the call again by its own.
            && (known.contains(program) || policy.admit(&words, Isolation::Strict).ahead().is_ok())
        {
            programs.insert(program.to_owned());
        }
    }
    // The one is often an alias for the other.
    if programs.contains("python") {
        programs.insert("python3".to_owned());
    }
    programs.retain(|name| name.chars().all(is_name_part) && !name.starts_with(['-', '+']));
    programs.retain(|name| !shell::is_built_in(name));
    programs
}
