//! A command line as its simple commands. Nothing is expanded or run.

mod forms;
mod limits;
mod walk;
mod word;

use std::path::PathBuf;

use thiserror::Error;
use toolahead_model::{Outlet, Streams};

pub use forms::{Dialect, is_built_in, unaffected};
pub use limits::{LENGTH_LIMIT, NESTING_LIMIT};

#[derive(Clone, Debug, PartialEq, Eq, Error)]
pub enum ShellError {
    #[error("the command is longer than {LENGTH_LIMIT} bytes")]
    TooLong,
    #[error("the command nests deeper than {NESTING_LIMIT} levels or has too many parts")]
    TooComplex,
    #[error("the command is not valid shell: {0}")]
    Syntax(String),
}

/// One word, with its quotes removed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Word {
    /// Expansions stay as they were written: `"$DIR"/a` is `$DIR/a`.
    pub text: String,
    /// Whether the program gets exactly `text`: no variable, substitution, glob, brace or tilde.
    pub literal: bool,
}

impl AsRef<str> for Word {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

/// What stands between a command and the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Start,
    /// `;`, `&` or a new line.
    Sequence,
    And,
    Or,
    Pipe,
}

/// Where stdin comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The shell's own.
    Inherited,
    Null,
    Pipe,
    /// A file, a here-document or another descriptor.
    Redirected,
}

/// Where stdout or stderr goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sink {
    /// The shell's own stdout.
    Stdout,
    /// The shell's own stderr.
    Stderr,
    /// The next stage of a pipeline, or a substitution.
    Pipe,
    Null,
    File(Word),
    /// Closed, or another descriptor.
    Other,
}

/// One simple command. One of assignments or redirections alone has no words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// The leading `NAME=value` words.
    pub assignments: Vec<(String, Word)>,
    pub words: Vec<Word>,
    /// The directory after the `cd`s before it, to be joined to the line's own: empty if there were
    /// none, `None` if one cannot be known. `..` is left only at the front.
    pub dir: Option<PathBuf>,
    pub stdin: Source,
    pub stdout: Sink,
    pub stderr: Sink,
    pub before: Operator,
    /// Its place in its pipeline, from 0.
    pub stage: usize,
    /// The length of its pipeline.
    pub stages: usize,
    /// Whether it is sent to the background.
    pub background: bool,
    /// Whether it stands in an `if`, `case`, loop, function or substitution, and so may run any
    /// number of times.
    pub nested: bool,
    /// Whether it stands in a branch, a loop's body or a function, and so may not run at all.
    pub conditional: bool,
}

impl Command {
    /// The program and its arguments, if there is a program and every word is literal.
    pub fn argv(&self) -> Option<Vec<String>> {
        let literal = !self.words.is_empty() && self.words.iter().all(|word| word.literal);
        literal.then(|| self.words.iter().map(|word| word.text.clone()).collect())
    }

    /// The first word, if it is literal.
    pub fn program(&self) -> Option<&str> {
        self.words.first().filter(|word| word.literal).map(|word| word.text.as_str())
    }

    /// The stream layout that the command gets from a shell whose own is `shell`.
    pub fn streams(&self, shell: Streams) -> Streams {
        match (&self.stdout, &self.stderr) {
            (Sink::Stdout, Sink::Stderr) | (Sink::Stderr, Sink::Stdout) => shell,
            (out, err) if out == err && *out != Sink::Other => Streams::Merged,
            _ => Streams::Separate,
        }
    }

    /// The same for its outlets.
    pub fn outlets(&self, shell: [Outlet; 2]) -> [Outlet; 2] {
        [&self.stdout, &self.stderr].map(|sink| match sink {
            Sink::Stdout => shell[0],
            Sink::Stderr => shell[1],
            Sink::Pipe | Sink::Other => Outlet::Pipe,
            Sink::Null => Outlet::Null,
            Sink::File(_) => Outlet::File,
        })
    }
}

/// A parsed command line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line {
    /// In order; those of a substitution come before the command that holds it.
    pub commands: Vec<Command>,
    /// Whether the line is one simple command with no redirection, `!`, `time` or `&`.
    simple: bool,
}

impl Line {
    /// The line's only command, if it has no redirection and nothing around it.
    pub fn simple(&self) -> Option<&Command> {
        self.commands.first().filter(|_| self.simple && self.commands.len() == 1)
    }

    /// The argv of a line that is one plain command of literal words, with no assignment either.
    pub fn plain(&self) -> Option<Vec<String>> {
        self.simple().filter(|command| command.assignments.is_empty())?.argv()
    }
}

/// Parses a line of POSIX shell or bash.
pub fn parse(line: &str) -> Result<Line, ShellError> {
    // The parser panics on some input, such as a descriptor too large for its integer.
    std::panic::catch_unwind(|| walk::line(line))
        .unwrap_or_else(|_| Err(ShellError::Syntax("the parser failed on it".to_owned())))
}

/// The `LINE` of an argv such as `["/bin/sh", "-c", LINE]` or `["bash", "-lc", LINE]`.
pub fn line_of<S: AsRef<str>>(argv: &[S]) -> Option<&str> {
    let (shell, rest) = argv.split_first()?;
    let flags = rest.iter().take_while(|word| word.as_ref().starts_with('-')).count();
    let has_c = |flag: &S| !flag.as_ref().starts_with("--") && flag.as_ref().contains('c');
    (is_shell(shell.as_ref()) && rest[..flags].iter().any(has_c))
        .then(|| rest.get(flags).map(AsRef::as_ref))?
}

pub fn is_shell(program: &str) -> bool {
    matches!(base_name(program), "sh" | "bash" | "zsh" | "dash" | "ksh")
}

/// `pytest` for `.venv/bin/pytest`.
pub fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

#[cfg(test)]
mod shell_tests;
