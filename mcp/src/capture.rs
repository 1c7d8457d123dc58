//! A command's output in bounded memory. The text depends on the bytes alone, not on how they
//! arrived, so a replay and a normal run read the same.

use std::collections::VecDeque;
use std::io::{self, Write};

use toolahead_tools::OUTPUT_LIMIT;

/// Of each of the two streams. The end gets more, since that is where a test run sums up.
const HEAD: usize = OUTPUT_LIMIT / 8;
const TAIL: usize = OUTPUT_LIMIT / 2 - HEAD;

/// The start and the end of one stream.
#[derive(Default)]
pub struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl Write for Capture {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (first, rest) = bytes.split_at(bytes.len().min(HEAD - self.head.len()));
        self.head.extend(first);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(TAIL);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Capture {
    fn into_text(self, stream: &str) -> String {
        let Self { head: mut bytes, tail, dropped } = self;
        if dropped > 0 {
            let note =
                format!("\n[ToolAhead] Output truncated: {dropped} bytes of {stream} left out.\n");
            bytes.extend(note.as_bytes());
        }
        bytes.extend(tail);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

#[derive(Default)]
pub struct Output {
    pub stdout: Capture,
    pub stderr: Capture,
}

impl Output {
    /// What `filtered` made of this stdout, with the stderr of both.
    pub fn piped_into(mut self, filtered: Self) -> Self {
        let _ = self.stderr.write(filtered.stderr.into_text("stderr").as_bytes());
        Self { stdout: filtered.stdout, ..self }
    }

    /// All stdout, all stderr, then each of `closing` as a line of its own.
    pub fn into_text(self, closing: impl IntoIterator<Item = String>) -> String {
        let mut text = self.stdout.into_text("stdout") + &self.stderr.into_text("stderr");
        for line in closing {
            if !text.is_empty() && !text.ends_with('\n') {
                text.push('\n');
            }
            text.push_str(&line);
            text.push('\n');
        }
        text
    }
}
