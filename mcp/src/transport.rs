//! rmcp's stdio, except that a malformed `tools/call` reaches the server: clients expect a tool
//! error for it, where rmcp would answer with a protocol error.

use std::io;

use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::io::{StdioReader, StdioWriter, stdio_pipes};

/// The method under which such a call is passed on.
pub const MALFORMED_CALL: &str = "toolahead/malformed-call";

pub struct Stdio(AsyncRwTransport<RoleServer, StdioReader, StdioWriter>);

impl Stdio {
    pub fn new() -> Self {
        let (reader, writer) = stdio_pipes();
        Self(AsyncRwTransport::new_server(reader, writer))
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.0.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let mut message = self.0.receive().await?;
        if let ClientJsonRpcMessage::Request(request) = &mut message
            && let ClientRequest::CustomRequest(custom) = &mut request.request
            && custom.method == "tools/call"
        {
            custom.method = MALFORMED_CALL.to_owned();
        }
        Some(message)
    }

    async fn close(&mut self) -> io::Result<()> {
        self.0.close().await
    }
}
