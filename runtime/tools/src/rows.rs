//! A window of rows, bounded in number and in bytes, that says when it was cut.

use std::borrow::Cow;
use std::ops::ControlFlow;

/// The most text that one call returns, notes aside.
pub const OUTPUT_LIMIT: usize = 256 << 10;

/// The most bytes of one line that a read or a search shows.
pub const LINE_LIMIT: usize = 8 << 10;

pub(crate) const BOM: &str = "\u{feff}";

/// Why rows were left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cut {
    Rows,
    Bytes,
}

pub(crate) struct Rows {
    text: String,
    /// The number of the next row, counted from 1.
    next: u64,
    window: std::ops::Range<u64>,
    cut: Option<Cut>,
}

impl Rows {
    pub fn new(offset: u32, limit: u32) -> Self {
        let window = u64::from(offset)..u64::from(offset) + u64::from(limit);
        Self { text: String::new(), next: 1, window, cut: None }
    }

    /// Offers a row, which is built from its number only if it is in the window.
    pub fn push(&mut self, row: impl FnOnce(u64) -> String) -> ControlFlow<()> {
        if self.next >= self.window.end {
            self.cut = Some(Cut::Rows);
            return ControlFlow::Break(());
        }
        if self.next >= self.window.start {
            let row = row(self.next);
            if self.text.len() + row.len() + 1 > OUTPUT_LIMIT {
                self.cut = Some(Cut::Bytes);
                return ControlFlow::Break(());
            }
            self.text.push_str(&row);
            self.text.push('\n');
        }
        self.next += 1;
        ControlFlow::Continue(())
    }

    pub fn cut(&self) -> Option<Cut> {
        self.cut
    }

    /// The rows alone.
    pub fn into_text(self) -> String {
        self.text
    }

    /// The rows and, if some were left out, a note. `remedy` gets the first of those.
    pub fn finish(mut self, remedy: impl FnOnce(u64) -> String) -> String {
        let bound = match self.cut {
            None => return self.text,
            Some(Cut::Rows) => format!("the limit of {}", self.window.end - self.window.start),
            Some(Cut::Bytes) => format!("{} KiB", OUTPUT_LIMIT >> 10),
        };
        let remedy = remedy(self.next);
        self.text.push_str(&format!("\n[ToolAhead] Output truncated at {bound}; {remedy}.\n"));
        self.text
    }
}

/// A line as text, without its line end and cut to [`LINE_LIMIT`].
pub(crate) fn line_text(line: &[u8]) -> Cow<'_, str> {
    let line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
    if line.len() <= LINE_LIMIT {
        return String::from_utf8_lossy(line);
    }
    let start = String::from_utf8_lossy(&line[..LINE_LIMIT]);
    let start = start.trim_end_matches(char::REPLACEMENT_CHARACTER);
    format!("{start} [ToolAhead: line truncated at {} KiB]", LINE_LIMIT >> 10).into()
}
