//! What the model has not been told yet. Each piece rides once, at the start of the next reply,
//! where no client cuts it off.

use std::collections::HashMap;

use cellkeep::{CellHandle, Language, Manager, NoticeQuery, Session};
use cellkeep_manager::{quote, short_notice};
use futures::FutureExt;
use rmcp::model::{CallToolResult, ContentBlock};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::draft::REPLY_BYTES;
use super::reply::{LISTED_CELLS, Reply, next_move};
use crate::config::flag_names;

/// News past this waits for the next reply.
const NEWS_BYTES: usize = REPLY_BYTES / 2;
const NUDGES_BYTES: usize = REPLY_BYTES / 8;
const NEW_SESSION: &str = "This session is new: no variable of an earlier one exists.";

pub struct News {
    manager: Manager,
    session: Session,
    /// Cells whose runs got no final answer. One that never detached has no notice to speak for it.
    /// The lock also keeps two replies from carrying the same notice.
    untold: Mutex<Vec<CellHandle>>,
    /// What the session held when this server came, until the first reply has told of it.
    found: parking_lot::Mutex<Option<Found>>,
    /// By run id, the number of the last nudge that was told.
    nudged: parking_lot::Mutex<HashMap<String, u32>>,
    leaving: CancellationToken,
}

struct Found {
    kernels: Vec<Language>,
    /// The run ids of the live cells, or else of the last one.
    cells: Vec<String>,
}

impl News {
    pub fn new(manager: Manager, session: Session, leaving: CancellationToken) -> Self {
        let listed = session.list(Some(LISTED_CELLS)).into_iter().enumerate();
        let newest = listed.take_while(|(place, cell)| *place == 0 || !cell.is_settled());
        let found = Found {
            kernels: session.kernel_languages(),
            cells: newest.map(|(_, cell)| cell.run_id).collect(),
        };
        Self {
            manager,
            session,
            untold: Mutex::default(),
            found: Some(found).into(),
            nudged: Default::default(),
            leaving,
        }
    }

    pub async fn owe(&self, cell: CellHandle) {
        self.untold.lock().await.push(cell);
    }

    /// The reply with the news, which then counts as told.
    pub async fn deliver(&self, reply: Reply) -> CallToolResult {
        let mut untold = self.untold.lock().await;
        let (result, seqs) = self.add(reply, &mut untold, &self.nudges()).await;
        self.acknowledge(&seqs).await;
        result
    }

    /// For a reply that the client fetches later: its notices are still to be acknowledged.
    pub async fn enclose(&self, reply: Reply) -> (CallToolResult, Vec<u64>) {
        self.add(reply, &mut Vec::new(), "").await
    }

    pub async fn acknowledge(&self, seqs: &[u64]) {
        if !seqs.is_empty() && !self.leaving.is_cancelled() {
            self.manager.ack(seqs).await;
        }
    }

    /// Resolves once the cell has a nudge that the model has not been told.
    pub async fn until_nudge(&self, cell: &CellHandle) {
        let told = self.nudged.lock().get(cell.run_id()).copied();
        cell.nudged_after(told.unwrap_or_default()).await;
    }

    fn nudges(&self) -> String {
        let (mut told, mut text) = (self.nudged.lock(), String::new());
        let mut quiet = self
            .session
            .list(Some(self.session.status().active_count + LISTED_CELLS));
        quiet.retain(|cell| cell.nudge.is_some());
        told.retain(|id, _| quiet.iter().any(|cell| cell.run_id == *id));
        for (id, nudge) in quiet
            .into_iter()
            .filter_map(|it| Some((it.run_id, it.nudge?)))
        {
            let number = self.manager.cell(&id).map_or(0, |it| it.nudge_number());
            if text.len() > NUDGES_BYTES || told.insert(id.clone(), number) == Some(number) {
                continue;
            }
            text += &format!("Nudge: {}\n", nudge.describe(&id));
            if let Some(stack) = &nudge.stack {
                quote(&mut text, "It is at:", stack);
            }
            text += &format!("If that is not expected, use stop with cell_id \"{id}\".\n\n");
        }
        text
    }

    async fn add(
        &self,
        mut reply: Reply,
        untold: &mut Vec<CellHandle>,
        nudges: &str,
    ) -> (CallToolResult, Vec<u64>) {
        let is_other = |run_id: &str| reply.result_of.as_deref() != Some(run_id);
        let (mut news, mut seqs) = (Bulletin::default(), Vec::new());
        for handle in std::mem::take(untold) {
            let was_refused = matches!(handle.wait().now_or_never(), Some(Err(_)));
            let (cell, id) = (flag_names::with_flags(handle.peek().await), handle.run_id());
            if was_refused || cell.notice_seq.is_some() || !is_other(id) {
                continue;
            }
            let headline = cell.headline();
            let is_told = if cell.is_settled() {
                let verdict = cell.verdict().filter(|_| cell.was_state_in_doubt());
                let verdict = verdict.unwrap_or_default();
                news.add(&format!(
                    "{headline}\nUse peek with cell_id \"{id}\" for its result.\n{verdict}"
                ))
            } else {
                let next = next_move(id);
                !cell.state.is_terminal()
                    && news.add(&format!(
                        "{headline} Its call was cancelled, but it goes on.\n{next}"
                    ))
            };
            untold.extend((!is_told).then_some(handle));
        }
        for notice in self.session.notices(NoticeQuery::default()).await {
            let cell = flag_names::with_flags(notice.cell);
            if !is_other(&cell.run_id) || news.add(&short_notice(&cell)) {
                seqs.push(notice.seq);
            }
        }
        let found = self.found.lock().take();
        if let Some(found) = found {
            reply.text.say(self.introduce(&found).await);
        }

        let mut text = news.finish() + nudges;
        text += &reply.text.within(REPLY_BYTES.saturating_sub(text.len()));
        reply.images.insert(0, ContentBlock::text(text));
        let mut result = CallToolResult::success(reply.images);
        result.is_error = Some(reply.is_error);
        (result, seqs)
    }

    async fn introduce(&self, found: &Found) -> String {
        let titles: Vec<_> = found.kernels.iter().map(|it| it.title()).collect();
        let mut text = match (&titles[..], &found.cells[..]) {
            ([], []) => return NEW_SESSION.into(),
            ([], _) => "This session was used before, but none of its kernels is left.".into(),
            _ => format!(
                "This session is picked up from before this server started, with its variables in {}.",
                titles.join(" and ")
            ),
        };
        for handle in (found.cells.iter()).filter_map(|id| self.manager.cell(id).ok()) {
            let cell = handle.peek().await;
            text += &format!("\nFrom before: {}", cell.headline());
            if !cell.is_settled() {
                text += &format!(" {}", next_move(&cell.run_id));
            }
        }
        text
    }
}

#[derive(Default)]
struct Bulletin {
    text: String,
    left_out: usize,
}

impl Bulletin {
    /// False if it must wait. The first always fits, and none overtakes another.
    fn add(&mut self, piece: &str) -> bool {
        let fits = self.left_out == 0 && self.text.len() + piece.len() < NEWS_BYTES;
        if !(fits || self.text.is_empty()) {
            self.left_out += 1;
            return false;
        }
        self.text.extend(["Notice: ", piece.trim_end(), "\n\n"]);
        true
    }

    fn finish(self) -> String {
        match self.left_out {
            0 => self.text,
            more => format!(
                "{}Notice: {more} more come with the next replies. Use list to get them.\n\n",
                self.text
            ),
        }
    }
}
