//! The setting of Claude Code's shell before its first call, so that a session's first check can hit.
//!
//! A wrong one costs a run and no more: a claim compares every variable, and the first real shell
//! hands over its own.

use std::env;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

/// Starts a shell as Claude Code would, from a hook's variables, which hands over its setting.
pub(super) fn hand_over(cwd: &Path) -> io::Result<()> {
    let is_usable = |shell: &String| shell.ends_with("bash") || shell.ends_with("zsh");
    let mut shells = ["CLAUDE_CODE_SHELL", "SHELL"].into_iter().flat_map(env::var);
    let mut shell = Command::new(shells.find(is_usable).unwrap_or_else(|| "bash".to_owned()));
    shell.args(["-c", r#""$0" run --shim --setting; :"#]).arg(env::current_exe()?);
    shell.env_remove("CLAUDE_ENV_FILE").env_remove("CLAUDE_PROJECT_DIR").env("GIT_EDITOR", "true");
    if let Some(version) = env::var("AI_AGENT").unwrap_or_default().strip_suffix("_harness") {
        shell.env("AI_AGENT", format!("{version}_agent"));
    }
    let pid = env::var("CLAUDE_PID").map_err(io::Error::other)?;
    shell.env("CLAUDE_CODE_EXECPATH", std::fs::read_link(format!("/proc/{pid}/exe"))?);
    // The user's start-up file may be slow, so nobody waits for it.
    shell.current_dir(cwd).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    shell.spawn().map(drop)
}
