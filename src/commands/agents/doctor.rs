//! `doctor`: one row for each thing that must hold, and a remedy for each that does not.

use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use toolahead_client::Daemon;
use toolahead_engine::Tuning;
use toolahead_integration::checkup::{self, Finding, Level};
use toolahead_integration::hook::is_project;
use toolahead_integration::install::{Site, User};
use toolahead_model::{Isolation, Reply, Request, printable};
use toolahead_store::{LoadedPolicy, Project};

use crate::commands::isolation::IsolationOptions;

pub fn run(
    root: Option<&Path>,
    options: &IsolationOptions,
    as_report: bool,
) -> anyhow::Result<ExitCode> {
    let project = root.map_or_else(|| Project::around(Path::new(".")), Project::at)?;
    if as_report {
        return super::report::run(&project, options);
    }
    let here = root.unwrap_or(Path::new(".")).canonicalize()?;
    let (agents, any_set_up) = checkup::agents(&Site::of(&project, User::current()?), &here);
    let mut binary = checkup::binary();
    if !any_set_up {
        binary.excuse();
    }
    let mut findings = vec![place(&project, any_set_up), binary];
    let loaded = LoadedPolicy::load(&project);
    let level = loaded.policy.isolation(options.isolation);
    findings.push(isolation(&project, options, level)?);
    findings.extend(agents);
    findings
        .extend(rules(&loaded, checkup::idle_rules(&loaded.policy, level, project.workspace())));
    findings.push(match Tuning::from_env() {
        Ok(_) => daemon(&project),
        Err(cause) => {
            Finding::failed("daemon", format!("it cannot start: {cause}"), "correct that variable")
        }
    });

    let mut out = io::stdout();
    for Finding { level, subject, state, remedy } in &findings {
        let mark = match level {
            Level::Fine => '✓',
            Level::Warning => '!',
            Level::Failure => '✗',
        };
        writeln!(out, "{mark} {subject:<12} {}", printable(state))?;
        if let Some(remedy) = remedy {
            writeln!(out, "  {:<12} → {}", "", printable(remedy))?;
        }
    }
    Ok(ExitCode::from(u8::from(findings.iter().any(|finding| finding.level == Level::Failure))))
}

fn place(project: &Project, any_set_up: bool) -> Finding {
    let root = project.workspace().to_string_lossy();
    if any_set_up && !is_project(project) {
        let state = format!("{root} is no project's checkout, so global hooks do nothing here");
        return Finding::warning(
            "project",
            state,
            "go to a project, or run `toolahead init` in this one",
        );
    }
    Finding::fine("project", root)
}

/// Tries the whole sandbox, on the project's own file system.
fn isolation(
    project: &Project,
    options: &IsolationOptions,
    level: Isolation,
) -> anyhow::Result<Finding> {
    let subject = "isolation";
    Ok(match options.probe(project, level)? {
        Ok(sandbox) => {
            let gaps = sandbox.host.guarantees().into_iter().filter(|promise| !promise.enforced);
            let gaps: String =
                gaps.map(|gap| format!("; not guaranteed: {} ({})", gap.name, gap.note)).collect();
            Finding::fine(subject, format!("{level}, on the {} view{gaps}", sandbox.host.view))
        }
        Err(_) if level == Isolation::Off => {
            Finding::fine(subject, "off, as you asked: no command runs ahead")
        }
        Err(why) => {
            Finding::failed(subject, format!("no command can run ahead: {}", why.cause), why.remedy)
        }
    })
}

fn rules(LoadedPolicy { policy, warnings, .. }: &LoadedPolicy, idle: Vec<Finding>) -> Vec<Finding> {
    let mut problems: Vec<&str> = policy.broken().into_iter().collect();
    if problems.is_empty() {
        problems.extend(warnings.iter().map(String::as_str));
    }
    // A fresh clone is not trusted, and all else works there.
    let failed = |problem: &str| match problem.contains("`toolahead trust`")
        && policy.broken().is_none()
    {
        true => Finding::warning(
            "rules",
            problem,
            "read toolahead.toml, and trust it if you want those rules",
        ),
        false => Finding::failed("rules", problem, "mend that, then run `toolahead doctor` again"),
    };
    match problems.is_empty() && idle.is_empty() {
        true => vec![Finding::fine("rules", "read without a warning")],
        false => problems.into_iter().map(failed).chain(idle).collect(),
    }
}

fn daemon(project: &Project) -> Finding {
    let subject = "daemon";
    match Daemon::connect(project).and_then(|mut daemon| daemon.ask(&Request::Hello)) {
        Ok(Reply::Hello(hello)) if hello.workspace == project.workspace() => {
            Finding::fine(subject, format!("version {}, process {}", hello.version, hello.pid))
        }
        Ok(_) => Finding::failed(
            subject,
            "another project's daemon answers here",
            "run `toolahead stop`",
        ),
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
        {
            Finding::fine(subject, "not running; it starts with the next agent session")
        }
        Err(error) => Finding::failed(
            subject,
            format!("it does not answer: {error}"),
            format!(
                "run `toolahead stop`, and see {}",
                project.state_dir().join("daemon.log").display()
            ),
        ),
    }
}
