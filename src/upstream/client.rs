//! Answers what a server asks of its client.

use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::{
    ClientCapabilities, ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction,
    ElicitationCapability, ProtocolVersion,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{Map, Value};
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Shared;

pub struct Client {
    pub tools_changed: Notify,
    server: String,
    shared: Arc<Shared>,
    /// The run ids of the calls under way. A form does not say which call it belongs to.
    callers: Mutex<Vec<(String, CancellationToken)>>,
}

impl Client {
    pub fn new(server: &str, shared: &Arc<Shared>) -> Self {
        Self {
            tools_changed: Notify::new(),
            server: server.to_owned(),
            shared: shared.clone(),
            callers: Mutex::default(),
        }
    }

    /// The server's forms count as this cell's until the guard is dropped.
    pub fn calling_for(&self, run_id: &str) -> DropGuard {
        let (mut callers, ended) = (self.callers.lock(), CancellationToken::new());
        callers.retain(|(_, ended)| !ended.is_cancelled());
        callers.push((run_id.to_owned(), ended.clone()));
        ended.drop_guard()
    }

    /// Asks the user of the cell that called last, or else takes the form's defaults.
    pub async fn fill(&self, mut form: ElicitRequestParams) -> ElicitResult {
        let ElicitRequestParams::FormElicitationParams {
            meta,
            message,
            requested_schema,
        } = &mut form
        else {
            return cancelled();
        };
        let (run_id, _) = self.caller(|_| true).unwrap_or_default();
        let cell = self.shared.manager.cell(&run_id).ok();
        let approvals = cell.map(|cell| self.shared.deciders.of(cell.session_name()));
        let Some(questions) = approvals.as_ref().and_then(|it| it.questions()) else {
            let filled = serde_json::to_value(requested_schema)
                .ok()
                .and_then(|schema| defaults(&schema));
            return filled.map_or_else(cancelled, |fields| {
                ElicitResult::new(ElicitationAction::Accept).with_content(fields)
            });
        };
        (*meta, *message) = (
            None,
            format!("The MCP server {} asks: {message}", self.server),
        );
        tokio::select! {
            answer = questions.ask(&run_id, form) => answer,
            () = self.calls_ended(&run_id) => cancelled(),
        }
    }

    fn caller(&self, is_wanted: impl Fn(&str) -> bool) -> Option<(String, CancellationToken)> {
        self.callers
            .lock()
            .iter()
            .rfind(|(run_id, ended)| !ended.is_cancelled() && is_wanted(run_id))
            .cloned()
    }

    async fn calls_ended(&self, run_id: &str) {
        while let Some((_, ended)) = self.caller(|caller| caller == run_id) {
            ended.cancelled().await;
        }
    }
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let mut capabilities = ClientCapabilities::builder().enable_tasks().build();
        capabilities.elicitation = Some(ElicitationCapability::new().with_form(Default::default()));
        ClientConfig::new(capabilities, crate::mcp_transport::identity())
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_changed.notify_one();
    }

    async fn create_elicitation(
        &self,
        form: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let answer = context.ct.run_until_cancelled(self.fill(form)).await;
        Ok(answer.unwrap_or_else(cancelled))
    }
}

fn cancelled() -> ElicitResult {
    ElicitResult::new(ElicitationAction::Cancel)
}

/// The form's defaults, if they fill it. A form with none is a question, which only a person can accept.
fn defaults(schema: &Value) -> Option<Value> {
    let fields = schema["properties"].as_object()?.iter();
    let filled: Map<_, _> = fields
        .filter_map(|(name, field)| Some((name.clone(), field.get("default")?.clone())))
        .collect();
    let mut required = schema["required"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    (!filled.is_empty() && required.all(|name| filled.contains_key(name))).then(|| filled.into())
}
