//! `init` and `uninstall`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use toolahead_integration::checkup::{self, Finding};
use toolahead_integration::install::{Chore, Plan, Scope, Site, Tools, User};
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
    Opencode,
    Pi,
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
            Self::Opencode => &[Agent::OpenCode],
            Self::Pi => &[Agent::Pi],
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
    /// Use your own settings, which serve every project, and write into no project
    #[arg(long, conflicts_with = "project")]
    global: bool,
    /// Print the files as they would be, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Target {
    fn site(&self) -> anyhow::Result<Site> {
        Ok(match self.global {
            true => Site::global(Project::default_home()?, User::current()?),
            false => Site::of(&Project::at(&self.project)?, User::current()?),
        })
    }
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

pub fn init(choice: Option<Choice>, options: &InitOptions) -> anyhow::Result<()> {
    let tools = match (options.strict, options.replay_tools) {
        (true, _) => Tools::Ours,
        (false, true) => Tools::Both,
        (false, false) => Tools::Native,
    };
    let site = options.target.site()?;
    let agents = chosen(choice, tools, &site)?;
    let plan = Plan::new(&site, &agents, Some(tools))?;
    for agent in agents.iter().filter(|_| tools == Tools::Ours) {
        toolahead_mcp::check_rules_carry_over(agent.id(), &Project::at(&site.root)?)
            .map_err(anyhow::Error::msg)?;
    }
    if options.target.dry_run {
        return Ok(preview(&plan)?);
    }
    if site.scope == Scope::Project {
        Project::at(&site.root)?.create()?;
    }
    plan.carry_out()?;

    let mut out = io::stdout();
    report(&plan, &site)?;
    let names: Vec<_> = agents.iter().map(|agent| agent.name()).collect();
    let reach = if options.target.global { ", in every git checkout" } else { "" };
    writeln!(out, "ToolAhead is set up for {}{reach}.", names.join(", "))?;
    if options.url.is_some() {
        writeln!(
            out,
            "--url was not needed: hooks and the MCP server find the daemon by their project."
        )?;
    }
    writeln!(out, "\nLeft to do:")?;
    plan.chores.iter().try_for_each(|chore| ask_for(chore, "Add this line to"))?;
    for step in next_steps(&agents, tools, &site) {
        writeln!(out, "- {}", printable(&step))?;
    }
    Ok(())
}

/// The agents to set up. One that was named must be able to take what is asked.
fn chosen(choice: Option<Choice>, tools: Tools, site: &Site) -> anyhow::Result<Vec<Agent>> {
    let is_global = site.scope == Scope::Global;
    ensure!(
        is_global || site.root != site.user.home,
        "this is your home folder, where agents keep the settings for all projects; \
         run `toolahead init --global`, or `toolahead init` in a project"
    );
    ensure!(
        !(is_global && tools.need_mcp()),
        "the MCP tools are granted project by project; leave out --replay-tools and --strict, \
         or run this in a project without --global"
    );
    let mut agents = choice.unwrap_or(Choice::Both).agents().to_vec();
    if let [named] = agents[..] {
        let name = named.name();
        ensure!(
            named.takes_global() || !is_global,
            "{name} is set up project by project; run this in a project without --global"
        );
        ensure!(
            named.takes_mcp() || !tools.need_mcp(),
            "{name} is served through its own shell; leave out --replay-tools and --strict"
        );
    }
    if is_global && choice.is_none() {
        let is_installed = |agent: &Agent| checkup::on_path(agent.program()).is_some();
        agents.extend([Agent::OpenCode, Agent::Pi].into_iter().filter(is_installed));
    }
    agents.retain(|agent| agent.takes_global() || !is_global);
    Ok(agents)
}

fn ask_for(Chore { path, cause, lines }: &Chore, action: &str) -> io::Result<()> {
    let (path, cause) = (shown(path), printable(cause));
    writeln!(io::stdout(), "- {action} {path} yourself ({cause}):\n    {}", lines.trim())
}

fn next_steps(agents: &[Agent], tools: Tools, site: &Site) -> Vec<String> {
    let obstacles = agents.iter().flat_map(|agent| checkup::obstacles(*agent, site, site));
    let as_step = |finding: Finding| Some(format!("{}: {}.", finding.state, finding.remedy?));
    let mut steps: Vec<_> = obstacles.chain([checkup::binary()]).filter_map(as_step).collect();
    for agent in agents {
        let step = match agent {
            Agent::Claude if tools.need_mcp() => {
                "start a new session, and approve the toolahead MCP server".to_owned()
            }
            Agent::Claude | Agent::OpenCode | Agent::Pi => "start a new session".to_owned(),
            Agent::Codex => format!("{}. It silently skips hooks until then", checkup::TRUST_CODEX),
            Agent::Gemini | Agent::Antigravity if !tools.need_mcp() => {
                "its shell takes no shim, so commands are replayed only in projects set up with --replay-tools"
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
    let site = target.site()?;
    ensure!(
        target.global || site.root != site.user.home,
        "this is your home folder, where agents keep the settings for all projects; \
         run `toolahead uninstall --global`, or `toolahead uninstall` in a project"
    );
    let plan = Plan::new(&site, choice.agents(), None)?;
    if target.dry_run {
        return Ok(preview(&plan)?);
    }
    plan.carry_out()?;
    report(&plan, &site)?;

    let mut out = io::stdout();
    plan.chores.iter().try_for_each(|chore| ask_for(chore, "Take this line out of"))?;
    for (file, user) in &plan.kept {
        let user = if *user == site.user.home { "init --global".to_owned() } else { shown(user) };
        writeln!(out, "kept {}, which {user} still uses", shown(file))?;
    }
    if plan.changes().next().is_none() && plan.kept.is_empty() && plan.chores.is_empty() {
        writeln!(out, "The agents' settings in {} hold nothing of ToolAhead.", shown(&site.root))?;
    }
    if plan.changes().any(|file| file.path.starts_with(plugin_folder(&site))) {
        writeln!(out, "If you use Antigravity's CLI, remove the toolahead plugin from `agy` too.")?;
    }
    if target.global {
        writeln!(
            out,
            "Projects that have their own set-up keep it. Idle daemons leave by themselves."
        )?;
    } else if choice == Choice::All {
        let project = Project::at(&site.root)?;
        toolahead_client::stop_daemons(&project).context("cannot stop the daemon")?;
        if project.state_dir().exists() {
            writeln!(
                out,
                "What was learned and allowed here stays in {}.",
                shown(&project.state_dir())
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
    for Chore { path, lines, .. } in &plan.chores {
        writeln!(out, "# {} (left to you)\n{}", shown(path), lines.trim())?;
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
        let name = path.strip_prefix(&site.root).ok().filter(|_| site.scope == Scope::Project);
        let name = name.unwrap_or(path);
        writeln!(io::stdout(), "{verb} {}", shown(name))?;
    }
    Ok(())
}
