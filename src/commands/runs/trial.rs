//! `toolahead try`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use serde_json::{Value, json};
use toolahead_client::{shell_call, write_output};
use toolahead_model::{Change, Effect, Input, Prepared, Seen, Taint, printable};
use toolahead_sandbox::{Ending, Report, RunKind};
use toolahead_store::LoadedPolicy;

use crate::commands::isolation::IsolationOptions;
use crate::commands::workspace::Workspace;

/// Longer lists are cut, unless `--all` is given.
const LINES_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Trial {
    #[command(flatten)]
    workspace: Workspace,
    #[command(flatten)]
    isolation: IsolationOptions,
    /// List every input and effect
    #[arg(long)]
    all: bool,
    /// Print one JSON object instead of the output and the report
    #[arg(long)]
    json: bool,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

impl Trial {
    /// Exits as the command did.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let project = self.workspace.project()?;
        let (call, _) = shell_call(self.command.clone(), project.workspace())?;
        let policy = LoadedPolicy::load(&project).policy;
        if let Some(cause) = policy.broken() {
            bail!("{cause}");
        }
        let sandbox = self.isolation.probe(&project, policy.isolation(self.isolation.isolation))?;
        let sandbox = sandbox.map_err(|why| anyhow!("there is no sandbox here: {why}"))?;
        let (run, mut reports) = sandbox.start(call, &policy, RunKind::Trial)?;
        // Declared last, so dropped first: `reports` waits for the clean-up that this starts.
        let _run = run;
        let Some(Report::Ended { ending, .. }) = reports.next() else {
            bail!("the supervisor said nothing")
        };
        let (summary, taints) = match ending {
            Ending::Finished(summary) => (summary, Vec::new()),
            Ending::Tainted(taints, Some(summary)) => (summary, taints),
            Ending::Tainted(taints, None) => {
                bail!(
                    "the run was ended: {}",
                    printable(&taints.iter().map(Taint::to_string).collect::<Vec<_>>().join("; "))
                )
            }
            Ending::Stale(why) => {
                bail!("{}; try again while nothing is being edited", printable(&why.to_string()))
            }
            Ending::Failed(failure) => {
                bail!("the sandbox failed: {}", printable(&failure.to_string()))
            }
        };
        let prepared = toolahead_replay::manifest::load(&summary.manifest)?;
        if self.json {
            writeln!(io::stdout(), "{:#}", to_json(&prepared, &taints)?)?;
        } else {
            write_output(
                &mut File::open(&prepared.output.file)?,
                &prepared.output.chunks,
                &mut io::stdout(),
                &mut io::stderr(),
            )?;
            self.report(&mut io::stdout().lock(), project.workspace(), &prepared, &taints)?;
        }
        Ok(ExitCode::from(prepared.status.code() as u8))
    }

    fn report(
        &self,
        out: &mut impl Write,
        workspace: &Path,
        prepared: &Prepared,
        taints: &[Taint],
    ) -> io::Result<()> {
        let shown = |path: &Path| {
            let relative = path
                .strip_prefix(workspace)
                .map(|rest| if rest == Path::new("") { Path::new(".") } else { rest });
            printable(&relative.unwrap_or(path).to_string_lossy())
        };
        let (code, seconds) = (prepared.status.code(), prepared.wall.as_secs_f64());
        writeln!(out, "\n--- toolahead try: status {code} in {seconds:.2} s; nothing was applied")?;
        let inside = |input: &&Input| input.path.starts_with(workspace);
        let (total, in_workspace) =
            (prepared.inputs.len(), prepared.inputs.iter().filter(inside).count());
        writeln!(
            out,
            "inputs: {total}, {in_workspace} in the workspace; snapshot hash {}",
            prepared.snapshot_hash
        )?;
        // What was read in the workspace is what a person looks for.
        let mut inputs: Vec<&Input> = prepared.inputs.iter().collect();
        inputs.sort_by_key(|input| {
            (!inside(input), use_of(input) != "read", input.path.components().count())
        });
        self.list(
            out,
            inputs.iter().map(|input| format!("{:<8} {}", use_of(input), shown(&input.path))),
        )?;
        let changes = changes(prepared);
        writeln!(out, "effects: {}", changes.len())?;
        self.list(out, changes.iter().map(|(path, verb)| format!("{verb:<8} {}", shown(path))))?;
        writeln!(
            out,
            "taint: {}",
            if taints.is_empty() {
                "none, so it could be replayed"
            } else {
                "it would not be replayed"
            }
        )?;
        self.list(out, taints.iter().map(|taint| printable(&taint.to_string())))
    }

    fn list(
        &self,
        out: &mut impl Write,
        lines: impl ExactSizeIterator<Item = String>,
    ) -> io::Result<()> {
        let cut = if self.all { 0 } else { lines.len().saturating_sub(LINES_SHOWN) };
        let kept = lines.len() - cut;
        let last = (cut > 0).then(|| format!("and {cut} more (--all lists them)"));
        lines.take(kept).chain(last).try_for_each(|line| writeln!(out, "  {line}"))
    }
}

fn use_of(input: &Input) -> &'static str {
    match input.seen {
        Seen::Absent | Seen::Unreachable => "absent",
        _ if input.seen.listing().is_some() => "listed",
        Seen::Present { opened: true, .. } => "read",
        Seen::Present { .. } | Seen::Foreseen { .. } => "stat",
    }
}

/// Each path that changes, and how. The names that files were moved from come last.
fn changes(prepared: &Prepared) -> Vec<(&Path, &'static str)> {
    let effects = || prepared.effects.iter();
    let left = effects().flat_map(|effect| effect.paths().skip(1));
    let taken: HashSet<&Path> = effects().map(|effect| effect.path.as_path()).collect();
    let left = left.filter(|path| !taken.contains(path));
    let changed = effects().map(|effect| (effect.path.as_path(), verb(effect)));
    changed.chain(left.map(|path| (path, "remove"))).collect()
}

fn verb(effect: &Effect) -> &'static str {
    match effect.change {
        Change::Removed { .. } => "remove",
        Change::Linked { .. } => "link",
        _ if effect.path.symlink_metadata().is_ok() => "change",
        Change::NewFolder { .. } => "mkdir",
        _ => "create",
    }
}

fn to_json(prepared: &Prepared, taints: &[Taint]) -> io::Result<Value> {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    write_output(
        &mut File::open(&prepared.output.file)?,
        &prepared.output.chunks,
        &mut stdout,
        &mut stderr,
    )?;
    let entry = |path: &Path, what: &str| json!({ "path": path.to_string_lossy(), "kind": what });
    Ok(json!({
        "exit_code": prepared.status.code(),
        "wall_s": prepared.wall.as_secs_f64(),
        "cpu_s": prepared.cpu.as_secs_f64(),
        "stdout": String::from_utf8_lossy(&stdout),
        "stderr": String::from_utf8_lossy(&stderr),
        "snapshot_hash": prepared.snapshot_hash.to_string(),
        "inputs": Value::from_iter(prepared.inputs.iter().map(|input| entry(&input.path, use_of(input)))),
        "effects": Value::from_iter(changes(prepared).into_iter().map(|(path, verb)| entry(path, verb))),
        "taints": Value::from_iter(taints.iter().map(Taint::to_string)),
    }))
}
