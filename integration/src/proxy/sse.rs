//! Server-sent events, from bytes that arrive in any pieces.

use std::mem;

/// The most bytes in one event. A longer one ends the parsing of its stream.
pub(super) const EVENT_LIMIT: usize = 1 << 20;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Yields the `data` of each event. Both providers repeat an event's name in there.
#[derive(Default)]
pub(super) struct EventSplitter {
    line: Vec<u8>,
    data: Vec<u8>,
    /// The last byte was a CR, so an LF now is the rest of the same line end.
    after_cr: bool,
    oversized: bool,
}

impl EventSplitter {
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut events = Vec::new();
        for &byte in bytes {
            self.oversized |= self.line.len() + self.data.len() > EVENT_LIMIT;
            if self.oversized {
                break;
            }
            match (byte, mem::replace(&mut self.after_cr, byte == b'\r')) {
                (b'\n', true) => {}
                (b'\n' | b'\r', _) => events.extend(self.end_line()),
                _ => self.line.push(byte),
            }
        }
        events
    }

    pub(super) fn oversized(&self) -> bool {
        self.oversized
    }

    fn end_line(&mut self) -> Option<Vec<u8>> {
        if self.line.is_empty() {
            return Some(mem::take(&mut self.data)).filter(|data| !data.is_empty());
        }
        let line = self.line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.line);
        // The data is JSON, which minds neither the space after the colon nor a final newline.
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend(data);
            self.data.push(b'\n');
        }
        self.line.clear();
        None
    }
}
