//! The rules of a fence, as far as Landlock can enforce them.
//!
//! It only allows, and only whole trees. So a tree with a denial below it is granted entry by entry,
//! and a clone is granted whole: what a run does there beyond the fence changes no live file.

use std::fs;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreatedAttr, RulesetError, make_bitflags,
};
use toolahead_fs::Pinned;
use toolahead_model::FileKind;
use toolahead_profiles::fence::{Access, Rules, Scope, Verdict};

/// Confines this process.
pub fn restrict(rules: &Rules, abi: i32) -> Result<(), RulesetError> {
    let abi = ABI::from(abi);
    let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    if !landlock::Scope::from_all(abi).is_empty() {
        ruleset = ruleset.scope(landlock::Scope::from_all(abi))?;
    }
    let mut ruleset = ruleset.handle_access(AccessFs::from_all(abi))?.create()?;
    for (path, rights) in grants(rules, abi) {
        let Ok(file) = Pinned::at(&path) else { continue };
        let rights = match file.stamp().map(|stamp| stamp.kind) {
            Ok(FileKind::Directory) => rights,
            Ok(FileKind::Link) | Err(_) => continue,
            Ok(_) => rights & AccessFs::from_file(abi),
        };
        ruleset = ruleset.add_rule(PathBeneath::new(file, rights))?;
    }
    ruleset.restrict_self().map(drop)
}

fn grants(rules: &Rules, abi: ABI) -> Vec<(PathBuf, BitFlags<AccessFs>)> {
    let read = make_bitflags!(AccessFs::{ReadFile | Execute});
    let write = AccessFs::from_all(abi) & !make_bitflags!(AccessFs::{MakeChar | MakeBlock});
    let mut grants = vec![("/".into(), AccessFs::ReadDir.into()), ("/proc".into(), read)];
    let (open, closed): (Vec<_>, Vec<_>) =
        rules.in_order().into_iter().partition(|rule| rule.verdict != Verdict::Denied);
    let mut writable: Vec<&Path> = Vec::new();
    for rule in open.iter().filter(|rule| rule.access == Access::Write) {
        if !writable.iter().any(|top| rule.path.starts_with(top)) {
            writable.push(rule.path);
        }
    }
    let is_outside = |path: &&Path| !writable.iter().any(|top| path.starts_with(top));
    let closed = closed.iter().filter(|rule| rule.access == Access::Read).map(|rule| rule.path);
    let closed: Vec<&Path> = closed.filter(is_outside).collect();
    let open = open.iter().filter(|rule| rule.access == Access::Read && is_outside(&rule.path));
    let open = open.filter(|rule| rule.scope == Scope::Tree || !rule.path.is_dir());
    let mut pending: Vec<PathBuf> = open.map(|rule| rule.path.to_owned()).collect();
    while let Some(path) = pending.pop() {
        let below = || closed.iter().filter(|it| it.starts_with(&path) && **it != path);
        if rules.verdict(&path, Access::Read) == Verdict::Denied {
            continue;
        } else if below().next().is_none() {
            grants.push((path, read));
        } else if let Ok(entries) = fs::read_dir(&path) {
            pending.extend(entries.flatten().map(|entry| entry.path()));
        } else {
            let depth = path.iter().count();
            pending.extend(below().map(|it| it.iter().take(depth + 1).collect::<PathBuf>()));
        }
    }
    grants.extend(writable.into_iter().map(|path| (path.to_owned(), write)));
    grants
}
