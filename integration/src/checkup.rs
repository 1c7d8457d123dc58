//! Whether the agents of a project will really reach ToolAhead, for `doctor`.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Agent;
use crate::agents::codex_config;
use crate::agents::codex_trust::{self, Trust};
use crate::install::{InstallError, Site, Tools, json, text};

/// What is left to do for Codex, which `init` must not do for the user.
pub const TRUST_CODEX: &str =
    "start `codex` here, trust the project, and approve the ToolAhead hooks under /hooks";

/// One row of `doctor`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub subject: String,
    pub state: String,
    /// What to do, if this is a failure.
    pub remedy: Option<String>,
}

impl Finding {
    pub fn fine(subject: &str, state: impl Into<String>) -> Self {
        Self { subject: subject.to_owned(), state: state.into(), remedy: None }
    }

    pub fn failed(subject: &str, state: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..Self::fine(subject, state) }
    }
}

/// The program that a shell would start for `name`.
pub fn on_path(name: &str) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(name)).find(is_program)
}

/// Settings name `toolahead` without a path, so PATH must lead to this version.
pub fn binary() -> Finding {
    let this = std::env::current_exe().unwrap_or_default();
    let folder = this.parent().unwrap_or(Path::new(".")).display();
    let Some(found) = on_path("toolahead") else {
        let state = "`toolahead` is not on PATH, so hooks do nothing";
        return Finding::failed("binary", state, format!("add {folder} to PATH"));
    };
    let output = Command::new(&found).arg("--version").stdin(Stdio::null()).output();
    let expected = format!("toolahead {}", toolahead_model::VERSION);
    if output.is_ok_and(|output| output.stdout.trim_ascii() == expected.as_bytes()) {
        return Finding::fine("binary", found.display().to_string());
    }
    Finding::failed(
        "binary",
        format!("hooks would run {}, which is another ToolAhead", found.display()),
        format!("uninstall that one, or put {folder} before it on PATH"),
    )
}

/// How an agent's settings stand.
enum Wiring {
    Absent,
    /// Just as `init` leaves them.
    Complete(Tools),
    /// Written by Python ToolAhead or another version, or changed since.
    Partial,
}

fn wiring(agent: Agent, site: &Site) -> Result<Wiring, InstallError> {
    let files = agent.settings(site);
    let changes = |tools, all_files: bool| {
        // Files outside the project may be wired for another one.
        let own =
            files.iter().filter(|f| all_files || f.path.starts_with(site.project.workspace()));
        own.into_iter().try_fold(false, |changes, file| {
            let saved = file.read()?;
            Ok::<_, InstallError>(changes | (file.edited(saved.as_deref(), tools, site)? != saved))
        })
    };
    if !changes(None, false)? {
        return Ok(Wiring::Absent);
    }
    let fits = |tools: &Tools| changes(Some(*tools), true).is_ok_and(|changes| !changes);
    let found = [Tools::Native, Tools::Both, Tools::Ours].into_iter().find(fits);
    Ok(found.map_or(Wiring::Partial, Wiring::Complete))
}

/// A row for each agent that is installed or wired. Using only some of them is healthy.
pub fn agents(site: &Site) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut any_wired = false;
    for agent in Agent::ALL {
        let (name, init) = (agent.name(), format!("`toolahead init --agent {}`", agent.id()));
        let wiring = wiring(agent, site);
        any_wired |= !matches!(wiring, Ok(Wiring::Absent));
        match wiring {
            Err(error) => {
                findings.push(Finding::failed(name, error.to_string(), format!("then run {init}")))
            }
            Ok(Wiring::Absent) => findings.extend(
                on_path(agent.program())
                    .map(|_| Finding::fine(name, format!("not set up; {init} does that"))),
            ),
            Ok(Wiring::Partial) => findings.push(Finding::failed(
                name,
                "its settings are incomplete, or from another ToolAhead",
                format!("run {init}, with the flags that you used before"),
            )),
            Ok(Wiring::Complete(tools)) => {
                findings.push(Finding::fine(name, describe(tools)));
                findings.extend(obstacles(agent, site));
                findings.extend((agent == Agent::Codex).then(|| codex_trust(site)).flatten());
            }
        }
    }
    if !any_wired {
        findings.push(Finding::failed("agents", "none is set up here", "run `toolahead init`"));
    }
    findings
}

fn describe(tools: Tools) -> &'static str {
    match tools {
        Tools::Native => "hooks",
        Tools::Both => "hooks and MCP tools",
        Tools::Ours => "hooks, and MCP tools in place of its own",
    }
}

/// What in the user's own settings keeps a wired agent from reaching us.
pub fn obstacles(agent: Agent, site: &Site) -> Vec<Finding> {
    let found = match agent {
        Agent::Claude => [ignored_hook_file(agent, site), disabled_hooks(site)],
        Agent::Codex => [ignored_hook_file(agent, site), foreign_bash_env(site)],
        Agent::Gemini | Agent::Antigravity => [None, None],
    };
    found.into_iter().flatten().collect()
}

fn read_plain(path: &Path) -> Option<String> {
    Some(text::plain(&text::read(path).ok()??))
}

/// We keep comments and trailing commas, but these agents then drop the whole file without a word.
fn ignored_hook_file(agent: Agent, site: &Site) -> Option<Finding> {
    let (name, file) = (agent.name(), agent.hook_file());
    let saved = text::read(&site.path(file)).ok()??;
    let (fault, remedy) = match serde_json::from_str::<serde_json::Value>(&text::plain(&saved)) {
        Err(error) => (
            format!("line {} is not plain JSON", error.line()),
            "remove its comments and trailing commas",
        ),
        Ok(_) if agent == Agent::Codex && saved.starts_with(text::BOM) => {
            ("it begins with a byte order mark".to_owned(), "save it as UTF-8 without one")
        }
        Ok(_) => return None,
    };
    Some(Finding::failed(name, format!("{name} ignores {file}, since {fault}"), remedy))
}

fn disabled_hooks(site: &Site) -> Option<Finding> {
    let user = std::env::var_os("CLAUDE_CONFIG_DIR").map(PathBuf::from);
    let user = user.or_else(|| Some(std::env::home_dir()?.join(".claude")));
    let of_project =
        [".claude/settings.local.json", Agent::Claude.hook_file()].map(|n| site.path(n));
    let by_precedence = of_project.into_iter().chain(user.map(|user| user.join("settings.json")));
    let setting = |path: PathBuf| {
        Some((json::read(&read_plain(&path)?).ok()?.get("disableAllHooks")?.as_bool()?, path))
    };
    let (disabled, path) = by_precedence.filter_map(setting).next()?;
    let remedy = format!("remove `disableAllHooks` from {}", path.display());
    disabled.then(|| {
        Finding::failed(Agent::Claude.name(), "Claude Code's hooks are turned off", remedy)
    })
}

fn foreign_bash_env(site: &Site) -> Option<Finding> {
    let file = codex_config::FILE;
    codex_config::keeps_shim_out(&read_plain(&site.path(file))?).then(|| {
        Finding::failed(
            Agent::Codex.name(),
            format!("{file} sets its own BASH_ENV, so no shell command is replayed"),
            "export that BASH_ENV before starting Codex instead, and run `toolahead init` again",
        )
    })
}

fn codex_trust(site: &Site) -> Option<Finding> {
    let subject = "Codex trust";
    Some(match codex_trust::ask(&on_path("codex")?, site.project.workspace()) {
        Ok(Trust::Given) => Finding::fine(subject, "the project and its hooks are trusted"),
        Ok(Trust::NotInHooks) => {
            Finding::failed(subject, "Codex skips the hooks, which are not trusted", TRUST_CODEX)
        }
        Ok(Trust::NotInProject) => Finding::failed(
            subject,
            "Codex ignores this project, which is not trusted",
            TRUST_CODEX,
        ),
        Err(cause) => Finding::failed(
            subject,
            format!("cannot ask `codex app-server`: {cause}"),
            "update Codex, or look for the ToolAhead hooks under /hooks",
        ),
    })
}
