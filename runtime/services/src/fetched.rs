//! The URLs that a command really fetched, as opposed to printed, read or mentioned.

use std::fs;
use std::path::Path;

use toolahead_policy::config::HttpUrl;
use toolahead_policy::family;
use toolahead_policy::shell::{self, Operator};

const FETCHERS: &[&str] = &[
    "curl",
    "wget",
    "http",
    "https",
    "xh",
    "xhs",
    "httpie",
    "hurl",
    "wrk",
    "ab",
    "siege",
    "k6",
    "lighthouse",
    "vegeta",
    "hey",
];
/// Options whose value may be a URL that is not fetched.
const MENTIONS: &[&str] = &[
    "-e",
    "--referer",
    "-x",
    "--proxy",
    "-H",
    "--header",
    "-A",
    "--user-agent",
    "-w",
    "--write-out",
];
/// A route that the agent wrote to is not one to GET behind its back.
const WRITING_METHODS: &[&str] = &["POST", "PUT", "PATCH", "DELETE"];
const WRITING_OPTIONS: &[&str] =
    &["--data", "--form", "--json", "--upload-file", "--post-", "--body-"];

/// What `line` fetched, itself or in a script of the workspace that it ran, if it succeeded.
pub fn urls(line: &str, cwd: &Path, workspace: &Path) -> Vec<HttpUrl> {
    let mut urls = Vec::new();
    each_command(line, |argv, dir| {
        urls.extend(fetched_by(argv));
        let inner = match shell::line_of(argv) {
            Some(line) => Some(line.to_owned()),
            None => dir.and_then(|dir| script(argv, &cwd.join(dir), workspace)),
        };
        each_command(&inner.unwrap_or_default(), |argv, _| urls.extend(fetched_by(argv)));
    });
    urls
}

/// Visits the commands that a successful `line` is sure to have reached, without their wrappers.
fn each_command(line: &str, mut visit: impl FnMut(&[&str], Option<&Path>)) {
    let commands = shell::parse(line).map(|line| line.commands).unwrap_or_default();
    let mut is_fallback = false;
    for command in commands {
        is_fallback =
            command.before == Operator::Or || is_fallback && command.before == Operator::Pipe;
        let words: Vec<&str> = command.words.iter().map(AsRef::as_ref).collect();
        if let Some(argv) =
            family::layers(&words).last().filter(|_| !command.conditional && !is_fallback)
        {
            visit(argv, command.dir.as_deref());
        }
    }
}

fn fetched_by(argv: &[&str]) -> Vec<HttpUrl> {
    let program = shell::base_name(argv[0]);
    if !FETCHERS.contains(&program) || argv.iter().any(|word| writes(program, word)) {
        return Vec::new();
    }
    let operands = argv.windows(2).filter(|pair| !MENTIONS.contains(&pair[0])).map(|pair| pair[1]);
    operands.filter_map(url).collect()
}

fn writes(program: &str, word: &str) -> bool {
    let method = word.rsplit(['=', 'X']).next().unwrap_or(word);
    let is_short = word.starts_with('-') && !word.starts_with("--");
    let sends = match program {
        "curl" => is_short && word.contains(['d', 'F', 'T']),
        // These send `name=value` as a body, and `name==value` as a query.
        "http" | "https" | "xh" | "xhs" | "httpie" => {
            word.contains('=')
                && !word.contains("==")
                && !word.contains('/')
                && !word.starts_with('-')
        }
        _ => false,
    };
    sends
        || WRITING_METHODS.iter().any(|name| name.eq_ignore_ascii_case(method))
        || WRITING_OPTIONS.iter().any(|option| word.starts_with(option))
}

fn url(word: &str) -> Option<HttpUrl> {
    let word = word.strip_prefix("--url=").unwrap_or(word).split(['?', '#']).next()?;
    if word.contains(['$', '`', '{', '*']) {
        return None;
    }
    match word {
        _ if word.contains("://") => HttpUrl::parse(word),
        _ if word.starts_with(':') => HttpUrl::parse(&format!("http://localhost{word}")),
        _ if word.contains(':') => HttpUrl::parse(&format!("http://{word}")),
        _ => None,
    }
}

/// The text of the workspace's `.sh` script that `argv` executes or sources.
fn script(argv: &[&str], dir: &Path, workspace: &Path) -> Option<String> {
    let name = match argv {
        // `sh -n` only checks the syntax.
        [program, rest @ ..] if shell::is_shell(program) && !rest.contains(&"-n") => {
            rest.iter().find(|word| !word.starts_with('-'))?
        }
        ["source" | ".", name, ..] | [name, ..] => name,
        [] => return None,
    };
    let path = name.ends_with(".sh").then(|| dir.join(name))?.canonicalize().ok()?;
    let found = fs::metadata(&path).ok()?;
    let readable =
        path.starts_with(workspace) && found.is_file() && found.len() <= shell::LENGTH_LIMIT as u64;
    readable.then(|| fs::read_to_string(path).ok())?
}

#[cfg(test)]
#[path = "fetched_tests.rs"]
mod tests;
