//! The class of a path.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::helpers::HelperPath;
use crate::rules::{Class, Entry, Mark, Profile};
use crate::wildcards::{matches_name, matches_names};

/// A profile made quick to ask, one name at a time.
///
/// Building a `GlobSet` of these entries would take longer than starting the sandbox, so wildcards
/// are matched directly.
pub struct Classes {
    plain: HashMap<OsString, Class>,
    wild: Vec<Wild>,
    marks: Vec<Wild<Mark>>,
    helper_paths: Vec<Wild<HelperPath>>,
    /// The workspace and the homes: what holds one of these is no tool's scratch folder.
    anchors: Vec<PathBuf>,
}

struct Wild<C = Class> {
    class: C,
    base: PathBuf,
    parts: Vec<Vec<u8>>,
}

impl Classes {
    pub fn new(profile: &Profile) -> Self {
        let mut plain = HashMap::new();
        let mut wild = Vec::new();
        for entry in &profile.entries {
            if entry.glob.is_empty() {
                let class = plain.entry(entry.base.clone().into_os_string()).or_insert(entry.class);
                *class = entry.class.max(*class);
            } else {
                wild.push(Wild::new(entry));
            }
        }
        let places = &profile.places;
        let anchors = [&places.workspace].into_iter().chain(&places.homes).cloned().collect();
        let marks = profile.marks.iter().map(Wild::new).collect();
        let helper_paths = profile.helper_paths.iter().map(Wild::new).collect();
        Self { plain, wild, marks, helper_paths, anchors }
    }

    /// The class of `path`, given that of its parent.
    pub fn below(&self, parent: Class, path: &Path) -> Class {
        let wild = self.wild.iter().filter(|wild| wild.matches(path)).map(|wild| wild.class);
        let own = wild.chain(self.plain.get(path.as_os_str()).copied()).max();
        match (parent, own) {
            (Class::Secret, _) => Class::Secret,
            (_, None) => parent,
            (_, Some(Class::Scratch | Class::ContentAddressed))
                if self.anchors.iter().any(|anchor| anchor.starts_with(path)) =>
            {
                if path == self.anchors[0] { Class::Exact } else { parent }
            }
            (Class::Protected, Some(own)) if path != self.anchors[0] => own.max(Class::Protected),
            (_, Some(own)) => own,
        }
    }

    /// Whether a secret's wildcard could match something below `folder`.
    pub fn may_hold_secret(&self, folder: &Path) -> bool {
        self.wild.iter().filter(|wild| wild.class == Class::Secret).any(|wild| {
            folder.strip_prefix(&wild.base).is_ok_and(|rest| {
                rest.iter().count() < wild.parts.len()
                    || wild.parts.iter().any(|part| part == b"**")
            })
        })
    }

    pub fn has(&self, mark: Mark, path: &Path) -> bool {
        self.marks.iter().any(|it| it.class == mark && it.matches(path))
    }

    /// Whose address or state `path` itself is. What holds the workspace or a home is nobody's.
    pub fn helper_path(&self, path: &Path) -> Option<HelperPath> {
        let found = self.helper_paths.iter().find(|it| it.matches(path))?;
        (!self.anchors.iter().any(|anchor| anchor.starts_with(path))).then_some(found.class)
    }

    pub fn of(&self, path: &Path) -> Class {
        path.parent().map_or(Class::ReadOnly, |parent| self.below(self.of(parent), path))
    }
}

impl<C: Copy> Wild<C> {
    fn new(entry: &Entry<C>) -> Self {
        let parts = entry.glob.split_terminator('/').map(|part| part.as_bytes().to_vec());
        Self { class: entry.class, base: entry.base.clone(), parts: parts.collect() }
    }

    fn matches(&self, path: &Path) -> bool {
        if self.parts.is_empty() {
            return self.base == path;
        }
        // Nearly every path fails on its last name, which is cheap to try.
        let bytes = path.as_os_str().as_encoded_bytes();
        let name = bytes.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        self.parts.last().is_some_and(|last| matches_name(last, name))
            && path.strip_prefix(&self.base).is_ok_and(|rest| {
                let names: Vec<&[u8]> = rest.iter().map(|name| name.as_encoded_bytes()).collect();
                matches_names(&self.parts, &names)
            })
    }
}
