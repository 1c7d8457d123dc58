//! The object of `status --json`.

use serde_json::{Value, json};

use super::Engine;

impl Engine {
    pub(super) fn status(&mut self) -> Value {
        self.refresh_policy();
        self.expire();
        let now = self.now();
        self.book_reads();
        let (tuning, policy, sandbox) =
            (&self.options.tuning, &self.policy.policy, self.options.sandbox.as_ref());
        let host = sandbox.ok().map(|sandbox| &sandbox.host);
        let checks = |in_progress: bool| {
            let runs = self.runs.values().filter(|run| run.is_in_progress() == in_progress);
            runs.map(|run| run.check.to_string()).collect::<Vec<_>>()
        };
        let watcher = &self.generations.watcher;
        let own = json!({
            "version": self.handle.hello.version,
            "pid": self.handle.hello.pid,
            "config": {
                "workspace": self.project.workspace().to_string_lossy(),
                "sandbox": host.is_some(),
                "bash_conf": tuning.prediction.min_chance,
                "max_expensive": tuning.budget.slots,
                "command_timeout_s": sandbox.ok().map(|sandbox| sandbox.limits.time.as_secs_f64()),
                "result_ttl_s": tuning.result_ttl.as_secs_f64(),
                "mutation_generation": self.generations.current,
                "mutation_debounce_ms": tuning.debounce.as_millis() as u64,
                "replay_commands": policy.approved().count() + policy.repository().count(),
                "services_trusted": policy.is_trusted(),
                "verify": self.verifies_all(),
                "background": self.options.background,
            },
            "isolation": {
                "level": self.options.isolation,
                "view": host.map(|host| host.view),
                "reason": sandbox.err().map(ToString::to_string),
                "landlock_abi": host.map(|host| host.landlock_abi),
                "guarantees": host.map(|host| host.guarantees()).unwrap_or_default(),
            },
            "watcher": {
                "backend": if cfg!(target_os = "linux") { "inotify" } else { "fsevents" },
                "generation": self.generations.current,
                "role": "starts and cancels runs; never the evidence for a hit",
                "watches": watcher.watches(),
                "complete": watcher.is_complete(),
            },
            "totals": super::totals_json(self.books.totals()),
            "warnings": self.policy.warnings,
            "warm": self.warming.store.json(policy, self.options.isolation, self.warming.line()),
            "services": self.handle.services.status(),
            "reads": self.handle.reads.status(),
            "cache": checks(false),
            "inflight": checks(true),
            "table": self.predictor.table(),
        });
        let mut status = self.metrics.json(now);
        status.extend(own.as_object().cloned().unwrap_or_default());
        status.into()
    }
}
