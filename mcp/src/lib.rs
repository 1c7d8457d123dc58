//! The MCP server: five file tools, and `run`.
//!
//! Internal to ToolAhead: this API may change in any release.

mod answer;
mod capture;
mod confined;
mod events;
mod plan;
mod process;
mod rights;
mod run;
mod server;
mod session;
mod transport;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use thiserror::Error;
use tokio::signal::unix::{SignalKind, signal};
use toolahead_store::Project;

pub use crate::rights::{answer_claude, check_rules_carry_over, note_hidden};
use crate::server::Server;
use crate::session::Session;

/// How long calls in progress get to end their commands when the server leaves.
const LAST_CALLS: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct Options {
    /// How long `run` waits for a run ahead that is still in progress.
    pub replay_wait: Duration,
    pub command_timeout: Duration,
    /// Whether the daemon is told about tool calls.
    pub events: bool,
}

#[derive(Debug, Error)]
pub enum ServeError {
    #[error("cannot start the MCP server: {0}")]
    Start(#[from] io::Error),
    #[error("the MCP handshake failed: {0}; this command is for an MCP client to start")]
    Handshake(Box<ServerInitializeError>),
}

/// Serves MCP on stdin and stdout, until stdin ends or a signal arrives.
pub fn serve(project: Project, options: Options) -> Result<(), ServeError> {
    let session = Arc::new(Session::start(project, options)?);
    // One thread starts the calls, so they queue in the order in which they were sent.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hangup = signal(SignalKind::hangup())?;
        tokio::select! {
            served = converse(Server::new(session.clone())) => served,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            _ = hangup.recv() => Ok(()),
        }
    });
    // Dropping a call cancels it. A read of stdin cannot be cancelled, so nothing waits for that.
    runtime.shutdown_background();
    session.finish(LAST_CALLS);
    served
}

async fn converse(server: Server) -> Result<(), ServeError> {
    match server.serve(transport::Stdio::start()?).await {
        Ok(running) => running.waiting().await.map(drop).map_err(|e| io::Error::other(e).into()),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(cause) => Err(ServeError::Handshake(Box::new(cause))),
    }
}
