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
    for token in tokens {
        let text = token.to_str();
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

/// Checked before a word is parsed. Brackets matter only from its first expansion on.
pub fn word(word: &str) -> Result<(), ShellError> {
    let mut depth = 0_usize;
    for byte in word.bytes().skip_while(|byte| *byte != b'$') {
        match byte {
            b'(' | b'{' | b'[' => depth += 1,
            b')' | b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        within(depth <= NESTING_LIMIT)?;
    }
    Ok(())
}
