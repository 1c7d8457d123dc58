//! The protocol's side of a call: order, progress and cancellation.

// `logging/setLevel` is deprecated in the newest protocol, but clients of older ones send it.
#![expect(deprecated)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CustomRequest, CustomResult, ElicitRequest,
    ElicitRequestParams, ElicitationSchema, ErrorCode, Implementation, InputRequest,
    InputRequiredResult, ListPromptsResult, ListResourceTemplatesResult, ListResourcesResult,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ProtocolVersion,
    ServerCapabilities, ServerConfig, ServerRequest, SetLevelRequestParams,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio::sync::RwLock;
use toolahead_model::VERSION;
use toolahead_tools::ToolCall;

use crate::answer::{Answer, into_result};
use crate::rights::{Client, Halt, SANDBOX_STATE};
use crate::session::Session;
use crate::transport::MALFORMED_CALL;

const INSTRUCTIONS: &str = "Look at the workspace with list_files, search and read_file, change it \
    with edit_file and write_file, and run its tests, linters and builds with run. A check that you \
    have run before starts by itself after each edit, so ask for it with the same command. Its \
    result is always what running it now would give.";

/// The name of our one question among a call's inputs.
const APPROVAL: &str = "approval";

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

type Context = RequestContext<RoleServer>;
type Page = Option<PaginatedRequestParams>;

pub struct Server {
    session: Arc<Session>,
    /// A fair queue: a call sees every edit that was sent before it.
    files: RwLock<()>,
}

impl Server {
    pub fn new(session: Arc<Session>) -> Self {
        Self { session, files: RwLock::new(()) }
    }

    /// `answer` is there if the client makes the call again, after a question.
    async fn respond(
        &self,
        call: Arc<(String, ToolCall)>,
        mut answer: Option<Value>,
        context: &Context,
    ) -> Result<CallToolResponse, ErrorData> {
        loop {
            let has_agreed = answer.as_ref().is_some_and(|it| it["action"] == "accept");
            let outcome = match self.execute(call.clone(), has_agreed, context).await? {
                Ok(done) => Ok(done),
                Err(Halt::Refusal(why)) => Err(why),
                Err(Halt::Question(question)) if answer.is_some() => {
                    Err(format!("this needs the user's approval, and did not get it: {question}"))
                }
                Err(Halt::Question(message)) => {
                    let request = ElicitRequest::new(ElicitRequestParams::FormElicitationParams {
                        meta: None,
                        message,
                        requested_schema: ElicitationSchema::new(Default::default()),
                    });
                    // In the newer protocol a server sends no requests.
                    if context.protocol_version() >= Some(ProtocolVersion::V_2026_07_28) {
                        let asked = [(APPROVAL.to_owned(), InputRequest::Elicitation(request))];
                        return Ok(InputRequiredResult::from_input_requests(asked.into()).into());
                    }
                    let reply =
                        context.peer.send_request(ServerRequest::ElicitRequest(request)).await;
                    answer = Some(reply.map_or(Value::Null, |result| json!(result)));
                    continue;
                }
            };
            return Ok(into_result(outcome).into());
        }
    }

    async fn execute(
        &self,
        call: Arc<(String, ToolCall)>,
        has_agreed: bool,
        context: &Context,
    ) -> Result<Result<Answer, Halt>, ErrorData> {
        let (_shared, _exclusive) = match call.1 {
            ToolCall::Read(_) => (Some(self.files.read().await), None),
            ToolCall::Edit(_) | ToolCall::Write(_) => (None, Some(self.files.write().await)),
            // A command waits its turn but then holds nobody up, as subagents share this server.
            ToolCall::Run(_) => {
                drop(self.files.read().await);
                (None, None)
            }
        };
        let cancel = CancelOnDrop(Arc::default());
        let (session, cancelled) = (self.session.clone(), cancel.0.clone());
        let name = context.client_info().map(|client| client.name).unwrap_or_default();
        let client = Client::new(&name, json!(context.meta));
        tokio::task::spawn_blocking(move || {
            session.call((&call.0, &call.1), &client, has_agreed, &cancelled)
        })
        .await
        .map_err(|panic| ErrorData::internal_error(panic.to_string(), None))
    }
}

struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Reports the seconds that have passed, if the client asked for progress, until it is dropped.
async fn report_progress(context: &Context) -> std::convert::Infallible {
    let mut seconds = 0.0;
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        seconds += PROGRESS_INTERVAL.as_secs_f64();
        if let Some(token) = context.meta.get_progress_token() {
            let progress = ProgressNotificationParam::new(token, seconds);
            let message = format!("running for {seconds} s");
            let _ = context.peer.notify_progress(progress.with_message(message)).await;
        }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let mut capabilities = ServerCapabilities::builder().enable_tools().build();
        capabilities.tools.iter_mut().for_each(|tools| tools.list_changed = Some(false));
        capabilities.experimental = Some([(SANDBOX_STATE.to_owned(), Default::default())].into());
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("toolahead", VERSION))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(&self, _: Page, _: Context) -> Result<ListToolsResult, ErrorData> {
        serde_json::from_str(include_str!("tools.json"))
            .map(ListToolsResult::with_all_items)
            .map_err(|cause| ErrorData::internal_error(cause.to_string(), None))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = match ToolCall::parse(&request.name, &request.arguments.unwrap_or_default()) {
            Ok(call) => call,
            Err(error) => return Ok(into_result(Err(error.to_string())).into()),
        };
        let call = Arc::new((request.name.into_owned(), call));
        let answer = request.input_responses.and_then(|mut answers| answers.remove(APPROVAL));
        tokio::select! {
            biased;
            () = context.ct.cancelled() => Err(ErrorData::internal_error("cancelled", None)),
            response = self.respond(call, answer, &context) => response,
            never = report_progress(&context) => match never {},
        }
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        _: Context,
    ) -> Result<CustomResult, ErrorData> {
        if request.method != MALFORMED_CALL {
            return Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, request.method, None));
        }
        let why = "tools/call requires name and arguments";
        serde_json::to_value(into_result(Err(why.to_owned())))
            .map(CustomResult::new)
            .map_err(|cause| ErrorData::internal_error(cause.to_string(), None))
    }

    async fn set_level(&self, _: SetLevelRequestParams, _: Context) -> Result<(), ErrorData> {
        Ok(())
    }

    async fn list_prompts(&self, _: Page, _: Context) -> Result<ListPromptsResult, ErrorData> {
        Ok(ListPromptsResult::default())
    }

    async fn list_resources(&self, _: Page, _: Context) -> Result<ListResourcesResult, ErrorData> {
        Ok(ListResourcesResult::default())
    }

    async fn list_resource_templates(
        &self,
        _: Page,
        _: Context,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        Ok(ListResourceTemplatesResult::default())
    }
}
