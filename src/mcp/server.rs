//! The MCP methods. rmcp does the handshake of every protocol version.

use cellkeep::Settings;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelTaskParams, GetTaskParams, GetTaskResult,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, UpdateTaskParams,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};

use super::description::NAME;
use super::eval::Eval;

type Context = RequestContext<RoleServer>;

/// For clients that show a model the server before its tools.
const INSTRUCTIONS: &str =
    "Use the eval tool to compute, analyse data and plot, in kernels that keep their variables.";

pub struct Server {
    eval: Eval,
    settings: Settings,
}

impl Server {
    pub fn new(eval: Eval, settings: Settings) -> Self {
        Self { eval, settings }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(
            ServerCapabilities::builder()
                .enable_tools()
                .enable_tasks()
                .build(),
        )
        .with_server_info(crate::mcp_transport::identity())
        .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = self.eval.tool(&self.settings).await;
        Ok(ListToolsResult::with_all_items(vec![tool]))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        if call.name != NAME {
            return Err(ErrorData::invalid_params(
                format!("The only tool is {NAME}."),
                None,
            ));
        }
        Ok(self.eval.call(call, context).await)
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        _: Context,
    ) -> Result<GetTaskResult, ErrorData> {
        self.eval
            .tasks
            .get(&request.task_id)
            .await
            .map(GetTaskResult::new)
    }

    async fn update_task(&self, request: UpdateTaskParams, _: Context) -> Result<(), ErrorData> {
        self.eval
            .tasks
            .update(&request.task_id, request.input_responses)
    }

    async fn cancel_task(&self, request: CancelTaskParams, _: Context) -> Result<(), ErrorData> {
        self.eval.tasks.cancel(&request.task_id)
    }
}
