//! Reading what a run changed from the upper folders of its overlays.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::Path;

use toolahead_model::Taint;

use toolahead_snapshot::{lstat, stamp_of};

use super::roots::Root;
use crate::effects::{Changed, Found};
use crate::findings::Findings;
use crate::layer::{Layer, Place};

const OWN_ATTRIBUTES: &[u8] = b"user.overlay.";

/// Every process of the run must be gone, so that nothing moves while this walks.
pub fn changes(roots: &[Root]) -> io::Result<Vec<Changed>> {
    let mut changes = Vec::new();
    for root in roots.iter().filter(|root| root.upper.exists()) {
        let mut pending = vec![(root.lower.clone(), root.upper.clone())];
        while let Some((path, staged)) = pending.pop() {
            let metadata = fs::symlink_metadata(&staged)?;
            let found = if metadata.is_dir() {
                // The files will be moved out of it.
                if metadata.mode() & 0o700 != 0o700 {
                    fs::set_permissions(&staged, Permissions::from_mode(0o700))?;
                }
                for entry in fs::read_dir(&staged)? {
                    let entry = entry?;
                    pending.push((path.join(entry.file_name()), entry.path()));
                }
                let opaque =
                    xattr::get(&staged, "user.overlay.opaque")?.is_some_and(|value| value == b"y");
                Found::Folder { stamp: stamp_of(&metadata), opaque }
            } else if metadata.file_type().is_char_device() {
                Found::Nothing
            } else {
                Found::Entry { staged, metadata }
            };
            changes.push(Changed { path, found });
        }
    }
    // Afterwards, since it moves the ctimes that say in which order the files were finished.
    for change in &changes {
        if let Found::Entry { staged, metadata } = &change.found {
            remove_own_attributes(staged, metadata)?;
        }
    }
    Ok(changes)
}

/// The same for a layer of our own, which knows where to look.
pub fn layer_changes(layer: &Layer, findings: &Findings) -> io::Result<Vec<Changed>> {
    if let Some(fault) = layer.fault() {
        findings.taint(Taint::Differs(fault.to_owned()));
    }
    let mut changes = Vec::new();
    let mut pending = layer.touched();
    pending.reverse();
    while let Some((path, place)) = pending.pop() {
        let staged = layer.in_upper(&path);
        let found = match fs::symlink_metadata(&staged) {
            // Made and removed again.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && lstat(&path)?.is_none() => {
                continue;
            }
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Found::Nothing,
            Err(cause) => return Err(cause),
            Ok(metadata) if metadata.is_dir() => {
                // The files will be moved out of it.
                if metadata.mode() & 0o700 != 0o700 {
                    fs::set_permissions(layer.pin(&path)?.path(), Permissions::from_mode(0o700))?;
                }
                let opaque = place == Place::Upper;
                if opaque {
                    let entries = layer.list(&path)?.into_iter();
                    pending.extend(entries.map(|entry| (path.join(entry.name), place)));
                }
                Found::Folder { stamp: stamp_of(&metadata), opaque }
            }
            Ok(metadata) => Found::Entry { staged, metadata },
        };
        changes.push(Changed { path, found });
    }
    Ok(changes)
}

fn remove_own_attributes(staged: &Path, metadata: &Metadata) -> io::Result<()> {
    for name in
        xattr::list(staged)?.filter(|name| name.as_encoded_bytes().starts_with(OWN_ATTRIBUTES))
    {
        // Only a regular file has them, and only one that may be written gives them up.
        fs::set_permissions(staged, Permissions::from_mode(0o600))?;
        xattr::remove(staged, name)?;
        fs::set_permissions(staged, metadata.permissions())?;
    }
    Ok(())
}
