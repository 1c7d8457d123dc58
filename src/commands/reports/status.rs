//! `toolahead status`: fetches a daemon's figures.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use http_body_util::{BodyExt, Limited};
use hyper::Uri;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use toolahead_client::Daemon;
use toolahead_model::{Reply, Request, printable};
use toolahead_store::Project;

use super::{dashboard, print};

const PATIENCE: Duration = Duration::from_secs(5);
const REFRESH: Duration = Duration::from_secs(1);
const LARGEST_REPLY: usize = 4 << 20;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Status {
    /// The project whose daemon to ask [default: the one around the current folder]
    #[arg(long, value_name = "DIR", visible_alias = "workspace")]
    project: Option<PathBuf>,
    /// Ask the daemon that listens here instead, such as http://127.0.0.1:4242; it gives counters only
    #[arg(long, value_parser = stats_uri)]
    url: Option<Uri>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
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
        let source = match self.url {
            Some(uri) => Source::Http(uri),
            None => Source::Socket(Project::around(&self.project.unwrap_or_else(|| ".".into()))?),
        };
        let redraws = self.watch && !self.json && io::stdout().is_terminal();
        let clear = if redraws { CLEAR_SCREEN } else { "" };
        loop {
            let text = match source.fetch() {
                Ok(figures) if !self.json => dashboard::render(&figures),
                Ok(figures) if self.watch => figures.to_string(),
                Ok(figures) => format!("{figures:#}"),
                Err(error) => {
                    eprintln!("toolahead: {}", printable(&source.explain(&error)));
                    return Ok(ExitCode::FAILURE);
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
            Self::Socket(project) => serde_json::from_str(&ask(project)?),
            Self::Http(uri) => serde_json::from_slice(&get(uri)?),
        }
        .context("the reply is not JSON")?;
        ensure!(figures["stats"].is_object(), "the reply is not ToolAhead's");
        Ok(figures)
    }

    fn explain(&self, error: &anyhow::Error) -> String {
        match self {
            Self::Socket(project) => format!(
                "no daemon answers for {} ({error:#}); start your agent there after \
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
