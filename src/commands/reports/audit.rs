//! `toolahead audit`: the log of runs in the sandbox.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use serde_json::Value;
use toolahead_model::printable;
use toolahead_store::{AuditLog, Day, Project};

use super::span;
use crate::commands::workspace::Workspace;

const FATES: [&str; 10] = [
    "replayed",
    "rejected",
    "superseded",
    "expired",
    "cancelled",
    "tainted",
    "failed",
    "verified",
    "differed",
    "warmed",
];

#[derive(clap::Args)]
pub struct Audit {
    #[command(flatten)]
    workspace: Workspace,
    /// Of every project
    #[arg(long, conflicts_with = "workspace")]
    all: bool,
    /// Only from this local date on (2026-03-31), or from this long ago (90s, 30m, 12h, 7d)
    #[arg(long, value_name = "WHEN", value_parser = since)]
    since: Option<Since>,
    /// Only runs with one of these fates
    #[arg(long, value_delimiter = ',', value_parser = FATES, ignore_case = true)]
    fate: Vec<String>,
    /// Only runs of this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only runs for this agent, such as claude or codex
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only runs for sessions whose id begins with this
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only commands that contain this text
    #[arg(long, value_name = "TEXT")]
    command: Option<String>,
    /// Only the last N of the rest
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    /// Print each record as one line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone)]
enum Since {
    Date(String),
    Ago(Duration),
}

fn since(text: &str) -> anyhow::Result<Since> {
    if let Some(date) = Day::parse_name(text) {
        return Ok(Since::Date(date));
    }
    let units = [('s', 1.0), ('m', 60.0), ('h', 3600.0), ('d', 86_400.0)];
    let ago = units.into_iter().find_map(|(unit, seconds)| {
        let count: f64 = text.to_ascii_lowercase().strip_suffix(unit)?.trim().parse().ok()?;
        Duration::try_from_secs_f64(count * seconds).ok()
    });
    ago.map(Since::Ago).context("expected a date such as 2026-03-31, or a time such as 12h")
}

impl Audit {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let logs = match self.all {
            true => AuditLog::all_in(&Project::default_home()?),
            false => vec![AuditLog::new(&self.workspace.project()?)],
        };
        let (mut records, today) = (Vec::new(), Day::today());
        for log in logs {
            let (read, damaged) = log.read()?;
            if damaged > 0 {
                let path = printable(&log.path().to_string_lossy());
                eprintln!("toolahead: skipped {damaged} damaged lines of {path}");
            }
            records.extend(read.into_iter().filter(|record| self.wants(record, &today)));
        }
        records.sort_by_key(time_of);
        let records = &records[records.len().saturating_sub(self.last.unwrap_or(usize::MAX))..];
        let mut out = BufWriter::new(io::stdout().lock());
        for record in records {
            match self.json {
                true => writeln!(out, "{record}")?,
                false => self.show(&mut out, record, &today)?,
            }
        }
        if records.is_empty() && !self.json {
            writeln!(out, "No such run is on record.")?;
        }
        Ok(out.flush().map(|()| ExitCode::SUCCESS)?)
    }

    fn wants(&self, record: &Value, today: &Day) -> bool {
        let is = |key: &str, wanted: &String| text(record, key).eq_ignore_ascii_case(wanted);
        let is_recent = |since: &Since| match since {
            Since::Date(date) => today.at(time_of(record)).name(0) >= *date,
            Since::Ago(span) => time_of(record).elapsed().unwrap_or_default() <= *span,
        };
        self.since.iter().all(is_recent)
            && (self.fate.is_empty() || self.fate.iter().any(|fate| is("fate", fate)))
            && self.user.iter().all(|user| is("user", user))
            && self.agent.iter().all(|agent| is("agent", agent))
            && self.session.iter().all(|id| text(record, "session").starts_with(id))
            && self.command.iter().all(|part| texts(record, "argv").join(" ").contains(part))
    }

    fn show(&self, out: &mut impl Write, record: &Value, today: &Day) -> io::Result<()> {
        let [fate, user, agent, session] = ["fate", "user", "agent", "session"]
            .map(|key| Some(text(record, key)).filter(|it| !it.is_empty()).unwrap_or("-"));
        let place = [if self.all { text(record, "workspace") } else { "" }, text(record, "dir")];
        let place = place.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join("/");
        let line = format!(
            "{}  {fate:<10} {:>8}  {user} {agent} {session:.8}  {}{}",
            today.at(time_of(record)).clock(),
            span(record["wall_s"].as_f64().unwrap_or_default()),
            texts(record, "argv").join(" "),
            if place.is_empty() { place } else { format!(" (in {place})") },
        );
        writeln!(out, "{}", printable(&line))?;
        texts(record, "denials").iter().try_for_each(|it| writeln!(out, "    {}", printable(it)))
    }
}

fn time_of(record: &Value) -> SystemTime {
    let since = Duration::try_from_secs_f64(record["time"].as_f64().unwrap_or_default());
    UNIX_EPOCH.checked_add(since.unwrap_or_default()).unwrap_or(UNIX_EPOCH)
}

fn text<'a>(record: &'a Value, key: &str) -> &'a str {
    record[key].as_str().unwrap_or_default()
}

fn texts<'a>(record: &'a Value, key: &str) -> Vec<&'a str> {
    record[key].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}
