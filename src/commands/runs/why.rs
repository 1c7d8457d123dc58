//! `toolahead why`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};
use toolahead_client::Daemon;
use toolahead_model::{MissRecord, Reply, Request, printable};
use toolahead_store::{Project, Totals};

const PATIENCE: Duration = Duration::from_secs(5);

pub fn explain(project: &Project, as_json: bool) -> anyhow::Result<ExitCode> {
    let Some(mut records) = records(project)? else {
        let workspace = printable(&project.workspace().to_string_lossy());
        eprintln!(
            "toolahead: no daemon answers for {workspace}, and no call has reached one yet; see `toolahead doctor`"
        );
        return Ok(ExitCode::FAILURE);
    };
    records.iter_mut().for_each(name_the_command);
    let mut out = io::stdout().lock();
    if as_json {
        writeln!(out, "{:#}", Value::from_iter(records.iter().map(to_json)))?;
        return Ok(ExitCode::SUCCESS);
    }
    if records.is_empty() {
        writeln!(out, "No call has missed.")?;
    }
    // A remedy stands once, with the latest miss that it is for.
    let mut given = HashSet::new();
    let is_last: Vec<_> = records.iter().rev().map(|it| given.insert(&it.remedy)).collect();
    for (record, is_last) in records.iter().zip(is_last.into_iter().rev()) {
        writeln!(out, "{:>7} ago  {}", roughly(age(record)), record.check)?;
        let excerpt = record.excerpt.iter().flat_map(|excerpt| excerpt.lines());
        let remedy = record.remedy.as_deref().filter(|_| is_last);
        for line in [record.reason.as_str()].into_iter().chain(excerpt).chain(remedy) {
            writeln!(out, "             {}", printable(line))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Makes the commands in a remedy ready to paste.
fn name_the_command(MissRecord { check, remedy, .. }: &mut MissRecord) {
    let Ok(line) = shlex::try_join(check.argv.iter().map(String::as_str)) else { return };
    let quoted = shlex::try_quote(&line).unwrap_or_default();
    let named =
        |piece: &str| match (piece.strip_suffix("\"COMMAND\""), piece.strip_suffix("-- COMMAND")) {
            (Some(start), _) => format!("{start}{quoted}"),
            (_, Some(start)) => format!("{start}-- {line}"),
            _ => piece.to_owned(),
        };
    *remedy = remedy.as_ref().map(|text| Vec::from_iter(text.split('`').map(named)).join("`"));
}

/// The daemon's, which are fresher, or else those that one has saved.
fn records(project: &Project) -> anyhow::Result<Option<Vec<MissRecord>>> {
    let asked = Daemon::connect(project).and_then(|mut daemon| {
        daemon.wait_up_to(PATIENCE).and_then(|()| daemon.ask(&Request::Misses))
    });
    Ok(match asked {
        Ok(Reply::Misses(records)) => Some(records),
        _ => Totals::read(&Totals::path(project))?.map(|totals| totals.records()),
    })
}

fn age(record: &MissRecord) -> f64 {
    (UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64() - record.time).max(0.0)
}

fn roughly(seconds: f64) -> String {
    match seconds as u64 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} d", seconds / 86_400),
    }
}

fn to_json(record: &MissRecord) -> Value {
    let MissRecord { check, kind, reason, remedy, excerpt, .. } = record;
    json!({
        "argv": check.argv, "dir": check.dir, "kind": kind, "reason": reason, "remedy": remedy,
        "excerpt": excerpt, "age_s": age(record),
    })
}
