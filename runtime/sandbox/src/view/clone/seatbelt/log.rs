//! Seatbelt's reports, from the system log.
//!
//! `log stream` prints its header before it is live, and its silence proves nothing. So we cause a
//! denial of our own before and after the run, and trust only a stream that has shown both.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;
use toolahead_profiles::seatbelt::marker_arguments;

use super::Seatbelt;

/// Each core has its own buffer, and a report has been seen to come 98 ms after a later one.
const LAG: Duration = Duration::from_millis(150);
/// Between two markers, while none has shown.
const REPEAT: Duration = Duration::from_millis(100);

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Report {
        operation: String,
        target: String,
    },
    /// Why the reports may not be all that there were.
    Hole(String),
}

pub struct Log<'a> {
    tools: &'a Seatbelt,
    tag: &'a str,
    markers: PathBuf,
    stream: Child,
    printed: BufReader<File>,
    /// The start of a line that is still being written.
    pending: Vec<u8>,
    lines: Vec<Line>,
}

impl<'a> Log<'a> {
    /// Returns once the stream is known to be live.
    pub fn follow(tools: &'a Seatbelt, folder: &Path, tag: &'a str) -> io::Result<Self> {
        let (markers, file) = (folder.canonicalize()?.join("markers"), folder.join("log"));
        fs::create_dir_all(&markers)?;
        let predicate = format!("sender == \"Sandbox\" AND eventMessage CONTAINS \"{tag}\"");
        let mut command = Command::new(&tools.log);
        command.args(["stream", "--style", "ndjson", "--predicate", &predicate]);
        let printed = File::create(&file)?;
        command.stdin(Stdio::null()).stderr(printed.try_clone()?).stdout(printed);
        let (printed, stream) = (BufReader::new(File::open(&file)?), command.spawn()?);
        let mut log =
            Self { tools, tag, markers, stream, printed, pending: Vec::new(), lines: Vec::new() };
        log.mark("before").map_err(|cause| {
            let printed = fs::read_to_string(&file).unwrap_or_default();
            let last = printed.lines().last().unwrap_or("nothing");
            io::Error::other(format!("{cause}; only administrators may, and it printed: {last}"))
        })?;
        log.lines.clear();
        Ok(log)
    }

    /// All that has been reported since.
    pub fn finish(mut self) -> Vec<Line> {
        let whole = self.mark("after").and_then(|()| {
            sleep(LAG);
            self.read_on("after")
        });
        let hole = whole.err().map(|cause| Line::Hole(format!("after the run, {cause}")));
        std::mem::take(&mut self.lines).into_iter().chain(hole).collect()
    }

    /// Each marker has another name, since the kernel holds back a report that repeats the last.
    fn mark(&mut self, name: &str) -> io::Result<()> {
        let started = Instant::now();
        for number in 0.. {
            let marker = self.markers.join(format!("{name}-{number}"));
            fs::write(&marker, "")?;
            let mut command = Command::new(&self.tools.sandbox_exec);
            command.args(marker_arguments(&marker, self.tag)).arg("/bin/cat").arg(&marker);
            let complaint = command.stdin(Stdio::null()).output()?.stderr;
            let sent = Instant::now();
            while sent.elapsed() < REPEAT {
                if self.read_on(name)? {
                    return Ok(());
                }
                sleep(Duration::from_millis(2));
            }
            if self.stream.try_wait()?.is_some() || started.elapsed() > self.tools.patience {
                let complaint = String::from_utf8_lossy(&complaint);
                let why =
                    format!("the log did not show a denial of our own ({})", complaint.trim());
                return Err(io::Error::other(why));
            }
        }
        Ok(())
    }

    /// Takes in the new lines, and says whether a marker of this name is among them.
    fn read_on(&mut self, name: &str) -> io::Result<bool> {
        let mut is_marked = false;
        while self.printed.read_until(b'\n', &mut self.pending)? > 0
            && self.pending.ends_with(b"\n")
        {
            let line =
                parse(&String::from_utf8_lossy(&std::mem::take(&mut self.pending)), self.tag);
            match &line {
                Some(Line::Report { target, .. })
                    if let Ok(marker) = Path::new(target).strip_prefix(&self.markers) =>
                {
                    is_marked |= marker.to_string_lossy().starts_with(name)
                }
                _ => self.lines.extend(line),
            }
        }
        Ok(is_marked)
    }
}

impl Drop for Log<'_> {
    fn drop(&mut self) {
        let _ = self.stream.kill();
        let _ = self.stream.wait();
    }
}

/// A message is `[N duplicate reports for ]Sandbox: NAME(PID) deny(1) OPERATION TARGET`, or `allow`
/// in the place of `deny(1)`, with the tag on a line of its own. `None` for the header.
pub fn parse(line: &str, tag: &str) -> Option<Line> {
    let lost = || Line::Hole("the log lost some of its lines".to_owned());
    let Ok(event) = serde_json::from_str::<Value>(line) else {
        let is_header = line.starts_with("Filtering the log data") || line.trim().is_empty();
        return (!is_header).then(lost);
    };
    let Some(message) =
        event["eventMessage"].as_str().filter(|_| event["eventType"] != "lossEvent")
    else {
        return Some(lost());
    };
    let report = || {
        let text = message.trim_end().strip_suffix(tag)?.strip_suffix(['\n', ' '])?;
        let (_, text) = text.split_once("Sandbox: ")?;
        // The name of a process may hold brackets and spaces, and so may the target.
        let is_verdict = |rest: &&str| rest.starts_with("deny(") || rest.starts_with("allow");
        let verdict = text.match_indices(") ").map(|(at, _)| &text[at + 2..]).find(is_verdict)?;
        let (_, rest) = verdict.split_once(' ')?;
        let (operation, target) = rest.split_once(' ').unwrap_or((rest, ""));
        Some(Line::Report { operation: operation.to_owned(), target: target.to_owned() })
    };
    Some(
        report()
            .unwrap_or_else(|| Line::Hole(format!("the log has a line of a new shape: {message}"))),
    )
}

#[cfg(test)]
#[path = "log_tests.rs"]
mod tests;
