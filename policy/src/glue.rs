//! The commands that agents put around a check.

use crate::shell::{Command, Sink, Source, base_name};

/// They move about or print, and start nothing.
const STEPS: &[&str] = &[
    "cd", "pushd", "popd", "pwd", "echo", "printf", "true", "false", ":", "exit", "set", "export",
    "sleep",
];

/// They trim what is piped into them, and can neither start a program nor write a file.
const FILTERS: &[&str] = &["head", "tail", "grep", "egrep", "wc", "cut", "tr", "cat", "jq"];

/// Filters that can do more, so they pass only in the sandbox.
const STRONG_FILTERS: &[&str] = &["sed", "awk", "sort", "uniq", "tee", "rg"];

/// Further filters, which agents seldom put after a check.
#[rustfmt::skip]
const RARE_FILTERS: &[&str] = &[
    "base64", "cksum", "column", "expand", "fgrep", "fmt", "fold", "hexdump", "less", "md5sum", "more",
    "nl", "od", "paste", "rev", "sha1sum", "sha256sum", "shasum", "strings", "tac", "xxd", "yq",
];

/// Shell built-ins and file utilities: never the slow part of a line, and not worth a shim.
const CHORES: &[&str] = &[
    "source", ".", "eval", "exec", "command", "time", "unset", "umask", "ulimit", "trap", "wait",
    "test", "[", "read", "rm", "mkdir", "cp", "mv", "touch", "chmod", "ln", "ls",
];

/// They are there for what they do elsewhere, so a run ahead would only be tainted.
const ERRANDS: &[&str] = &[
    "git", "gh", "curl", "wget", "ssh", "scp", "rsync", "docker", "podman", "kubectl", "sudo",
    "apt", "apt-get", "brew", "pip", "pip3", "kill", "pkill", "find",
];

/// Whether the program may be the slow part of a line.
pub fn may_be_check(program: &str) -> bool {
    let name = base_name(program);
    !is_chore(name) && ![ERRANDS, FILTERS, STRONG_FILTERS].iter().any(|list| list.contains(&name))
}

/// Whether a rule for the program is not worth proposing.
pub fn is_errand(program: &str) -> bool {
    ERRANDS.contains(&base_name(program))
}

/// Whether the command may accompany one that runs unconfined.
pub fn is_harmless(command: &Command) -> bool {
    match command.program() {
        Some(program) => STEPS.contains(&program) || is_filter(command, FILTERS),
        None => command.words.is_empty(),
    }
}

/// Whether its output goes to a file that may lie outside the workspace and temp.
pub fn writes_afar(command: &Command) -> bool {
    [&command.stdout, &command.stderr].into_iter().any(|sink| {
        let Sink::File(path) = sink else { return false };
        let is_near = !path.text.starts_with('/') || path.text.starts_with("/tmp/");
        !path.literal || !is_near || path.text.contains("..")
    })
}

/// Whether the command may accompany one that runs in the sandbox.
pub fn is_glue(command: &Command) -> bool {
    let activates = matches!(command.program(), Some("source" | "."))
        && command.words.get(1).is_some_and(|script| base_name(&script.text) == "activate");
    is_harmless(command) || is_filter(command, STRONG_FILTERS) || activates
}

/// Whether the command is one that its line is there to run.
pub fn is_work(command: &Command) -> bool {
    !is_glue(command) && !command.program().is_some_and(is_chore)
}

pub fn is_chore(program: &str) -> bool {
    STEPS.contains(&program) || CHORES.contains(&program)
}

/// Whether the program uses no file but those that it is given.
pub(crate) fn only_filters(program: &str) -> bool {
    [FILTERS, STRONG_FILTERS, RARE_FILTERS].iter().any(|list| list.contains(&program))
}

fn is_filter(command: &Command, filters: &[&str]) -> bool {
    command.stdin == Source::Pipe && command.program().is_some_and(|name| filters.contains(&name))
}
