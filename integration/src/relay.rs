//! `toolahead codex`: passes on the events of `codex exec --json` unchanged, and tells the daemon
//! of the files that they name.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use toolahead_client::{Daemon, reads};
use toolahead_model::{Event, EventKind, Request};
use toolahead_store::Project;

/// A longer line passes unread.
const LINE_LIMIT: usize = 1 << 20;

/// Lines beyond this many unread ones pass unread.
const BACKLOG: usize = 512;

/// The folder that Codex works in when it is given `arguments`.
pub fn working_folder(arguments: &[OsString]) -> PathBuf {
    let mut options = arguments.iter().map(|word| word.to_string_lossy()).take_while(|w| w != "--");
    while let Some(word) = options.next() {
        let folder = match word.strip_prefix("--cd=").or(word.strip_prefix("-C")) {
            Some("") => options.next(),
            Some(folder) => Some(folder.trim_start_matches('=').into()),
            None if word == "--cd" => options.next(),
            None => continue,
        };
        return folder.as_deref().unwrap_or(".").into();
    }
    ".".into()
}

/// Copies `events` to `output` as they come. The daemon of `folder`, if it has one, hears of them
/// from another thread, which gets up to `linger` at the end.
pub fn relay(
    events: impl Read,
    output: impl Write,
    folder: &Path,
    linger: Duration,
) -> io::Result<()> {
    let (lines, unread) = mpsc::sync_channel(BACKLOG);
    let (alive, ended) = mpsc::channel::<()>();
    let folder = folder.to_owned();
    // Without the thread, the events still pass.
    let _ = thread::Builder::new().spawn(move || {
        report(&folder, &unread);
        drop(alive);
    });
    copy(events, output, lines)?;
    let _ = ended.recv_timeout(linger);
    Ok(())
}

fn copy(
    mut events: impl Read,
    mut output: impl Write,
    lines: SyncSender<Vec<u8>>,
) -> io::Result<()> {
    let (mut buffer, mut line) = (vec![0; 64 << 10], Vec::new());
    loop {
        let bytes = match events.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => &buffer[..length],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        output.write_all(bytes)?;
        output.flush()?;
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            // What is left of a longer line is no JSON, and is dropped as such.
            line.extend(&piece[..piece.len().min(LINE_LIMIT - line.len())]);
            if piece.ends_with(b"\n") {
                let _ = lines.try_send(std::mem::take(&mut line));
            }
        }
    }
}

fn report(folder: &Path, lines: &Receiver<Vec<u8>>) {
    let (Ok(project), Ok(folder)) = (Project::around(folder), folder.canonicalize()) else {
        return;
    };
    let mut session = String::new();
    for event in lines.iter().filter_map(|line| serde_json::from_slice::<Value>(&line).ok()) {
        if let Some(thread) = event["thread_id"].as_str() {
            thread.clone_into(&mut session);
        }
        if let Some(request) = request_for(&event, &session, &folder) {
            let _ = Daemon::connect(&project).and_then(|mut daemon| daemon.send(&request));
        }
    }
}

fn request_for(event: &Value, session: &str, folder: &Path) -> Option<Request> {
    let item = Some(&event["item"]).filter(|_| event["type"] == "item.completed")?;
    match item["type"].as_str()? {
        // The text of a `reasoning` item is the summary that Codex shows its user.
        "agent_message" | "reasoning" if item["phase"] != "final_answer" => {
            let kind = EventKind::Commentary(item["text"].as_str()?.to_owned());
            Some(Request::Event(Event { session: session.to_owned(), kind }))
        }
        "command_execution" if item["exit_code"].as_i64()? != 0 => {
            Some(Request::Reads(reads::failure(item["aggregated_output"].as_str()?, folder)))
        }
        _ => None,
    }
}

#[cfg(test)]
#[path = "relay_tests.rs"]
mod tests;
