//! The setting of an agent's shell before its first call, so that a session's first check can hit.
//!
//! A wrong one costs a run and no more: a claim compares every variable, and the first real shell
//! hands over its own.

use std::env;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::Agent;
use crate::install::User;

/// Starts a shell as `agent` would, from a hook's variables, which hands over its setting.
pub(super) fn hand_over(agent: Agent, cwd: &Path) -> io::Result<()> {
    let mut shell = match agent {
        Agent::Claude => of_claude()?,
        Agent::OpenCode => named_by(&["SHELL"]),
        Agent::Pi => of_pi()?,
        // Codex reads files through its shell, and the others take no shim.
        Agent::Codex | Agent::Gemini | Agent::Antigravity => return Ok(()),
    };
    shell.args(["-c", r#""$0" run --shim --setting; :"#]).arg(env::current_exe()?);
    let output = output_of(agent)?;
    shell.current_dir(cwd).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    // The user's start-up file may be slow, so nobody waits for it.
    shell.spawn().map(drop)
}

/// Of the kind that `agent` gives its commands.
fn output_of(agent: Agent) -> io::Result<OwnedFd> {
    Ok(match agent {
        Agent::Claude => tempfile::Builder::new().append(true).tempfile()?.into_file().into(),
        _ => UnixStream::pair()?.0.into(),
    })
}

fn named_by(variables: &[&str]) -> Command {
    let mut shells = variables.iter().flat_map(env::var);
    let usable = shells.find(|shell| shell.ends_with("bash") || shell.ends_with("zsh"));
    Command::new(usable.as_deref().unwrap_or("bash"))
}

fn of_claude() -> io::Result<Command> {
    let mut shell = named_by(&["CLAUDE_CODE_SHELL", "SHELL"]);
    shell.env_remove("CLAUDE_ENV_FILE").env_remove("CLAUDE_PROJECT_DIR").env("GIT_EDITOR", "true");
    if let Some(version) = env::var("AI_AGENT").unwrap_or_default().strip_suffix("_harness") {
        shell.env("AI_AGENT", format!("{version}_agent"));
    }
    let pid = env::var("CLAUDE_PID").map_err(io::Error::other)?;
    shell.env("CLAUDE_CODE_EXECPATH", std::fs::read_link(format!("/proc/{pid}/exe"))?);
    Ok(shell)
}

fn of_pi() -> io::Result<Command> {
    let own = Agent::Pi.user_folder(&User::current().map_err(io::Error::other)?).join("bin");
    let mut path = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    if !path.contains(&own) {
        path.insert(0, own);
    }
    let mut shell = Command::new("bash");
    shell.env("PATH", env::join_paths(path).map_err(io::Error::other)?);
    Ok(shell)
}
