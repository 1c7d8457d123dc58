//! Entries of `secret`, which are spelled as in a .gitignore or as absolute paths.

use std::path::{Path, PathBuf};

/// The most names that the `[…]` classes of one entry may stand for.
const ALTERNATIVE_LIMIT: usize = 128;

/// Why `entry` could match nothing, with the remedy.
pub fn fault(entry: &str) -> Option<&'static str> {
    let has_braces = entry.split_once('{').is_some_and(|(_, rest)| {
        rest.split_once('}').is_some_and(|(inner, _)| inner.contains(','))
    });
    Some(match entry.split('/').next().unwrap_or(entry) {
        first if first.starts_with('!') => "an entry cannot take back another; list only secrets",
        first if first.starts_with('#') => "a comment goes outside the quotes",
        first if first.starts_with('~') && first != "~" && entry.contains('/') => {
            "only ~/ is expanded; write the other user's folder in full"
        }
        _ if entry.contains('$') => "variables are not expanded; use ~/ for your home",
        _ if entry.contains('\\') => "write folders with /, and leave out escapes",
        _ if entry.contains(char::is_control) => "it spans lines; give each path its own entry",
        _ if entry.contains("[:") => "[:classes:] have no names here; write a range such as [0-9]",
        _ if has_braces => "{a,b} is not expanded; give each its own entry",
        _ if alternatives(entry).is_none() => "its [class] is too wide or empty; use ? or *",
        _ => return None,
    })
}

/// The absolute patterns, with `*`, `?` and `**` only, that `entry` stands for.
pub fn patterns(entry: &Path, workspace: &Path, home: &Path) -> Vec<PathBuf> {
    let entry = entry.to_string_lossy();
    // `[id].tsx` may as well be a name.
    let mut texts = vec![entry.to_string()];
    texts.extend(alternatives(&entry).into_iter().flatten().filter(|text| *text != entry));
    let mut patterns = Vec::new();
    for text in &texts {
        let text = text.trim_end_matches('/');
        let whole = text.strip_suffix("/**").unwrap_or(text);
        if let Ok(rest) = Path::new(whole).strip_prefix("~") {
            patterns.push(home.join(rest));
            continue;
        }
        patterns.push(workspace.join(whole.trim_start_matches('/')));
        match whole.strip_prefix('/') {
            // Either reading may be meant, but no wildcard searches the whole disk.
            Some(rest) if !rest.split('/').next().unwrap_or(rest).contains(['*', '?']) => {
                patterns.push(whole.into());
            }
            None if !text.contains('/') && text != "." => {
                patterns.push(workspace.join("**").join(whole));
            }
            _ => {}
        }
    }
    patterns.iter().map(|pattern| pattern.components().collect()).collect()
}

/// `a1` and `a2` for `a[12]`. A negated class stands for any character, which hides more.
fn alternatives(entry: &str) -> Option<Vec<String>> {
    let (mut all, mut rest) = (vec![String::new()], entry);
    while let Some((before, (class, after))) =
        rest.split_once('[').and_then(|(before, rest)| Some((before, rest.split_once(']')?)))
    {
        let (letters, mut members) = (class.chars().collect::<Vec<_>>(), Vec::new());
        let mut letters = if class.starts_with(['!', '^']) { &['?'] } else { &letters[..] };
        while let Some(first) = letters.first() {
            let (last, length) =
                if let [_, '-', last, ..] = letters { (last, 3) } else { (first, 1) };
            members.extend((*first..=*last).take(ALTERNATIVE_LIMIT + 1));
            letters = &letters[length..];
        }
        if !(1..=ALTERNATIVE_LIMIT).contains(&(all.len() * members.len())) {
            return None;
        }
        let each = |start: &String| {
            members.iter().map(|member| format!("{start}{before}{member}")).collect::<Vec<_>>()
        };
        (all, rest) = (all.iter().flat_map(each).collect(), after);
    }
    Some(all.into_iter().map(|start| start + rest).collect())
}
