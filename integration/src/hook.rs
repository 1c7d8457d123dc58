//! `toolahead hook`: tells the daemon what the agent does. It never rewrites or approves a call of
//! the agent's own tools.

mod answer;
mod entry;
mod foresight;
mod once;

use std::io;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use toolahead_client::{Daemon, reads};
use toolahead_model::{Event, EventKind, Reply, Request, ToolClass, services};
use toolahead_policy::Policy;
use toolahead_store::{Door, LoadedPolicy, Project};

use crate::Agent;
use crate::agents::{Observation, codex_config};
use crate::install::Scope;
use crate::install::entries::SERVICE_TIMEOUT;
use crate::shim::Shim;
use answer::Remark;

/// The most that a hook waits for a declared service. The agent waits longer for the hook.
const SERVICE_WAIT: Duration = Duration::from_secs(SERVICE_TIMEOUT as u64 - 10);

const USE_MCP: &str = "This project uses ToolAhead's file tools (toolahead init --strict). \
                       Edit with mcp__toolahead__edit_file or mcp__toolahead__write_file.";

/// Acts on one payload and returns what to print. Whatever fails, that is the agent's neutral answer.
/// `read_rules` is called before the daemon can start a run on rules that are out of date.
pub fn answer(
    agent: Agent,
    scope: Scope,
    event: &str,
    payload: &[u8],
    read_rules: impl FnOnce(&Project),
) -> String {
    let remark = || {
        let seen = agent.observe(event, &serde_json::from_slice::<Value>(payload).ok()?)?;
        let project = Project::around(&seen.cwd).ok()?;
        if !is_served(&project, agent, scope) {
            let _ =
                pass_through(&Shim::of(project.home(), &seen.event.session)?, agent, &seen.event);
            return None;
        }
        // A subagent's worktree has no turns of its own.
        if seen.event.kind == EventKind::TurnStart || !Door::of(&project).socket().exists() {
            read_rules(&project);
        }
        (!once::is_copy(project.home(), scope, payload)).then(|| handle(agent, project, seen))?
    };
    answer::text(agent, event, remark())
}

fn handle(
    agent: Agent,
    project: Project,
    Observation { cwd, event, failure }: Observation,
) -> Option<Remark> {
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
    let shim = Shim::of(project.home(), &event.session).filter(|_| agent.takes_shim());
    if let Some(shim) = &shim {
        // Without a shim, commands simply run as they are.
        let _ = match &command {
            Some((line, policy)) => shim.cover(line, policy),
            None => tend(shim, agent, &event.kind),
        };
    }
    let named = Request::Agent { session: event.session.clone(), name: agent.id().to_owned() };
    let request = Request::Event(event.clone());
    if event.kind == EventKind::SessionEnd {
        // Not worth starting a daemon for.
        Daemon::connect(&project).ok()?.send(&request).ok()?;
        return None;
    }
    let failure = failure.map(|output| Request::Reads(reads::failure(&output, &cwd)));
    let requests = Vec::from_iter([named, request].into_iter().chain(failure));
    let notified = toolahead_client::notify(&project, &requests).ok();
    // Such as a worktree's, which starts in the middle of a turn, and late on a busy machine.
    let is_new = notified.unwrap_or_else(|| Door::of(&project).silent_for().is_some());
    if let Some(shim) = shim.as_ref().filter(|_| is_new) {
        let _ = shim.ask_for_setting();
    }
    notified?;
    // Only around a tool call does a hook get all the variables that a shell does.
    let has_used_a_tool = matches!(event.kind, EventKind::ToolEnd { .. });
    if has_used_a_tool && shim.as_ref().is_some_and(Shim::is_first_to_foresee) {
        let _ = foresight::hand_over(agent, &cwd);
    }
    if event.kind == EventKind::TurnEnd {
        return summary(&project, &event.session).map(Remark::Summary);
    }
    let (line, policy) = command?;
    let remark = wait_for_services(&project, &policy, line);
    if matches!(remark, Some(Remark::Refusal(_))) || !needs_entry(agent) {
        return remark;
    }
    shim.and_then(|_| entry::variables(project.home(), &event.session)).map(Remark::Variables)
}

/// The line for the user after a turn that saved something.
fn summary(project: &Project, session: &str) -> Option<String> {
    let setting = std::env::var("TOOLAHEAD_TURN_SUMMARY").unwrap_or_default();
    if ["0", "false", "no", "off"].iter().any(|off| setting.trim().eq_ignore_ascii_case(off)) {
        return None;
    }
    let seconds = toolahead_client::turn_saving(project, session)?.1.as_secs_f64();
    (seconds >= 0.1).then(|| format!("ToolAhead saved {seconds:.1} s in this turn."))
}

/// Whether the agent's script must be told how its shell gets to the shim. Only bash and zsh can.
fn needs_entry(agent: Agent) -> bool {
    let shell = std::env::var_os("SHELL").unwrap_or_default();
    let is_other = ["sh", "dash", "ksh"].iter().any(|name| Path::new(&shell).ends_with(name));
    agent == Agent::Pi || agent == Agent::OpenCode && !is_other
}

/// What a session needs of us even in a folder that is no project.
fn pass_through(shim: &Shim, agent: Agent, event: &Event) -> io::Result<()> {
    match (agent, &event.kind) {
        // The one chance to attach, and the session may move into a project later.
        (Agent::Claude, EventKind::SessionStart) => tend(shim, agent, &event.kind),
        // Our setting has displaced the user's BASH_ENV, and the shim hands that back.
        (Agent::Codex, EventKind::ToolStart { .. }) if std::env::var_os("BASH_ENV").is_some() => {
            shim.cover("", &Policy::default())
        }
        _ => Ok(()),
    }
}

/// Keeps daemons out of the folders that an agent only passes through, such as /tmp or the home.
pub fn is_project(project: &Project) -> bool {
    is_known_or_has(project, ".git")
}

fn is_served(project: &Project, agent: Agent, scope: Scope) -> bool {
    let has_settings =
        || is_known_or_has(project, &format!("{}/{}", agent.project_folder(), agent.hook_file()));
    match (agent, scope) {
        // Its plugin fires in every project of the user, though each is set up by itself.
        (Agent::Antigravity, _) => has_settings(),
        (_, Scope::Project) => is_project(project) || has_settings(),
        (_, Scope::Global | Scope::Plugin) => is_project(project),
    }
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
