//! `toolahead hook`: tells the daemon what the agent does. It never rewrites or approves a call.

use std::io;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use toolahead_client::{Daemon, reads};
use toolahead_model::{EventKind, Reply, Request, ToolClass, services};
use toolahead_policy::Policy;
use toolahead_store::{LoadedPolicy, Project};

use crate::Agent;
use crate::agents::{Observation, antigravity, codex_config};
use crate::install::entries::SERVICE_TIMEOUT;
use crate::shim::Shim;

/// The most that a hook waits for a declared service. The agent waits longer for the hook.
const SERVICE_WAIT: Duration = Duration::from_secs(SERVICE_TIMEOUT as u64 - 10);

const USE_MCP: &str = "This project uses ToolAhead's file tools (toolahead init --strict). \
                       Edit with mcp__toolahead__edit_file or mcp__toolahead__write_file.";

/// What the hook has to say, beyond nothing.
enum Remark {
    /// The call must not run, for a reason that the user configured.
    Refusal(String),
    Note(String),
}

/// Acts on one payload and returns what to print. Whatever fails, that is the agent's neutral answer.
pub fn answer(agent: Agent, event: &str, payload: &[u8]) -> String {
    let payload: Value = serde_json::from_slice(payload).unwrap_or_default();
    let remark = agent.observe(event, &payload).and_then(|seen| handle(agent, seen));
    match (agent, remark) {
        (Agent::Claude | Agent::Codex, Some(Remark::Refusal(reason))) => json!({
            "hookSpecificOutput": {
                "hookEventName": "PreToolUse",
                "permissionDecision": "deny",
                "permissionDecisionReason": reason,
            }
        })
        .to_string(),
        (Agent::Claude | Agent::Codex, Some(Remark::Note(note))) => {
            json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "additionalContext": note}})
                .to_string()
        }
        (Agent::Gemini | Agent::Antigravity, Some(Remark::Refusal(reason))) => {
            json!({"decision": "deny", "reason": reason}).to_string()
        }
        (Agent::Antigravity, _) => antigravity::neutral_answer(event).to_owned(),
        (Agent::Claude | Agent::Codex | Agent::Gemini, _) => String::new(),
    }
}

fn handle(agent: Agent, Observation { cwd, event, failure }: Observation) -> Option<Remark> {
    let project = Project::around(&cwd).ok().filter(|project| is_served(project, agent))?;
    let starting = match &event.kind {
        EventKind::ToolStart { class, .. } => Some(class),
        _ => None,
    };
    if let (Agent::Codex, Some(ToolClass::Edit { .. })) = (agent, starting)
        && codex_config::is_strict(&cwd)
    {
        return Some(Remark::Refusal(USE_MCP.to_owned()));
    }
    let command = match starting {
        Some(ToolClass::Shell { command, .. }) => {
            Some((command.as_str(), LoadedPolicy::load(&project).policy))
        }
        _ => None,
    };
    let shim = Shim::of(project.home(), &event.session)
        .filter(|_| matches!(agent, Agent::Claude | Agent::Codex));
    if let Some(shim) = &shim {
        // Without a shim, commands simply run as they are.
        let _ = match &command {
            Some((line, policy)) => shim.cover(line, policy),
            None => tend(shim, agent, &event.kind),
        };
    }
    let request = Request::Event(event.clone());
    if event.kind == EventKind::SessionEnd {
        // Not worth starting a daemon for.
        Daemon::connect(&project).ok()?.send(&request).ok()?;
        return None;
    }
    let failure = failure.map(|output| Request::Reads(reads::failure(&output, &cwd)));
    let requests = Vec::from_iter([request].into_iter().chain(failure));
    let is_new = toolahead_client::notify(&project, &requests).ok()?;
    // Such as a worktree's, which starts in the middle of a turn.
    if let Some(shim) = shim.filter(|_| is_new) {
        let _ = shim.ask_for_setting();
    }
    let (line, policy) = command?;
    wait_for_services(&project, &policy, line)
}

/// Keeps daemons out of the folders that an agent only passes through, such as /tmp or the home.
pub fn is_project(project: &Project) -> bool {
    is_known_or_has(project, ".git")
}

fn is_served(project: &Project, agent: Agent) -> bool {
    // Antigravity's plugin fires in every project of the user; other hooks come from a project's settings.
    is_known_or_has(project, agent.hook_file())
        || agent != Agent::Antigravity && is_project(project)
}

fn is_known_or_has(project: &Project, name: &str) -> bool {
    let is_home = || {
        std::env::home_dir()
            .and_then(|home| home.canonicalize().ok())
            .is_some_and(|home| home == project.workspace())
    };
    project.state_dir().exists() || project.workspace().join(name).exists() && !is_home()
}

fn tend(shim: &Shim, agent: Agent, kind: &EventKind) -> io::Result<()> {
    match kind {
        EventKind::SessionStart => match std::env::var_os("CLAUDE_ENV_FILE") {
            Some(file) if agent == Agent::Claude => shim.attach(Path::new(&file)),
            _ => Ok(()),
        },
        // At each prompt rather than once, since the daemon may have left while the user was away.
        EventKind::TurnStart => shim.ask_for_setting(),
        EventKind::ToolEnd { class: ToolClass::Shell { .. }, .. } => shim.setting_was_sent(),
        EventKind::SessionEnd => shim.remove(),
        _ => Ok(()),
    }
}

fn wait_for_services(project: &Project, policy: &Policy, line: &str) -> Option<Remark> {
    let has_rules = !policy.config().commands.is_empty();
    if !has_rules || policy.declared(line).iter().all(|rule| rule.requires.is_empty()) {
        return None;
    }
    let wait = toolahead_store::ensure_wait(SERVICE_WAIT)?.min(SERVICE_WAIT);
    let mut daemon = Daemon::connect(project).ok()?;
    // A hung daemon fails this at once, instead of using up the whole wait.
    daemon.ask(&Request::Hello).ok()?;
    daemon.wait_up_to(wait + Duration::from_secs(2)).ok()?;
    let ensure = services::Request::Ensure { command: line.to_owned(), wait };
    match daemon.ask(&Request::Services(ensure)).ok()? {
        Reply::Services(services::Reply::Readiness(readiness)) => {
            readiness.error().map(Remark::Refusal).or_else(|| readiness.note().map(Remark::Note))
        }
        _ => None,
    }
}
