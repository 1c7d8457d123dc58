//! The parser recurses and backtracks, so what it is given is measured first.

use brush_parser::Token;

use super::ShellError;

/// The longest command line, in bytes.
pub const LENGTH_LIMIT: usize = 64 << 10;
/// The deepest nesting of groups, conditions, loops and substitutions.
pub const NESTING_LIMIT: usize = 8;
/// The most groups, or substitutions, in a line. It bounds recursion where depth is misjudged.
const OPENER_LIMIT: usize = 128;

fn within(holds: bool) -> Result<(), ShellError> {
    holds.then_some(()).ok_or(ShellError::TooComplex)
}

/// Checked before the text is cut into tokens.
pub fn text(line: &str) -> Result<(), ShellError> {
    if line.len() > LENGTH_LIMIT {
        return Err(ShellError::TooLong);
    }
    let openers =
        line.as_bytes().windows(2).filter(|pair| matches!(pair, [b'$', b'(' | b'{' | b'[']));
    within(openers.count() <= OPENER_LIMIT)
}

/// Checked before tokens are parsed.
pub fn tokens(tokens: &[Token]) -> Result<(), ShellError> {
    let (mut depth, mut openers) = (0_usize, 0);
    let mut previous = ";";
    let mut in_test = false;
    for (index, token) in tokens.iter().enumerate() {
        let text = token.to_str();
        // The operator of a here-document is followed by its tag, then by its body.
        if index.checked_sub(2).is_none_or(|at| !matches!(tokens[at].to_str(), "<<" | "<<-")) {
            word(text)?;
        }
        // `echo if` opens nothing.
        let leads = matches!(
            previous,
            ";" | ";;" | "\n" | "&" | "&&" | "||" | "|" | "(" | ")" | "{" | "}" | "!" | "time"
        ) || matches!(
            previous,
            "if" | "then" | "elif" | "else" | "fi" | "while" | "until" | "do" | "done" | "esac"
        );
        match text {
            "(" | "{" => (depth, openers) = (depth + 1, openers + 1),
            "if" | "case" | "do" if leads => (depth, openers) = (depth + 1, openers + 1),
            "if" | "case" | "while" | "until" | "for" | "!" | "coproc" => openers += 1,
            "[[" | "]]" => in_test = text == "[[",
            "&&" | "||" if in_test => openers += 1,
            ")" | "}" => depth = depth.saturating_sub(1),
            "fi" | "esac" | "done" if leads => depth = depth.saturating_sub(1),
            _ => {}
        }
        within(depth <= NESTING_LIMIT && openers <= OPENER_LIMIT)?;
        previous = text;
    }
    // The `)` of a pattern hides the depth of `case`, whose every level doubles the work.
    within(tokens.iter().filter(|token| token.to_str() == "case").count() <= NESTING_LIMIT)
}

/// Brackets nest in a word from its first expansion on, or where they come before any quote.
fn word(word: &str) -> Result<(), ShellError> {
    let bytes = word.as_bytes();
    let first = bytes.iter().position(|byte| b"([{'\"".contains(byte));
    let unquoted = first.filter(|at| !b"'\"".contains(&bytes[*at]));
    let start = [unquoted, word.find('$')].into_iter().flatten().min().unwrap_or(bytes.len());
    // The openers, as whether each begins an expansion.
    let mut open = Vec::new();
    // After a quote a closer may be mere text, so the expansions around it count as open for good.
    let mut unsure = 0;
    for (at, byte) in bytes.iter().enumerate().skip(start) {
        match byte {
            b'(' | b'{' | b'[' => open.push(bytes[..at].ends_with(b"$")),
            b')' | b'}' | b']' => _ = open.pop(),
            b'\'' | b'"' | b'\\' => unsure += open.extract_if(.., |expands| *expands).count(),
            _ => {}
        }
        within(open.len() + unsure <= NESTING_LIMIT)?;
    }
    Ok(())
}
