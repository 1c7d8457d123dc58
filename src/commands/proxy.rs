//! The part of `serve` that starts the API proxy and sets the gate.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use anyhow::Context;
use clap::builder::FalseyValueParser;
use toolahead_engine::reads::Gate;
use toolahead_integration::proxy::{self, Observer, Upstream};

const USUAL_PORT: u16 = 4242;

#[derive(clap::Args)]
pub struct Options {
    /// The API proxy's port on 127.0.0.1; 0 picks a free one [default: 4242, if it is free]
    #[arg(long)]
    port: Option<u16>,
    /// Where the API proxy sends requests
    #[arg(long, value_name = "URL", default_value = "https://api.anthropic.com")]
    upstream: Upstream,
    /// Start the reads that the model asks for while its response is still streaming
    #[arg(long, env = "TOOLAHEAD_STREAM_PREFETCH", value_parser = FalseyValueParser::new())]
    stream_prefetch: bool,
    /// Rest stream prefetch while tools take less than this share of the median turn
    #[arg(long, env = "TOOLAHEAD_STREAM_THRESHOLD", value_name = "SHARE", value_parser = share)]
    #[arg(default_value_t = Gate::USUAL_THRESHOLD)]
    stream_threshold: f64,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.trim().parse().ok().filter(|share| (0.0..=1.0).contains(share));
    share.ok_or("expected a number from 0 to 1")
}

impl Options {
    pub fn gate(&self) -> Gate {
        Gate { enabled: self.stream_prefetch, threshold: self.stream_threshold }
    }

    /// Starts the proxy, and returns a line that says where it is, or why there is none.
    pub fn start(&self, observer: Arc<dyn Observer>) -> anyhow::Result<String> {
        let port = self.port.unwrap_or(USUAL_PORT);
        let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
            Ok(listener) => listener,
            // One daemon serves each project, and most never need the proxy.
            Err(cause) if self.port.is_none() => {
                let cause = match cause.kind() {
                    ErrorKind::AddrInUse => "it is taken".to_owned(),
                    _ => cause.to_string(),
                };
                return Ok(format!("none on port {port}: {cause}; choose another with --port"));
            }
            Err(cause) => {
                let step =
                    format!("cannot listen on 127.0.0.1:{port} (choose another with --port)");
                return Err(cause).context(step);
            }
        };
        let address = listener.local_addr()?;
        proxy::start(listener, self.upstream.clone(), observer)?;
        Ok(format!("http://{address} -> {}", self.upstream))
    }
}
