//! Why a call ran normally, and what the user can do about it.

use std::time::{Duration, UNIX_EPOCH};

use toolahead_model::{Call, Check, Miss, MissRecord, Origin, Taint};
use toolahead_store::Sums;

use super::Engine;
use crate::metrics::{Missed, Tool};

impl Engine {
    /// Why an admitted check that was just called has no run, and has lost none.
    pub(super) fn why_not_guessed(&self, check: &Check) -> Miss {
        let predictor = &self.predictor;
        let reasons = [
            (!predictor.has_run(check)).then_some(Miss::FirstSighting),
            predictor.is_too_cheap(check).then_some(Miss::TooCheap),
            predictor.is_demoted(check).then_some(Miss::Demoted),
            (!self.calls.could_make(check)).then_some(Miss::NoSetting),
            self.held_back.get(check).cloned(),
            predictor.is_rerun(check).then_some(Miss::Rerun),
        ];
        reasons.into_iter().flatten().next().unwrap_or(Miss::NotPredicted)
    }

    pub(super) fn record_miss(&mut self, call: &Call, origin: Origin, miss: Miss, took: Duration) {
        let check = self.check_of(call).unwrap_or_else(|_| Check {
            dir: call.cwd.display().to_string(),
            argv: call.argv.clone(),
        });
        self.book_miss(&check, &miss, took);
        let missed = Missed { tool: Tool::Bash, label: check.to_string(), origin, miss, took };
        self.metrics.miss(self.started.elapsed(), missed);
    }

    /// For `why`, and for the totals that last.
    pub(super) fn book_miss(&mut self, check: &Check, miss: &Miss, took: Duration) {
        let allowing = matches!(miss, Miss::NotAdmitted(_))
            .then(|| self.policy.policy.allowing(&check.argv, self.options.isolation));
        let remedy = allowing.flatten().map(|line| format!("To admit it: {line}"));
        let remedy = remedy.or_else(|| remedy_for(miss).map(str::to_owned));
        let sums = Sums { misses: 1, net_saved_s: -took.as_secs_f64(), ..Sums::default() };
        self.books.add(Some(check), sums);
        self.books.note_miss(MissRecord { remedy, ..record(check, miss.kind(), miss.to_string()) });
    }
}

pub fn record(check: &Check, kind: &str, reason: String) -> MissRecord {
    let time = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    let (check, kind) = (check.clone(), kind.to_owned());
    MissRecord { check, kind, reason, remedy: None, excerpt: None, time }
}

pub const RESUME: &str = "Once you trust it again, run `toolahead verify --resume`.";

/// `None` where running normally was simply right.
fn remedy_for(miss: &Miss) -> Option<&'static str> {
    Some(match miss {
        Miss::FirstSighting => {
            "It is learned now. `toolahead allow \"COMMAND\"` lets a check run ahead before its first call."
        }
        Miss::TooCheap => "PREFETCH_MIN_COMMAND_MS sets the least duration.",
        Miss::NotPredicted => {
            "Each call makes it likelier. `toolahead ahead -- COMMAND` starts it whatever the odds."
        }
        Miss::NoSlot => {
            "PREFETCH_MAX_EXPENSIVE sets the number of slots, which all your worktrees share."
        }
        Miss::GaveWay => "With TOOLAHEAD_GIVE_WAY=0 guesses go on under load.",
        Miss::TimeoutTooShort => {
            "A run in progress is joined under a timeout of over twice the usual duration."
        }
        Miss::NoRoom => "Free some of the disk, or set TOOLAHEAD_HOME to a folder on another.",
        Miss::NoSetting => {
            "It comes with the agent's first shell call. If this recurs, `toolahead doctor` checks the hooks."
        }
        Miss::NotAdmitted(_) => "`toolahead allow --list` shows the rules in force.",
        Miss::NoIsolation(_) | Miss::SandboxFailed(_) | Miss::NoDaemon => {
            "`toolahead doctor` tries the sandbox and says what it lacks."
        }
        Miss::NoCandidate(_) => {
            "Call it in the workspace, with </dev/null and its output in a file or pipe."
        }
        Miss::CallDiffers(_) => {
            "The next run ahead is made like this call. Give `ahead` the same redirections and variables as `run`."
        }
        Miss::Expired => {
            "TOOLAHEAD_RESULT_TTL and PREFETCH_CACHE_LIMIT set how long results are kept, and how many."
        }
        Miss::Tainted(Taint::Limit(_)) => {
            "The limits are PREFETCH_COMMAND_TIMEOUT and TOOLAHEAD_MAX_MEMORY_MB, _PROCESSES, _OUTPUT_MB and _DISK_MB. Results also keep to a fifth of the free disk."
        }
        Miss::Tainted(Taint::WroteOutside(_)) => {
            "If that is a tool's own folder, list it as `cache` or `scratch` under [sandbox] in toolahead.toml."
        }
        Miss::Tainted(Taint::Slowed(_)) => {
            "A failure or a timeout is replayed only if tracing cannot have caused it. Longer timeouts in the tests let the run pass."
        }
        Miss::Tainted(Taint::Namespaces(_)) => {
            "The shadow view did no better, or this host has none. `toolahead try -- COMMAND` shows all that taints it."
        }
        Miss::Tainted(Taint::Costly(_)) => {
            "It reads too many files for how quick it is. A check of fewer files can run ahead."
        }
        Miss::Tainted(_) | Miss::Demoted => {
            "`toolahead try -- COMMAND` shows all that taints it, and `toolahead deny \"COMMAND\"` stops the attempts."
        }
        Miss::InputChanged(_) => {
            "If a tool keeps rewriting that file and no result depends on it, list it as `scratch` under [sandbox] in toolahead.toml."
        }
        Miss::NoRight(_) => "The agent's own sandbox denies this, and ToolAhead does not widen it.",
        Miss::Suspended(_) => RESUME,
        _ => return None,
    })
}
