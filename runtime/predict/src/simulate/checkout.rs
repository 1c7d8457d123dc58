//! Which git worktree a recorded call belongs to, judged from its paths alone.
//!
//! Worktrees share a history, and each has a daemon with runs of its own.

use std::path::Path;

use super::{Prelude, Step};

/// What the folders that hold worktrees end in, as `.claude/worktrees` and `app.worktrees` do.
const WORKTREES: &str = "worktrees/";

pub(super) fn is_in_a_home(path: &str) -> bool {
    ["/home/", "/Users/", "/root/"].iter().any(|home| path.starts_with(home))
}

/// The checkout that holds a path, if the path says. The workspace itself is the empty one.
fn holding(path: &str) -> Option<&str> {
    let Some((_, rest)) = path.split_once(WORKTREES) else {
        return Path::new(path).is_relative().then_some("");
    };
    let below = rest.find('/').map_or(0, |end| rest.len() - end);
    Some(&path[..path.len() - below])
}

/// Traces hide what is in a home, so a command's folder there is taken for a worktree's root.
fn of_folder(folder: &str) -> Option<&str> {
    holding(folder).or(is_in_a_home(folder).then_some(folder))
}

/// Notes the checkout that `step` shows the agent to work in, and makes its paths relative to that.
pub(super) fn place(mut step: Step, cwd: &str) -> Step {
    let edited = step.change.iter().flatten().last();
    let checkout = match (step.checks.first(), edited) {
        (Some(check), _) => of_folder(&check.dir),
        (None, Some(path)) => holding(path),
        // Tools other than the shell have the workspace as theirs, wherever they look.
        (None, None) => of_folder(cwd).filter(|checkout| !checkout.is_empty()),
    };
    let Some(checkout) = checkout.map(str::to_owned) else { return step };
    let dirs = step.checks.iter_mut().map(|check| &mut check.dir);
    let early =
        if let Some(Prelude::Edit(paths)) = &mut step.prelude { &mut paths[..] } else { &mut [] };
    for path in dirs.chain(early).chain(step.change.iter_mut().flatten()) {
        if let Ok(below) = Path::new(path).strip_prefix(&checkout) {
            *path = below.to_string_lossy().into_owned();
        }
    }
    Step { checkout: Some(checkout), ..step }
}
