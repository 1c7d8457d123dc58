//! Quote removal.

use brush_parser::ParserOptions;
use brush_parser::word::{self, WordPiece, WordPieceWithSource};

use super::{ShellError, Word};

/// Stands for a substitution inside syntax that is not read, such as `${a:-$(b)}`.
pub const UNKNOWN: &str = "$unknown";

pub fn may_substitute(text: &str) -> bool {
    text.contains("$(") || text.contains('`')
}

/// The word, and the command lines of its substitutions.
pub fn read(raw: &str) -> Result<(Word, Vec<String>), ShellError> {
    let mut reading = Reading { raw, ..Reading::default() };
    if raw.contains(['\'', '"', '\\', '$', '`', '~']) {
        let pieces = word::parse(raw, &ParserOptions::default())
            .map_err(|cause| ShellError::Syntax(cause.to_string()))?;
        reading.add(pieces, false);
    } else {
        (reading.text, reading.bare) = (raw.to_owned(), raw.to_owned());
    }
    let literal = !reading.expands && !is_pattern(&reading.bare);
    Ok((Word { text: reading.text, literal }, reading.substitutions))
}

#[derive(Default)]
struct Reading<'a> {
    raw: &'a str,
    text: String,
    /// The characters that stand outside quotes.
    bare: String,
    expands: bool,
    substitutions: Vec<String>,
}

impl Reading<'_> {
    fn add(&mut self, pieces: Vec<WordPieceWithSource>, quoted: bool) {
        for WordPieceWithSource { piece, start_index, end_index } in pieces {
            match piece {
                WordPiece::Text(text) => {
                    self.text.push_str(&text);
                    if !quoted {
                        self.bare.push_str(&text);
                    }
                }
                WordPiece::SingleQuotedText(text) => self.text.push_str(&text),
                WordPiece::EscapeSequence(text) => {
                    self.text.push_str(text.strip_prefix('\\').unwrap_or(&text));
                }
                WordPiece::DoubleQuotedSequence(inner) => self.add(inner, true),
                WordPiece::GettextDoubleQuotedSequence(inner) => {
                    self.expands = true;
                    self.add(inner, true);
                }
                other => {
                    self.expands = true;
                    let written = self.raw.get(start_index..end_index).unwrap_or(self.raw);
                    self.text.push_str(written);
                    match other {
                        WordPiece::CommandSubstitution(line)
                        | WordPiece::BackquotedCommandSubstitution(line) => {
                            self.substitutions.push(line)
                        }
                        _ if may_substitute(written.trim_start_matches('$')) => {
                            self.substitutions.push(UNKNOWN.to_owned())
                        }
                        _ => {}
                    }
                }
            }
        }
    }
}

/// Whether unquoted text asks for file names, braces or a home folder.
fn is_pattern(bare: &str) -> bool {
    let between = |open, close| bare.split_once(open)?.1.rsplit_once(close).map(|(inner, _)| inner);
    bare.contains(['*', '?', '('])
        || bare.trim_end_matches('$').contains('$')
        || bare.contains(":~") && bare.contains('=')
        || bare.contains("=~")
        || between('[', ']').is_some()
        || between('{', '}').is_some_and(|inner| inner.contains(',') || inner.contains(".."))
}
