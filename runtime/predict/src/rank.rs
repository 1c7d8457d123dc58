//! The chance that each known check is called before the next change.

use crate::history::{History, Record};
use crate::session::Session;

pub(crate) fn chances<'a>(history: &'a History, session: &Session) -> Vec<(&'a Record, f32)> {
    let first = if session.changed { 0.5 } else { 0.2 };
    history.records.iter().zip(1..).map(|(record, rank)| (record, first / rank as f32)).collect()
}
