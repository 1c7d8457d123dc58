//! The members of a JSON object that have arrived whole, while the rest is still on its way.

use serde_json::{Map, Value};

/// The most text kept for one object. The arguments of a read are far shorter.
const TEXT_LIMIT: usize = 16 << 10;

/// A JSON object that arrives in pieces. It finds where members end; serde does the parsing.
#[derive(Debug, Default)]
pub struct PartialObject {
    text: String,
    /// The length of `text` up to the end of its last whole member.
    whole: usize,
    depth: usize,
    place: Place,
    /// Between a member's colon and the comma that follows its value.
    in_value: bool,
    oversized: bool,
}

#[derive(Clone, Copy, Debug, Default)]
enum Place {
    #[default]
    Structure,
    String,
    Escape,
}

impl PartialObject {
    /// Adds the next piece, and says whether that completed a member.
    pub fn push(&mut self, piece: &str) -> bool {
        self.oversized |= self.text.len() + piece.len() > TEXT_LIMIT;
        if self.oversized {
            return false;
        }
        let before = self.whole;
        for (offset, byte) in (self.text.len()..).zip(piece.bytes()) {
            self.step(offset, byte);
        }
        self.text.push_str(piece);
        self.whole != before
    }

    /// The whole members so far. `None` if there is none, or the text is no JSON object.
    pub fn members(&self) -> Option<Map<String, Value>> {
        let closed = format!("{}}}", &self.text[..self.whole]);
        serde_json::from_str(&closed).ok().filter(|_| !self.oversized)
    }

    fn step(&mut self, offset: usize, byte: u8) {
        match (self.place, byte) {
            (Place::Escape, _) | (Place::Structure, b'"') => self.place = Place::String,
            (Place::String, b'\\') => self.place = Place::Escape,
            (Place::String, b'"') => {
                self.place = Place::Structure;
                self.end_value(offset + 1);
            }
            (Place::String, _) => {}
            (Place::Structure, b'{' | b'[') => self.depth += 1,
            (Place::Structure, b'}' | b']') => {
                self.end_value(offset);
                self.depth = self.depth.saturating_sub(1);
                self.end_value(offset + 1);
            }
            // Only here is a number known to be whole: `12` may yet become `120`.
            (Place::Structure, b',') => self.end_value(offset),
            (Place::Structure, b':') => self.in_value = true,
            (Place::Structure, _) => {}
        }
    }

    fn end_value(&mut self, end: usize) {
        if self.depth == 1 && self.in_value {
            self.in_value = false;
            self.whole = end;
        }
    }
}
