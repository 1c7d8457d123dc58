//! A partial object gives the same members however it is split, and in the end agrees with serde.

#![no_main]

#[path = "../../integration/src/proxy/partial_json.rs"]
mod partial_json;

use partial_json::PartialObject;
use serde_json::{Map, Value};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (mut whole, mut by_letter) = (PartialObject::default(), PartialObject::default());
    whole.push(text);
    let parsed = serde_json::from_str::<Map<String, Value>>(text).ok();
    let parsed = parsed.filter(|members| !members.is_empty() && text.len() <= 4096);
    for letter in text.chars() {
        if by_letter.push(letter.encode_utf8(&mut [0; 4])) && parsed.is_some() {
            assert!(by_letter.members().is_some());
        }
    }
    assert_eq!(by_letter.members(), whole.members());
    if parsed.is_some() {
        assert_eq!(whole.members(), parsed);
    }
});
