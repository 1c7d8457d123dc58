//! The files that a run may not read as they are.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};

use toolahead_profiles::{Class, Classes, Places, Profile, redact};

/// How many entries of a secret folder are looked at for links. Caches of cloud tools are large.
const MOST_ENTRIES: usize = 2000;

#[derive(Clone, PartialEq)]
pub struct Secrets {
    /// None lies below another.
    pub hidden: Vec<PathBuf>,
    /// Files, and what is served in their place.
    pub redacted: Vec<(PathBuf, Vec<u8>)>,
}

impl Secrets {
    /// Those that exist now. What they link to is added to the profile.
    pub fn find(profile: &mut Profile) -> Self {
        let (mut hidden, beyond_links) = matching(profile, &Classes::new(profile));
        for target in [linked(&hidden, &profile.places), beyond_links].concat() {
            profile.add_secret(target.clone());
            hidden.push(target);
        }
        let served = |path: &Path| Some((path.to_owned(), redact(&fs::read(path).ok()?)?));
        let redacted = profile.paths(Class::Redacted).filter_map(served).collect();
        hidden.retain(|path| path.symlink_metadata().is_ok_and(|found| !found.is_symlink()));
        hidden.sort();
        hidden.dedup_by(|inner, outer| inner.starts_with(outer));
        Self { hidden, redacted }
    }

    pub fn unreadable(&self) -> Vec<PathBuf> {
        self.hidden.iter().chain(self.redacted.iter().map(|(path, _)| path)).cloned().collect()
    }
}

/// What the links at and below `secrets` lead to, as into a dotfiles folder.
fn linked(secrets: &[PathBuf], places: &Places) -> Vec<PathBuf> {
    let is_ours = |path: &Path| path == places.state || path.ends_with(".toolahead");
    let anchors: Vec<_> =
        [&places.workspace].into_iter().chain(&places.homes).chain(&places.temps).collect();
    let mut targets = Vec::new();
    for secret in secrets.iter().filter(|it| !is_ours(it)) {
        // Shallow entries first, where the credentials are.
        let mut pending = VecDeque::from([secret.clone()]);
        for _ in 0..MOST_ENTRIES {
            let Some(path) = pending.pop_front() else { break };
            match path.symlink_metadata() {
                Ok(found) if found.is_symlink() => {
                    let target = path.canonicalize().ok().filter(|target| {
                        !target.starts_with("/dev")
                            && !targets.contains(target)
                            && !anchors.iter().any(|anchor| anchor.starts_with(target))
                    });
                    targets.extend(target.clone());
                    pending.extend(target);
                }
                Ok(found) if found.is_dir() => {
                    let inside = fs::read_dir(path).into_iter().flatten().flatten();
                    let onward =
                        inside.filter(|entry| entry.file_type().is_ok_and(|it| !it.is_file()));
                    pending.extend(onward.map(|entry| entry.path()));
                }
                _ => {}
            }
        }
    }
    targets
}

/// The paths that the profile's secrets name. Wildcards are matched by walking their folder. What
/// they match in a folder that is linked in from elsewhere comes apart, by its real path.
fn matching(profile: &Profile, classes: &Classes) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let mut secrets: Vec<PathBuf> = profile.paths(Class::Secret).map(Path::to_owned).collect();
    let mut beyond_links = Vec::new();
    let mut pending: Vec<PathBuf> =
        profile.wildcard_bases(Class::Secret).map(Path::to_owned).collect();
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let path = entry.path();
            if classes.below(Class::Exact, &path) == Class::Secret {
                secrets.push(path);
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir())
                && classes.may_hold_secret(&path)
            {
                pending.push(path);
            } else if entry.file_type().is_ok_and(|kind| kind.is_symlink())
                && classes.may_hold_secret(&path)
                && path
                    .canonicalize()
                    .is_ok_and(|real| !real.starts_with(&profile.places.workspace))
            {
                beyond_links.extend(matching_behind(path, classes));
            }
        }
    }
    (secrets, beyond_links)
}

/// Shallow entries first, since a link may lead to anything.
fn matching_behind(link: PathBuf, classes: &Classes) -> Vec<PathBuf> {
    let (mut pending, mut secrets) = (VecDeque::from([link]), Vec::new());
    for _ in 0..MOST_ENTRIES {
        let Some(folder) = pending.pop_front() else { break };
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let path = entry.path();
            if classes.below(Class::Exact, &path) == Class::Secret {
                secrets.extend(path.canonicalize());
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.extend(classes.may_hold_secret(&path).then_some(path));
            }
        }
    }
    secrets
}
