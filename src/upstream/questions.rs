//! Puts a cell's questions to the user of the MCP client.
//!
//! Up to protocol 2025-11-25 a server sends `elicitation/create` when it likes. From 2026-07-28 it
//! may only answer a call or a task with "input required", so a question lies here until a call or
//! task that follows its cell picks it up.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rmcp::model::{
    CancelledNotificationParam, ClientResult, ElicitRequest, ElicitRequestParams, ElicitResult,
    ElicitationAction, InputRequest, ProtocolVersion, RequestId, ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use rmcp::{Peer, RoleServer};
use serde_json::Value;
use tokio::sync::{oneshot, watch};

#[derive(Default)]
pub struct Questions {
    /// `None` while the client takes no forms.
    route: Mutex<Option<Route>>,
    /// One for each host tool call at most, which the manager bounds.
    open: watch::Sender<BTreeMap<u64, Question>>,
    count: AtomicU64,
}

#[derive(Clone)]
enum Route {
    Direct(Peer<RoleServer>),
    PickedUp,
}

struct Question {
    run_id: String,
    /// `None` if it was sent directly.
    to_pick_up: Option<(ElicitRequest, oneshot::Sender<Value>)>,
}

impl Questions {
    /// Learns from a call whether and how its client can be asked.
    pub fn note_client(&self, context: &RequestContext<RoleServer>) {
        let elicitation = context
            .client_capabilities()
            .and_then(|client| client.elicitation);
        let is_modern = context
            .protocol_version()
            .is_some_and(|version| version >= ProtocolVersion::V_2026_07_28);
        *self.route.lock() = elicitation.filter(|modes| modes.supports_form()).map(|_| {
            if is_modern {
                Route::PickedUp
            } else {
                Route::Direct(context.peer.clone())
            }
        });
    }

    /// The client has gone, so what it was asked counts as cancelled.
    pub fn hang_up(&self) {
        self.route.lock().take();
        self.open.send_modify(BTreeMap::clear);
    }

    pub fn can_ask(&self) -> bool {
        self.route.lock().is_some()
    }

    /// A client that cannot ask, or fails to, has cancelled. Dropping the future withdraws the question.
    pub async fn ask(&self, run_id: &str, form: ElicitRequestParams) -> ElicitResult {
        let request = ElicitRequest::new(form);
        let route = self.route.lock().clone();
        let answer = match route {
            None => None,
            Some(Route::Direct(peer)) => {
                let _open = self.open(run_id, None);
                ask_directly(peer, request).await
            }
            Some(Route::PickedUp) => {
                let (sender, answer) = oneshot::channel();
                let _open = self.open(run_id, Some((request, sender)));
                answer
                    .await
                    .ok()
                    .and_then(|answer| serde_json::from_value(answer).ok())
            }
        };
        answer.unwrap_or(ElicitResult::new(ElicitationAction::Cancel))
    }

    pub fn has_question(&self, run_id: &str) -> bool {
        self.open
            .borrow()
            .values()
            .any(|question| question.run_id == run_id)
    }

    /// Waits until the cell has a question to pick up. It stays open until it is answered.
    pub async fn next(&self, run_id: &str) -> (u64, InputRequest) {
        let mut open = self.open.subscribe();
        loop {
            let found = open
                .borrow_and_update()
                .iter()
                .find_map(|(number, question)| {
                    let (request, _) = question
                        .to_pick_up
                        .as_ref()
                        .filter(|_| question.run_id == run_id)?;
                    Some((*number, InputRequest::Elicitation(request.clone())))
                });
            match found {
                Some(found) => return found,
                None => drop(open.changed().await),
            }
        }
    }

    /// Resolves once the question is answered or withdrawn.
    pub async fn closed(&self, number: u64) {
        let _ = self
            .open
            .subscribe()
            .wait_for(|open| !open.contains_key(&number))
            .await;
    }

    pub fn answer(&self, number: u64, answer: Value) {
        self.open.send_modify(|open| {
            if let Some((_, sender)) = open
                .remove(&number)
                .and_then(|question| question.to_pick_up)
            {
                let _ = sender.send(answer);
            }
        });
    }

    fn open(
        &self,
        run_id: &str,
        to_pick_up: Option<(ElicitRequest, oneshot::Sender<Value>)>,
    ) -> Open<'_> {
        let number = self.count.fetch_add(1, Ordering::Relaxed);
        let question = Question {
            run_id: run_id.to_owned(),
            to_pick_up,
        };
        self.open
            .send_modify(|open| drop(open.insert(number, question)));
        Open {
            questions: self,
            number,
        }
    }
}

struct Open<'a> {
    questions: &'a Questions,
    number: u64,
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.questions.answer(self.number, Value::Null);
    }
}

async fn ask_directly(peer: Peer<RoleServer>, request: ElicitRequest) -> Option<ElicitResult> {
    let request = ServerRequest::ElicitRequest(request);
    let sent = peer
        .send_cancellable_request(request, PeerRequestOptions::no_options())
        .await
        .ok()?;
    let mut unanswered = Unanswered {
        peer,
        id: Some(sent.id.clone()),
    };
    let answer = sent.await_response().await;
    unanswered.id = None;
    match answer {
        Ok(ClientResult::ElicitResult(answer)) => Some(answer),
        _ => None,
    }
}

/// Takes the form off the user's screen if the cell ends first.
struct Unanswered {
    peer: Peer<RoleServer>,
    id: Option<RequestId>,
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        if let Some(id) = self.id.take() {
            let peer = self.peer.clone();
            let cancelled =
                CancelledNotificationParam::new(Some(id), Some("The cell ended.".into()));
            tokio::spawn(async move { peer.notify_cancelled(cancelled).await });
        }
    }
}
