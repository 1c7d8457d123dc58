//! Slow commands that the agent repeats and no rule admits. The shim does not wrap their programs,
//! so only the hooks see them.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use toolahead_model::{Check, Miss};
use toolahead_policy::may_be_check;
use toolahead_policy::shell::Line;

use super::Engine;

const SLOW: Duration = Duration::from_secs(1);
const MOST_CHECKS: usize = 256;

#[derive(Default)]
pub struct Unadmitted {
    /// That of the shell call in progress, with its start.
    running: Option<(Check, Instant)>,
    /// Those that have been slow before.
    slow: HashSet<Check>,
}

impl Engine {
    pub(super) fn shell_call_starts(&mut self, line: &Line, cwd: &Path) {
        let policy = &self.policy.policy;
        let mut working = line.commands.iter().filter(|it| it.program().is_some_and(may_be_check));
        // With two, nothing says whose the time is.
        let only = working.next().filter(|_| working.next().is_none());
        let check = only.and_then(|command| self.check_in(command, cwd)).filter(|check| {
            !policy.programs().contains(&check.argv[0])
                && policy.allowing(&check.argv, self.options.isolation).is_some()
        });
        self.unadmitted.running = check.map(|check| (check, Instant::now()));
    }

    pub(super) fn shell_call_ends(&mut self) {
        let Unadmitted { running, slow } = &mut self.unadmitted;
        let Some((check, _)) = running.take().filter(|(_, since)| since.elapsed() >= SLOW) else {
            return;
        };
        if slow.len() >= MOST_CHECKS {
            slow.clear();
        }
        if !slow.insert(check.clone())
            && let Err(miss @ Miss::NotAdmitted(_)) = self.admit(&check)
        {
            self.book_miss(&check, &miss, Duration::ZERO);
        }
    }
}
