//! Values that are spelled out in a command. Any may be a credential, so none is written to a file.

use std::iter;
use std::ops::Range;

use sha2::{Digest, Sha256};

/// Stands where a value was.
pub const MARK: char = '…';

/// An option whose name holds one of these takes a credential.
#[rustfmt::skip]
const TELLING_PARTS: [&str; 13] = [
    "token", "secret", "passwd", "password", "passphrase", "credential", "authorization",
    "apikey", "api-key", "api_key", "access-key", "private-key", "key-data",
];
/// These tell only at the end of a name: `--api-key`, but not `--passWithNoTests` or `--keyword`.
const TELLING_ENDS: [&str; 8] = ["key", "pass", "pwd", "auth", "dsn", "jwt", "cookie", "bearer"];

/// Hex digits of a seal's salt and of its digest.
const SALT_LENGTH: usize = 16;
const DIGEST_LENGTH: usize = 32;

/// `argv` without the values of assignments, of options such as `--token`, and of logins in URLs.
pub fn words<S: AsRef<str>>(argv: &[S]) -> Vec<String> {
    let argv = argv.iter().map(AsRef::as_ref);
    let pairs = iter::once("").chain(argv.clone()).zip(argv);
    pairs
        .map(|(previous, word)| masked(previous, word).unwrap_or_else(|| word.to_owned()))
        .collect()
}

pub fn has_value<S: AsRef<str>>(argv: &[S]) -> bool {
    !words(argv).iter().map(String::as_str).eq(argv.iter().map(AsRef::as_ref))
}

/// The same for a command line, or any text that quotes one. It need not be valid shell.
pub fn line(text: &str) -> String {
    let (mut result, mut copied, mut previous) = (String::new(), 0, String::new());
    for (span, word) in split(text) {
        // `$NAME` and `$(…)` spell nothing out.
        let raw = &text[span.clone()];
        let value = raw.split_once('=').map_or(raw, |(_, value)| value).trim_matches('"');
        let is_expansion = value.strip_prefix('$').is_some_and(|name| {
            name.chars().all(|c| c.is_ascii_alphanumeric() || "_{}".contains(c))
        });
        if let Some(masked) = masked(&previous, &word).filter(|_| !is_expansion) {
            result.push_str(&text[copied..span.start]);
            result.push_str(&quote(&masked));
            copied = span.end;
        }
        previous = word;
    }
    result + &text[copied..]
}

fn masked(previous: &str, word: &str) -> Option<String> {
    let announces = match previous.strip_prefix("--no-") {
        Some(_) => false,
        None if previous.starts_with('-') => !previous.contains('=') && is_telling(previous),
        // The words of an HTTP header.
        None => match previous.strip_suffix(':') {
            Some(header) => is_telling(header),
            None => ["Bearer", "Basic"].contains(&previous),
        },
    };
    let is_line = word.contains(char::is_whitespace);
    let follows_dash_c =
        previous.starts_with('-') && !previous.starts_with("--") && previous.ends_with('c');
    let masked = match value_start(word).into_iter().chain(header_end(word)).min() {
        _ if announces && !word.starts_with("--") => MARK.to_string(),
        _ if is_line && follows_dash_c => line(word),
        Some(start) if is_line => format!("{}{MARK}", line(&word[..start])),
        Some(start) => format!("{}{MARK}", without_login(&word[..start])),
        None if is_line => line(word),
        None => without_login(word),
    };
    (masked != word).then_some(masked)
}

/// Where the value begins in `NAME=value`, `--env=NAME=value`, `--token=value` or `-Dpassword=value`.
fn value_start(word: &str) -> Option<usize> {
    let is_name_part = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let assigns = |at: &usize| {
        let before = word[..*at].strip_suffix('+').unwrap_or(&word[..*at]);
        let (lead, name) = before.split_at(before.trim_end_matches(is_name_part).len());
        let is_variable = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && !name.contains(['-', '.'])
            && (lead.is_empty() || lead.ends_with('='));
        is_variable || is_telling(name)
    };
    let at = word.match_indices('=').map(|(at, _)| at).find(assigns)?;
    Some(at + 1).filter(|start| *start < word.len())
}

/// Where the value begins in `Authorization: token X` or `X-Api-Key:X`, but not in a task `auth:test`.
fn header_end(word: &str) -> Option<usize> {
    let (before, value) = word.split_once(':')?;
    let name = before.rsplit(['=', ' ']).next()?.to_ascii_lowercase();
    let is_header = name.ends_with("authorization") || name == "cookie" || name.starts_with("x-");
    let value = value.trim_start();
    (is_header && is_telling(&name) && !value.is_empty() && !value.starts_with(':'))
        .then_some(word.len() - value.len())
}

fn is_telling(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    TELLING_PARTS.iter().any(|part| name.contains(part))
        || TELLING_ENDS.iter().any(|end| name.ends_with(end))
}

fn without_login(word: &str) -> String {
    let parts = word.split("://").enumerate().map(|(index, part)| {
        let authority = part.split('/').next().unwrap_or(part);
        match authority.rfind('@').filter(|_| index > 0) {
            Some(at) => format!("{MARK}{}", &part[at..]),
            None => part.to_owned(),
        }
    });
    parts.collect::<Vec<_>>().join("://")
}

/// Each word's place, and its text without quotes. The shell's parser gives up on broken lines.
fn split(text: &str) -> Vec<(Range<usize>, String)> {
    let mut words: Vec<(Range<usize>, String)> = Vec::new();
    let (mut quote, mut escaped) = (None, false);
    for (at, character) in text.char_indices() {
        let is_bare = quote.is_none() && !escaped;
        if is_bare && (character.is_whitespace() || ";&|()<>`".contains(character)) {
            continue;
        }
        let (mut span, mut word) =
            words.pop_if(|(span, _)| span.end == at).unwrap_or((at..at, String::new()));
        match character {
            _ if std::mem::take(&mut escaped) => word.push(character),
            '\\' if quote != Some('\'') => escaped = true,
            '\'' | '"' if quote.is_none() => quote = Some(character),
            _ if quote == Some(character) => quote = None,
            _ => word.push(character),
        }
        span.end = at + character.len_utf8();
        words.push((span, word));
    }
    words
}

/// One word of a shell line. `NAME=…` stays bare, and so an assignment.
pub fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || c == MARK || "_-./:=@%+,".contains(c);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

/// `masked`, followed by a salted digest by which `original` can be recognised but not read.
pub(crate) fn seal(masked: &str, original: &str, salt: u64) -> String {
    let salt = format!("{salt:016x}");
    format!("{masked}{MARK}{salt}{}", digest(&salt, original))
}

/// A text that [`seal`] made.
#[derive(Clone, Copy)]
pub(crate) struct Sealed<'a> {
    pub masked: &'a str,
    salt: &'a str,
    digest: &'a str,
}

impl<'a> Sealed<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (masked, seal) = text.rsplit_once(MARK)?;
        let (salt, digest) = seal.split_at_checked(SALT_LENGTH)?;
        (digest.len() == DIGEST_LENGTH && seal.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .then_some(Self { masked, salt, digest })
    }

    pub fn is(self, original: &str) -> bool {
        digest(self.salt, original) == self.digest
    }
}

/// `text` without its seal, if it has one.
pub(crate) fn unsealed(text: &str) -> &str {
    Sealed::parse(text).map_or(text, |sealed| sealed.masked)
}

fn digest(salt: &str, text: &str) -> String {
    hex::encode(
        &Sha256::new().chain_update(salt).chain_update(text).finalize()[..DIGEST_LENGTH / 2],
    )
}

#[cfg(test)]
#[path = "mask_tests.rs"]
mod tests;
