//! `toolahead why`.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::{Value, json};
use toolahead_client::Daemon;
use toolahead_model::{Miss, MissRecord, Reply, Request, printable};
use toolahead_store::Project;

pub fn explain(project: &Project, as_json: bool) -> anyhow::Result<ExitCode> {
    let Ok(Reply::Misses(misses)) =
        Daemon::connect(project).and_then(|mut daemon| daemon.ask(&Request::Misses))
    else {
        let workspace = printable(&project.workspace().to_string_lossy());
        eprintln!(
            "toolahead: no daemon answers for {workspace}, so every call runs normally; see `toolahead doctor`"
        );
        return Ok(ExitCode::FAILURE);
    };
    let mut out = io::stdout().lock();
    if as_json {
        writeln!(out, "{:#}", Value::from_iter(misses.iter().map(to_json)))?;
        return Ok(ExitCode::SUCCESS);
    }
    if misses.is_empty() {
        writeln!(out, "No call has missed since the daemon started.")?;
    }
    for MissRecord { check, miss, age } in &misses {
        writeln!(
            out,
            "{:>5} s ago  {check}\n             {}",
            age.as_secs(),
            printable(&miss.to_string())
        )?;
    }
    if misses.iter().any(|record| matches!(record.miss, Miss::Tainted(_))) {
        writeln!(out, "\n`toolahead try -- COMMAND` shows all that taints a command.")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn to_json(MissRecord { check, miss, age }: &MissRecord) -> Value {
    json!({ "argv": check.argv, "dir": check.dir, "kind": miss.kind(), "reason": miss.to_string(), "age_s": age.as_secs_f64() })
}
