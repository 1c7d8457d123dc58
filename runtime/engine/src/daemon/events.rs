//! What the daemon makes of an agent's events.

use std::path::Path;
use std::time::Instant;

use toolahead_model::{Check, Event, EventKind, ToolClass};
use toolahead_policy::may_be_check;
use toolahead_policy::shell::{self, Command, Line, Source};
use toolahead_predict::Observation;

use super::Engine;
use super::claims::Claim;

impl Engine {
    pub(super) fn observe_event(&mut self, event: &Event) {
        let now = self.now();
        self.handle.reads.report(&mut self.metrics, now);
        self.metrics.event(now, event);
        self.handle.reads.observe(event);
        self.handle.services.observe(event);
        let is_first = !self.calls.hook_spoke();
        // Events that waited for the start come in any order.
        let is_of_a_call =
            matches!(event.kind, EventKind::ToolStart { .. } | EventKind::ToolEnd { .. });
        self.generations.in_first_call |= is_first && is_of_a_call && self.options.background;
        self.attendance.event(Instant::now(), event);
        self.generations.agent_spoke();
        self.warming_hears(event);
        match &event.kind {
            EventKind::SessionStart => self.tell_predictor(Observation::SessionStart),
            EventKind::ApprovalWait => self.tell_predictor(Observation::Delayed),
            EventKind::TurnStart => self.tell_predictor(Observation::TurnStart),
            EventKind::ToolStart { class: ToolClass::Shell { command, cwd }, .. } => {
                self.refresh_policy();
                let Ok(line) = shell::parse(command) else { return };
                self.shell_call_starts(&line, cwd);
                let segments = self.segments(&line, cwd);
                let may_edit =
                    segments.is_empty() && self.policy.policy.declared(command).is_empty();
                self.generations.by_shell = may_edit.then(Vec::new);
                if !segments.is_empty() {
                    self.settle_changes();
                } else if self.is_in_a_check() {
                    return self.calls.note(line);
                }
                let checks: Vec<Check> = segments.iter().map(|(check, _)| check.clone()).collect();
                self.tell_predictor(Observation::Announced(checks.clone()));
                if segments.first().is_some_and(|(_, first)| is_preceded(&line, first)) {
                    self.tell_predictor(Observation::Delayed);
                }
                self.calls.announce(line, segments);
                for check in &checks {
                    self.call_for(check).inspect(|call| self.choose_twin(check, call));
                }
                self.chains.announce(checks);
            }
            EventKind::ToolEnd { class: ToolClass::Shell { command, cwd }, .. } => {
                let checks =
                    shell::parse(command).map_or(0, |line| self.segments(&line, cwd).len());
                if checks > 0 || !self.is_in_a_check() {
                    self.calls.end_announcement();
                    self.chains.announce(Vec::new());
                    self.tell_predictor(Observation::Announced(Vec::new()));
                }
                if checks == 0 {
                    self.tell_predictor(Observation::Looked);
                }
                self.shell_call_ends();
                self.shell_ended(checks > 0);
            }
            EventKind::ToolEnd { class: ToolClass::Edit { paths }, ok, .. } => {
                if *ok != Some(false) {
                    self.edited(paths);
                }
            }
            EventKind::ToolEnd { .. } => self.tell_predictor(Observation::Looked),
            EventKind::ToolStart { .. }
            | EventKind::Commentary(_)
            | EventKind::TurnEnd
            | EventKind::SessionEnd => {}
        }
    }

    /// A call that comes meanwhile is a sub-agent's, or one of several at once. It says nothing of
    /// the chain in progress.
    fn is_in_a_check(&self) -> bool {
        self.claims.values().any(Claim::is_heavy)
    }

    /// `None` unless its words are spelled out, and it runs in the workspace.
    pub(super) fn check_in(&self, command: &Command, cwd: &Path) -> Option<Check> {
        let argv = command.argv()?;
        let dir = cwd.join(command.dir.as_ref()?).canonicalize().ok()?;
        let dir = dir.strip_prefix(self.project.workspace()).ok()?.to_str()?.to_owned();
        Some(Check { dir, argv })
    }

    /// The commands of a line that may run ahead, in order.
    pub(super) fn segments(&self, line: &Line, cwd: &Path) -> Vec<(Check, Command)> {
        let segment = |command: &Command| {
            let check = self.check_in(command, cwd)?;
            let check = self.bare_check(&check).map_or(check, |(_, bare)| bare);
            self.admit(&check).ok()?;
            Some((check, command.clone()))
        };
        let fed = |command: &&Command| !matches!(command.stdin, Source::Inherited | Source::Null);
        line.commands.iter().filter(|command| !fed(command)).filter_map(segment).collect()
    }
}

/// Whether a program that may take its time comes before `first`.
fn is_preceded(line: &Line, first: &Command) -> bool {
    let mut earlier = line.commands.iter().take_while(|command| *command != first);
    earlier.any(|command| command.program().is_some_and(|it| it == "sleep" || may_be_check(it)))
}
