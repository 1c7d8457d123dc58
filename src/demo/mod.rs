//! `toolahead demo`: one scripted edit-test loop, played without and with running ahead.

mod client;
mod stage;
mod timeline;

use std::process::ExitCode;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::{Value, json};

use client::Client;
use stage::Stage;
use timeline::{Activity, Timeline};

const CHECK: &str = "./test.sh";

/// How long the scripted agent thinks before an edit, and between an edit and its tests. Real
/// agents take about twice as long over the second.
const BEFORE_EDIT: Duration = Duration::from_millis(500);
const BEFORE_TESTS: Duration = Duration::from_secs(2);

/// The two fixes that make the project's tests pass.
const EDITS: [(&str, &str); 2] = [("50:L ", "50:L 40:XL "), ("1000:M ", "1000:M 900:CM ")];

/// What one play showed the agent and left behind, and when.
#[derive(Default)]
struct Play {
    seen: Vec<String>,
    hits: usize,
    timeline: Timeline,
}

pub fn run() -> anyhow::Result<ExitCode> {
    // Ctrl-C ends the MCP server, which ends the play with an error, so the scratch folder goes.
    signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::default())?;
    let stage = Stage::new()?;
    println!("A scripted agent fixes two bugs in a small shell project, through the MCP tools.");
    println!("Everything happens in {}, which is removed afterwards.", stage.root().display());

    println!("\nWithout running ahead");
    let without = play(&stage)?;

    stage.reset()?;
    let mut daemon = stage.serve()?;
    if let Some(obstacle) = daemon.obstacle()? {
        println!("\n{}", timeline::draw(&[("without", &without.timeline)]));
        println!("That is all that this host can show: {obstacle}");
        println!("ToolAhead never runs a command ahead unconfined, so here commands run as above.");
        println!("`toolahead doctor` says what would provide isolation.");
        return Ok(ExitCode::SUCCESS);
    }
    println!("\nWith running ahead");
    let with = play(&stage)?;

    println!("\n{}", timeline::draw(&[("without", &without.timeline), ("with", &with.timeline)]));
    ensure!(with.seen == without.seen, "the plays differ: {:?} and {:?}", without.seen, with.seen);
    println!("Both plays gave the same output and left the same report.txt.");
    if with.hits < EDITS.len() {
        println!("Some runs were not replayed:\n{}", stage.why()?.trim_end());
    }
    println!("To use it on a project of yours, run `toolahead init` there.");
    Ok(ExitCode::SUCCESS)
}

fn play(stage: &Stage) -> anyhow::Result<Play> {
    let mut client = Client::start(stage.toolahead(&["mcp"]))?;
    let mut play = Play::default();
    play.test(&mut client, stage)?;
    for (old, new) in EDITS {
        play.think(BEFORE_EDIT);
        let edit = json!({"file_path": "roman.sh", "old_string": old, "new_string": new});
        play.call(&mut client, "edit_file", edit, Activity::Edit)?;
        play.think(BEFORE_TESTS);
        play.test(&mut client, stage)?;
    }
    Ok(play)
}

impl Play {
    fn think(&mut self, time: Duration) {
        let started = Instant::now();
        sleep(time);
        self.timeline.add(Activity::Think, started.elapsed());
    }

    fn test(&mut self, client: &mut Client, stage: &Stage) -> anyhow::Result<()> {
        self.call(client, "run", json!({"command": CHECK}), Activity::Test)?;
        self.seen.push(stage.report()?);
        Ok(())
    }

    fn call(
        &mut self,
        client: &mut Client,
        tool: &str,
        arguments: Value,
        activity: Activity,
    ) -> anyhow::Result<()> {
        let started = Instant::now();
        let answer = client.call(tool, arguments)?;
        let took = started.elapsed();
        let summary = answer.text.lines().rfind(|line| !line.starts_with("Process exited"));
        let how = if answer.hit { "  (replayed)" } else { "" };
        println!("  {tool:<10}{:>6.2} s  {}{how}", took.as_secs_f64(), summary.unwrap_or(""));
        self.timeline.add(activity, took);
        self.hits += usize::from(answer.hit);
        self.seen.push(answer.text);
        Ok(())
    }
}
