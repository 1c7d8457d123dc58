//! The rules of a read fence. Seatbelt and Landlock are both compiled from these.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Access {
    /// Whether it is there, its metadata, and where it leads.
    Look,
    /// Its content or entries.
    Read,
    Write,
}

impl Access {
    pub const ALL: [Self; 3] = [Self::Look, Self::Read, Self::Write];

    /// This and the lesser ones.
    pub fn and_less(self) -> &'static [Self] {
        &Self::ALL[..=self as usize]
    }

    /// This and the greater ones.
    pub fn and_more(self) -> &'static [Self] {
        &Self::ALL[self as usize..]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Allowed,
    /// Allowed, and reported.
    Noted,
    /// Refused, and reported.
    Denied,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// The path and all below it.
    Tree,
    /// The names in the folder.
    Entries,
    Itself,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule<'a> {
    depth: usize,
    pub scope: Scope,
    pub access: Access,
    pub verdict: Verdict,
    pub path: &'a Path,
}

/// The narrowest rule decides, and what none names is denied. Paths have no links in them.
#[derive(Default)]
pub struct Rules([HashMap<OsString, [Option<Verdict>; 3]>; 3]);

impl Rules {
    pub fn set(&mut self, path: &Path, scope: Scope, accesses: &[Access], verdict: Verdict) {
        let verdicts = self.0[scope as usize].entry(path.into()).or_default();
        accesses.iter().for_each(|access| verdicts[*access as usize] = Some(verdict));
    }

    pub fn verdict(&self, path: &Path, access: Access) -> Verdict {
        let of = |scope: Scope, path: &Path| {
            self.0[scope as usize].get(path.as_os_str()).and_then(|it| it[access as usize])
        };
        of(Scope::Itself, path)
            .or_else(|| of(Scope::Tree, path))
            .or_else(|| of(Scope::Entries, path.parent()?))
            .or_else(|| path.ancestors().skip(1).find_map(|above| of(Scope::Tree, above)))
            .unwrap_or(Verdict::Denied)
    }

    /// From the widest to the narrowest, so that the last one that matches decides.
    pub fn in_order(&self) -> Vec<Rule<'_>> {
        let mut rules = Vec::new();
        for scope in [Scope::Tree, Scope::Entries, Scope::Itself] {
            for (path, verdicts) in &self.0[scope as usize] {
                let path = Path::new(path);
                let depth = path.iter().count();
                rules.extend(Access::ALL.into_iter().zip(verdicts).filter_map(|(access, it)| {
                    Some(Rule { depth, scope, access, verdict: (*it)?, path })
                }));
            }
        }
        rules.sort_unstable();
        rules
    }
}
