//! Follows one call to its result, through the server's questions and either kind of task.

use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ClientRequest, CustomRequest,
    GetTaskParams, InputRequest, InputRequests, InputResponses, Task, TaskPayload, Tool,
    UpdateTaskParams,
};
use rmcp::service::RunningService;
use rmcp::{ErrorData, Peer, RoleClient, ServiceError};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::client::Client;

pub type Service = RunningService<RoleClient, Client>;
type Outcome<T = CallToolResult> = Result<T, ServiceError>;

const NEEDS_TASK: &str = "cellkeep/needsTask";
const MOST_ROUNDS: usize = 10;
const USUAL_POLL_MS: u64 = 500;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const CANCEL_PATIENCE: Duration = Duration::from_secs(5);

/// rmcp has no field for the `execution` of MCP 2025-11-25, so this notes it in the tool's `_meta`.
pub fn mark_tools_that_need_tasks(message: &mut Value) {
    let tools = message.pointer_mut("/result/tools");
    for tool in tools.and_then(Value::as_array_mut).into_iter().flatten() {
        if tool["execution"]["taskSupport"] == "required" {
            tool["_meta"] = json!({NEEDS_TASK: true});
        }
    }
}

/// Who decides that a call becomes a task.
#[derive(Clone, Copy)]
pub enum Tasking {
    /// In MCP 2025-11-25 the client has to ask for one.
    Asked,
    /// With the tasks extension the server may answer any call with one.
    Offered,
}

impl Tasking {
    pub fn of(tool: &Tool) -> Self {
        match &tool.meta {
            Some(meta) if meta.contains_key(NEEDS_TASK) => Self::Asked,
            _ => Self::Offered,
        }
    }

    /// Dropping the future cancels the call or its task.
    pub async fn call(self, service: &Service, call: CallToolRequestParams) -> Outcome {
        match self {
            Self::Asked => call_as_task(service, call).await,
            Self::Offered => call_in_rounds(service, call).await,
        }
    }
}

async fn call_as_task(peer: &Peer<RoleClient>, call: CallToolRequestParams) -> Outcome {
    let mut params = json!(call);
    params["task"] = json!({});
    let answer = request(peer, "tools/call", params).await?;
    let Some(id) = answer["task"]["taskId"].as_str() else {
        return read(answer);
    };
    let task = LiveTask::new(peer, id);
    // This blocks until the task ends, and the server asks its questions meanwhile.
    let result = request(peer, "tasks/result", json!({"taskId": id})).await;
    task.ended();
    read(result?)
}

async fn call_in_rounds(service: &Service, mut call: CallToolRequestParams) -> Outcome {
    for _ in 0..MOST_ROUNDS {
        let round = match service.call_tool_once(call.clone()).await? {
            CallToolResponse::Complete(result) => return Ok(result),
            CallToolResponse::Task(created) => return poll(service, created.task).await,
            CallToolResponse::InputRequired(round) => round,
            _ => return Err(ServiceError::UnexpectedResponse),
        };
        call.request_state = round.request_state;
        call.input_responses = match round.input_requests.filter(|asked| !asked.is_empty()) {
            Some(asked) => Some(answer(service, asked).await?),
            None if call.request_state.is_none() => return Err(ServiceError::UnexpectedResponse),
            None => {
                sleep(Duration::from_millis(USUAL_POLL_MS)).await;
                None
            }
        };
    }
    Err(ServiceError::InputRequiredRoundsExceeded {
        max_rounds: MOST_ROUNDS,
    })
}

async fn poll(service: &Service, Task { task_id, .. }: Task) -> Outcome {
    let task = LiveTask::new(service, &task_id);
    let mut answered = Vec::new();
    let outcome = loop {
        let now = service.get_task(GetTaskParams::new(&task_id)).await?.task;
        match now.payload {
            TaskPayload::Completed { result } => break read(result.into()),
            TaskPayload::Failed { error } => {
                break read(error.into()).and_then(|error| Err(ServiceError::McpError(error)));
            }
            TaskPayload::Cancelled => break Err(fault("its server cancelled the task.")),
            TaskPayload::InputRequired {
                input_requests: mut asked,
            } => {
                // A task may go on showing a question for a while after its answer.
                asked.retain(|key, _| !answered.contains(key));
                if !asked.is_empty() {
                    answered.extend(asked.keys().cloned());
                    let update = UpdateTaskParams::new(&task_id, answer(service, asked).await?);
                    request(service, "tasks/update", json!(update)).await?;
                }
            }
            _ => {}
        }
        let pause = Duration::from_millis(now.task.poll_interval_ms.unwrap_or(USUAL_POLL_MS));
        sleep(pause.max(SHORTEST_PAUSE)).await;
    };
    task.ended();
    outcome
}

async fn answer(service: &Service, asked: InputRequests) -> Outcome<InputResponses> {
    let mut answers = InputResponses::new();
    for (key, question) in asked {
        let answer = match question {
            InputRequest::Elicitation(form) => json!(service.service().fill(form.params).await),
            InputRequest::ListRoots(_) => json!({"roots": []}),
            _ => {
                return Err(fault(
                    "it asks for a model's reply, which a cell cannot give.",
                ));
            }
        };
        answers.insert(key, answer);
    }
    Ok(answers)
}

/// Cancels a task that is dropped before it has ended.
struct LiveTask(Option<(Peer<RoleClient>, String)>);

impl LiveTask {
    fn new(peer: &Peer<RoleClient>, id: &str) -> Self {
        Self(Some((peer.clone(), id.to_owned())))
    }

    fn ended(mut self) {
        self.0 = None;
    }
}

impl Drop for LiveTask {
    fn drop(&mut self) {
        if let Some((peer, id)) = self.0.take() {
            tokio::spawn(timeout(CANCEL_PATIENCE, async move {
                request(&peer, "tasks/cancel", json!({"taskId": id})).await
            }));
        }
    }
}

async fn request(peer: &Peer<RoleClient>, method: &str, params: Value) -> Outcome<Value> {
    let request = ClientRequest::CustomRequest(CustomRequest::new(method, Some(params)));
    Ok(json!(peer.send_request(request).await?))
}

fn read<T: DeserializeOwned>(value: Value) -> Outcome<T> {
    serde_json::from_value(value).map_err(|_| ServiceError::UnexpectedResponse)
}

fn fault(message: &'static str) -> ServiceError {
    ServiceError::McpError(ErrorData::internal_error(message, None))
}
