//! `trust` and `untrust`.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use toolahead_model::printable;
use toolahead_policy::Pattern;
use toolahead_policy::config::{self, Config, Helper, Prewarm, Service};
use toolahead_store::{ConfigBytes, Project, Trust};

/// Shows the file and approves nothing.
pub fn review(project: &Project) -> anyhow::Result<String> {
    let (bytes, report) = read(project)?;
    let trusted = Trust::of(project).approved()? == Some(bytes.hash());
    let state = if trusted { "trusted" } else { "not trusted" };
    Ok(format!("{report}This content is {state}. Nothing was changed.\n"))
}

pub fn approve(project: &Project) -> anyhow::Result<String> {
    let (bytes, report) = read(project)?;
    Trust::of(project).approve(&bytes)?;
    Ok(format!(
        "{report}Trusted (SHA-256 {}). Any change to the file revokes this.\n",
        bytes.hash()
    ))
}

pub fn revoke(project: &Project) -> anyhow::Result<String> {
    Ok(match Trust::of(project).revoke()? {
        true => {
            "toolahead.toml is no longer trusted. Its services stop; its exclusions still apply.\n"
        }
        false => "toolahead.toml was not trusted.\n",
    }
    .to_owned())
}

/// The bytes, and the description of those very bytes.
fn read(project: &Project) -> anyhow::Result<(ConfigBytes, String)> {
    let path = printable(&ConfigBytes::path(project).to_string_lossy());
    let bytes = ConfigBytes::read(project)?
        .with_context(|| format!("there is no {path} to trust; name its folder with --project"))?;
    let (config, warnings) = config::parse(bytes.bytes()).map_err(|errors| {
        let errors: Vec<_> = errors.iter().map(ToString::to_string).collect();
        anyhow!("{path} cannot be trusted until it is corrected:\n{}", errors.join("\n"))
    })?;
    let mut report = format!("{path}\n");
    describe(&config, &mut report);
    section(&mut report, "Warnings", warnings.iter().map(ToString::to_string));
    Ok((bytes, report))
}

fn describe(config: &Config, report: &mut String) {
    for service in &config.services {
        let title = format!("Service {}, run outside the sandbox", printable(&service.name));
        section(report, &title, service_lines(service));
    }
    let commands = config.commands.iter().map(|rule| match rule.requires.is_empty() {
        true => format!("{}: {}", rule.name, rule.text),
        false => format!("{}: {} (requires {})", rule.name, rule.text, rule.requires.join(", ")),
    });
    section(
        report,
        "Commands that the MCP `run` tool runs outside the sandbox, never ahead",
        commands,
    );
    let config::Warm { commands, folders } = config.warm.clone();
    section(
        report,
        "Warm-ups, run in the sandbox when a session starts, in every worktree",
        commands,
    );
    section(report, "Build folders, in which a warm-up may change anything", folders);
    let patterns = |patterns: &[Pattern]| {
        patterns.iter().map(|pattern| pattern.as_str().to_owned()).collect::<Vec<_>>()
    };
    section(report, "Admitted to the sandbox", patterns(&config.allow));
    section(report, "Denied", patterns(&config.deny));
    let paths =
        |paths: &[PathBuf]| paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>();
    section(report, "Caches, which a replay may write", paths(&config.paths.cache));
    section(
        report,
        "Scratch paths, which a replay neither checks nor writes",
        paths(&config.paths.scratch),
    );
    for helper in &config.helpers {
        let title = format!("Helper {}, of which each run gets its own", printable(&helper.name));
        section(report, &title, helper_lines(helper));
    }
    section(report, "Read-only paths", paths(&config.paths.read_only));
    section(report, "Secret paths", paths(&config.paths.secret));
    section(report, "Least isolation", config.least_isolation.map(|level| level.to_string()));
}

fn helper_lines(helper: &Helper) -> impl Iterator<Item = String> {
    let lists = [
        ("daemon", &helper.daemons),
        ("client", &helper.clients),
        ("except", &helper.except),
        ("address", &helper.address),
        ("port", &helper.ports),
        ("state", &helper.state),
    ];
    lists.into_iter().flat_map(|(key, list)| list.iter().map(move |it| format!("{key:<8} {it}")))
}

fn service_lines(service: &Service) -> Vec<String> {
    let mut lines = vec![
        format!("command  {}", service.command),
        format!("cwd      {}", service.cwd.display()),
        format!("prewarm  {}", service.prewarm),
        format!("ready    {}, within {} s", service.ready, service.timeout.as_secs_f64()),
    ];
    if let Some(origin) = service.origin() {
        let root = origin.to_string();
        let root = root.trim_end_matches('/');
        let when = match service.prewarm {
            Prewarm::Start => "at the start and after each edit",
            Prewarm::Mutation | Prewarm::Manual => "after each edit",
        };
        lines.extend(service.routes.iter().map(|route| format!("GET      {root}{route} {when}")));
        if service.auto_routes {
            lines.push(format!(
                "GET      {root}/… for the front page, the edited page, and routes that the agent fetched"
            ));
        }
    }
    lines
}

/// Adds a title and its indented lines, if there are any.
pub fn section(report: &mut String, title: &str, lines: impl IntoIterator<Item = String>) {
    let body: String = lines.into_iter().map(|line| format!("  {}\n", printable(&line))).collect();
    if !body.is_empty() {
        report.push_str(&format!("{title}:\n{body}"));
    }
}
