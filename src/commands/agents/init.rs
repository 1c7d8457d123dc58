//! `init` and `uninstall`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use toolahead_integration::checkup::{self, Finding};
use toolahead_integration::install::{Plan, Site, Tools};
use toolahead_integration::{Agent, plugin_folder};
use toolahead_model::printable;
use toolahead_store::Project;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Choice {
    /// Claude Code and Codex
    Both,
    All,
    Claude,
    Codex,
    Gemini,
    /// Experimental
    Antigravity,
}

impl Choice {
    fn agents(self) -> &'static [Agent] {
        match self {
            Self::Both => &[Agent::Claude, Agent::Codex],
            Self::All => &Agent::ALL,
            Self::Claude => &[Agent::Claude],
            Self::Codex => &[Agent::Codex],
            Self::Gemini => &[Agent::Gemini],
            Self::Antigravity => &[Agent::Antigravity],
        }
    }
}

#[derive(clap::Args)]
pub struct Target {
    /// The project's root
    #[arg(long, value_name = "DIR", default_value = ".")]
    project: PathBuf,
    /// Print the files as they would be, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct InitOptions {
    #[command(flatten)]
    target: Target,
    /// Also offer ToolAhead's MCP tools
    #[arg(long)]
    replay_tools: bool,
    /// Offer the MCP tools and hide the agent's own file tools (unrelated to `--isolation strict`)
    #[arg(long)]
    strict: bool,
    /// Accepted for Python ToolAhead's sake; hooks find the daemon by their project
    #[arg(long)]
    url: Option<String>,
}

pub fn init(choice: Choice, options: &InitOptions) -> anyhow::Result<()> {
    let tools = match (options.strict, options.replay_tools) {
        (true, _) => Tools::Ours,
        (false, true) => Tools::Both,
        (false, false) => Tools::Native,
    };
    let site = Site::of_this_user(Project::at(&options.target.project)?);
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    ensure!(
        home.as_deref() != Some(site.project.workspace()),
        "this is your home folder, where agents keep the settings for all projects; \
         run `toolahead init` in a project, or name one with --project"
    );
    let plan = Plan::new(&site, choice.agents(), Some(tools))?;
    if options.target.dry_run {
        return Ok(preview(&plan)?);
    }
    site.project.create()?;
    plan.carry_out()?;

    let mut out = io::stdout();
    report(&plan, &site)?;
    let names: Vec<_> = choice.agents().iter().map(|agent| agent.name()).collect();
    writeln!(out, "ToolAhead is set up for {}.", names.join(", "))?;
    if options.url.is_some() {
        writeln!(
            out,
            "--url was not needed: hooks and the MCP server find the daemon by their project."
        )?;
    }
    writeln!(out, "\nLeft to do:")?;
    for step in next_steps(choice.agents(), tools, &site) {
        writeln!(out, "- {}", printable(&step))?;
    }
    Ok(())
}

fn next_steps(agents: &[Agent], tools: Tools, site: &Site) -> Vec<String> {
    let obstacles = agents.iter().flat_map(|agent| checkup::obstacles(*agent, site));
    let as_step = |finding: Finding| Some(format!("{}: {}.", finding.state, finding.remedy?));
    let mut steps: Vec<_> = obstacles.chain([checkup::binary()]).filter_map(as_step).collect();
    for agent in agents {
        let step = match agent {
            Agent::Claude if tools.need_mcp() => {
                "start a new session, and approve the toolahead MCP server".to_owned()
            }
            Agent::Claude => "start a new session".to_owned(),
            Agent::Codex => format!("{}. It silently skips hooks until then", checkup::TRUST_CODEX),
            Agent::Gemini | Agent::Antigravity if !tools.need_mcp() => {
                "its shell takes no shim, so add --replay-tools to have commands replayed"
                    .to_owned()
            }
            Agent::Gemini => "start a new session in a trusted folder".to_owned(),
            Agent::Antigravity => "start a new conversation".to_owned(),
        };
        steps.push(format!("{}: {step}.", agent.name()));
    }
    if agents.contains(&Agent::Antigravity) {
        let folder = plugin_folder(site);
        if !install_plugin(&folder) {
            steps
                .push(format!("Antigravity's CLI: run `agy plugin install {}`.", folder.display()));
        }
    }
    steps.push("Check it all with `toolahead doctor`.".to_owned());
    steps
}

fn install_plugin(folder: &Path) -> bool {
    let status =
        Command::new("agy").args(["plugin", "install"]).arg(folder).stdin(Stdio::null()).status();
    status.is_ok_and(|status| status.success())
}

pub fn uninstall(choice: Choice, target: &Target) -> anyhow::Result<()> {
    let site = Site::of_this_user(Project::at(&target.project)?);
    let plan = Plan::new(&site, choice.agents(), None)?;
    if target.dry_run {
        return Ok(preview(&plan)?);
    }
    plan.carry_out()?;
    report(&plan, &site)?;

    let mut out = io::stdout();
    if plan.changes().next().is_none() {
        writeln!(
            out,
            "The agents' settings in {} hold nothing of ToolAhead.",
            shown(site.project.workspace())
        )?;
    }
    if plan.changes().any(|file| file.path.starts_with(plugin_folder(&site))) {
        writeln!(out, "If you use Antigravity's CLI, remove the toolahead plugin from `agy` too.")?;
    }
    if choice == Choice::All {
        toolahead_client::stop_daemons(&site.project).context("cannot stop the daemon")?;
        if site.project.state_dir().exists() {
            writeln!(
                out,
                "What was learned and allowed here stays in {}.",
                shown(&site.project.state_dir())
            )?;
        }
    }
    Ok(())
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

fn preview(plan: &Plan) -> io::Result<()> {
    let mut out = io::stdout();
    for file in plan.changes() {
        let Some(text) = &file.new else {
            writeln!(out, "# {} (removed)", shown(&file.path))?;
            continue;
        };
        writeln!(out, "# {}", shown(&file.path))?;
        for line in text.trim_start_matches('\u{feff}').lines() {
            writeln!(out, "{}", line.split('\t').map(printable).collect::<Vec<_>>().join("\t"))?;
        }
    }
    if plan.changes().next().is_none() {
        writeln!(out, "# no settings would change")?;
    }
    plan.leftovers.iter().try_for_each(|path| writeln!(out, "# {} (removed)", shown(path)))
}

fn report(plan: &Plan, site: &Site) -> io::Result<()> {
    let changes = plan.changes().map(|file| match (&file.old, &file.new) {
        (None, _) => ("created", &file.path),
        (_, None) => ("removed", &file.path),
        _ => ("updated", &file.path),
    });
    for (verb, path) in changes.chain(plan.leftovers.iter().map(|path| ("removed", path))) {
        let name = path.strip_prefix(site.project.workspace()).unwrap_or(path);
        writeln!(io::stdout(), "{verb} {}", shown(name))?;
    }
    Ok(())
}
