//! Reads and writes a settings file in the form in which its user saved it.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub(crate) const BOM: &str = "\u{feff}";

/// The file's text, or `None` if there is no such file.
pub(crate) fn read(path: &Path) -> io::Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        text => text.map(Some),
    }
}

/// The text without a BOM or CRLF.
pub(crate) fn plain(saved: &str) -> String {
    saved.strip_prefix(BOM).unwrap_or(saved).replace("\r\n", "\n")
}

/// Applies `edit`, which knows neither a BOM nor CRLF, to `saved`.
pub(super) fn edit<E>(
    saved: &str,
    edit: impl FnOnce(&str) -> Result<String, E>,
) -> Result<String, E> {
    let plain = plain(saved);
    let edited = edit(&plain)?;
    if edited == plain {
        return Ok(saved.to_owned());
    }
    let bom = if saved.starts_with(BOM) && !edited.is_empty() { BOM } else { "" };
    let newline =
        if 2 * saved.matches("\r\n").count() > saved.matches('\n').count() { "\r\n" } else { "\n" };
    Ok(format!("{bom}{}", edited.replace('\n', newline)))
}

/// Replaces the file at once, since a running agent may be watching it. Keeps its mode, and a link to it.
pub(crate) fn write(path: &Path, text: &str, mode_if_new: u32) -> io::Result<()> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut draft = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(mode_if_new))
        .tempfile_in(folder)?;
    if let Ok(old) = fs::metadata(&path) {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(text.as_bytes())?;
    draft.persist(&path)?;
    Ok(())
}
