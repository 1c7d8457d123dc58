//! Matching names against patterns with `?`, `*` and `**`.

pub(crate) fn matches_names(parts: &[Vec<u8>], names: &[&[u8]]) -> bool {
    match (parts, names) {
        ([], _) => names.is_empty(),
        ([any, rest @ ..], _) if any == b"**" => {
            (0..=names.len()).any(|skipped| matches_names(rest, &names[skipped..]))
        }
        ([part, rest @ ..], [name, deeper @ ..]) => {
            matches_name(part, name) && matches_names(rest, deeper)
        }
        (_, []) => false,
    }
}

pub(crate) fn matches_name(pattern: &[u8], name: &[u8]) -> bool {
    match (pattern, name) {
        ([], _) => name.is_empty(),
        ([b'*', rest @ ..], _) => {
            (0..=name.len()).any(|skipped| matches_name(rest, &name[skipped..]))
        }
        ([wanted, rest @ ..], [byte, more @ ..]) => {
            (wanted == byte || *wanted == b'?') && matches_name(rest, more)
        }
        (_, []) => false,
    }
}
