//! `toolahead run`. Whatever goes wrong on our side, the command runs, and we say nothing.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::SIGPIPE;
use toolahead_client::{
    Claim, Daemon, Replay, await_earlier_commit, become_command, claim, notify, shell_call,
};
use toolahead_model::{Origin, Request, Status, printable};
use toolahead_process::die_by;
use toolahead_store::Project;

pub fn hand_over_setting(project: Option<&Project>) -> ExitCode {
    if let Some(project) = project
        && let Ok((call, _)) = shell_call(Vec::new(), project.workspace())
    {
        let _ = notify(project, &[Request::Setting { call, origin: Origin::Shell }]);
    }
    ExitCode::SUCCESS
}

pub fn replay_or_run(project: Option<&Project>, argv: &[OsString]) -> ExitCode {
    let cause = match project.and_then(|project| ask(project, argv)) {
        Some(Claim::Hit(replay)) => return show(replay),
        Some(Claim::Miss(missed)) if missed.is_watched() => match missed.run(argv) {
            Ok(status) => return end_as(status),
            Err(cause) => cause,
        },
        _ => become_command(argv),
    };
    cannot_start(argv, &cause)
}

/// In the words and with the statuses of a shell.
fn cannot_start(argv: &[OsString], cause: &io::Error) -> ExitCode {
    let (why, code) = match cause.kind() {
        ErrorKind::NotFound if is_there(&argv[0]) => {
            ("cannot execute: the interpreter that it names is not found".to_owned(), 127)
        }
        ErrorKind::NotFound => ("command not found".to_owned(), 127),
        _ => (cause.to_string(), 126),
    };
    eprintln!("toolahead: {}: {why}", printable(&argv[0].to_string_lossy()));
    ExitCode::from(code)
}

fn is_there(program: &OsStr) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    match program.as_encoded_bytes().contains(&b'/') {
        true => Path::new(program).is_file(),
        false => env::split_paths(&path).any(|folder| folder.join(program).is_file()),
    }
}

fn ask(project: &Project, argv: &[OsString]) -> Option<Claim> {
    let argv = argv.iter().map(|word| word.to_str().map(str::to_owned)).collect::<Option<_>>()?;
    let (call, obstacle) = shell_call(argv, project.workspace()).ok()?;
    if let Some(miss) = obstacle {
        let _ = Daemon::connect(project)
            .and_then(|mut daemon| daemon.send(&Request::Declined { call, miss }));
        return await_earlier_commit(project).map(Claim::Hit);
    }
    Some(claim(project, &call, Origin::Shell, &AtomicBool::new(false)))
}

fn show(mut replay: Replay) -> ExitCode {
    match replay.write_to(&mut io::stdout().lock(), &mut io::stderr().lock()) {
        Ok(()) => end_as(replay.status),
        // The reader has left, as `head` does, and that ends a command too.
        Err(cause) if cause.kind() == ErrorKind::BrokenPipe => die_by(SIGPIPE),
        Err(cause) => {
            let _ = io::Write::write_fmt(
                &mut io::stderr(),
                format_args!("toolahead: cannot write the output: {cause}\n"),
            );
            ExitCode::FAILURE
        }
    }
}

fn end_as(status: Status) -> ExitCode {
    match status {
        Status::Exited(code) => ExitCode::from(code as u8),
        Status::Signalled(signal) => die_by(signal),
    }
}
