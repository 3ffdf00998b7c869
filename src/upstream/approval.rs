//! Decides whether a cell may make a call, or install packages.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use cellkeep::{Cell, ToolCall};
use cellkeep_manager::{InstallApprover, clip};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rmcp::model::ElicitationAction;
use serde_json::json;

use super::questions::Questions;
use super::spec::Approval;
use super::terminal::Terminal;
use crate::console::terminal::{safe_json, safe_line};

const REFUSED: &str = "Permission refused:";
const SHOWN_ARGUMENTS: usize = 30;

/// Who decides on a call whose approval is `ask`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Approver {
    /// It is refused at once.
    Nobody,
    /// The user, on the controlling terminal.
    Terminal,
    /// It is approved.
    Auto,
}

pub enum Consent {
    No,
    Once,
    Always,
}

/// What a plain yes covers.
#[derive(Clone, Copy)]
pub enum Scope {
    Call,
    Session,
}

/// Whether a cell failed because it did not catch a refusal.
pub fn is_refusal(cell: &Cell) -> bool {
    let error = cell.error.as_ref();
    error.is_some_and(|error| error.name == "ToolError" && error.message.starts_with(REFUSED))
}

/// Who decides for each session.
pub struct Deciders {
    usual: Arc<Approvals>,
    /// The daemon's MCP clients with their sessions, oldest first.
    attending: Mutex<Vec<(String, Weak<Approvals>)>>,
}

impl Deciders {
    pub fn new(approver: Approver) -> Self {
        Self {
            usual: Arc::new(Approvals::new(approver, None)),
            attending: Mutex::default(),
        }
    }

    /// Puts the session's questions to an MCP client's user, for as long as the result is held.
    pub fn attend(&self, session: &str, questions: Arc<Questions>, is_auto: bool) -> Attendance {
        let approver = match is_auto {
            true => Approver::Auto,
            false => self.usual.approver,
        };
        let approvals = Arc::new(Approvals::new(approver, Some(questions)));
        let mut attending = self.attending.lock();
        attending.retain(|(_, earlier)| earlier.strong_count() > 0);
        attending.push((session.to_owned(), Arc::downgrade(&approvals)));
        Attendance(approvals)
    }

    pub fn of(&self, session: &str) -> Arc<Approvals> {
        let attending = self.attending.lock();
        let mut own = attending.iter().rev().filter(|(name, _)| name == session);
        let newest = own.find_map(|(_, approvals)| approvals.upgrade());
        newest.unwrap_or_else(|| self.usual.clone())
    }

    pub fn is_asking(&self) -> bool {
        self.usual.terminal.is_asking()
    }
}

/// Dropping it cancels the questions that are still open.
pub struct Attendance(Arc<Approvals>);

impl Drop for Attendance {
    fn drop(&mut self) {
        self.0.questions.iter().for_each(|it| it.hang_up());
    }
}

pub struct Approvals {
    approver: Approver,
    questions: Option<Arc<Questions>>,
    terminal: Terminal,
    always_allowed: Mutex<HashSet<String>>,
    /// By run id. A cell asks one thing at a time, so that "always" spares its parallel calls.
    turns: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

impl Approvals {
    fn new(approver: Approver, questions: Option<Arc<Questions>>) -> Self {
        Self {
            approver,
            questions,
            terminal: Terminal::default(),
            always_allowed: Mutex::default(),
            turns: Mutex::default(),
        }
    }

    fn can_ask(&self) -> bool {
        self.approver != Approver::Nobody || self.questions().is_some()
    }

    /// The way to the MCP client's user, if there is one.
    pub fn questions(&self) -> Option<&Questions> {
        self.questions
            .as_deref()
            .filter(|questions| questions.can_ask())
    }

    /// Refuses what is refused without asking, which need not wait for the server to start.
    pub fn screen(&self, approval: Approval, name: &str) -> Result<(), String> {
        match approval {
            Approval::Deny => Err(format!(
                "{REFUSED} the user's config denies {name}. Do without it."
            )),
            Approval::Ask if !self.can_ask() => Err(format!(
                "{REFUSED} {name} needs approval, and there is nobody to ask. \
                 The user can set approval = \"allow\" in cellkeep's config, or start cellkeep with --auto."
            )),
            _ => Ok(()),
        }
    }

    pub async fn admit(&self, approval: Approval, call: &ToolCall) -> Result<(), String> {
        self.screen(approval, &call.name)?;
        if approval == Approval::Allow || self.approver == Approver::Auto {
            return Ok(());
        }
        let turn = self.turn(&call.run_id);
        let _turn = turn.lock().await;
        if self.always_allowed.lock().contains(&call.name) {
            return Ok(());
        }
        match (self.consent(&call.run_id, &question(call), Scope::Call)).await {
            Consent::No => {
                return Err(format!(
                    "{REFUSED} the user did not approve this call of {}.",
                    call.name
                ));
            }
            Consent::Once => {}
            Consent::Always => drop(self.always_allowed.lock().insert(call.name.clone())),
        }
        Ok(())
    }

    async fn consent(&self, run_id: &str, question: &str, scope: Scope) -> Consent {
        match self.questions() {
            Some(questions) => ask_client(questions, run_id, question, scope).await,
            None if self.approver == Approver::Terminal => self.terminal.ask(question, scope).await,
            None => Consent::No,
        }
    }

    fn turn(&self, run_id: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns
            .get(run_id)
            .and_then(Weak::upgrade)
            .unwrap_or_default();
        turns.insert(run_id.to_owned(), Arc::downgrade(&turn));
        turn
    }
}

impl InstallApprover for Deciders {
    fn can_ask(&self, session: &str) -> bool {
        self.of(session).can_ask()
    }

    fn ask(&self, session: &str, run_id: String, package: String) -> BoxFuture<'_, bool> {
        let approvals = self.of(session);
        let question = format!(
            "Cell {run_id} wants to install {}. A yes lets this session download any package \
             from your package indexes.",
            safe_line(&package)
        );
        Box::pin(async move {
            approvals.approver == Approver::Auto
                || !matches!(
                    approvals.consent(&run_id, &question, Scope::Session).await,
                    Consent::No
                )
        })
    }
}

async fn ask_client(questions: &Questions, run_id: &str, question: &str, scope: Scope) -> Consent {
    let always = json!({"type": "boolean", "title": "Allow this tool from now on in this session", "default": false});
    let fields = match scope {
        Scope::Call => json!({"always": always}),
        Scope::Session => json!({}),
    };
    let form = json!({
        "mode": "form",
        "message": question,
        "requestedSchema": {"type": "object", "properties": fields},
    });
    let Ok(form) = serde_json::from_value(form) else {
        return Consent::No;
    };
    let answer = questions.ask(run_id, form).await;
    match (answer.action, answer.content) {
        (ElicitationAction::Accept, Some(fields)) if fields["always"] == true => Consent::Always,
        (ElicitationAction::Accept, _) => Consent::Once,
        _ => Consent::No,
    }
}

/// Each argument is clipped by itself, so that a long one cannot push another out of sight.
fn question(call: &ToolCall) -> String {
    let mut text = format!(
        "Cell {} wants to call {}",
        call.run_id,
        safe_line(&call.name)
    );
    let arguments = call.arguments.as_object().into_iter().flatten();
    for (name, value) in arguments.clone().take(SHOWN_ARGUMENTS) {
        let value = safe_json(value).unwrap_or_default();
        text += &format!(
            "\n  {}: {}",
            safe_line(&clip(name, 100, 0)),
            clip(&value, 600, 200)
        );
    }
    if let Some(more @ 1..) = arguments.count().checked_sub(SHOWN_ARGUMENTS) {
        text += &format!("\n  and {more} more arguments, which are not shown");
    }
    text
}
