//! The paths that `[sandbox]` and `[helpers.NAME]` may list.

use std::path::{Component, Path};

use super::secrets;

/// How to mend an entry of the list `key`, if it needs that.
pub fn fault(text: &str, key: &str) -> Option<&'static str> {
    let (path, is_helpers) = (Path::new(text), matches!(key, "address" | "state"));
    let is_named = |part: Component| match part {
        Component::Normal(name) => name.to_string_lossy().contains(|c| !"~*?".contains(c)),
        _ => false,
    };
    Some(if let Some(fault) = secrets::fault(text).filter(|_| key == "secret") {
        fault
    } else if is_helpers && text.strip_prefix("$TEMP/").unwrap_or(text).contains('$') {
        "the only variable is $TEMP, at the start; write ~/ for your home"
    } else if !is_helpers && key != "secret" && text.contains(['*', '?', '$']) {
        "wildcards and variables are not expanded; name a file or folder, with ~/ for your home"
    } else if path.components().any(|part| part == Component::ParentDir) {
        "write it without `..`"
    } else if (is_helpers || matches!(key, "scratch" | "cache"))
        && !path.strip_prefix("$TEMP").unwrap_or(path).components().any(is_named)
    {
        "it is too broad; name the tool's own folder"
    } else {
        return None;
    })
}
