//! The route that a framework serves a file at.

use std::path::Path;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

const SCRIPTS: &[&str] = &["js", "jsx", "ts", "tsx", "md", "mdx"];
/// In a file's name these are plain characters.
const RESERVED: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b'#');

/// The route of `file`, which is relative to the app's folder. Dynamic, private and API routes have none.
pub fn route(file: &Path) -> Option<String> {
    let (stem, extension) = (file.file_stem()?.to_str()?, file.extension()?.to_str()?);
    let folders: Vec<&str> =
        file.parent()?.iter().map(|part| part.to_str()).collect::<Option<_>>()?;
    let is_script = SCRIPTS.contains(&extension);
    let mut segments = match &folders[..] {
        // SvelteKit
        ["src", "routes", rest @ ..] => {
            let name = stem.split(['@', '.']).next()?;
            (name == "+page" && (is_script || extension == "svelte")).then(|| rest.to_vec())?
        }
        // Next.js app router. A `@slot` is shown at its parent's route.
        ["app", rest @ ..] | ["src", "app", rest @ ..] if stem == "page" && is_script => {
            rest.iter().copied().filter(|segment| !segment.starts_with('@')).collect()
        }
        // Next.js pages router and Nuxt, which keeps its pages below `app` from version 4.
        ["pages", rest @ ..] | ["src", "pages", rest @ ..] if is_script || extension == "vue" => {
            [rest, &[stem]].concat()
        }
        ["app", "pages", rest @ ..] if extension == "vue" => [rest, &[stem]].concat(),
        _ => return None,
    };
    segments.pop_if(|last| *last == "index" && stem == "index");
    segments.retain(|segment| !(segment.starts_with('(') && segment.ends_with(')')));
    let is_static = |segment: &&str| {
        !segment.contains('[') && !segment.starts_with(['_', '(', '.']) && *segment != "api"
    };
    segments
        .iter()
        .all(is_static)
        .then(|| format!("/{}", utf8_percent_encode(&segments.join("/"), RESERVED)))
}

#[cfg(test)]
#[path = "pages_tests.rs"]
mod tests;
