//! Starting the daemon on first use, and stopping it.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use toolahead_model::{Reply, Request};
use toolahead_store::{Door, Project};

use crate::daemon::{Daemon, PATIENCE};
use crate::normal::in_background;

/// The small binary beside `toolahead` that the shim starts.
pub const SHIM_BINARY: &str = "toolahead-shim";

const LOG_LIMIT: u64 = 1 << 20;
const STOP_WAIT: Duration = Duration::from_secs(20);

/// Connects, starting a daemon in the background if there is none and `TOOLAHEAD_AUTOSTART` is not 0.
pub fn start_daemon(project: &Project) -> io::Result<Daemon> {
    connect_or(project, || spawn(project))
}

fn connect_or(project: &Project, start: impl FnOnce() -> io::Result<Daemon>) -> io::Result<Daemon> {
    match Daemon::connect(project) {
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
                && std::env::var_os("TOOLAHEAD_AUTOSTART").is_none_or(|setting| setting != "0") =>
        {
            start()
        }
        connected => connected,
    }
}

/// Hands over requests that have no reply, and says whether that took a new daemon.
pub fn notify(project: &Project, requests: &[Request]) -> io::Result<bool> {
    let mut is_new = false;
    let mut daemon = connect_or(project, || spawn(project).inspect(|_| is_new = true))?;
    requests.iter().try_for_each(|request| daemon.send(request))?;
    Ok(is_new)
}

/// Stops the project's daemon, whatever its version, and says whether there was one.
pub fn stop_daemons(project: &Project) -> io::Result<bool> {
    stop_at(Door::of(project).all_sockets())
}

/// Stops the project's daemon unless it is of this version.
pub fn stop_other_versions(project: &Project) -> io::Result<bool> {
    let door = Door::of(project);
    stop_at(door.all_sockets().into_iter().filter(|socket| *socket != door.socket()))
}

fn stop_at(sockets: impl IntoIterator<Item = PathBuf>) -> io::Result<bool> {
    let mut stopped = false;
    for socket in sockets {
        let Ok(mut daemon) = Daemon::at(&socket) else { continue };
        daemon.wait_up_to(STOP_WAIT)?;
        match daemon.ask(&Request::Stop) {
            Ok(Reply::Done) => stopped = true,
            Ok(other) => return Err(io::Error::other(format!("it answered {other:?}"))),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                return Err(io::Error::new(ErrorKind::TimedOut, "it does not answer"));
            }
            // It was leaving already.
            Err(_) => stopped = true,
        }
    }
    Ok(stopped)
}

fn spawn(project: &Project) -> io::Result<Daemon> {
    // As a project, it would take in every folder below that is not a checkout.
    let holds_home = std::env::home_dir().is_some_and(|home| home.starts_with(project.workspace()));
    if holds_home && !project.state_dir().exists() {
        return Err(io::Error::other(
            "this folder holds your home, and `toolahead init` has not been run in it",
        ));
    }
    project.create().map_err(io::Error::other)?;
    let mut child = Command::new(main_binary()?)
        .args(["serve", "--background", "--workspace"])
        .arg(project.workspace())
        .env("TOOLAHEAD_HOME", project.home())
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(open_log(project)?)
        .spawn()?;
    let started = Instant::now();
    let connected = loop {
        // It ends well only if another daemon got there first.
        let failed = child.try_wait()?.is_some_and(|status| !status.success());
        match Daemon::connect(project) {
            Err(_) if !failed && started.elapsed() < 2 * PATIENCE => {
                sleep(Duration::from_millis(1))
            }
            connected => break connected,
        }
    };
    // A long-lived caller would otherwise keep it as a zombie.
    in_background(move || drop(child.wait()));
    connected
}

/// The binary that holds the daemon: this one, unless this is the shim's.
fn main_binary() -> io::Result<PathBuf> {
    let own = std::env::current_exe()?;
    Ok(if own.ends_with(SHIM_BINARY) { own.with_file_name("toolahead") } else { own })
}

fn open_log(project: &Project) -> io::Result<File> {
    let log = OpenOptions::new()
        .create(true)
        .append(true)
        .open(project.state_dir().join("daemon.log"))?;
    if log.metadata()?.len() > LOG_LIMIT {
        log.set_len(0)?;
    }
    Ok(log)
}
