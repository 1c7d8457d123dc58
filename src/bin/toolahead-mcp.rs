//! `toolahead mcp` under the name that MCP clients of Python ToolAhead are configured with.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::{env, fs};

fn main() -> ExitCode {
    let this = env::current_exe().and_then(fs::canonicalize);
    let sibling = this.map_or("toolahead".into(), |this| this.with_file_name("toolahead"));
    let cause = Command::new(&sibling).arg("mcp").args(env::args_os().skip(1)).exec();
    eprintln!(
        "toolahead-mcp: cannot run {}: {cause}; install both in one folder",
        sibling.display()
    );
    ExitCode::from(2)
}
