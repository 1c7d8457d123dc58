//! Pointing paths in text at the clone, and putting the real ones back into a run's output.

use memchr::memmem;
use toolahead_model::Stream;

/// Puts `prefix` before each `path` in `text` that is no part of another path.
pub fn relocate(text: &[u8], path: &[u8], prefix: &[u8]) -> Vec<u8> {
    let is_in_a_name =
        |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte) || *byte > 127;
    let (mut relocated, mut done) = (Vec::new(), 0);
    for start in memmem::find_iter(text, path) {
        let neighbours = [text[..start].last(), text.get(start + path.len())];
        if !neighbours.into_iter().flatten().any(is_in_a_name) {
            relocated.extend([&text[done..start], prefix].concat());
            done = start;
        }
    }
    [&relocated, &text[done..]].concat()
}

/// Replaces `from` by `to` in each stream, even where a chunk ends in the middle of it.
pub fn replace(chunks: &[(Stream, Vec<u8>)], from: &[u8], to: &[u8]) -> Vec<(Stream, Vec<u8>)> {
    let mut mapped = chunks.to_vec();
    for stream in [Stream::Stdout, Stream::Stderr] {
        let own = chunks.iter().filter(|chunk| chunk.0 == stream);
        let whole: Vec<u8> = own.flat_map(|chunk| chunk.1.iter().copied()).collect();
        let mut matches = memmem::find_iter(&whole, from).peekable();
        let (mut done, mut end) = (0, 0);
        for (_, bytes) in mapped.iter_mut().filter(|chunk| chunk.0 == stream) {
            end += std::mem::take(bytes).len();
            while let Some(start) = matches.next_if(|start| *start < end) {
                bytes.extend([&whole[done..start], to].concat());
                done = start + from.len();
            }
            if done < end {
                bytes.extend(&whole[done..end]);
                done = end;
            }
        }
    }
    mapped.retain(|chunk| !chunk.1.is_empty());
    mapped
}
