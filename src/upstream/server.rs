//! One server: a task that keeps it running, and the host tools that call it.

use std::collections::BTreeMap;
use std::sync::Arc;

use cellkeep::{Tool, ToolCall, ToolInfo};
use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, ProtocolVersion};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Shared;
use super::calls::{Service, Tasking, mark_tools_that_need_tasks};
use super::client::Client;
use super::process::Process;
use super::results::{Packing, text_of};
use super::secrets::Secrets;
use super::spec::Spec;
use crate::console::terminal::safe;
use crate::mcp_transport;

pub struct Server {
    spec: Spec,
    shared: Arc<Shared>,
    secrets: Secrets,
    state: watch::Sender<State>,
}

#[derive(Clone)]
enum State {
    Starting,
    Ready(Arc<Link>),
    /// The next call starts it again.
    Down(String),
}

struct Link {
    service: Arc<Service>,
    /// By their full names.
    tools: BTreeMap<String, Tool>,
}

impl Server {
    pub fn start(spec: Spec, shared: &Arc<Shared>, keepers: &TaskTracker) -> Arc<Self> {
        let secrets = Secrets::among(&spec.env);
        let server = Arc::new(Self {
            spec,
            shared: shared.clone(),
            secrets,
            state: watch::Sender::new(State::Starting),
        });
        if server.spec.denies_all() {
            server.enter(State::Down("is denied by the user's config".into()));
        } else {
            server.enter(State::Starting);
            keepers.spawn(server.clone().keep());
        }
        server
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// Resolves once the server has started or failed to.
    pub async fn started(&self) {
        let _ = self
            .state
            .subscribe()
            .wait_for(|state| !matches!(state, State::Starting))
            .await;
    }

    /// While the server's tools are not known, `NAME.*` takes all calls to it.
    fn enter(self: &Arc<Self>, state: State) {
        let stand_in = |status: &str| {
            let (server, name) = (self.clone(), self.name());
            let about = format!("The MCP server {name} {status}.");
            let info = ToolInfo::new(format!("{name}.*"), about, json!({"type": "object"}));
            Tool::new(info, move |call| server.clone().call_once_started(call))
                .into_iter()
                .collect()
        };
        let tools = match &state {
            State::Starting => {
                stand_in("is still starting. A call to one of its tools waits for it")
            }
            State::Ready(link) => link.tools.values().cloned().collect(),
            State::Down(why) => stand_in(why),
        };
        self.shared.publish(self.name(), tools);
        self.state.send_replace(state);
    }

    async fn keep(self: Arc<Self>) {
        let closing = &self.shared.closing;
        let mut state = self.state.subscribe();
        loop {
            let mut process = None;
            let fault = closing.run_until_cancelled(self.serve(&mut process)).await;
            self.enter(State::Starting);
            let (status, last_words) = match process {
                Some(process) => process.end().await,
                None => Default::default(),
            };
            let Some(mut why) = fault else {
                return self.enter(State::Down("has been shut down".into()));
            };
            why.extend(
                status
                    .filter(|status| !status.success())
                    .map(|status| format!(" ({status})")),
            );
            let why = self.secrets.mask(why);
            // Its standard error is for the user alone.
            let last_words = self.secrets.mask(last_words);
            tracing::warn!(
                "{}",
                safe(format!("the MCP server {} {why}\n{last_words}", self.name()).trim_end())
            );
            self.enter(State::Down(why));
            let wanted = async {
                state
                    .wait_for(|state| matches!(state, State::Starting))
                    .await
                    .is_ok()
            };
            if closing.run_until_cancelled(wanted).await.is_none() {
                return;
            }
        }
    }

    /// Runs the server until it fails, and says how. Its process is left for the caller to end.
    async fn serve(self: &Arc<Self>, process: &mut Option<Process>) -> String {
        let patience = self.spec.start_timeout;
        let (service, output_ended) = match timeout(patience, self.connect(process)).await {
            Ok(Ok(connected)) => connected,
            Ok(Err(why)) => return format!("did not start: {why}"),
            Err(_) => return format!("did not start within {} s", patience.as_secs_f64()),
        };
        // However this ends, calls under way fail and the server's input closes.
        let _hang_up = HangUp(service.clone());
        let follow_tools = async {
            loop {
                match timeout(patience, service.list_all_tools()).await {
                    Ok(Ok(listed)) => self.offer(&service, listed),
                    Ok(Err(error)) => return format!("did not list its tools: {error}"),
                    Err(_) => {
                        return format!(
                            "did not list its tools within {} s",
                            patience.as_secs_f64()
                        );
                    }
                }
                service.service().tools_changed.notified().await;
            }
        };
        let exited = futures::future::OptionFuture::from(process.as_mut().map(Process::exited));
        tokio::select! {
            why = follow_tools => why,
            () = output_ended.cancelled() => "ended".into(),
            _ = exited => "ended".into(),
        }
    }

    /// The old handshake comes first, since some old servers ignore or die of the new probe.
    async fn connect(
        &self,
        process: &mut Option<Process>,
    ) -> Result<(Arc<Service>, CancellationToken), String> {
        let mut handshake = ClientLifecycleMode::Initialize;
        loop {
            let command = self
                .shared
                .grounds
                .command(&self.spec, &self.shared.manager)?;
            let (started, output, input) = Process::spawn(command)
                .map_err(|error| format!("its command cannot run: {error}"))?;
            *process = Some(started);
            let (lines, output_ended) = mcp_transport::lines(output, input);
            let is_first = matches!(handshake, ClientLifecycleMode::Initialize);
            match Client::new(self.name(), &self.shared)
                .serve_with_lifecycle(lines.adapting(mark_tools_that_need_tasks), handshake)
                .await
            {
                Ok(service) => return Ok((Arc::new(service), output_ended)),
                Err(ClientInitializeError::JsonRpcError(_)) if is_first => {}
                Err(
                    ClientInitializeError::ConnectionClosed(_)
                    | ClientInitializeError::TransportError { .. },
                ) => {
                    return Err("it ended before the handshake".into());
                }
                Err(error) => return Err(error.to_string()),
            }
            handshake = ClientLifecycleMode::Discover {
                preferred_versions: vec![ProtocolVersion::LATEST],
            };
        }
    }

    fn offer(self: &Arc<Self>, service: &Arc<Service>, listed: Vec<rmcp::model::Tool>) {
        let server = self.name();
        for name in self
            .spec
            .tools
            .keys()
            .filter(|name| listed.iter().all(|tool| tool.name != **name))
        {
            tracing::warn!(
                "[mcp.{server}] sets an approval for {name:?}, but the server has no such tool"
            );
        }
        let mut tools = BTreeMap::new();
        for listed in listed {
            let name = format!("{server}.{}", listed.name);
            let about = self
                .secrets
                .mask(listed.description.as_deref().unwrap_or_default().to_owned());
            let (tasking, packing) = (Tasking::of(&listed), Packing::of(&listed));
            let make = |schema| {
                let server = self.clone();
                Tool::new(ToolInfo::new(&name, &about, schema), move |call| {
                    server.clone().call(call, tasking, packing)
                })
            };
            // With a schema that we cannot use, the check is left to the server.
            match make(self.secrets.mask_json(listed.schema_as_json_value()))
                .or_else(|_| make(json!({"type": "object"})))
            {
                Ok(tool) => drop(tools.insert(name, tool)),
                Err(error) => {
                    tracing::warn!("a tool of the MCP server {server} is left out: {error}")
                }
            }
        }
        self.enter(State::Ready(Arc::new(Link {
            service: service.clone(),
            tools,
        })));
    }

    /// Waits for the server, and starts it again if it is down.
    async fn link(self: &Arc<Self>) -> Result<Arc<Link>, String> {
        if matches!(*self.state.borrow(), State::Down(_)) && !self.shared.closing.is_cancelled() {
            self.enter(State::Starting);
        }
        loop {
            self.started().await;
            match &*self.state.borrow() {
                State::Starting => {}
                State::Ready(link) => return Ok(link.clone()),
                State::Down(why) => return Err(format!("The MCP server {} {why}.", self.name())),
            }
        }
    }

    fn own_name<'a>(&self, call: &'a ToolCall) -> &'a str {
        call.name.split_once('.').map_or("", |(_, name)| name)
    }

    async fn call_once_started(self: Arc<Self>, call: ToolCall) -> Result<Value, String> {
        self.shared
            .deciders
            .of(&call.session)
            .screen(self.spec.approval_of(self.own_name(&call)), &call.name)?;
        let Some(tool) = self.link().await?.tools.get(&call.name).cloned() else {
            let (server, name) = (self.name(), self.own_name(&call));
            return Err(format!(
                "The MCP server {server} has no tool named {name:?}. tool_schema({server:?}) lists its tools."
            ));
        };
        tool.call(call).await
    }

    async fn call(
        self: Arc<Self>,
        call: ToolCall,
        tasking: Tasking,
        packing: Packing,
    ) -> Result<Value, String> {
        let own_name = self.own_name(&call);
        self.shared
            .deciders
            .of(&call.session)
            .admit(self.spec.approval_of(own_name), &call)
            .await?;
        let link = self.link().await?;
        let mut request = CallToolRequestParams::new(own_name.to_owned());
        request.arguments = call.arguments.as_object().cloned();
        let _calling = link.service.service().calling_for(&call.run_id);
        let patience = self.spec.call_timeout;
        let fault = match timeout(patience, tasking.call(&link.service, request)).await {
            Ok(Ok(result)) if result.is_error != Some(true) => {
                return Ok(packing.unpack(result, &self.secrets));
            }
            Ok(Ok(result)) => text_of(&result)
                .unwrap_or_else(|| packing.unpack(result, &self.secrets).to_string()),
            Ok(Err(ServiceError::McpError(error))) => error.message.into_owned(),
            Ok(Err(ServiceError::TransportClosed | ServiceError::TransportSend(_))) => {
                // So that a call made at once finds the server down, and starts it again.
                let is_gone = |state: &State| {
                    matches!(state, State::Down(_))
                        || matches!(state, State::Ready(now) if !Arc::ptr_eq(&now.service, &link.service))
                };
                let _ = timeout(
                    self.spec.start_timeout,
                    self.state.subscribe().wait_for(is_gone),
                )
                .await;
                "its server ended during the call, which may have taken effect. The next call starts it again.".into()
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!(
                "it gave no answer within {} s, and may have taken effect.",
                patience.as_secs_f64()
            ),
        };
        Err(self.secrets.mask(format!("{} failed: {fault}", call.name)))
    }
}

struct HangUp(Arc<Service>);

impl Drop for HangUp {
    fn drop(&mut self) {
        self.0.cancellation_token().cancel();
    }
}
