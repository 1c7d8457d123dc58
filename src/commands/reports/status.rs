//! `toolahead status`: fetches the figures, from a daemon or from what one has saved.

use std::io::{self, ErrorKind, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use http_body_util::{BodyExt, Limited};
use hyper::Uri;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use toolahead_client::Daemon;
use toolahead_engine::totals_json;
use toolahead_model::{Isolation, Reply, Request, VERSION, printable};
use toolahead_store::{Day, LoadedPolicy, Project, Totals, WarmUps};

use super::{dashboard, print, totals};

const PATIENCE: Duration = Duration::from_secs(5);
const REFRESH: Duration = Duration::from_secs(1);
const LARGEST_REPLY: usize = 4 << 20;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Status {
    /// The project's root [default: the one around the current folder]
    #[arg(long, value_name = "DIR", visible_alias = "workspace")]
    project: Option<PathBuf>,
    /// Ask the daemon that listens here instead, such as http://127.0.0.1:4242; it gives counters only
    #[arg(long, value_parser = stats_uri)]
    url: Option<Uri>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    /// Sum up every project
    #[arg(long, conflicts_with_all = ["project", "url"])]
    all: bool,
    /// Print one short line, for a status line
    #[arg(long, conflicts_with_all = ["json", "url"])]
    line: bool,
    /// Refresh every second; with --json, print one object a line
    #[arg(long)]
    watch: bool,
}

enum Source {
    Socket(Project),
    Http(Uri),
}

impl Status {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let project = || Project::around(self.project.as_deref().unwrap_or(".".as_ref()));
        let redraws = self.watch && !self.json && io::stdout().is_terminal();
        let clear = if redraws { CLEAR_SCREEN } else { "" };
        let as_json = |json: Value| if self.watch { json.to_string() } else { format!("{json:#}") };
        loop {
            // From the files alone: a status line must not wait for a daemon, or keep one alive.
            let text = if self.all || self.line {
                let projects = saved_totals(match self.all {
                    true => Totals::paths_in(&Project::default_home()?),
                    false => vec![Totals::path(&project()?)],
                });
                match (self.line, self.json) {
                    (true, _) => totals::line(&projects, &Day::today()),
                    (false, true) => as_json(all_json(&projects)),
                    (false, false) => totals::table(&projects, &Day::today()),
                }
            } else {
                let source = match &self.url {
                    Some(uri) => Source::Http(uri.clone()),
                    None => Source::Socket(project()?),
                };
                match source.fetch() {
                    Ok(figures) if self.json => as_json(figures),
                    Ok(figures) => dashboard::render(&figures),
                    Err(error) => {
                        eprintln!("toolahead: {}", printable(&source.explain(&error)));
                        return Ok(ExitCode::FAILURE);
                    }
                }
            };
            print(&format!("{clear}{text}"))?;
            if !self.watch {
                return Ok(ExitCode::SUCCESS);
            }
            thread::sleep(REFRESH);
        }
    }
}

impl Source {
    fn fetch(&self) -> anyhow::Result<Value> {
        let figures: Value = match self {
            Self::Socket(project) => match ask(project) {
                Ok(json) => serde_json::from_str(&json),
                Err(absent) => return without_daemon(project)?.ok_or(absent),
            },
            Self::Http(uri) => serde_json::from_slice(&get(uri)?),
        }
        .context("the reply is not JSON")?;
        ensure!(figures["stats"].is_object(), "the reply is not ToolAhead's");
        Ok(figures)
    }

    fn explain(&self, error: &anyhow::Error) -> String {
        let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        match self {
            Self::Socket(project)
                if matches!(kind, Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused)) =>
            {
                format!(
                    "nothing has run through ToolAhead in {} yet; start your agent there after \
                 `toolahead init`, or run `toolahead serve`",
                    project.workspace().display()
                )
            }
            Self::Socket(project) => format!(
                "no daemon answers for {}, and there are no totals to show ({error:#}); start your agent there after \
                 `toolahead init`, or run `toolahead serve`",
                project.workspace().display()
            ),
            Self::Http(uri) => format!(
                "no daemon answers at {uri} ({error:#}); run `toolahead serve --port PORT`, or \
                 leave out --url to ask this project's daemon"
            ),
        }
    }
}

/// The totals stand in for the daemon's own figures too, so that a reader of `stats` finds them.
fn without_daemon(project: &Project) -> anyhow::Result<Option<Value>> {
    let figures = |totals: Totals| {
        let LoadedPolicy { policy, warnings, .. } = LoadedPolicy::load(project);
        json!({
            "version": VERSION,
            "pid": null,
            "config": { "workspace": totals.workspace },
            "warnings": warnings,
        "warm": WarmUps::of(project).json(&policy, Isolation::Strict, None),
            "stats": totals.all,
            "totals": totals_json(&totals),
        })
    };
    Ok(Totals::read(&Totals::path(project))?.map(figures))
}

/// The most rewarding first. One damaged file does not hide the rest.
fn saved_totals(paths: Vec<PathBuf>) -> Vec<Totals> {
    let complain = |error| eprintln!("toolahead: {}", printable(&format!("{error}")));
    let mut all: Vec<_> =
        paths.iter().filter_map(|path| Totals::read(path).map_err(complain).ok()?).collect();
    all.sort_by(|a, b| b.all.net_saved_s.total_cmp(&a.all.net_saved_s));
    all
}

fn all_json(projects: &[Totals]) -> Value {
    let each =
        projects.iter().map(|it| json!({"workspace": it.workspace, "totals": totals_json(it)}));
    json!({ "all": totals::sum(projects.iter().map(|it| it.all)), "projects": Value::from_iter(each) })
}

fn stats_uri(url: &str) -> anyhow::Result<Uri> {
    let uri: Option<Uri> = format!("{}/__prefetch/stats", url.trim_end_matches('/')).parse().ok();
    uri.filter(|uri| uri.scheme_str() == Some("http"))
        .context("expected an address such as http://127.0.0.1:4242")
}

fn ask(project: &Project) -> anyhow::Result<String> {
    let mut daemon = Daemon::connect(project)?;
    daemon.wait_up_to(PATIENCE)?;
    match daemon.ask(&Request::Stats)? {
        Reply::Stats(json) => Ok(json),
        Reply::Refused(reason) => bail!("it refused: {reason}"),
        _ => bail!("it is of another version, which `toolahead stop` ends"),
    }
}

fn get(uri: &Uri) -> anyhow::Result<Vec<u8>> {
    let request = async {
        let client = Client::builder(TokioExecutor::new()).build_http::<String>();
        let response = client.get(uri.clone()).await?;
        ensure!(response.status().is_success(), "the reply is {}", response.status());
        let body = Limited::new(response.into_body(), LARGEST_REPLY).collect().await;
        Ok(body.map_err(|cause| anyhow!(cause))?.to_bytes().to_vec())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime
        .block_on(async { tokio::time::timeout(PATIENCE, request).await.context("5 s went by")? })
}
